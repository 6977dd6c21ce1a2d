"""Evaluates the expression of an `#if` as C does: in 64 bits, signed or unsigned, dividing towards zero."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from app.checker.preprocessor.tokens import Location, Token, build_failed

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_INTEGER = re.compile(r"(0x[0-9a-f]{1,32}|0b[01]{1,64}|0[0-7]{0,32}|[1-9][0-9]{0,32})(u?l{0,2}|l{1,2}u)")


class _Number(NamedTuple):
    value: int
    unsigned: bool = False


def _wrapped(value: int, unsigned: bool) -> _Number:
    value %= 2**64
    return _Number(value if unsigned or value < 2**63 else value - 2**64, unsigned)


def holds(tokens: list[Token], at: Location) -> bool:
    """`tokens` are fully expanded, with `defined` already answered."""
    parser = _Parser(tokens, at)
    result = parser.conditional(live=True)
    if parser.peek():
        raise build_failed(f"unexpected {parser.peek()!r} in a condition", at)
    return result.value != 0


class _Parser:
    """`live` is false in an operand that is skipped, where dividing by zero is no error."""

    def __init__(self, tokens: list[Token], at: Location) -> None:
        self._tokens = tokens[::-1]
        self._at = at

    def peek(self) -> str:
        return self._tokens[-1].text if self._tokens else ""

    def _expect(self, text: str) -> None:
        if self.peek() != text:
            raise build_failed(f"expected {text!r} in a condition", self._at)
        self._tokens.pop()

    def conditional(self, live: bool) -> _Number:
        condition = self._binary(0, live)
        if self.peek() != "?":
            return condition
        self._expect("?")
        yes = self.conditional(live and bool(condition.value))
        self._expect(":")
        no = self.conditional(live and not condition.value)
        return _wrapped((yes if condition.value else no).value, yes.unsigned or no.unsigned)

    def _binary(self, lowest: int, live: bool) -> _Number:
        left = self._unary(live)
        while _PRECEDENCE.get(self.peek(), -1) >= lowest:
            symbol = self._tokens.pop().text
            decided = (symbol == "||" and left.value) or (symbol == "&&" and not left.value)
            right = self._binary(_PRECEDENCE[symbol] + 1, live and not decided)
            left = self._apply(symbol, left, right, live)
        return left

    def _apply(self, symbol: str, left: _Number, right: _Number, live: bool) -> _Number:
        if symbol in ("||", "&&"):
            return _Number(int((any if symbol == "||" else all)((left.value, right.value))))
        if symbol in ("<<", ">>"):
            count = min(right.value % 2**64, 64)
            return _wrapped(left.value << count if symbol == "<<" else left.value >> count, left.unsigned)
        unsigned = left.unsigned or right.unsigned
        a, b = _wrapped(left.value, unsigned).value, _wrapped(right.value, unsigned).value
        if symbol in _COMPARISONS:
            return _Number(int(_COMPARISONS[symbol](a, b)))
        if symbol in _ARITHMETIC:
            return _wrapped(_ARITHMETIC[symbol](a, b), unsigned)
        if not b and live:
            raise build_failed("division by zero in a condition", self._at)
        quotient = abs(a) // abs(b or 1) * (1 if (a < 0) == (b < 0) else -1)
        return _wrapped(quotient if symbol == "/" else a - quotient * b, unsigned)

    def _unary(self, live: bool) -> _Number:
        if not self._tokens:
            raise build_failed("a condition ends where a value was expected", self._at)
        token = self._tokens.pop()
        if token.text == "(":
            inner = self.conditional(live)
            self._expect(")")
            return inner
        if token.text in ("+", "-", "~", "!"):
            value, unsigned = self._unary(live)
            if token.text == "!":
                return _Number(int(not value))
            return _wrapped({"+": value, "-": -value, "~": ~value}[token.text], unsigned)
        return self._literal(token)

    def _literal(self, token: Token) -> _Number:
        if token.kind == "name":
            # `true` is a keyword of OpenCL C, and clang gives it its value here too.
            return _Number(int(token.text == "true"))
        if match := _INTEGER.fullmatch(token.text.lower()):
            digits = match[1]
            value = int(digits, 8) if digits.isdigit() and digits[0] == "0" else int(digits, 0)
            return _wrapped(value, "u" in match[2] or value >= 2**63)
        if token.kind == "character":
            try:
                (byte,) = token.text[1:-1].encode().decode("unicode_escape").encode("latin-1")
                return _Number(byte - 256 * (byte > 127))
            except ValueError:
                pass
        raise build_failed(f"{token.text!r} is not an integer, and a condition takes only those", self._at)
