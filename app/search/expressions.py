"""Integer expressions: a parser that turns their text into closures. No text is ever given to Python's own."""

import operator
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from schemas.base import suggestion
from schemas.errors import Loc, Refusal, spell_loc
from schemas.tensor import ceil_div

Scope = Mapping[str, int]
_Term = Callable[[Scope], int]

_LONGEST, _DEEPEST = 500, 40
_MOST_BITS = 128
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TOKEN = re.compile(r"[\w.]+|[<>=!]=|&&|\|\||<<|>>|\*\*|//|\S", re.ASCII)
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|0|[1-9][0-9]*")
_ADVICE = {"=": "write == to compare", "//": "/ already divides integers", "**": "write 1 << n for a power of two"}


class Undefined(ArithmeticError):
    """An expression has no value at some point. The message ends a sentence whose subject is the expression."""


def _quotient(left: int, right: int) -> int:
    """As in C, it rounds towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _bounded(value: int) -> int:
    if value.bit_length() > _MOST_BITS:
        raise Undefined(f"needs more than {_MOST_BITS} bits")
    return value


def _places(count: int) -> int:
    if not 0 <= count < _MOST_BITS:
        raise Undefined(f"shifts by {count}")
    return count


_OR, _AND, _NOT, _COMPARISON, _SHIFT, _SUM, _PRODUCT, _PREFIX = range(1, 9)
_CONNECTIVES = {"or": _OR, "||": _OR, "and": _AND, "&&": _AND}
_OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "==": (_COMPARISON, operator.eq),
    "!=": (_COMPARISON, operator.ne),
    "<": (_COMPARISON, operator.lt),
    "<=": (_COMPARISON, operator.le),
    ">": (_COMPARISON, operator.gt),
    ">=": (_COMPARISON, operator.ge),
    "<<": (_SHIFT, lambda left, right: _bounded(left << _places(right))),
    ">>": (_SHIFT, lambda left, right: left >> _places(right)),
    "+": (_SUM, operator.add),
    "-": (_SUM, operator.sub),
    "*": (_PRODUCT, lambda left, right: _bounded(left * right)),
    "/": (_PRODUCT, _quotient),
    "%": (_PRODUCT, lambda left, right: left - right * _quotient(left, right)),
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "ceil_div": ceil_div,
    "round_up": lambda value, multiple: ceil_div(value, multiple) * multiple,
}
RESERVED = (*_FUNCTIONS, "and", "or", "not")


@dataclass(frozen=True)
class Expression:
    """One expression of a request, with its place there."""

    text: str
    loc: Loc
    names: frozenset[str]
    literals: tuple[int, ...]
    # Its number of tokens, as a measure of the time that it takes.
    size: int
    _term: _Term

    @classmethod
    def parse(cls, text: str, loc: Loc, known: Collection[str]) -> "Expression":
        """Raises a Refusal if the text is no expression, or uses a name that is not `known`."""
        try:
            parser = _Parser(text, known)
            term = parser.whole()
        except SyntaxError as error:
            shown = repr(text) if len(text) <= _LONGEST else reprlib.repr(text)
            raise Refusal.of("invalid_request", f"{spell_loc(loc)}: {shown} {error.msg}", loc) from None
        return cls(text, loc, frozenset(parser.names), tuple(parser.literals), len(parser.tokens), term)

    def __call__(self, scope: Scope) -> int:
        """Raises Undefined."""
        try:
            return int(self._term(scope))
        except ZeroDivisionError:
            raise Undefined("divides by zero") from None


class _Parser:
    """Precedence climbing. It raises a SyntaxError whose message ends a sentence about the text."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        if len(text) > _LONGEST:
            raise SyntaxError(f"has more than {_LONGEST} characters; give its parts names in let")
        self.tokens: list[str] = _TOKEN.findall(" ".join(text.split()))
        self.names: set[str] = set()
        self.literals: list[int] = []
        self._known, self._position, self._depth = known, 0, 0

    def whole(self) -> _Term:
        term = self._choice()
        if self._next:
            raise self._unexpected("an operator")
        return term

    @property
    def _next(self) -> str:
        return self.tokens[self._position] if self._position < len(self.tokens) else ""

    def _accept(self, token: str) -> bool:
        self._position += (found := self._next == token)
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token))

    def _unexpected(self, wanted: str) -> SyntaxError:
        advice = f"; {_ADVICE[self._next]}" if self._next in _ADVICE else ""
        return SyntaxError(f"{f'has {self._next!r}' if self._next else 'ends'} where {wanted} should be{advice}")

    def _choice(self) -> _Term:
        condition = self._binary(_OR)
        if not self._accept("?"):
            return condition
        chosen = self._choice()
        self._expect(":")
        otherwise = self._choice()
        return lambda scope: chosen(scope) if condition(scope) else otherwise(scope)

    def _binary(self, lowest: int) -> _Term:
        if (depth := self._depth) == _DEEPEST:
            raise SyntaxError(f"is nested more than {_DEEPEST} deep")
        self._depth += 1
        left, previous = self._operand(), None
        while (level := _level(symbol := self._next)) >= lowest:
            if level == previous == _COMPARISON:
                # C and Python give `a < b < c` different meanings.
                raise SyntaxError("has two comparisons in a row; join them with and")
            self._position += 1
            left, previous = _joined(symbol, left, self._binary(level + 1)), level
        self._depth = depth
        return left

    def _operand(self) -> _Term:
        token = self._next
        if self._accept("("):
            term = self._choice()
            self._expect(")")
            return term
        if self._accept("-"):
            term = self._binary(_PREFIX)
            return lambda scope: -term(scope)
        if self._accept("!") or self._accept("not"):
            term = self._binary(_PREFIX if token == "!" else _NOT)
            return lambda scope: not term(scope)
        if token[:1].isdigit():
            if not _NUMBER.fullmatch(token):
                raise SyntaxError(f"has {token!r}, which is not an integer such as 12 or 0x0c")
            self._position += 1
            self.literals.append(value := int(token, 0))
            return lambda _: value
        if not NAME.fullmatch(token) or token in _CONNECTIVES:
            raise self._unexpected("a number or a name")
        self._position += 1
        if token in _FUNCTIONS or self._next == "(":
            return self._call(token)
        if token not in self._known:
            raise SyntaxError(f"has the unknown name {token!r}; {suggestion(token, self._known)}")
        self.names.add(token)
        return operator.itemgetter(token)

    def _call(self, name: str) -> _Term:
        if name not in _FUNCTIONS:
            raise SyntaxError(f"calls the unknown function {name!r}; {suggestion(name, _FUNCTIONS)}")
        self._expect("(")
        function, arguments = _FUNCTIONS[name], [self._choice()]
        while self._accept(","):
            arguments.append(self._choice())
        self._expect(")")
        takes_more = name in ("min", "max")
        if len(arguments) < 2 or (len(arguments) > 2 and not takes_more):
            raise SyntaxError(f"calls {name}, which takes 2 arguments{' or more' * takes_more}, with {len(arguments)}")
        return lambda scope: function(*(argument(scope) for argument in arguments))


def _level(symbol: str) -> int:
    return _OPERATORS[symbol][0] if symbol in _OPERATORS else _CONNECTIVES.get(symbol, 0)


def _joined(symbol: str, left: _Term, right: _Term) -> _Term:
    if _CONNECTIVES.get(symbol) == _AND:
        return lambda scope: bool(left(scope) and right(scope))
    if _CONNECTIVES.get(symbol) == _OR:
        return lambda scope: bool(left(scope) or right(scope))
    apply = _OPERATORS[symbol][1]
    return lambda scope: apply(left(scope), right(scope))
