"""The model manager: finds, adds, deletes, loads and unloads versions, and follows the folder in the background."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from weakref import WeakValueDictionary

from app import request_context
from app.service.runs import Service
from app.serving import repository
from app.serving.config import FILE_NAME, MODEL_FILE, Config, VersionPolicy
from app.serving.loading import Loader
from app.serving.registry import Idle, LoadAttempt, Loaded, Registry, Version
from app.serving.repository import Files, Repository, plain_name
from app.serving.upload import Upload
from app.settings import Settings
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
# With no request to prompt it, a server still frees the versions that another has deleted.
_POLL_S = 5
_HANG_UP_POLL_S = 0.1
# The folder may have changed again by the time that a change has been loaded.
_MOST_CATCH_UPS = 16


def _log_failure(task: Callable[[str], None], name: str) -> None:
    try:
        task(name)
    except Refusal as refusal:
        _log.warning("Could not load %s", "; ".join(problem.message for problem in refusal.problems))
    except Exception:
        _log.exception("Loading the model %r failed", name)


class Models:
    """The served models. Each request first compares its model with the folder. Changes take that model's lock."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._repository = Repository(settings.models)
        self._registry = Registry(self._repository, auto_load=settings.models_poll_s is not None)
        self._loader = Loader(service, settings, self._repository, self._registry)
        # Only preparing makes the server unready, or else one upload would take every server out of service.
        self._preparer, self._follower = ThreadPoolExecutor(1, "models-prepare"), ThreadPoolExecutor(1, "models-follow")
        self._last_preparation: Future[None] | None = None
        self._submitted = WeakValueDictionary[object, Future[None]]()
        self._submitting = threading.Lock()
        self._stopped = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Loads the folder in the background, so that the probes answer meanwhile."""
        self._repository.sweep()
        self._prepare(self._catch_up)
        for device in self._service.devices.served[:1]:
            device.on_replaced.append(lambda: self._prepare(self._warm_again))
        threading.Thread(target=self._poll, name="models-poll", daemon=True).start()
        try:
            yield
        finally:
            with self._submitting:
                self._stopped.set()
            for executor in (self._preparer, self._follower):
                executor.shutdown(wait=False, cancel_futures=True)

    def require_ready(self) -> None:
        self._service.devices.pick(None)
        if self._is_preparing:
            raise Refusal.of("not_ready", "the server is still loading its models")

    def find(self, name: str, version: str | None) -> Loaded:
        if isinstance(chosen := self._awaited(name, version), Idle):
            raise chosen.refusal()
        return chosen

    def served(self, name: str) -> list[int]:
        return [number for number, each in self.known(name).items() if isinstance(each, Loaded)]

    def loaded(self, name: str | None = None) -> list[Loaded]:
        """The versions that serve, of one model or of all. It does not look at the folder."""
        states = map(self._registry.state, [name] if name else sorted(self._registry.names()))
        return [each for state in states for _, each in sorted(state.versions.items()) if isinstance(each, Loaded)]

    def policy(self, name: str) -> VersionPolicy:
        return (self._registry.state(name).config or Config()).policy

    def known(self, name: str) -> Mapping[int, Version]:
        return self._registry.current(name)

    def index(self) -> dict[str, list[Version]]:
        """Every model's versions, also those that were copied into the folder by hand."""
        return {name: list(known.values()) for name in self._names() if (known := self.known(name))}

    def describe(self, name: str, version: str | None) -> tuple[Version, list[Version]]:
        """The version that is named or is the default, whatever its state, and all of them."""
        return self._awaited(plain_name(name), version), list(self.known(name).values())

    def add(self, name: str, version: int | None, upload: Upload, only_new: bool = False) -> Version:
        """Stores and serves an upload, unless the caller hangs up first or, with `only_new`, it exists."""
        with self._locked(name):
            self._require_stored(name)
            self._repository.require_vacancy(name, version, only_new)
            # Now, so that nothing slow comes between storing the version and saying so.
            self._update_if_behind(name)
            config, number = self._repository.config(name), version or self._repository.next_number(name)
            with self._repository.draft(upload.placed(number, config.file_name)) as draft:
                read = LoadAttempt(repository.stamp(draft / str(number), config), config)
                loaded = self._loader.read(name, number, draft, config, upload.model)
                try:
                    loaded.number = number = self._repository.commit(draft, name, version, only_new)
                    self._loader.update(name, lambda _, attempt: loaded if attempt == read else None)
                finally:
                    if self._registry.state(name).versions.get(number) is not loaded:
                        loaded.retire()
            context = request_context.current()
            context.model, context.version = name, number
            _log.info("Stored version %d of the model %r", number, name)
            return self._registry.listed(name).get(number) or Idle(name, number, "deleted")

    def delete(self, name: str, version: int | None) -> list[int]:
        with self._locked(name):
            state = self._registry.state(name)
            if (self._repository.root / name).exists():
                self._require_stored(name)
                if state.serves:
                    self._require_config(name)
                removed = self._repository.remove(name, version)
                self._loader.update(name)
            else:
                self._registry.choose(name, self._registry.listed(name), str(version) if version else None)
                removed = [version] if version else sorted(state.versions)
                left = {number: each for number, each in state.versions.items() if number not in removed}
                self._registry.publish(name, replace(state, versions=left))
            request_context.current().version = version
            _log.info("Deleted the versions %s of the model %r", removed, name)
            return removed

    def load(self, name: str, config: Config | None, files: Files) -> None:
        """Reads the model again: from the folder, or else from `files`, which are not kept."""
        with self._locked(name):
            if files:
                with self._repository.draft(files) as draft:
                    self._loader.substitute(name, draft, config)
            elif not self._repository.versions(name):
                raise Refusal.of("not_found", f"the folder of models has no {name}/VERSION/{MODEL_FILE}", ("name",))
            else:
                self._loader.substitute(name, self._repository.root / name, config)
            request_context.current().model = name
            _log.info("Loaded the model %r", name)

    def unload(self, name: str) -> None:
        with self._locked(name):
            self._registry.choose(name, self._registry.listed(name), None)
            self._loader.update(name, lambda number, _: Idle(name, number, "unloaded"), again=True)
            _log.info("Unloaded the model %r", name)

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        try:
            with self._registry.lock(name):
                if self._registry.state(name).versions:
                    request_context.current().model = name
                yield
        except OSError as error:
            message = f"the folder of models (FENCEPOST_MODELS) cannot be read: {error.strerror}"
            raise Refusal.of("not_ready", message) from None

    def _names(self) -> list[str]:
        return sorted({*self._registry.names(), *self._repository.names()})

    def _awaited(self, name: str, version: str | None) -> Version:
        """The version, once any change to it has been loaded. Not for the event loop."""
        context, deadline = request_context.current(), time.monotonic() + self._settings.timeout_s
        for tried in range(_MOST_CATCH_UPS):
            chosen = self._registry.compared(self._registry.choose(name, self._registry.listed(name), version))
            state = self._registry.state(name)
            starting = state.versions and state.config_stamp is None and self._is_preparing
            failed_for_now = tried and chosen is state.versions.get(chosen.number)
            if chosen.state != "LOADING" or starting or failed_for_now or time.monotonic() >= deadline:
                break
            loading = self._submit(self._follower, self._catch_up, name)
            while not wait([loading], _HANG_UP_POLL_S).done and time.monotonic() < deadline:
                context.require_caller()
        context.model, context.version = name, chosen.number
        return chosen

    def _require_stored(self, name: str) -> None:
        if self._registry.state(name).stored:
            return
        action = "load" if self._repository.versions(name) else "unload"
        message = (
            f"the model {name!r} was loaded from files that are not stored, so its versions are not the folder's; "
            f"to get back to the folder, POST /v2/repository/models/{name}/{action} with no parameters"
        )
        raise Refusal.of("invalid_request", message, ("name",))

    def _require_config(self, name: str) -> None:
        try:
            self._repository.config(name)
        except Refusal as refusal:
            message = f"nothing was deleted: correct or remove {name}/{FILE_NAME} first, which is refused: {refusal}"
            raise Refusal.of("invalid_request", message) from None

    @property
    def _is_preparing(self) -> bool:
        return self._last_preparation is not None and not self._last_preparation.done()

    def _submit(self, executor: ThreadPoolExecutor, task: Callable[[str], None], name: str) -> Future[None]:
        """Runs a task in the background, unless the same one is queued already and has not begun."""
        with self._submitting:
            if self._stopped.is_set():
                return Future()
            future = self._submitted.get(key := (executor, task, name))
            if future is None or future.running() or future.done():
                future = self._submitted[key] = executor.submit(_log_failure, task, name)
                if executor is self._preparer:
                    self._last_preparation = future
            return future

    def _prepare(self, task: Callable[[str], None]) -> None:
        for name in self._registry.names():
            self._submit(self._preparer, task, name)

    def _poll(self) -> None:
        while not self._stopped.wait(self._settings.models_poll_s or _POLL_S):
            if not self._is_preparing:
                for name in filter(self._registry.is_behind, self._names()):
                    self._submit(self._follower, self._catch_up, name)

    def _catch_up(self, name: str) -> None:
        with self._locked(name):
            self._update_if_behind(name)

    def _update_if_behind(self, name: str) -> None:
        if self._registry.state(name).stored and self._registry.is_behind(name):
            for problem in self._loader.update(name):
                _log.warning("Could not load %s", problem.message)

    def _warm_again(self, name: str) -> None:
        """Sends a model to a new worker. If that fails, the next inference sends it."""
        for version in self._registry.state(name).versions.values():
            try:
                if isinstance(version, Loaded):
                    with self._service.devices.budget.claim():
                        version.warm()
            except Refusal as refusal:
                _log.warning("Could not warm version %d of the model %r: %s", version.number, name, refusal)
