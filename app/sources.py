"""Finds a kernel's headers on disk as a compiler would, and names them so that a server finds the same ones.

A server looks beside the including header and then at the top, and knows of no folder above or apart from the
source's. Where that would lead it elsewhere, the name in the directive is respelled, which moves no line.
"""

import ast
import contextlib
import itertools
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from app import files
from schemas.errors import Problem, Refusal
from schemas.kernel import MAIN_FILE

Sent = TypeVar("Sent")

_GAP = r"(?:[ \t]|\\\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"
# Comments and literals are matched only so that what is inside them is passed over.
_INCLUDE = re.compile(
    rf"""(?:(?:\#|%:){_GAP}include\b|__has_include{_GAP}\(){_GAP}(?P<operand>"[^"\n]*"|<[^>\n]*>|\w[^\n]*)
       | //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'?""",
    re.VERBOSE | re.DOTALL,
)
_MISSING = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") is not among the request's headers""")
_ABSENT = "absent:"


@dataclass(frozen=True)
class File:
    """The text of a source or header, and where it came from."""

    text: str
    # None for text that stands in the request itself.
    path: Path | None = None


class Sources:
    """A kernel's source and headers. `files` has the user's own text, by the names that the service knows."""

    def __init__(self, main: File, headers: Mapping[str, str], folder: Path, include_dirs: Sequence[Path]) -> None:
        """`folder` stands in for the folder of text that has no file."""
        self.files = {name: File(text) for name, text in headers.items()} | {MAIN_FILE: main}
        self._given = set(headers) - {MAIN_FILE}
        self._folder = folder
        self._include_dirs = include_dirs
        self._names: dict[Path, str] = {}
        # By including file: each operand's span, and the name and header that it stands for.
        self._includes: dict[str, dict[tuple[int, int], tuple[str, str | None]]] = {}
        self._computed: dict[tuple[str, int], tuple[int, int]] = {}
        self._supplied: set[tuple[str, str]] = set()
        self._scan()

    def submit(self, send: Callable[[dict[str, Any]], Sent]) -> Sent:
        """Sends the sources, and sends again with each header that a macro turns out to name."""
        while True:
            try:
                return send(self.texts())
            except Refusal as refusal:
                self.supply(refusal)

    def texts(self) -> dict[str, Any]:
        """The `source` and `headers` of a request."""
        texts = {name: self._respelled(name) for name in self.files}
        return {"source": texts.pop(MAIN_FILE), "headers": texts}

    def read_computed(self, send: Callable[[dict[str, Any]], object]) -> None:
        """Reads the headers that macros name for `send`, and leaves those macros free to name others later."""
        if self._computed:
            with contextlib.suppress(Refusal):
                self.submit(send)
            for (includer, _), span in self._computed.items():
                self._includes[includer].pop(span, None)

    def _scan(self) -> None:
        while (name := next((name for name in self.files if name not in self._includes), None)) is not None:
            text, self._includes[name] = self.files[name].text, {}
            for match in _INCLUDE.finditer(text):
                if (operand := match["operand"]) and operand[0] in '"<':
                    header = self._find(name, operand[1:-1], quoted=operand[0] == '"')
                    self._includes[name][match.span("operand")] = (operand, header)
                elif operand:
                    self._computed[name, text.count("\n", 0, match.start()) + 1] = match.span("operand")
            # A macro may name a header beside its includer, and a server would settle for another of that name.
            for includer, known in itertools.product({includer for includer, _ in self._computed}, list(self.files)):
                if known != MAIN_FILE and posixpath.dirname(includer):
                    self._find(includer, known, quoted=True)

    def _folders(self, includer: str, quoted: bool) -> list[Path]:
        path = self.files[includer].path
        return [path.parent if path else self._folder] * quoted + list(self._include_dirs)

    def _find(self, includer: str, written: str, quoted: bool) -> str | None:
        if (given := self._server_finds(includer, written, quoted)) in self._given:
            return given
        candidates = (folder / written.replace("\\", "/") for folder in self._folders(includer, quoted))
        if (path := next(filter(files.is_file, candidates), None)) is None:
            return None
        if (real := path.resolve()) not in self._names:
            is_beside = quoted and files.is_file(self._folders(includer, quoted)[0] / written)
            wished = posixpath.join(posixpath.dirname(includer), written) if is_beside else written
            file = File(files.read_text(path), path)
            self._names[real] = name = self._free_name(wished)
            self.files[name] = file
        return self._names[real]

    def _free_name(self, wished: str) -> str:
        parts = posixpath.normpath(re.sub(r'["<>\x00-\x1f]', "_", wished.replace("\\", "/"))).split("/")
        plain = "/".join(part for part in parts if part not in ("", ".", "..")) or "header"
        names = itertools.chain([plain], (f"{number}/{plain}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.files)

    def _server_finds(self, includer: str, written: str, quoted: bool) -> str | None:
        paths = [posixpath.join(posixpath.dirname(includer), written)] * quoted + [written]
        return next((name for name in map(posixpath.normpath, paths) if name in self.files and name != MAIN_FILE), None)

    def _respelled(self, name: str) -> str:
        text = self.files[name].text
        for (start, end), (operand, header) in sorted(self._includes[name].items(), reverse=True):
            if text[start:end] != operand or self._server_finds(name, operand[1:-1], operand[0] == '"') != header:
                text = f"{text[:start]}<{header or _ABSENT + operand[1:-1]}>{text[end:]}"
        return text

    def supply(self, refusal: Refusal) -> None:
        """Adds the header that a macro named, or else raises the refusal in terms of files on disk."""
        problem = refusal.problems[0]
        missing = _MISSING.search(problem.message)
        if problem.code != "build_failed" or not missing or problem.file not in self.files or not problem.line:
            raise refusal
        includer, written = problem.file, ast.literal_eval(missing[1]).removeprefix(_ABSENT)
        span = self._computed.get((includer, problem.line))
        if span and span not in self._includes[includer] and (header := self._find(includer, written, quoted=True)):
            if self._server_finds(includer, written, quoted=False) != header and not self._forward(written, header):
                self._includes[includer][span] = (f'"{written}"', header)
            self._scan()
            if (attempt := (includer, written)) not in self._supplied:
                self._supplied.add(attempt)
                return
        raise Refusal([self._not_found(problem, includer, written)]) from None

    def _forward(self, written: str, header: str) -> bool:
        """Adds a header that only includes another, so that a computed `#include` need not be rewritten."""
        name = posixpath.normpath(written)
        if name in self.files or self._free_name(name) != name:
            return False
        self.files[name] = File(f"#include <{header}>\n")
        self._includes[name] = {}
        return True

    def _not_found(self, problem: Problem, includer: str, written: str) -> Problem:
        quoted = all(operand != f"<{written}>" for operand, _ in self._includes[includer].values())
        folders = ", ".join(files.shown(folder.resolve()) for folder in self._folders(includer, quoted))
        cause = f"is not in {folders}" if folders else "is in angle brackets, which reach only include_dirs"
        message = f"the header {written!r} {cause}; add its folder to include_dirs, or as a -I option"
        return problem.model_copy(update={"message": f"{includer}:{problem.line}:{problem.column}: {message}"})


def split_include_options(options: Sequence[Any]) -> tuple[list[Any], list[str]]:
    """The options that a server takes, and the folders of `-IDIR` and `-I DIR`."""
    kept, folders, remaining = [], [], iter(options)
    for option in remaining:
        if isinstance(option, str) and option.startswith("-I"):
            folders.append(option[2:].strip() or str(next(remaining, ".")))
        else:
            kept.append(option)
    return kept, folders
