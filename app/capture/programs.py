"""The source behind each of the program's builds, whether it was given as text, as a binary or by linking."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from app.checker.frontend.preprocessing import preprocess
from app.checker.launch.disk_cache import Files
from app.checker.launch.verdicts import typical_dialect
from app.sources import File, Sources, split_include_options
from schemas.build_options import read_options, split_options
from schemas.errors import Refusal
from schemas.plan import Program

_ANY_DEVICE = 0
_NO_SOURCE = (
    "its program came from a binary or from IL, whose source is not known; "
    "if that is from a cache of the program's own, empty it and run again"
)


class Unchecked(Exception):
    """A launch cannot be checked, and runs as it is. The text says why."""


class TranslationUnit(BaseModel, frozen=True):
    """One source, with its options and the headers that it had when it was built."""

    source: str
    headers: tuple[tuple[str, str], ...]
    # Of the headers that are files.
    paths: tuple[tuple[str, Path], ...]
    options: tuple[str, ...]
    # The working directory, and those of -I.
    folder: Path
    include_dirs: tuple[Path, ...]

    def sources(self) -> Sources:
        """For finding the headers that macros name."""
        return Sources(File(self.source), dict(self.headers), self.folder, self.include_dirs)


# The units that were linked together, or why they are not known.
Build = tuple[TranslationUnit, ...] | str
_STORED = TypeAdapter(tuple[TranslationUnit, ...])


def _decoded(pieces: Sequence[bytes]) -> str:
    """A length may count the piece's terminator."""
    text = b"".join(piece.rstrip(b"\0") for piece in pieces).decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n")


def _translation_unit(source: str, headers: Mapping[str, str], options: str, folder: Path) -> TranslationUnit:
    kept, named = split_include_options(split_options(options))
    include_dirs = (*(folder / each for each in named), folder)
    sources = Sources(File(source), headers, folder, include_dirs)

    def expand(given: dict[str, Any]) -> None:
        """As a typical device would, since the build may be for several."""
        with contextlib.suppress(ValueError):
            dialect = typical_dialect(read_options(kept))
            preprocess(
                Program(source=given["source"], headers=given["headers"].items(), options=kept, origin="host"), dialect
            )

    sources.read_computed(expand)
    texts = sources.submit(lambda given: given)
    return TranslationUnit(
        source=texts["source"],
        headers=tuple(texts["headers"].items()),
        paths=tuple((name, file.path) for name, file in sources.files.items() if file.path),
        options=tuple(kept),
        folder=folder,
        include_dirs=include_dirs,
    )


class Programs:
    """One process's programs. The library numbers each build, and a kernel knows the number of its own."""

    def __init__(self, binaries: Files) -> None:
        """`binaries` has the source of each binary that any program has taken, for when it comes back from a cache."""
        self._binaries = binaries
        # By handle: a program's text, unless it came from a binary, and its latest build for each device.
        self._texts: dict[int, str] = {}
        self._latest: dict[int, dict[int, Build]] = {}
        self._builds: dict[int, dict[int, Build]] = {}
        # A program may build one source again and again.
        self._distinct: dict[Build, Build] = {}

    def build(self, number: int, device: int = _ANY_DEVICE) -> tuple[TranslationUnit, ...]:
        """Raises Unchecked."""
        if isinstance(build := _for_device(self._builds.get(number, {}), device), str):
            raise Unchecked(build)
        return build

    def _record(self, program: int, number: int, builds: Mapping[int, Build]) -> None:
        distinct = {device: self._distinct.setdefault(build, build) for device, build in builds.items()}
        self._latest[program] = self._builds[number] = distinct

    def add_source(self, program: int, pieces: Sequence[bytes]) -> None:
        self._texts[program], self._latest[program] = _decoded(pieces), {}

    def add_binaries(self, program: int, binaries: Sequence[bytes], number: int) -> None:
        self._texts.pop(program, None)
        stored = {self._binaries.get(hashlib.sha256(binary).digest()) for binary in binaries}
        known = stored.pop() if len(stored) == 1 else None
        self._record(program, number, {_ANY_DEVICE: _STORED.validate_json(known) if known else _NO_SOURCE})

    def add_build(
        self, program: int, number: int, options: str, folder: Path, devices: Sequence[int], headers: Mapping[str, int]
    ) -> None:
        """A binary keeps the source and the options that it was made from."""
        builds = self._latest.get(program, {})
        if (source := self._texts.get(program)) is not None:
            build: Build
            try:
                texts = {name: self._texts.get(header, "") for name, header in headers.items()}
                build = (_translation_unit(source, texts, options, folder),)
            except (ValueError, Refusal) as error:
                build = f"its options or headers could not be read: {error}"
            builds = builds | dict.fromkeys(devices, build) if devices else {_ANY_DEVICE: build}
        self._record(program, number, builds)

    def revert(self, program: int, number: int) -> None:
        """Makes an earlier build the program's latest again."""
        self._latest[program] = self._builds.get(number, {})

    def add_link(self, program: int, number: int, inputs: Sequence[int]) -> None:
        def linked(device: int) -> Build:
            builds = [_for_device(each, device) for each in parts]
            units = tuple(unit for build in builds if not isinstance(build, str) for unit in build)
            return next((build for build in builds if isinstance(build, str)), units)

        parts = [self._latest.get(each, {}) for each in inputs]
        self._texts.pop(program, None)
        self._record(program, number, {device: linked(device) for each in parts for device in each})

    def remember(self, program: int, binaries: Sequence[bytes]) -> None:
        builds = set(self._latest.get(program, {}).values())
        if len(builds) == 1 and not isinstance(build := builds.pop(), str):
            for binary in binaries:
                self._binaries.put(hashlib.sha256(binary).digest(), _STORED.dump_json(build))


def _for_device(builds: Mapping[int, Build], device: int) -> Build:
    if device == _ANY_DEVICE and builds:
        return next(iter(builds.values()))
    return builds.get(device, builds.get(_ANY_DEVICE, "its program was not seen being built"))
