"""Cuts a file into preprocessing tokens (C99 5.1.1.2, phases 1 to 3)."""

import bisect
import re
from typing import Literal, NamedTuple

from schemas.errors import Problem, Refusal

TokenKind = Literal["name", "number", "string", "character", "punctuator", "other", "pragma"]


class Location(NamedTuple):
    file: str
    line: int
    column: int


class Token(NamedTuple):
    kind: TokenKind
    text: str
    at: Location
    spaced: bool = False
    # The macros that this token came out of, and that it therefore may not invoke again.
    hidden: frozenset[str] = frozenset()


def build_problem(message: str, at: Location) -> Problem:
    return Problem(
        code="build_failed",
        loc=("source",) if at.file == "source" else ("options",) if at.file == "options" else ("headers", at.file),
        message=f"{at.file}:{at.line}:{at.column}: {message}",
        file=at.file,
        line=at.line,
        column=at.column,
    )


def build_failed(message: str, at: Location) -> Refusal:
    return Refusal([build_problem(message, at)])


# Only these end a line. Python's own idea of a line also ends at U+0085, U+2028 and a form feed.
_NEWLINE = re.compile(r"\r\n|\r|\n")
_TRIGRAPHS = dict(zip("=/'()!<>-", "#\\^[]|{}~", strict=True))
_JOINS = re.compile(r"(?:\\|\?\?/)[ \t\f\v]*(?:\r\n|\r|\n)|\?\?([=/'()!<>-])")
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_TOKEN = re.compile(
    r"""(?P<newline>\r\n|\r|\n)
      | (?P<space>[^\S\r\n]+|//[^\r\n]*|/\*.*?\*/)
      | (?P<open_comment>/\*)
      | (?P<string>L?"(?:[^"\\\r\n]|\\[^\r\n])*")
      | (?P<character>L?'(?:[^'\\\r\n]|\\[^\r\n])+')
      | (?P<number>\.?[0-9](?:[eEpP][+-]|[\w.])*)
      | (?P<name>[\w$]+)
      | (?P<punctuator>%:%:|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||\#\#|<:|:>|<%|%>|%:|[-+*/%&|^<>=!]=
                      |[-+*/%&|^<>=!~?:;,.\#()\[\]{}])
      | (?P<other>["'][^\r\n]*|.)""",
    re.VERBOSE | re.DOTALL,
)


def split_lines(text: str) -> list[str]:
    return _NEWLINE.split(text.removeprefix("\ufeff"))


def _join(text: str) -> tuple[str, list[int], list[int]]:
    """Applies trigraphs and line splices. From each returned offset on, that many characters are gone."""
    pieces, offsets, removed = [], [0], [0]
    end = 0
    for match in _JOINS.finditer(text):
        replacement = _TRIGRAPHS[match[1]] if match[1] else ""
        pieces += [text[end : match.start()], replacement]
        end = match.end()
        removed.append(removed[-1] + len(match[0]) - len(replacement))
        offsets.append(end - removed[-1])
    return "".join([*pieces, text[end:]]), offsets, removed


def lex(text: str, file: str) -> list[list[Token]]:
    """The file's logical lines, without the empty ones."""
    text = text.removeprefix("\ufeff")
    line_starts = [0, *(match.end() for match in _NEWLINE.finditer(text))]
    joined, offsets, removed = _join(text)
    lines: list[list[Token]] = [[]]
    spaced = True
    for match in _TOKEN.finditer(joined):
        kind = match.lastgroup
        if kind in ("newline", "space"):
            if kind == "newline" and lines[-1]:
                lines.append([])
            spaced = True
            continue
        offset = match.start() + removed[bisect.bisect_right(offsets, match.start()) - 1]
        line = bisect.bisect_right(line_starts, offset)
        at = Location(file, line, offset - line_starts[line - 1] + 1)
        if kind == "open_comment":
            raise build_failed("this comment is never closed", at)
        lines[-1].append(Token(kind, _DIGRAPHS.get(match[0], match[0]), at, spaced))  # type: ignore[arg-type]
        spaced = False
    return lines if lines[-1] else lines[:-1]


def lex_fragment(text: str, at: Location) -> list[Token]:
    return [token._replace(at=at) for line in lex(text, at.file) for token in line]


def spell(tokens: list[Token]) -> str:
    """The tokens as they were written, with one space wherever there was any."""
    return "".join(f" {token.text}" if token.spaced and i else token.text for i, token in enumerate(tokens))
