"""The host's call stacks: as the C library sends them, and as functions, files and lines."""

import itertools
import mmap
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from app import files
from app.capture.wire import Reader
from schemas.capture import Frame

# Their frames say nothing about the program.
_PLUMBING = re.compile(r"lib(fencepost|OpenCL|c[.-]|pthread|ffi|[at]san)|ld-linux")
# With its own extension modules, such as that of ctypes.
_INTERPRETER = re.compile(r"(^|/)(libpython|lib-dynload/)[^/]*$")
_INSTALLED = re.compile(r"^<|/(site|dist)-packages/|^/usr/(include|lib)/|/CL/\w+\.h(pp)?$")
_PLACE = re.compile(r"(.+):([1-9]\d*)(?: \(discriminator \d+\))?")
_SYMBOLIZE_S = 60


@dataclass(frozen=True, slots=True)
class Stack:
    """One thread's stack. Most are never looked at, so it stays as it was sent."""

    executable: str
    native: bytes
    python: bytes

    @classmethod
    def read(cls, message: Reader, executable: str) -> "Stack":
        return cls(executable, message.field().data, message.field().data)

    def frames(self) -> list[Frame]:
        """Innermost first. Python's frames take the place of its interpreter's."""
        native, python, addresses, above = Reader(self.native), Reader(self.python), [], []
        while python:
            file, line, function = python.path(), python.word(), python.text()
            above.append(Frame(function=function, file=_shown(file), line=line))
        while native:
            module, address = native.path() or self.executable, native.word()
            if above and (module == self.executable or _INTERPRETER.search(module)):
                break
            if not _PLUMBING.match(Path(module).name):
                addresses.append((module, address))
        found = []
        for module, run in itertools.groupby(addresses, lambda each: each[0]):
            frames = _symbolize(module, tuple(address for _, address in run))
            # One frame is enough to name a library that has no symbols.
            found += frames if any(frame.function for frame in frames) else frames[:1]
        return [*(frame for frame in found if frame.function != "_start"), *above]


def own_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Those in the user's own source, if there are any, as opposed to an installed library's."""
    return [frame for frame in frames if frame.file and not _INSTALLED.search(frame.file)]


def _shown(path: str) -> str:
    return files.shown(Path(path)) if not path.startswith("<") else path


@cache
def _has_symbol_table(module: str) -> bool:
    """Without one, addr2line gives the nearest exported function, which may be another."""
    with Path(module).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
        return contents.rfind(b"\0.symtab\0", max(len(contents) - 2**16, 0)) >= 0


@cache
def _symbolize(module: str, addresses: tuple[int, ...]) -> list[Frame]:
    bare = [Frame(module=_shown(module), address=hex(address)) for address in addresses]
    command = ["addr2line", "--addresses", "--functions", "--demangle", "--inlines", f"--exe={module}"]
    try:
        output = subprocess.run([*command, *map(hex, addresses)], capture_output=True, check=True, timeout=_SYMBOLIZE_S)
        is_named = _has_symbol_table(module)
    except (OSError, subprocess.SubprocessError):
        return bare
    found, answers = [], re.split(r"(?m)^0x[0-9a-f]+\n", output.stdout.decode(errors="replace"))[1:]
    for frame, lines in zip(bare, map(str.splitlines, answers), strict=False):
        for function, place in zip(lines[::2], map(_PLACE.fullmatch, lines[1::2]), strict=False):
            known = {"function": function} if function != "??" and (place or is_named) else {}
            found.append(frame.model_copy(update=known | (_line(place) if place else {})))
    return found


def _line(place: re.Match[str]) -> dict[str, object]:
    return {"file": _shown(place[1]), "line": int(place[2])}


def innermost(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame that has a file, of the user's own code or else of any code."""
    return next((each for each in (*own_frames(frames), *frames) if each.file), None)
