"""Reads a user's text, JSON and binary files, and reports errors by file and line."""

import codecs
import contextlib
import json
import math
import os
import re
import stat
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson
from charset_normalizer import from_bytes

from schemas.diagnostics import Finding, MacroUse, NotChecked, OtherAccess, Place, Unreached
from schemas.errors import Code, Problem, Refusal

# In order of preference. UTF-16 and UTF-32 count only with a byte order mark, and any bytes are valid Latin-1.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_NEWLINE = re.compile(r"\r\n|\r|\n")
_JSON_ADVICE = (
    (r"-?(NaN|Infinity)", 'write "NaN", "Infinity" and "-Infinity" in quotes'),
    (r"//|/\*|#", "JSON has no comments"),
    (r"['\u201c\u201d]", 'JSON takes only plain double quotes (")'),
)
# The parts of a reply that name a place in a kernel's text.
Located = Finding | NotChecked | Place | OtherAccess | MacroUse | Unreached


@dataclass(frozen=True)
class FileLocation:
    """A line and column in one of the user's files."""

    path: Path
    line: int | None = None
    column: int | None = None
    source_line: str | None = None
    # For text that stands in the request file: its name there. The line and column then count within that text.
    within: str | None = None
    # The text is in no file, and `path` only labels it.
    is_generated: bool = False
    # The whole text in which `line` counts.
    text: str | None = field(default=None, repr=False, compare=False)
    # Where the text stands, if `#line` has given it this file and line.
    physical: "FileLocation | None" = None

    def __str__(self) -> str:
        file = shown(self.path) + (f"[{self.within}]" if self.within else "")
        return ":".join(str(part) for part in (file, self.line, self.column) if part is not None)


def line_of(text: str, number: int | None) -> str | None:
    if not number:
        return None
    lines = _NEWLINE.split(text.removeprefix("\ufeff"), number)
    return lines[number - 1] if 0 < number <= len(lines) else None


def locate_line(path: Path, number: int) -> FileLocation:
    """With that line's text, if the file can be read."""
    with contextlib.suppress(Refusal):
        text = read_text(path)
        return FileLocation(path, number, source_line=line_of(text, number), text=text)
    return FileLocation(path, number)


def presumed(physical: FileLocation, name: str | None, line: int | None) -> FileLocation:
    """The place that `#line` gives to a text. `name` is None if the directive names no other file.

    The named file is looked for here and then beside the text's own, and is never read.
    """
    place = replace(physical, line=line, is_generated=True, text=None, physical=physical)
    if name is None:
        return place
    found = next(filter(is_file, (Path(name), beside(physical.path, name))), None)
    is_another = found is not None and os.path.realpath(found) != os.path.realpath(physical.path)
    return replace(place, path=found or Path(name), within=None, is_generated=not is_another)


def fault(
    path: Path, message: str, line: int | None = None, column: int | None = None, code: Code = "invalid_request"
) -> Refusal:
    """A refusal that is placed in a file on disk, and spelled as a build error is."""
    place = FileLocation(path, line, column)
    return Refusal([Problem(code=code, message=f"{place}: {message}", file=shown(path), line=line, column=column)])


def from_here(path: Path) -> Path:
    """The path relative to the working directory if it is below it, or else absolute."""
    if "\0" in str(path):
        return path
    real, here = Path(os.path.realpath(path.parent)) / path.name, Path.cwd()
    return real.relative_to(here) if real.is_relative_to(here) else real


def shown(path: Path) -> str:
    """The path as messages print it: always valid Unicode, which a file's name need not be."""
    return os.fsencode(from_here(path)).decode(errors="replace")


def beside(file: Path, written: str) -> Path:
    """A path that `file` names, which may have been typed on Windows."""
    return file.parent / written.replace("\\", "/")


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but False for a name that is too long or a folder that may not be searched."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def read_bytes(path: Path) -> bytes:
    try:
        # A device or a pipe may never end.
        if not stat.S_ISREG(path.stat().st_mode):
            raise fault(path, "this is a folder, not a file" if path.is_dir() else "this is not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise fault(path, f"cannot be read: {error.strerror}", code="not_found") from None
    except ValueError:
        raise fault(path, "no file can have this name", code="not_found") from None


def read_text(path: Path) -> str:
    """The decoded text, with no byte order mark and with LF line endings."""
    raw = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    # The library ranks decodings by how much they look like prose, which code does not, so its ranking is not used.
    decodings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = str(min(decodings, key=lambda each: _ENCODINGS.index(each.encoding)))
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if "\0" in text:
        message = "has a NUL byte, so it is binary, or UTF-16 with no byte order mark; save it as UTF-8 text"
        raise fault(path, message, text.count("\n", 0, text.index("\0")) + 1, code="malformed_request")
    return text


def parse_json(path: Path, text: str) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise fault(path, f"one object has the key {key!r} {count} times; keep one", code="malformed_request")

    if not text.strip():
        raise fault(path, "the file is empty; it must hold a JSON object", code="malformed_request")
    try:
        decoded = orjson.loads(text)
        # orjson keeps the last of a repeated key in silence, and cannot write all the nesting that it reads.
        json.loads(text, object_pairs_hook=refuse_repeats, parse_float=len, parse_int=len)
        orjson.dumps(decoded)
    except json.JSONDecodeError as error:
        advice = next((f"; {said}" for start, said in _JSON_ADVICE if re.match(start, text[error.pos :])), "")
        message = f"not valid JSON: {error.msg}{advice}"
        raise fault(path, message, error.lineno, error.colno, "malformed_request") from None
    except (RecursionError, orjson.JSONEncodeError):
        raise fault(path, "the JSON is nested too deeply", code="malformed_request") from None
    return decoded


def line_with(text: str, string: str) -> int | None:
    """The first line of a JSON text that has this string."""
    position = text.find(orjson.dumps(string).decode())
    return None if position < 0 else text.count("\n", 0, position) + 1
