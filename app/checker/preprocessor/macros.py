"""Macro definitions and their expansion (C99 6.10.3), by hide sets."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from app.checker.preprocessor.tokens import (
    Budget,
    Expansion,
    Location,
    Token,
    build_failed,
    lex_fragment,
    spell,
    weight,
)

_MAX_NESTING = 256
# So that a token which doubles at each step meets the limit at some ten million characters.
_SPELLING_WEIGHT = 16
# Outside a condition, a driver's macro that the checker missed is an undeclared name, unless it is pasted into another.
_MAY_BE_DRIVERS = re.compile(r"__(?!VA_)[A-Z]\w*[A-Z_]|(?:__opencl|cl_)\w+|[A-Z]+_[A-Z]\w*[A-Z]")


@dataclass(frozen=True)
class Macro:
    """A macro's definition."""

    body: tuple[Token, ...] = ()
    parameters: tuple[str, ...] | None = None
    variadic: bool = False
    # The language's own, such as CLK_LOCAL_MEM_FENCE, whose value is the driver's business.
    # Only conditions expand them.
    kept: bool = False
    compute: Callable[[Token], Token] | None = None
    # A function-like macro whose calls only the driver can expand.
    is_drivers: bool = False


class Outside(Protocol):
    """What an expansion needs of the macros that the source did not define."""

    def consult(self, name: Token) -> None:
        """The result depends on whether and how this name is defined."""

    def call(self, name: Token, arguments: list[Token]) -> list[Token]:
        """What a call of a driver's macro expands to."""


def define(line: list[Token], at: Location) -> tuple[str, Macro]:
    """Reads what follows `#define`."""
    if not line or line[0].kind != "name" or line[0].text == "defined":
        raise build_failed("#define needs a macro name", at)
    name, body = line[0].text, line[1:]
    parameters, variadic = None, False
    if body and body[0].text == "(" and not body[0].spaced:
        texts = [token.text for token in body]
        if ")" not in texts:
            raise build_failed(f"the parameters of {name} lack a closing parenthesis", at)
        listed, body = body[1 : texts.index(")")], body[texts.index(")") + 1 :]
        if variadic := bool(listed) and listed[-1].text == "...":
            named = len(listed) > 1 and listed[-2].kind == "name"
            listed = listed[:-1] if named else [*listed[:-1], Token("name", "__VA_ARGS__", at)]
        parameters = tuple(token.text for token in listed[::2])
        well_formed = all(token.text == "," if i % 2 else token.kind == "name" for i, token in enumerate(listed))
        if not well_formed or (listed and len(listed) % 2 == 0) or len(set(parameters)) < len(parameters):
            raise build_failed(f"the parameters of {name} are not a list of distinct names", at)
        for token, following in zip(body, [*(token.text for token in body[1:]), ""], strict=False):
            if token.text == "#" and following not in parameters:
                raise build_failed("# must be followed by a macro parameter", token.at)
    if body and "##" in (body[0].text, body[-1].text):
        raise build_failed("## cannot stand at either end of a macro", at)
    return name, Macro(tuple(body), parameters, variadic)


