"""The versions that a server holds, and how they compare with a folder that other servers change too."""

import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from app.models.repository import Repository, Stamp, plain_name
from app.service.versions import Idle, Loaded, Version, default_among
from schemas.base import suggestion
from schemas.errors import Refusal


@dataclass(frozen=True)
class _Held:
    versions: Mapping[int, Version] = field(default_factory=dict)
    # Of the files that each version was read from.
    stamps: Mapping[int, Stamp] = field(default_factory=dict)


_NOTHING = _Held()


def _waiting(name: str, number: int) -> Idle:
    return Idle(name, number, "loading", "LOADING")


class Shelf:
    """Whoever publishes must have the model's turn. Readers need no lock, since nothing is changed in place."""

    def __init__(self, repository: Repository, shared: bool) -> None:
        self._repository, self._shared = repository, shared
        self._held: Mapping[str, _Held] = {
            name: _Held({number: _waiting(name, number) for number in numbers})
            for name, numbers in repository.contents().items()
        }
        self._lock = threading.Lock()
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()

    def names(self) -> list[str]:
        return list(self._held)

    def held(self, name: str) -> Mapping[int, Version]:
        return self._held.get(name, _NOTHING).versions

    def current(self, name: str) -> Mapping[int, Version]:
        """What is held; but in a shared folder, less what is gone, and with what is new or replaced as LOADING."""
        held = self._held.get(name, _NOTHING)
        if not self._shared or not all(each.stored for each in held.versions.values()):
            return held.versions
        try:
            stamps = self._repository.stamps(name)
        except OSError:
            # A folder that is out of reach for a moment has not been emptied.
            return held.versions
        return {
            number: held.versions[number] if held.stamps.get(number) == stamp else _waiting(name, number)
            for number, stamp in stamps.items()
        }

    def is_behind(self, name: str) -> bool:
        current = self.current(name)
        return any(each.state == "LOADING" for each in current.values()) or current.keys() != self.held(name).keys()

    def stamps(self, name: str, draft: Path | None = None) -> Mapping[int, Stamp]:
        """To be taken before the files are read, so that a change in between is noticed."""
        try:
            return self._repository.stamps(name, draft) if self._shared else {}
        except OSError:
            return {}

    def turn(self, name: str) -> threading.Lock:
        with self._lock:
            return self._turns.setdefault(plain_name(name), threading.Lock())

    def publish(self, name: str, versions: Mapping[int, Version], stamps: Mapping[int, Stamp]) -> None:
        """`stamps` are for the versions that are new. Retires those that are no longer among them."""
        with self._lock:
            before = self._held.get(name, _NOTHING)
            kept = {key: each for key, each in before.stamps.items() if versions.get(key) is before.versions[key]}
            settled = {key for key, each in versions.items() if each.state != "LOADING"}
            after = _Held(versions, {key: each for key, each in {**stamps, **kept}.items() if key in settled})
            self._held = {key: each for key, each in {**self._held, name: after}.items() if each.versions}
        for number, old in before.versions.items():
            if isinstance(old, Loaded) and versions.get(number) is not old:
                old.retire()

    def choose(self, name: str, versions: Mapping[int, Version], version: str | None) -> Version:
        if not versions:
            others = [each for each in self._held if each != name]
            advice = suggestion(name, others) if others else "PUT an ONNX file to /v1/models/NAME to add one"
            raise Refusal.of("not_found", f"there is no model named {name!r}; {advice}", ("name",))
        if version is None:
            return default_among(versions.values())
        by_text = {str(number): versions[number] for number in sorted(versions)}
        if version not in by_text:
            message = f"the model {name!r} has no version {version!r}; it has {', '.join(by_text)}"
            raise Refusal.of("not_found", message, ("version",))
        return by_text[version]
