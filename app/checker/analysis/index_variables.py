"""Finds the integer variables that an access's index was made from, whose values its finding gives."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from app.checker.abi.records import VALUE_WORDS
from app.checker.ast import Function, Kind, Node, Unit, Variable

# So that a long chain of pointers costs no more than a short one.
_MOST_FOLLOWED = 16


@dataclass(frozen=True)
class IndexVariable:
    """A private integer, or a member or a lane that is one."""

    text: str
    is_signed: bool
    words: int
    # What gives the value that the index used: -1 after `i++`.
    correction: int = 0


class IndexVariables:
    """The variables from which the accesses of one function make their indices."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self._tokens = unit.tokens
        self._initialisers: dict[Variable, Node] = {}
        # The tokens at which each variable is changed, in ascending order.
        self._changes: dict[Variable, list[int]] = defaultdict(list)
        # By name: the token of each declaration, and the last one of its scope.
        self._scopes: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._loops: list[Node] = []
        self._has_gotos = False
        for node in function.body.walk():
            if node.kind is Kind.DECLARATION and node.variable is not None:
                self._initialisers.update((node.variable, each) for each in node.children[:1])
            elif (variable := node.changed) is not None:
                bisect.insort(self._changes[variable], node.first)
                if node.word == "=":
                    self._initialisers.pop(variable, None)
            elif node.kind is Kind.LOOP:
                self._loops.append(node)
            for declarations in (child for child in node.children if child.kind is Kind.DECLARATIONS):
                for declared in filter(None, (each.variable for each in declarations.children)):
                    self._scopes[declared.name].append((declared.token, node.last))
            self._has_gotos |= node.kind is Kind.JUMP and node.word == "goto"

    def of(self, access: Node, parts: Sequence[Node]) -> tuple[IndexVariable, ...]:
        """First those that `parts` name, and then those of their initialisers, for as many as a record has room."""
        found: dict[str, IndexVariable] = {}
        pending: list[tuple[Node, Variable | None]] = [(part, None) for part in parts]
        followed: set[Variable] = set()
        for expression, declared in pending:
            for node, variable, correction in _uses(expression):
                is_inner = expression.first <= variable.token <= expression.last
                if is_inner or (declared is not None and not self._is_as_it_was(variable, declared, access)):
                    continue
                if node.type.is_integral and node.type.form == "integer" and not (declared and correction):
                    text = "".join(token.text for token in self._tokens[node.first : node.last + 1])
                    named = IndexVariable(text, node.type.is_signed, 1 + (node.type.size > 4), correction)
                    if sum(each.words for each in found.values()) + named.words <= VALUE_WORDS:
                        found.setdefault(text, named)
                if variable in self._initialisers and variable not in followed and len(followed) < _MOST_FOLLOWED:
                    followed.add(variable)
                    pending.append((self._initialisers[variable], variable))
        return tuple(found.values())

    def _is_as_it_was(self, variable: Variable, declared: Variable, access: Node) -> bool:
        """Whether at the access its name still gives the value that went into the initialiser of `declared`."""
        scopes = self._scopes[variable.name]
        if variable.addressed or any(variable.token < start <= access.last <= end for start, end in scopes):
            return False
        if not (changes := self._changes.get(variable)):
            return True
        around = (loop.last for loop in self._loops if declared.token < loop.first <= access.first <= loop.last)
        return not self._has_gotos and not _has_between(changes, declared.token, next(around, access.last))


def _has_between(tokens: list[int], after: int, last: int) -> bool:
    return bisect.bisect_right(tokens, after) < bisect.bisect_right(tokens, last)


def _named(node: Node) -> Variable | None:
    """The private variable that this is, or is a member or a lane of."""
    while node.kind is Kind.MEMBER and node.children[0].type.form != "pointer":
        node = node.children[0].bare
    variable = node.variable if node.kind is Kind.VARIABLE else None
    return variable if variable and variable.automatic and variable.type.space == "private" else None


def _uses(expression: Node) -> Iterator[tuple[Node, Variable, int]]:
    """Each use of a private variable, with its correction. An array's initialiser is no part of an index."""
    pending = [(expression, 0)]
    while pending:
        node, correction = pending.pop()
        if (variable := _named(node)) is not None:
            if node.type.form != "array":
                yield node, variable, correction
        elif node.kind is Kind.STEP and node.first == node.children[0].first:
            pending.append((node.children[0].bare, -1 if node.word == "++" else 1))
        else:
            pending += [(child, 0) for child in reversed(node.children)]
