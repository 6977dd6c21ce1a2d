"""The disk cache of the checker's work: instrumented kernels, and what was proved of their launches.

The driver keeps its builds itself. This lies in the same folder, and like those builds it is trusted as code, so no
server's worker for callers' kernels can open it. A damaged file costs only the time to make it again.
"""

import contextlib
import gc
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import clang

from app.checker.analysis.prover import Prover
from app.checker.analysis.ranges.launch import LaunchFacts
from app.checker.ast import Node
from app.checker.compile import PreparedKernel, Variant

MOST_BYTES = 2**28
_BLOCK_BYTES = 4096
_DIGEST_BYTES = 32
_LAUNCHES_KEPT = 512
_SOURCES = ("app/checker", "schemas")


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def edition(root: Path = Path(__file__).parents[3]) -> bytes:
    """A digest of all the code that makes an entry or reads one."""
    ours = [path for folder in _SOURCES for path in (root / folder).rglob("*")]
    texts = (path.read_bytes() for path in sorted(ours) if path.suffix in (".py", ".cl", ".h"))
    theirs = (path for folder in clang.__path__ for path in Path(folder).rglob("*") if path.is_file())
    stamps = sorted((str(path), path.stat().st_size, path.stat().st_mtime) for path in theirs if path.suffix != ".pyc")
    return _digest(repr((sys.version, stamps)).encode(), *texts)


class Files:
    """Bytes by key. Each file starts with a digest of both, so that one that is torn or misplaced counts as absent."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._room = 0

    def get(self, key: bytes) -> bytes | None:
        try:
            stored = (self._folder / key.hex()).read_bytes()
        except OSError:
            return None
        content = stored[_DIGEST_BYTES:]
        return content if stored[:_DIGEST_BYTES] == _digest(key, content) else None

    def put(self, key: bytes, content: bytes) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            self._room -= (self._folder / key.hex()).write_bytes(_digest(key, content) + content) + _BLOCK_BYTES
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        """Keeps those that were last used, as far as the file system says, and leaves room for more."""
        self._room = self._most_bytes // 8
        left, found = self._most_bytes - self._room, [(path, path.stat()) for path in self._folder.iterdir()]
        for path, facts in sorted(found, key=lambda each: -max(each[1].st_atime, each[1].st_mtime)):
            if (left := left - facts.st_size - _BLOCK_BYTES) < 0:
                path.unlink(missing_ok=True)


class CachedProver(Prover):
    """A prover whose results are kept on disk."""

    def __init__(self, checked: PreparedKernel, files: Files, identity: bytes) -> None:
        """`identity` stands for this very tree, so that its checks can be known by their order."""
        super().__init__(checked)
        self._files, self._identity, self._prove = files, identity, self.proved
        self.proved = lru_cache(_LAUNCHES_KEPT)(self._recall)

    def _recall(self, launch: LaunchFacts) -> frozenset[Node]:
        key = _digest(self._identity, repr(launch).encode())
        if (flags := self._files.get(key)) is not None:
            return frozenset(access for access, flag in zip(self.provable, flags, strict=True) if flag)
        proved = self._prove(launch)
        self._files.put(key, bytes(access in proved for access in self.provable))
        return proved

    def first_text(self, proved: frozenset[Node]) -> str | None:
        """The text of the first pass without these checks. None if the kernel would stay as it is."""
        key = _digest(self._identity, b"text", bytes(access in proved for access in self.provable))
        if (text := self._files.get(key)) is None:
            prepared = self.specialised(proved)
            is_same = prepared is self._checked or (self.uniform in proved and prepared is self.unpredicated)
            self._files.put(key, text := b"" if is_same else prepared.text(Variant.FIRST).encode())
        return text.decode() or None


def _unpickled(content: bytes) -> PreparedKernel:
    # Collections, which a tree's many objects set off, would take most of the time.
    gc.disable()
    try:
        prepared: PreparedKernel = pickle.loads(content)
    finally:
        gc.enable()
    return prepared


class DiskCache:
    """Instrumented kernels and their proofs, in a folder."""

    def __init__(self, folder: Path) -> None:
        self._files, self._edition = Files(folder), edition()

    def checked(self, description: str, make: Callable[[], PreparedKernel]) -> tuple[PreparedKernel, Prover]:
        """The kernel that `make` gives. `description` spells out all that it depends on, besides our code."""
        key = _digest(self._edition, description.encode())
        if (content := self._files.get(key)) is not None:
            prepared = _unpickled(content)
        elif (prepared := make()).unit.obstacle is None:
            self._files.put(key, content := pickle.dumps(prepared, pickle.HIGHEST_PROTOCOL))
        else:
            return prepared, Prover(prepared)
        return prepared, CachedProver(prepared, self._files, _digest(key, content))