class Stream:
    """Tokens, with room to put some back in front."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        self._source = iter(tokens)
        self._pending: list[Token] = []

    def take(self) -> Token | None:
        return self._pending.pop() if self._pending else next(self._source, None)

    def put_back(self, tokens: list[Token]) -> None:
        self._pending += reversed(tokens)


class Expander:
    """Expands the macros in a stream of tokens."""

    def __init__(self, macros: dict[str, Macro], budget: Budget, outside: Outside) -> None:
        self.macros, self._outside = macros, outside
        self._spend = budget.spend
        self._depth = 0
        self.in_condition = False

    def expand(self, stream: Stream) -> Iterator[Token]:
        while (token := stream.take()) is not None:
            if token.kind != "name" or token.text in token.hidden:
                yield token
                continue
            macro = self.macros.get(token.text)
            if self.in_condition or (
                token.text[:2] == "__" and macro is None and _MAY_BE_DRIVERS.fullmatch(token.text)
            ):
                self._outside.consult(token)
            if macro is None or (macro.kept and not self.in_condition):
                yield token
            elif macro.compute is not None:
                computed = macro.compute(token)
                self._spend(weight([computed]), token.at)
                yield computed
            elif macro.parameters is None:
                self._invoke(token, macro, {}, token.hidden, stream)
            elif (following := stream.take()) is None or following.text != "(":
                stream.put_back([following] if following else [])
                yield token
            else:
                arguments, closing = self._arguments(token, macro, stream)
                if macro.is_drivers:
                    (listed,) = arguments.values()
                    macro, arguments = Macro(tuple(self._outside.call(token, listed))), {}
                self._invoke(token, macro, arguments, token.hidden & closing.hidden, stream)

    def _invoke(
        self, name: Token, macro: Macro, arguments: dict[str, list[Token]], hidden: frozenset[str], stream: Stream
    ) -> None:
        stream.put_back(self._substitute(name, macro, arguments, hidden))

    def _pasted(self, left: Token, right: Token, at: Location) -> Token:
        for operand in (left, right):
            if operand.text not in self.macros and _MAY_BE_DRIVERS.fullmatch(operand.text):
                self._outside.consult(operand)
        return _paste(left, right, at)

    def _arguments(self, name: Token, macro: Macro, stream: Stream) -> tuple[dict[str, list[Token]], Token]:
        parameters = macro.parameters or ()
        arguments: list[list[Token]] = [[]]
        depth = 0
        while (token := stream.take()) is not None and (depth or token.text != ")"):
            if token.text == "," and not depth and not (macro.variadic and len(arguments) == len(parameters)):
                arguments.append([])
                continue
            depth += (token.text == "(") - (token.text == ")")
            arguments[-1].append(token)
        if token is None:
            raise build_failed(f"the call of the macro {name.text} is never closed", name.at)
        if not parameters and arguments == [[]]:
            arguments = []
        elif macro.variadic and len(arguments) == len(parameters) - 1:
            arguments.append([])
        if len(arguments) != len(parameters):
            message = f"the macro {name.text} takes {len(parameters)} arguments, but is given {len(arguments)}"
            raise build_failed(message, name.at)
        return dict(zip(parameters, arguments, strict=True)), token

    def _expand_argument(self, tokens: list[Token], at: Location) -> list[Token]:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise build_failed(f"macro calls are nested more than {_MAX_NESTING} deep", at)
        # Each level of nesting holds a list of the tokens inside it.
        self._spend(len(tokens) // 16, at)
        expanded = list(self.expand(Stream(tokens)))
        self._depth -= 1
        return expanded

    def _substitute(
        self, name: Token, macro: Macro, arguments: dict[str, list[Token]], hidden: frozenset[str]
    ) -> list[Token]:
        """A token of the body is placed where the macro is used; an argument's keeps its own place."""
        expanded: dict[str, list[Token]] = {}
        result: list[Token] = []
        body, at = macro.body, name.at
        pasting = left_is_empty = False
        position = 0
        while position < len(body):
            token = body[position]
            position += 1
            if token.text == "##":
                pasting = True
                continue
            if token.text == "#" and macro.parameters is not None:
                operand = arguments[body[position].text]
                self._spend(len(operand) // 16 + _spelling_cost(operand), at)
                piece = [_stringify(operand, at)]
                position += 1
            elif token.text not in arguments:
                piece = [Token(token.kind, token.text, at, expansion=Expansion(name.text, token.at, name.expansion))]
            elif pasting or (position < len(body) and body[position].text == "##"):
                piece = arguments[token.text]
            else:
                if token.text not in expanded:
                    expanded[token.text] = self._expand_argument(arguments[token.text], at)
                piece = expanded[token.text]

            # Before it is copied: one call can use a long argument any number of times.
            self._spend(weight(piece) if len(piece) != 1 else 1 + len(piece[0].text) // 64, at)
            is_rest = macro.variadic and macro.parameters and token.text == macro.parameters[-1]
            if pasting and is_rest and not left_is_empty and result[-1].text == ",":
                # GNU's `, ## __VA_ARGS__` drops the comma where there are no more arguments.
                result[-1:] = [result[-1], *piece] if piece else []
            elif pasting and piece and not left_is_empty:
                self._spend(_spelling_cost([result[-1], piece[0]]), at)
                result[-1:] = [self._pasted(result[-1], piece[0], at), *piece[1:]]
            elif piece:
                result += [piece[0]._replace(spaced=token.spaced), *piece[1:]]
            left_is_empty = not piece and (left_is_empty or not pasting)
            pasting = False

        hidden |= {name.text}
        joined = {own: own | hidden if own else hidden for own in {token.hidden for token in result}}
        self._spend(1 + sum(map(len, joined.values())) // 64, at)
        return [
            Token(kind, text, where, spaced if i else name.spaced, joined[own], expansion)
            for i, (kind, text, where, spaced, own, expansion) in enumerate(result)
        ]


def _spelling_cost(operands: list[Token]) -> int:
    """What `#` or `##` spends on long tokens, before it escapes or lexes each of their characters."""
    return _SPELLING_WEIGHT * sum([len(token.text) // 64 for token in operands])


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _stringify(tokens: list[Token], at: Location) -> Token:
    escaped = [
        token._replace(text=quote(token.text)[1:-1]) if token.kind in ("string", "character") else token
        for token in tokens
    ]
    return Token("string", f'"{spell(escaped)}"', at)


def _paste(left: Token, right: Token, at: Location) -> Token:
    joined = left.text + right.text
    tokens = [] if joined == "/*" else lex_fragment(joined, at)
    if len(tokens) != 1:
        raise build_failed(f"pasting forms {joined!r}, which is not one token", at)
    return tokens[0]._replace(spaced=left.spaced, expansion=left.expansion or right.expansion)
