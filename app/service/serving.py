"""Which versions of which models are served, kept in step with the folder and with the workers."""

import contextlib
import logging
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from app.models.config import Config
from app.models.model import Model
from app.models.repository import MODEL_FILE, Repository, plain_name, version_number, versions_in
from app.service.runs import Service
from app.service.versions import Idle, Loaded, Version, default_among
from app.settings import Settings
from schemas.base import suggestion
from schemas.errors import Problem, Refusal

_log = logging.getLogger("fencepost")


class Models:
    """Changes are slow, and take turns by name. `find`, `served` and `require_ready` never wait."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._repository = Repository(settings.models)
        # Neither level is ever changed in place, so that readers need no lock.
        self._held: Mapping[str, Mapping[int, Version]] = {
            name: {number: Idle(name, number, "loading", "LOADING") for number in numbers}
            for name, numbers in self._repository.contents().items()
        }
        self._lock = threading.Lock()
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._chores: queue.Queue[tuple[Callable[[str], None], str]] = queue.Queue()
        self._stopped = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Loads the folder in the background, so that the probes answer meanwhile."""
        self._repository.sweep()
        self._schedule(self._load_waiting)
        for device in self._service.devices.served[:1]:
            device.on_replaced.append(lambda: self._schedule(self._warm_again))
        threading.Thread(target=self._do_chores, name="models", daemon=True).start()
        try:
            yield
        finally:
            self._stopped = True

    def require_ready(self) -> None:
        self._service.devices.pick(None)
        if self._chores.unfinished_tasks:
            raise Refusal.of("not_ready", "the server is still loading its models")

    def find(self, name: str, version: str | None) -> Loaded:
        chosen = self._choose(name, self._held.get(name, {}), version)
        if isinstance(chosen, Idle):
            raise chosen.refusal()
        return chosen

    def served(self, name: str) -> list[int]:
        return sorted(number for number, each in self._held.get(name, {}).items() if isinstance(each, Loaded))

    def index(self) -> dict[str, list[Version]]:
        """Also has what was put into the folder behind the server's back."""
        names = sorted({*self._held, *self._repository.contents()})
        return {name: list(known.values()) for name in names if (known := self.known(name))}

    def describe(self, name: str, version: str | None) -> tuple[Version, list[Version]]:
        """The version that is named or is the default, whatever its state, and all of them."""
        known = self.known(plain_name(name))
        return self._choose(name, known, version), list(known.values())

    def add(self, name: str, version: int | None, content: bytes) -> Loaded:
        with self._turn(name):
            self._require_stored(name)
            known = self.known(name)
            number = version or version_number(str(max(known, default=0) + 1))
            if number in known:
                message = f"the model {name!r} already has a version {number}; delete it first, or name no version"
                raise Refusal.of("invalid_request", message, ("version",))
            config = self._repository.config(name)
            with self._repository.draft({(number, MODEL_FILE): content}) as draft:
                loaded = self._read(name, number, draft, config)
                try:
                    self._repository.commit(draft, name, number)
                except Exception:
                    loaded.retire()
                    raise
            self._publish(name, {**self._held.get(name, {}), number: loaded})
            return loaded

    def delete(self, name: str, version: int | None) -> list[int]:
        with self._turn(name):
            if (self._repository.root / name).exists():
                self._require_stored(name)
            known = self.known(name)
            if not self._repository.remove(name, version):
                self._choose(name, known, str(version) if version else None)
            doomed = [version] if version else list(known)
            self._publish(name, {key: each for key, each in self._held.get(name, {}).items() if key not in doomed})
            return doomed

    def load(self, name: str, config: Config | None, files: Mapping[tuple[int, str], bytes]) -> None:
        """Reads the model again: from the folder, or else from `files`, which are not kept."""
        with self._turn(name):
            if files:
                with self._repository.draft(files) as draft:
                    self._load(name, draft, config)
            elif self._repository.versions(name):
                self._load(name, self._repository.root / name, config)
            else:
                raise Refusal.of("not_found", f"the folder of models has no {name}/VERSION/{MODEL_FILE}", ("name",))

    def unload(self, name: str) -> None:
        with self._turn(name):
            self._choose(name, self.known(name), None)
            self._publish(name, {number: Idle(name, number, "unloaded") for number in self._repository.versions(name)})

    def known(self, name: str) -> dict[int, Version]:
        stored = {number: Idle(name, number, "not loaded") for number in self._repository.versions(name)}
        known: dict[int, Version] = {**stored, **self._held.get(name, {})}
        return dict(sorted(known.items()))

    def _choose(self, name: str, versions: Mapping[int, Version], version: str | None) -> Version:
        if not versions:
            advice = suggestion(name, self._held) if self._held else "PUT an ONNX file to /v1/models/NAME to add one"
            raise Refusal.of("not_found", f"there is no model named {name!r}; {advice}", ("name",))
        if version is None:
            return default_among(versions.values())
        by_text = {str(number): versions[number] for number in sorted(versions)}
        if version not in by_text:
            message = f"the model {name!r} has no version {version!r}; it has {', '.join(by_text)}"
            raise Refusal.of("not_found", message, ("version",))
        return by_text[version]

    def _require_stored(self, name: str) -> None:
        if all(each.stored for each in self._held.get(name, {}).values()):
            return
        action = "load" if self._repository.versions(name) else "unload"
        message = (
            f"the model {name!r} was loaded from files that are not stored, so its versions are not the folder's; "
            f"to get back to the folder, POST /v2/repository/models/{name}/{action} with no parameters"
        )
        raise Refusal.of("invalid_request", message, ("name",))

    def _turn(self, name: str) -> threading.Lock:
        with self._lock:
            return self._turns.setdefault(plain_name(name), threading.Lock())

    def _publish(self, name: str, versions: Mapping[int, Version]) -> None:
        with self._lock:
            before = self._held.get(name, {})
            self._held = {key: each for key, each in {**self._held, name: versions}.items() if each}
        for number, old in before.items():
            if isinstance(old, Loaded) and versions.get(number) is not old:
                old.retire()

    def _read(self, name: str, number: int, folder: Path, config: Config) -> Loaded:
        path = folder / str(number) / MODEL_FILE
        if not path.is_file():
            raise Refusal.of("invalid_request", f"its folder has no {MODEL_FILE}")
        loaded = Loaded(name, number, Model(path), config, self._service.engine, self._settings)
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
        before = self._held.get(name, {})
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
        self._publish(name, after)
        if problems:
            raise Refusal(problems)

    def _schedule(self, chore: Callable[[str], None]) -> None:
        for name in self._held:
            self._chores.put((chore, name))

    def _do_chores(self) -> None:
        while not self._stopped:
            chore, name = self._chores.get()
            try:
                chore(name)
            except Refusal as refusal:
                _log.warning("Could not load %s", "; ".join(problem.message for problem in refusal.problems))
            except Exception:
                _log.exception("Loading the model %r failed", name)
            finally:
                self._chores.task_done()

    def _load_waiting(self, name: str) -> None:
        with self._turn(name):
            if any(each.state == "LOADING" for each in self._held.get(name, {}).values()):
                self._load(name, self._repository.root / name, None, only_waiting=True)

    def _warm_again(self, name: str) -> None:
        """A version that fails here still serves, since an inference sends its weights if it must."""
        for version in self._held.get(name, {}).values():
            try:
                if isinstance(version, Loaded):
                    version.warm()
            except Refusal as refusal:
                _log.warning("Could not warm version %d of the model %r: %s", version.number, name, refusal)
