"""Carries out directives. `#include` reaches the given headers and nothing else: no file is ever opened."""

import itertools
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from app.checker.preprocessor import conditions
from app.checker.preprocessor.macros import Expander, Macro, Stream, define, quote
from app.checker.preprocessor.questions import FILE_TESTS, DriverMacros
from app.checker.preprocessor.tokens import Budget, Location, Token, build_failed, lex, lex_fragment, spell, weight
from schemas.base import suggestion
from schemas.build_options import MAX_TOKENS
from schemas.errors import Refusal

_MAX_INCLUDE_DEPTH = 64
_CONDITIONS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")
# Pragmas that change the compiled code, by their first words. Compilers ignore those that they do not
# know, and so the others are dropped.
_EXPANDED_PRAGMAS = (("unroll",), ("nounroll",), ("pack",), ("clang", "loop"))
KNOWN_PRAGMAS = (*_EXPANDED_PRAGMAS, ("OPENCL",), ("STDC", "FP_CONTRACT"), ("clang", "fp"))


def begins_with(tokens: Sequence[Token], beginnings: Sequence[tuple[str, ...]]) -> bool:
    return any(tuple(token.text for token in tokens[: len(words)]) == words for words in beginnings)


def _unquoted(string: Token) -> str:
    return string.text.removeprefix("L")[1:-1].replace('\\"', '"').replace("\\\\", "\\")


def _moved(token: Token, name: str, shift: int) -> Token:
    file, line, column, _ = token.at
    return (
        token if (name, shift) == (file, 0) else token._replace(at=Location(name, line + shift, column, (file, line)))
    )


@dataclass
class _Branch:
    at: Location
    active: bool
    taken: bool
    seen_else: bool = False


