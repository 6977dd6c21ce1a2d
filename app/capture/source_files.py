"""Finds the file on disk that a kernel's source came from. The driver is given only its text."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from app import files
from app.capture import stacks
from app.capture.devices import Kernel
from app.checker.preprocessor.tokens import split_lines
from app.files import FileLocation
from schemas.capture import Frame
from schemas.errors import Refusal

_SUFFIXES = (".cl", ".clh", ".clc", ".ocl", ".opencl")
_MOST_ENTRIES = 50_000
_LARGEST_BYTES = 2**24
# In the host's source, so much of a kernel's lines must stand as they are. The rest may have escapes.
_EMBEDDED_SHARE = 0.8


@cache
def _text(path: Path) -> str:
    with contextlib.suppress(OSError, Refusal):
        if path.stat().st_size <= _LARGEST_BYTES:
            return files.read_text(path)
    return ""


@cache
def _lines(path: Path) -> list[str]:
    return _text(path).split("\n")


def _walk(roots: Sequence[Path]) -> Iterator[os.DirEntry[str]]:
    """Breadth first, without hidden folders."""
    pending: deque[str | Path] = deque(roots)
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in sorted(entries, key=lambda each: each.name):
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    pending.append(entry.path)
                yield entry


def _fit(source: Sequence[str], file: Sequence[str], shift: int, is_host: bool) -> int:
    """How many lines agree when a source's stand `shift` further down in a file, or 0 if it is another text.

    A kernel's file must be in the source whole. The host's file must hold the source, as a string or as one a line.
    """
    if is_host:
        wanted = [(at + shift, line.strip()) for at, line in enumerate(source) if line.strip()]
        count = sum(0 <= at < len(file) and line in file[at] for at, line in wanted)
        return count if count >= _EMBEDDED_SHARE * len(wanted) else 0
    wanted = [(at - shift, line.strip()) for at, line in enumerate(file) if line.strip()]
    return len(wanted) if all(0 <= at < len(source) and line == source[at].strip() for at, line in wanted) else 0


class SourceFiles:
    """Looks among the command's arguments, below the working directory, and in and beside the host's own sources."""

    def __init__(self, command: Sequence[str]) -> None:
        named = [Path(each) for each in command if files.is_file(Path(each))]
        self._named, self._roots = named, (Path.cwd(), *(each.parent for each in named))
        self._listed: dict[tuple[Path, ...], list[Path]] = {}
        self._found: dict[tuple[str, int, tuple[Path, ...]], tuple[Path, int] | None] = {}
        self._missed: set[str] = set()

    def _below(self, *roots: Path) -> list[Path]:
        if roots not in self._listed:
            entries = itertools.islice(_walk(list(dict.fromkeys(each.absolute() for each in roots))), _MOST_ENTRIES)
            self._listed[roots] = [Path(entry.path) for entry in entries if entry.name.endswith(_SUFFIXES)]
        return self._listed[roots]

    def _best(self, source: Sequence[str], line: int, hosts: Sequence[Path]) -> tuple[Path, int] | None:
        """The file that has most of the source around this line, and the line's index in it."""
        text = source[line - 1].strip()
        beside_hosts = self._below(*(each.parent for each in hosts))
        fits = (
            (_fit(source, _lines(path), row + 1 - line, path in hosts), path, row)
            for path in dict.fromkeys([*hosts, *self._named, *self._below(*self._roots), *beside_hosts])
            for row, written in enumerate(_lines(path))
            if text in written
        )
        count, path, row = max(fits, key=lambda each: each[0], default=(0, Path(), 0))
        return (path, row) if count else None

    def _find(self, whole: str, line: int, hosts: tuple[Path, ...]) -> tuple[Path, int] | None:
        if (key := (whole, line, hosts)) not in self._found:
            was_listed, source = bool(self._listed), split_lines(whole)
            self._found[key] = self._best(source, line, hosts)
            if self._found[key] is None and was_listed and whole not in self._missed:
                # The program may have written the file since the folders were listed.
                self._listed.clear()
                self._found[key] = self._best(source, line, hosts)
            if self._found[key] is None:
                self._missed.add(whole)
        return self._found[key]

    def locate(self, kernel: Kernel, name: str, line: int, column: int | None, frames: Sequence[Frame]) -> FileLocation:
        """Of a place in one of the checker's files, whose kernel was enqueued by `frames`."""
        whole = kernel.source.text(name)
        source = split_lines(whole)
        text = source[line - 1] if line <= len(source) else ""
        if path := kernel.source.paths.get(name):
            return FileLocation(path, line, column, text, text=_text(path) or whole)
        hosts = tuple(dict.fromkeys(Path(frame.file or "") for frame in stacks.own_frames(frames)))
        if not text.strip() or (found := self._find(whole, line, hosts)) is None:
            label = f"<{name} of {kernel.unit.kernel.name}>"
            return FileLocation(Path(label), line, column, text, is_generated=True, text=whole)
        path, row = found
        written = _lines(path)[row]
        moved = written.index(text.strip()) - text.index(text.strip())
        return FileLocation(path, row + 1, column and column + moved, written, text=_text(path))
