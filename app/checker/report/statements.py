"""A file's statements as they are written, which say where a place is without its line.

Macros are not expanded, so a size that an option gives changes nothing. Nor do blanks, comments or braces.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from app.checker.preprocessor.tokens import Location, Token, lex

_HEADS = ("if", "for", "while", "switch")
_ENDS = (";", "{", "}", "else", "do")
Position = tuple[int, int]


class _Statement(NamedTuple):
    text: str
    start: Position
    # Where the `#define` that holds it starts.
    directive: Position | None


def _split(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """The head of an `if` or a loop is a statement of its own."""
    statement: list[Token] = []
    is_head: list[bool] = []
    for token in tokens:
        if token.text == "(":
            is_head.append(bool(statement) and statement[-1].text in _HEADS)
        statement.append(token)
        if token.text in _ENDS or (token.text == ")" and is_head and is_head.pop()):
            yield statement
            statement = []
    if statement:
        yield statement


def _position(at: Location) -> Position:
    return at.line, at.column


class Statements:
    """The statements of one file, by the positions of their tokens."""

    def __init__(self, text: str) -> None:
        lines = lex(text, "")
        code = (token for line in lines if line[0].text != "#" for token in line)
        runs: list[tuple[Iterable[Token], Position | None]] = [(code, None)]
        runs += [(line, _position(line[0].at)) for line in lines if line[0].text == "#"]
        self._places: dict[Position, tuple[_Statement, int]] = {}
        self._starts: dict[str, list[Position]] = defaultdict(list)
        for tokens, directive in runs:
            for words in _split(tokens):
                spelled = " ".join(each.text for each in words if each.text not in _ENDS)
                statement = _Statement(spelled, _position(words[0].at), directive)
                self._places.update((_position(each.at), (statement, index)) for index, each in enumerate(words))
                bisect.insort(self._starts[spelled], statement.start)

    def describe(self, at: Location, since: Location | None) -> tuple[str, int, int]:
        """The statement at a token, the token's place in it, and how many like it stand before it.

        They are counted from the start of the macro's definition, or else from `since`.
        """
        statement, index = self._places[_position(at)]
        starts, first = self._starts[statement.text], statement.directive or (_position(since) if since else (0, 0))
        earlier = bisect.bisect_left(starts, statement.start) - bisect.bisect_left(starts, first)
        return statement.text, index, max(earlier, 0)


@lru_cache(maxsize=16)
def of_file(text: str) -> Statements:
    return Statements(text)