class Preprocessor:
    """One pass over a source. `macros` are defined at its start, and `driver` hears of what they leave open."""

    _EXPANDER = Expander

    def __init__(
        self,
        macros: Mapping[str, Macro],
        headers: Mapping[str, str],
        max_tokens: int = MAX_TOKENS,
        driver: DriverMacros | None = None,
    ) -> None:
        counter, self._depth = itertools.count(), 0
        computed = {
            "__LINE__": Macro(compute=lambda token: token._replace(kind="number", text=str(self._line(token)))),
            "__FILE__": Macro(compute=lambda token: token._replace(kind="string", text=quote(token.at.file))),
            "__COUNTER__": Macro(compute=lambda token: token._replace(kind="number", text=str(next(counter)))),
            "__INCLUDE_LEVEL__": Macro(compute=lambda token: token._replace(kind="number", text=str(self._depth))),
        }
        self._macros = {**macros, **computed}
        self._driver = driver or DriverMacros({}, {}, lambda _: False)
        # The names whose meaning no longer depends on the driver.
        self._own = {"defined", *computed}
        # The results of each condition that clang cannot evaluate as the driver does.
        self.drivers_conditions: dict[Location, set[bool]] = {}
        self._needs_driver = False
        self._error: Refusal | None = None
        self.budget = Budget(max_tokens)
        self._expander = self._EXPANDER(self._macros, self.budget, self)
        self._headers = headers
        self._lexed: dict[str, list[list[Token]]] = {}
        self._once: set[str] = set()
        # Paths with `.` or `..` in them that were included, and the header that each led to.
        self.detours: dict[str, str] = {}
        self._pushed: dict[str, list[tuple[Macro | None, bool]]] = {}
        # By the depth of inclusion: the name that `#line` has given that file, and what it adds to its lines.
        self._renumbered: dict[int, tuple[str, int]] = {}
        self._latest = Location("", 1, 1)

    def run(self, text: str, name: str) -> list[Token]:
        return self.run_lexed(self._lex(text, name))

    def run_lexed(self, lines: list[list[Token]]) -> list[Token]:
        tokens = []
        try:
            expanded = self._expander.expand(Stream(self._read(lines, depth=0)))
            for token in expanded:
                if token.text == "_Pragma":
                    tokens += self._pragma_operator(token, list(itertools.islice(expanded, 3)))
                else:
                    tokens.append(token)
        except Refusal as refusal:
            raise self._error or refusal from None
        if self._error:
            raise self._error
        return tokens

    def _lex(self, text: str, name: str) -> list[list[Token]]:
        lines = lex(text, name, self.budget)
        tested = (line[2:] for line in lines if line[0].text == "#" and line[1:] and line[1].text in _CONDITIONS)
        self._driver.foreseen |= {token.text for line in tested for token in line if token.kind == "name"} - self._own
        return lines

    def consult(self, name: Token) -> None:
        if name.text not in self._own:
            self._driver.note(name)
            self._needs_driver |= name.text in self._macros and self._macros[name.text].kept

    def call(self, name: Token, arguments: list[Token]) -> list[Token]:
        self._needs_driver = True
        own = [token for token in arguments if token.text in self._own and token.text in self._macros]
        if any(self._macros[token.text].parameters is not None for token in own):
            return self._driver.call(name, self._expanded(arguments), {})
        return self._driver.call(name, arguments, {token.text: self._expanded([token]) for token in own})

    def _is_defined(self, word: str, operand: list[Token], at: Location) -> bool:
        if (name := self._name(word, operand, at)) not in self._own:
            self._driver.note(operand[0])
        return name in self._macros

    def _line(self, token: Token) -> int:
        return (self._latest if token.hidden else token.at).line

    def _read(self, lines: list[list[Token]], depth: int, again: bool = False) -> Iterator[Token]:
        """The first reading of a file was paid for when it was lexed."""
        branches: list[_Branch] = []
        self._renumbered.pop(depth, None)
        for line in lines:
            if depth in self._renumbered:
                line = [_moved(token, *self._renumbered[depth]) for token in line]
            active, self._depth = not branches or branches[-1].active, depth
            if again and active:
                self.budget.spend(weight(line), line[0].at)
            if line[0].text != "#":
                for token in line if active else ():
                    self._latest = token.at
                    yield token
            elif len(line) > 1:
                self._latest = at = line[1].at
                if not self._branch(line[1].text, line[2:], at, branches) and active:
                    yield from self._directive(line[1], line[2:], depth)
        if branches:
            raise build_failed("this #if has no #endif", branches[-1].at)

    def _branch(self, word: str, rest: list[Token], at: Location, branches: list[_Branch]) -> bool:
        """Handles a conditional directive, and says whether `word` was one."""
        if word in ("if", "ifdef", "ifndef"):
            outer = not branches or branches[-1].active
            active = outer and self._holds(word, rest, at)
            branches.append(_Branch(at, active, taken=active or not outer))
        elif word not in ("elif", "elifdef", "elifndef", "else", "endif"):
            return False
        elif not branches:
            raise build_failed(f"#{word} without #if", at)
        elif word == "endif":
            branches.pop()
        elif (branch := branches[-1]).seen_else:
            raise build_failed(f"#{word} after #else", at)
        else:
            branch.seen_else = word == "else"
            branch.active = not branch.taken and (word == "else" or self._holds(word[2:], rest, at))
            branch.taken |= branch.active
        return True

    def _holds(self, word: str, rest: list[Token], at: Location) -> bool:
        if word != "if":
            return self._is_defined(word, rest, at) == (word == "ifdef")
        stream = Stream(rest)
        tokens = []
        self._expander.in_condition, self._needs_driver = True, False
        for token in self._expander.expand(stream):
            if token.text == "defined":
                token = Token("number", str(int(self._is_defined("if defined", self._operand(stream, token), at))), at)
            elif token.text in FILE_TESTS and token.text in self._macros:
                token = Token("number", str(int(self._has_header(token, self._operand(stream, token)))), at)
            tokens.append(token)
        self._expander.in_condition = False
        holds = conditions.holds(tokens, at)
        if self._needs_driver:
            self.drivers_conditions.setdefault(at.physical, set()).add(holds)
        return holds

    def _has_header(self, test: Token, operand: list[Token]) -> bool:
        name, header = self._find(operand, test.at)
        # The request's headers are all in one folder of the search path, so none comes after another.
        if header is not None and test.text != "__has_include_next":
            return True
        self._needs_driver = True
        return self._driver.has_header(test, name)

    @staticmethod
    def _operand(stream: Stream, operator: Token) -> list[Token]:
        first = stream.take()
        if first is None or first.text != "(":
            return [first] if first else []
        operand: list[Token] = []
        while (token := stream.take()) is not None:
            if token.text == ")":
                return operand
            operand.append(token)
        raise build_failed(f"{operator.text} lacks a closing parenthesis", operator.at)

    @staticmethod
    def _name(word: str, rest: list[Token], at: Location) -> str:
        if not rest or rest[0].kind != "name":
            raise build_failed(f"#{word} needs a macro name", at)
        return rest[0].text

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        return list(self._expander.expand(Stream(tokens)))

    def _directive(self, word: Token, rest: list[Token], depth: int) -> Iterator[Token]:
        at = word.at
        if word.text == "define":
            name, macro = define(rest, at)
            self._macros[name] = macro
            self._own.add(name)
        elif word.text == "undef":
            self._macros.pop(name := self._name("undef", rest, at), None)
            self._own.add(name)
        elif word.text == "include":
            yield from self._include(rest, at, depth)
        elif word.text == "pragma":
            yield from self._pragma(rest, at)
        elif word.text == "line" or word.kind == "number":
            self._renumber(self._expanded(rest) if word.text == "line" else [word, *rest], at, depth)
        elif word.text == "error":
            self._error = self._error or build_failed(f"#error {spell(rest)}", at)
            # The driver may not come this way. Going on finds the rest of the questions for it.
            if not self._driver.open:
                raise self._error
        elif word.text != "warning":
            raise build_failed(f"#{word.text} is not a directive of OpenCL C", at)

    def _renumber(self, operands: list[Token], at: Location, depth: int) -> None:
        if not operands or not (operands[0].text.isdecimal() and len(operands[0].text) < 11):
            raise build_failed("#line needs a line number", at)
        is_named = len(operands) > 1 and operands[1].kind == "string"
        name = _unquoted(operands[1]) if is_named else at.file
        self._renumbered[depth] = name, int(operands[0].text) - at.physical.line - 1

    def _find(self, operand: list[Token], at: Location) -> tuple[str, str | None]:
        """The name that is asked for, and the header that answers to it."""
        written = spell(operand if operand and operand[0].text[0] in '"<' else self._expanded(operand))
        closing = {'"': '"', "<": ">"}.get(written[:1])
        if closing is None or closing not in written[1:]:
            raise build_failed('expected "NAME" or <NAME> of a header', at)
        name = written[1 : written.index(closing, 1)]
        beside = [posixpath.join(posixpath.dirname(at.physical.file), name)] if closing == '"' else []
        for path in (*beside, name):
            if (header := posixpath.normpath(path)) in self._headers:
                if path != header:
                    self.detours[path] = header
                return name, header
        return name, None

    def _include(self, operand: list[Token], at: Location, depth: int) -> Iterator[Token]:
        name, header = self._find(operand, at)
        if header is None:
            advice = suggestion(name, self._headers) if self._headers else "the request has none"
            raise build_failed(f"{name!r} is not among the request's headers; {advice}", at)
        if depth == _MAX_INCLUDE_DEPTH:
            raise build_failed(f"#include is nested more than {_MAX_INCLUDE_DEPTH} deep", at)
        if header not in self._lexed:
            self._lexed[header] = self._lex(self._headers[header], header)
            yield from self._read(self._lexed[header], depth + 1)
        elif header not in self._once:
            yield from self._read_again(header, at, depth + 1)

    def _read_again(self, header: str, at: Location, depth: int) -> Iterator[Token]:
        self.budget.spend(len(self._lexed[header]), at)
        return self._read(self._lexed[header], depth, again=True)

    def _pragma_operator(self, token: Token, operand: list[Token]) -> list[Token]:
        if [part.text for part in operand[::2]] != ["(", ")"] or operand[1].kind != "string":
            raise build_failed("_Pragma takes one string in parentheses", token.at)
        return self._pragma(lex_fragment(_unquoted(operand[1]), token.at), token.at)

    def _pragma(self, words: list[Token], at: Location) -> list[Token]:
        if begins_with(words, [("once",)]):
            self._once.add(at.physical.file)
        elif begins_with(words, [("push_macro", "("), ("pop_macro", "(")]) and len(words) > 2:
            self._push_or_pop(words[0].text, words[2].text.strip('"'))
        elif begins_with(words, KNOWN_PRAGMAS):
            if begins_with(words, _EXPANDED_PRAGMAS):
                words = [words[0], *self._expanded(words[1:])]
            return [Token("pragma", " ".join(["#pragma", *(word.text for word in words)]), at)]
        return []

    def _push_or_pop(self, verb: str, name: str) -> None:
        stack = self._pushed.setdefault(name, [])
        if verb == "push_macro":
            stack.append((self._macros.get(name), name in self._own))
        elif stack:
            macro, is_own = stack.pop()
            self._macros.pop(name, None)
            if macro:
                self._macros[name] = macro
            if not is_own:
                self._own.discard(name)
