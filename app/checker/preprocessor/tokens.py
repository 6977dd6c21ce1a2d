"""Cuts a file into preprocessing tokens (C99 5.1.1.2, phases 1 to 3)."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from schemas.build_options import MAX_TOKENS
from schemas.diagnostics import Physical
from schemas.errors import Problem, Refusal, beyond_limit

# A `run` stands for many tokens, in a forecast.
TokenKind = Literal["name", "number", "string", "character", "punctuator", "other", "pragma", "run"]


class Location(NamedTuple):
    """A place in one of the program's files, as `#line` would have it."""

    file: str
    line: int
    column: int
    # After a `#line`: the file and the line that really hold it.
    written: tuple[str, int] | tuple[()] = ()

    @property
    def physical(self) -> "Location":
        return Location(*self.written, self.column) if self.written else self

    @property
    def fields(self) -> dict[str, Any]:
        """Its line, as a reply gives it."""
        physical = Physical(file=self.written[0], line=self.written[1]) if self.written else None
        return {"file": self.file, "line": self.line, "physical": physical}


class Expansion(NamedTuple):
    """The place in a macro's body that a token was copied from, and the same for that use of the macro's name."""

    macro: str
    at: Location
    outer: "Expansion | None"


class Token(NamedTuple):
    """A preprocessing token."""

    kind: TokenKind
    text: str
    at: Location
    spaced: bool = False
    # The macros that this token came out of, and that it therefore may not invoke again.
    hidden: frozenset[str] = frozenset()
    expansion: Expansion | None = None


def build_problem(message: str, at: Location) -> Problem:
    """Its message has the place as a compiler would give it, and its fields the place in the request."""
    file, line, _, _ = at.physical
    return Problem(
        code="build_failed",
        loc=(file,) if file in ("source", "options") else ("headers", file),
        message=f"{at.file}:{at.line}:{at.column}: {message}",
        file=file,
        line=line,
        column=at.column,
    )


def build_failed(message: str, at: Location) -> Refusal:
    return Refusal([build_problem(message, at)])


class Budget:
    """Bounds the preprocessor's memory and time, in tokens."""

    def __init__(self, tokens: int = MAX_TOKENS) -> None:
        self._allowed = self.left = tokens
        self._callback: Callable[[], None] | None = None
        # `spend` has more to do once less than this is left.
        self._threshold = 0

    @property
    def spent(self) -> int:
        return self._allowed - self.left

    def call_after(self, tokens: int, callback: Callable[[], None]) -> None:
        """Once, when so many more have been spent on other things than lexing."""
        self._threshold, self._callback = max(self.left - tokens, 0), callback

    def spend(self, tokens: int, at: Location) -> None:
        self.left -= tokens
        if self.left < self._threshold:
            if self.left < 0 or self._callback is None:
                raise self.refusal(at)
            self._threshold = 0
            self._callback()

    def spend_on_lexing(self, tokens: int) -> None:
        self.left, self._threshold = self.left - tokens, max(self._threshold - tokens, 0)

    def refusal(self, at: Location) -> Refusal:
        what = f"{at.file}:{at.line}: the source expands to more than {self._allowed:,} tokens"
        return beyond_limit("max_source_tokens", self._allowed, what, ("source",))


def weight(tokens: Sequence[Token]) -> int:
    """A long token counts as several, since `#` and `##` can double one at each step."""
    return len(tokens) + sum([len(token.text) for token in tokens]) // 64


# Only these end a line. Python's own idea of a line also ends at U+0085, U+2028 and a form feed.
_NEWLINE = re.compile(r"\r\n|\r|\n")
_TRIGRAPHS = dict(zip("=/'()!<>-", "#\\^[]|{}~", strict=True))
_JOINS = re.compile(r"(?:\\|\?\?/)[ \t\f\v]*(?:\r\n|\r|\n)|\?\?([=/'()!<>-])")
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
# Possessive, since a repeat that may backtrack keeps 200 bytes for each character.
_STRING = r'"(?:[^"\\\r\n]|\\[^\r\n])*+"'
_CHARACTER = r"'(?:[^'\\\r\n]|\\[^\r\n])++'"
_UNCLOSED = r"[\"'][^\r\n]*"
_TOKEN = re.compile(
    rf"""(?:[^\S\r\n]+|{_COMMENT})*+
      (?: (?P<newline>\r\n|\r|\n|\Z)
      | (?P<open_comment>/\*)
      | (?P<string>L?{_STRING})
      | (?P<character>L?{_CHARACTER})
      | (?P<number>\.?[0-9](?:[eEpP][+-]|[\w.])*+)
      | (?P<name>[\w$]+)
      | (?P<punctuator>%:%:|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||\#\#|<:|:>|<%|%>|%:|[-+*/%&|^<>=!]=
                      |[-+*/%&|^<>=!~?:;,.\#()\[\]{{}}])
      | (?P<other>{_UNCLOSED}|.))""",
    re.VERBOSE | re.DOTALL,
)
_OPAQUE = re.compile(rf"(?P<comment>{_COMMENT})|(?P<literal>{_STRING}|{_CHARACTER})|/\*.*|{_UNCLOSED}", re.DOTALL)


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


def lex(text: str, file: str, budget: Budget | None = None) -> list[list[Token]]:
    """The file's logical lines, without the empty ones."""
    text = text.removeprefix("\ufeff")
    line_starts = [0, *(match.end() for match in _NEWLINE.finditer(text))]
    joined, offsets, removed = _join(text)
    line_starts.append(len(text) + 1)
    offsets.append(len(text) + 1)
    lines: list[list[Token]] = []
    tokens: list[Token] = []
    line = splice = count = 0
    most = budget.left if budget else len(text)
    # Twice as quick as a named tuple's own constructor, and a program can have a million tokens.
    new, nothing = tuple.__new__, frozenset[str]()
    for match in _TOKEN.finditer(joined):
        kind = match.lastgroup or ""
        if kind == "newline":
            if tokens:
                lines.append(tokens)
                tokens = []
            continue
        start, word = match.start(kind), match[kind]
        while offsets[splice + 1] <= start:
            splice += 1
        offset = start + removed[splice]
        while line_starts[line] <= offset:
            line += 1
        at = new(Location, (file, line, offset - line_starts[line - 1] + 1, ()))
        if kind == "open_comment":
            raise build_failed("this comment is never closed", at)
        if (count := count + 1) > most and budget:
            budget.spend(count, at)
        spaced = start > match.start() or not tokens
        tokens.append(new(Token, (kind, _DIGRAPHS.get(word, word), at, spaced, nothing, None)))
    if budget:
        budget.spend_on_lexing(count)
    return lines


def outline(text: str) -> list[str]:
    """The logical lines, with a space for each comment and a 0 for each literal."""
    stand_ins: dict[str | None, str] = {"comment": " ", "literal": " 0 "}
    joined, _, _ = _join(text.removeprefix("\ufeff"))
    return _NEWLINE.split(_OPAQUE.sub(lambda match: stand_ins.get(match.lastgroup, match[0]), joined))


def lex_fragment(text: str, at: Location) -> list[Token]:
    return [token._replace(at=at) for line in lex(text, at.file) for token in line]


def spell(tokens: list[Token]) -> str:
    """The tokens as they were written, with one space wherever there was any."""
    return "".join(f" {token.text}" if token.spaced and i else token.text for i, token in enumerate(tokens))
