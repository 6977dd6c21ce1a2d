"""Reads models' versions from their files, and brings what a server holds of a model up to date with the folder."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from app import budget
from app.models.model import Model
from app.service.runs import Service
from app.serving import repository
from app.serving.config import FILE_NAME, Config
from app.serving.registry import Idle, LoadAttempt, Loaded, ModelState, Registry, Version, waiting
from app.serving.repository import Repository
from app.settings import Settings
from schemas.base import Content
from schemas.errors import Problem, Refusal

_log = logging.getLogger("fencepost")
_TRANSIENT = ("overloaded", "not_ready")
# Every server would refuse the same files with these, so none can be answering from them.
_FILE_ERRORS = ("invalid_request", "unsupported_operator", "shape_mismatch")
# The file, protobuf's copy of it, and the arrays.
_COPIES_WHILE_READING = 3
# Such a model has many kernels, and takes about as long to read as builders take to start.
_LARGE_BYTES = 2**24

# Makes a version from its number and what is being read, or gives None to have it read from the folder.
VersionFactory = Callable[[int, LoadAttempt], Version | None]


def _reason(problems: Sequence[Problem]) -> str:
    return "; ".join(problem.message for problem in problems)


def _about(subject: str, problems: Sequence[Problem]) -> list[Problem]:
    return [each.model_copy(update={"message": f"{subject}: {each.message}"}) for each in problems]


def _failed(name: str, number: int, problems: Sequence[Problem]) -> Idle:
    """The state of a version that failed to load. After a transient failure it is tried again."""
    if problems[0].code in _TRANSIENT:
        return waiting(name, number, f"to be loaded: {_reason(problems)}")
    return Idle(name, number, _reason(problems))


def _no_selection(config: Config, numbers: list[int]) -> str:
    if config.policy.select(numbers):
        return ""
    return f"has the versions {numbers}, but its version_policy serves {config.policy}"


def _obstacle(state: ModelState, numbers: list[int]) -> str:
    """Why a state that was read under a new configuration must not replace one that serves. Empty if it may."""
    config = state.config or Config()
    if reason := _no_selection(config, numbers):
        return f"the model {reason}"
    failures = {number: state.attempts[number].failure for number in sorted(config.policy.select(numbers))}
    return "; ".join(f"version {number} does not load: {failure}" for number, failure in failures.items() if failure)


class Loader:
    """Loads versions and publishes them in the registry. The caller must hold the model's lock."""

    def __init__(self, service: Service, settings: Settings, folder: Repository, registry: Registry) -> None:
        self._service, self._settings, self._repository, self._registry = service, settings, folder, registry

    def read(self, name: str, number: int, folder: Path, config: Config, content: Content | None = None) -> Loaded:
        """Imports and warms up a version, from a model's folder or a draft. `content` is an upload's ONNX file."""
        if (path := repository.model_file(folder / str(number), config)) is None:
            raise Refusal.of("invalid_request", repository.no_model_file(name, number, config))
        memory, began = self._service.devices.budget, time.monotonic()
        with memory.claim():
            budget.hold((_COPIES_WHILE_READING - (content is not None)) * path.stat().st_size, "reading the model")
            for device in self._service.devices.defaults[:1] if path.stat().st_size >= _LARGE_BYTES else ():
                device.builders.start(device.builders.most)
            model = Model(path, self._settings, content, uploaded=folder != self._repository.root / name)
            memory.keep(model, model.host_bytes)
        _log.debug("Read version %d of the model %r in %.2f s", number, name, time.monotonic() - began)
        with memory.claim():
            home = folder if content is None else self._repository.root / name
            loaded = Loaded(name, number, model, config, home, self._service, self._settings)
            try:
                loaded.warm()
            except Exception:
                loaded.retire()
                raise
        if skipped := ", ".join(loaded.skipped_settings):
            _log.warning("Version %d of the model %r skips these settings: %s", number, name, skipped)
        if loaded.not_batched:
            _log.warning("Version %d of the model %r is not batched: %s", number, name, loaded.not_batched)
        return loaded

    def _try(self, name: str, number: int, folder: Path, config: Config) -> Loaded | list[Problem]:
        try:
            return self.read(name, number, folder, config)
        except Refusal as refusal:
            return refusal.problems
        except Exception:
            _log.exception("Loading version %d of the model %r failed", number, name)
            return Refusal.of("internal_error", "loading failed; the server's log has the cause").problems

    def substitute(self, name: str, folder: Path, override: Config | None) -> None:
        """Serves the versions in this folder in place of all others, or else changes nothing that serves."""
        now, numbers = self._observed(name), repository.versions_in(folder)
        config, stored = override or self._repository.config(name), folder == self._repository.root / name
        if reason := _no_selection(config, numbers):
            raise Refusal.of("invalid_request", f"the model {name!r} {reason}")
        attempts = {number: LoadAttempt(repository.stamp(folder / str(number), config), config) for number in numbers}
        made = {number: self._try(name, number, folder, config) for number in sorted(config.policy.select(numbers))}
        loaded = {number: each for number, each in made.items() if isinstance(each, Loaded)}
        if failed := {number: each for number, each in made.items() if isinstance(each, list)}:
            for each in loaded.values():
                each.retire()
            if stored and not override:
                self._note_failures(name, failed)
            raise Refusal([each for n in failed for each in _about(f"version {n} of the model {name!r}", failed[n])])
        # So that the other servers on this folder take them up too.
        history = (*now.history, *(self._repository.record(name, loaded) if stored else ()))
        versions = {number: loaded.get(number) or waiting(name, number) for number in numbers}
        self._registry.publish(
            name, replace(now, versions=versions, attempts=attempts, config=config, history=history, stored=stored)
        )

    def _note_failures(self, name: str, failed: Mapping[int, list[Problem]]) -> None:
        """Gives a refused load's reasons to the versions that were not serving anyway."""
        if (before := self._registry.state(name)).stored:
            versions = dict(before.versions)
            for number, problems in failed.items():
                old = versions.get(number) or Idle(name, number, "", may_be_default=False)
                if isinstance(old, Idle) and old.state == "UNAVAILABLE":
                    versions[number] = replace(old, reason=_reason(problems))
            self._registry.publish(name, replace(before, versions=versions))

    def update(self, name: str, source: VersionFactory | None = None, again: bool = False) -> list[Problem]:
        """Reads the versions that have changed, or with `again` all of them. Gives what went wrong.

        A new config.pbtxt also admits the versions that were copied in by hand. While the model serves, that change is
        made whole or not at all.
        """
        before, numbers = self._registry.state(name), self._repository.versions(name)
        after, problems = self._configured(name, before, again)
        pending = after.config_stamp != before.config_stamp or bool(before.config_failure)
        reconfigured = pending and not after.config_failure and source is None
        state, failures = self._read_changes(name, before, after, numbers, reconfigured, source, again)
        guarded = reconfigured and numbers and before.serves and self._settings.models_poll_s is None
        if guarded and (obstacle := _obstacle(state, numbers)):
            for number, version in state.versions.items():
                if isinstance(version, Loaded) and version is not before.versions.get(number):
                    version.retire()
            # A version that another server has added was validated under the new one, and must be served under it.
            if all(after.history.count(number) == before.history.count(number) for number in numbers):
                after = replace(after, config=before.config, config_failure=f"under the new {FILE_NAME}, {obstacle}")
                problems = _about(f"the model {name!r}", Refusal.of("invalid_request", after.config_failure).problems)
            state, failures = self._read_changes(name, before, after, numbers, reconfigured=False)
        self._publish(name, state)
        return problems + failures

    def _read_changes(
        self,
        name: str,
        before: ModelState,
        after: ModelState,
        numbers: list[int],
        reconfigured: bool,
        source: VersionFactory | None = None,
        again: bool = False,
    ) -> tuple[ModelState, list[Problem]]:
        """`after` with its versions, not yet published, and what went wrong."""
        folder, config, problems = self._repository.root / name, after.config, list[Problem]()
        admitted = set(numbers) if again else self._registry.admitted(name, before, numbers, reconfigured)
        selected = (config or Config()).policy.select(admitted)
        versions, attempts = dict[int, Version](), dict(before.attempts)
        for number in reversed(numbers):
            old = before.versions.get(number)
            if number not in selected:
                if number in admitted:
                    versions[number] = old if isinstance(old, Idle) and old.may_be_default else waiting(name, number)
                continue
            # Taken before the files are read, so that a change in between is noticed.
            attempts[number] = attempt = LoadAttempt(repository.stamp(folder / str(number), config or Config()), config)
            last, settled = before.attempts.get(number), old and old.may_be_default and old.state != "LOADING"
            if config is None:
                versions[number] = Idle(name, number, after.config_failure)
            elif old and last and settled and last == attempt and not again:
                versions[number], attempts[number] = old, last
            elif not isinstance(
                made := (source and source(number, attempt)) or self._try(name, number, folder, config), list
            ):
                versions[number] = made
            else:
                problems += _about(f"version {number} of the model {name!r}", made)
                by_hand = after.history.count(number) == before.history.count(number)
                keeps = self._keeps_old_version(made)
                if made[0].code not in _TRANSIENT:
                    attempts[number] = replace(attempt, failure=_reason(made))
                versions[number] = old if isinstance(old, Loaded) and by_hand and keeps else _failed(name, number, made)
        return replace(after, versions=versions, attempts={n: attempts[n] for n in versions if n in attempts}), problems

    def _observed(self, name: str) -> ModelState:
        """A state that says only what the folder is like. Taken before reading it, so that a change is noticed."""
        history = tuple(self._repository.history(name))
        return ModelState(config_stamp=self._repository.config_stamp(name), history=history)

    def _configured(self, name: str, before: ModelState, again: bool) -> tuple[ModelState, list[Problem]]:
        """A state with the configuration that is to be in force, and no versions yet. One refused is tried again."""
        now = self._observed(name)
        if now.config_stamp == before.config_stamp and not before.config_failure and not again:
            return replace(now, config=before.config), []
        try:
            return replace(now, config=self._repository.config(name)), []
        except Refusal as refusal:
            kept = before.config if before.serves and self._keeps_old_version(refusal.problems) else None
            failure = _reason(refusal.problems)
            return replace(now, config=kept, config_failure=failure), _about(f"the model {name!r}", refusal.problems)

    def _keeps_old_version(self, problems: Sequence[Problem]) -> bool:
        """Whether what served goes on serving, after a change by hand that is broken or only half made."""
        return self._settings.models_poll_s is None and problems[0].code in _FILE_ERRORS

    def _publish(self, name: str, state: ModelState) -> None:
        for number, version in state.versions.items():
            if isinstance(version, Loaded):
                failure = state.attempts[number].failure or state.config_failure
                version.reason = failure and f"it serves as it was before a change that was refused: {failure}"
        self._registry.publish(name, state)
