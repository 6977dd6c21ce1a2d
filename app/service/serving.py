"""Which versions of which models are served, kept in step with the folder and with the workers."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from app.models.config import Config
from app.models.model import Model
from app.models.repository import MODEL_FILE, Files, Repository, plain_name, version_number, versions_in
from app.service.chores import Chore, Chores
from app.service.runs import Service
from app.service.shelf import Shelf
from app.service.versions import Idle, Loaded, Version
from app.settings import Settings
from schemas.errors import Problem, Refusal
from schemas.recycling import Content

_log = logging.getLogger("fencepost")


class Models:
    """Changes are slow, and take turns by name. With `models_poll_s`, the folder has the last word."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._repository = Repository(settings.models)
        self._shared = settings.models_poll_s is not None
        self._shelf = Shelf(self._repository, self._shared)
        # Only the first kind makes the server unready, or else one upload would take every server out of service.
        self._preparing, self._following = Chores(), Chores()
        self._stopped = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Loads the folder in the background, so that the probes answer meanwhile."""
        self._repository.sweep()
        self._prepare(self._catch_up)
        for device in self._service.devices.served[:1]:
            device.on_replaced.append(lambda: self._prepare(self._warm_again))
        if self._shared:
            threading.Thread(target=self._poll, name="models-poll", daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()
            self._preparing.stop()
            self._following.stop()

    def require_ready(self) -> None:
        self._service.devices.pick(None)
        if self._preparing.busy:
            raise Refusal.of("not_ready", "the server is still loading its models")

    def find(self, name: str, version: str | None) -> Loaded:
        chosen = self._shelf.choose(name, self._awaited(name, version), version)
        if isinstance(chosen, Idle):
            raise chosen.refusal()
        return chosen

    def served(self, name: str) -> list[int]:
        return sorted(number for number, each in self._shelf.current(name).items() if isinstance(each, Loaded))

    def index(self) -> dict[str, list[Version]]:
        """Also has what was put into the folder behind the server's back."""
        return {name: list(known.values()) for name in self._names() if (known := self.known(name))}

    def describe(self, name: str, version: str | None) -> tuple[Version, list[Version]]:
        """The version that is named or is the default, whatever its state, and all of them."""
        self._awaited(plain_name(name), version)
        known = self.known(name)
        return self._shelf.choose(name, known, version), list(known.values())

    def add(self, name: str, version: int | None, content: Content) -> Loaded:
        with self._shelf.turn(name):
            self._require_stored(name)
            known = self.known(name)
            number = version or version_number(str(max(known, default=0) + 1))
            if number in known:
                message = f"the model {name!r} already has a version {number}; delete it first, or name no version"
                raise Refusal.of("invalid_request", message, ("version",))
            with self._repository.draft({(number, MODEL_FILE): content}) as draft:
                stamp = self._shelf.stamps(name, draft).get(number)
                loaded = self._read(name, number, draft, self._repository.config(name), content)
                try:
                    loaded.number = self._repository.commit(draft, name, number, or_higher=version is None)
                except Exception:
                    loaded.retire()
                    raise
            versions = {**self._shelf.current(name), loaded.number: loaded}
            self._shelf.publish(name, versions, {loaded.number: stamp} if stamp else {})
            _log.info("Stored version %d of the model %r", loaded.number, name)
            return loaded

    def delete(self, name: str, version: int | None) -> list[int]:
        with self._shelf.turn(name):
            if (self._repository.root / name).exists():
                self._require_stored(name)
            known = self.known(name)
            if not self._repository.remove(name, version):
                self._shelf.choose(name, known, str(version) if version else None)
            doomed = [version] if version else list(known)
            left = {number: each for number, each in self._shelf.held(name).items() if number not in doomed}
            self._shelf.publish(name, left, {})
            _log.info("Deleted the versions %s of the model %r", doomed, name)
            return doomed

    def load(self, name: str, config: Config | None, files: Files) -> None:
        """Reads the model again: from the folder, or else from `files`, which are not kept."""
        with self._shelf.turn(name):
            if files:
                with self._repository.draft(files) as draft:
                    self._load(name, draft, config)
            elif self._repository.versions(name):
                self._load(name, self._repository.root / name, config)
            else:
                raise Refusal.of("not_found", f"the folder of models has no {name}/VERSION/{MODEL_FILE}", ("name",))
            _log.info("Loaded the model %r", name)

    def unload(self, name: str) -> None:
        with self._shelf.turn(name):
            self._shelf.choose(name, self.known(name), None)
            stamps = self._shelf.stamps(name)
            unloaded = {number: Idle(name, number, "unloaded") for number in self._repository.versions(name)}
            self._shelf.publish(name, unloaded, stamps)
            _log.info("Unloaded the model %r", name)

    def known(self, name: str) -> dict[int, Version]:
        stored = {number: Idle(name, number, "not loaded") for number in self._repository.versions(name)}
        known: dict[int, Version] = {**stored, **self._shelf.current(name)}
        return dict(sorted(known.items()))

    def _names(self) -> list[str]:
        return sorted({*self._shelf.names(), *self._repository.contents()})

    def _awaited(self, name: str, version: str | None) -> Mapping[int, Version]:
        """The versions, once the one wanted is loaded if another server stored it. The event loop does not wait."""
        current = self._shelf.current(name)
        if self._shared and self._shelf.choose(name, current, version).state == "LOADING":
            done = self._following.ask(self._catch_up, name)
            if done.wait(self._settings.timeout_s):
                return self._shelf.held(name)
        return current

    def _require_stored(self, name: str) -> None:
        if all(each.stored for each in self._shelf.held(name).values()):
            return
        action = "load" if self._repository.versions(name) else "unload"
        message = (
            f"the model {name!r} was loaded from files that are not stored, so its versions are not the folder's; "
            f"to get back to the folder, POST /v2/repository/models/{name}/{action} with no parameters"
        )
        raise Refusal.of("invalid_request", message, ("name",))

    def _read(self, name: str, number: int, folder: Path, config: Config, content: Content | None = None) -> Loaded:
        path = folder / str(number) / MODEL_FILE
        if not path.is_file():
            raise Refusal.of("invalid_request", f"its folder has no {MODEL_FILE}")
        model = Model(path, self._settings, content)
        loaded = Loaded(name, number, model, config, self._service.engine, self._settings)
        try:
            loaded.warm()
        except Exception:
            loaded.retire()
            raise
        if config.skipped:
            _log.warning("Version %d of the model %r skips these settings: %s", number, name, ", ".join(config.skipped))
        if loaded.not_batched:
            _log.warning("Version %d of the model %r is not batched: %s", number, name, loaded.not_batched)
        return loaded

    def _load(self, name: str, folder: Path, config: Config | None, only_waiting: bool = False) -> None:
        """Tries every version. Where one fails, what served under its number goes on serving."""
        stamps, before = self._shelf.stamps(name), self._shelf.current(name)
        after: dict[int, Version] = {}
        problems: list[Problem] = []
        stored = folder == self._repository.root / name
        for number in reversed(versions_in(folder)):
            old = before.get(number)
            if only_waiting and old and old.state != "LOADING":
                after[number] = old
                continue
            try:
                after[number] = loaded = self._read(name, number, folder, config or self._repository.config(name))
                loaded.stored = stored
            except Exception as error:
                if not isinstance(error, Refusal):
                    _log.exception("Loading version %d of the model %r failed", number, name)
                    error = Refusal.of("internal_error", "loading failed; the server's log has the cause")
                reason = "; ".join(problem.message for problem in error.problems)
                after[number] = old if isinstance(old, Loaded) else Idle(name, number, reason, stored=stored)
                where = f"version {number} of the model {name!r}"
                problems += (each.model_copy(update={"message": f"{where}: {each.message}"}) for each in error.problems)
        if problems:
            after |= {number: old for number, old in before.items() if isinstance(old, Loaded) and number not in after}
        self._shelf.publish(name, after, stamps)
        if problems:
            raise Refusal(problems)

    def _prepare(self, chore: Chore) -> None:
        for name in self._shelf.names():
            self._preparing.ask(chore, name)

    def _poll(self) -> None:
        while not self._stopped.wait(self._settings.models_poll_s):
            for name in filter(self._shelf.is_behind, self._names()):
                self._following.ask(self._catch_up, name)

    def _catch_up(self, name: str) -> None:
        with self._shelf.turn(name):
            if self._shelf.is_behind(name):
                self._load(name, self._repository.root / name, None, only_waiting=True)

    def _warm_again(self, name: str) -> None:
        """A version that fails here still serves, since an inference sends its weights if it must."""
        for version in self._shelf.held(name).values():
            try:
                if isinstance(version, Loaded):
                    version.warm()
            except Refusal as refusal:
                _log.warning("Could not warm version %d of the model %r: %s", version.number, name, refusal)
