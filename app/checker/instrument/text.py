"""Turns tokens back into text, with some of them replaced."""

from collections.abc import Iterable

from app.checker.allow_list import ASSUME
from app.checker.ast import Node, Unit


class Text:
    """A program's tokens as text, with the edits that have been made to them."""

    def __init__(self, unit: Unit) -> None:
        self._pieces = [f"\n{token.text}\n" if token.kind == "pragma" else token.text for token in unit.tokens]
        self._pieces = ["(void)sizeof" if piece == ASSUME else piece for piece in self._pieces]
        # A driver need not build what the launch cannot reach.
        for function in unit.unreached:
            assert function.braces is not None
            self.replace(*function.braces, ";")

    def replace(self, first: int, last: int, text: str) -> None:
        self._pieces[first : last + 1] = [text, *[""] * (last - first)]

    def prepend(self, index: int, text: str) -> None:
        self._pieces[index] = f"{text} {self._pieces[index]}"

    def append(self, index: int, text: str) -> None:
        self._pieces[index] += f" {text}"

    def piece(self, index: int) -> str:
        return self._pieces[index]

    def between(self, first: int, last: int) -> str:
        return " ".join(filter(None, self._pieces[first : last + 1]))

    def of(self, node: Node) -> str:
        return self.between(node.first, node.last)

    def splice(self, node: Node, replacements: Iterable[tuple[Node, str]]) -> str:
        """The node's text, with that of some of its children replaced."""
        parts, position = [], node.first
        for child, text in sorted(replacements, key=lambda pair: pair[0].first):
            if child.last >= 0:
                parts += [self.between(position, child.first - 1), text]
                position = child.last + 1
        return " ".join(filter(None, [*parts, self.between(position, node.last)]))

    def whole(self) -> str:
        return self.between(0, len(self._pieces) - 1) + "\n"
