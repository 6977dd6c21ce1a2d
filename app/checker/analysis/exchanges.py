"""Where a kernel's compare-exchanges are, and whether two expressions name the same location."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from app.checker import builtins
from app.checker.ast import Function, Kind, Node, Unit, Variable

COMPARE_EXCHANGE = re.compile(r"atom(?:ic)?_cmpxchg|atomic_compare_exchange_\w+")
LVALUES = (Kind.VARIABLE, Kind.SUBSCRIPT, Kind.MEMBER, Kind.DEREFERENCE)
# For each parameter of the helpers that have been entered, its argument.
Arguments = Mapping[Variable, Node]


@dataclass(frozen=True)
class Location:
    """Some bytes of memory. Two that are equal are the same bytes, until one of `variables` changes."""

    # The address, as a sum: each term, and its factor. The term None is the constant 1.
    terms: frozenset[tuple[Hashable, int]]
    size: int

    @property
    def variables(self) -> set[Variable]:
        found, pending = set[Variable](), list[object](self.terms)
        while pending:
            if isinstance(each := pending.pop(), Variable):
                found.add(each)
            elif isinstance(each, tuple | frozenset):
                pending += each
        return found


def is_exchange(node: Node) -> bool:
    return node.kind is Kind.CALL and node.function is None and bool(COMPARE_EXCHANGE.fullmatch(node.word))


def uncast(pointer: Node) -> Node:
    """Without parentheses, and casts from one pointer to another."""
    while pointer.kind in (Kind.PARENS, Kind.CAST) and pointer.children[0].type.form == "pointer":
        pointer = pointer.children[0]
    return pointer


def executed(node: Node) -> Iterator[Node]:
    """All that is in a node, and in the helpers that it calls."""
    pending, seen = [node], set[Function]()
    while pending:
        for each in pending.pop().walk():
            yield each
            if each.function is not None and each.function not in seen:
                seen.add(each.function)
                pending.append(each.function.body)


def _member_offset(member: Node) -> int | None:
    base = member.children[0].type
    whole = base.target if base.form == "pointer" else base
    return whole.members[whole.member_names.index(member.word)][0] if member.word in whole.member_names else None


class Exchanges:
    """The compare-exchanges of one kernel, and the syntax around them."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.parents = {child: node for node in unit.walk() for child in node.children}
        self.functions = {each for each in unit.reached if any(map(is_exchange, executed(each.body)))}
        calls = (node for node in unit.walk() if is_exchange(node) or node.function in self.functions)
        # The innermost loop around each.
        self.loops = {loop for call in calls if (loop := self.around(call, Kind.LOOP))}
        self.changed_in_loops = {node.changed or node.variable for loop in self.loops for node in loop.walk()}
        self.escaped = {variable for node in unit.walk() if (variable := self._escapes(node))}
        self._changes = [(node, variable) for node in unit.walk() if (variable := node.changed)]
        self._changed = {variable for _, variable in self._changes}
        declarations = (node for node in unit.walk() if node.kind is Kind.DECLARATION and node.children)
        self._definitions = {node.variable: node.children[0] for node in declarations if self._is_definition(node)}

    def around(self, node: Node, *kinds: Kind) -> Node | None:
        outer = self.parents.get(node)
        while outer is not None and outer.kind not in kinds:
            outer = self.parents.get(outer)
        return outer

    def within(self, function: Function, arguments: Arguments) -> Iterator[tuple[Node, Location]]:
        """Each compare-exchange that a call of this function can make, and its location."""
        for node in function.body.walk():
            if is_exchange(node):
                yield node, self.target(node.children[0], arguments)
            elif node.function is not None and node.function in self.functions:
                passed = dict(zip(node.function.parameters, node.children, strict=False))
                yield from self.within(node.function, {**arguments, **passed})

    def private(self, lvalue: Node) -> tuple[Variable, int | None] | None:
        """The private variable that this is in, and its offset if constant. None if a pointer to it is kept."""
        node = lvalue.bare
        if node.variable is not None:
            is_followed = node.variable.type.space == "private" and node.variable not in self.escaped
            return (node.variable, 0) if is_followed else None
        if node.kind is Kind.DEREFERENCE and (pointer := uncast(node.children[0])).kind is Kind.ADDRESS:
            return self.private(pointer.children[0])
        if node.container is None or (outer := self.private(node.container)) is None:
            return None
        offset: int | None = 0
        if node.kind is Kind.SUBSCRIPT:
            offset = None if (index := node.children[1].folded) is None else index * node.type.size
        elif node.kind is Kind.MEMBER:
            is_lane = node.container.type.form == "vector" and node.word in tuple("xyzw")
            offset = "xyzw".index(node.word) * node.type.size if is_lane else _member_offset(node)
        return outer[0], None if offset is None or outer[1] is None else outer[1] + offset

    def location(self, lvalue: Node, arguments: Arguments) -> Location:
        return Location(self._frozen(self._address(lvalue, arguments)), lvalue.type.size)

    def target(self, pointer: Node, arguments: Arguments) -> Location:
        return Location(self._frozen(self._sum(pointer, arguments)), pointer.type.target.size)

    def _escapes(self, node: Node) -> Variable | None:
        if (located := node.children[0] if node.kind is Kind.ADDRESS else node.decayed) is None:
            return None
        user = self.parents[node]
        if node.kind is not Kind.ADDRESS:
            is_direct = user.kind is Kind.PARENS or user.container is located
            return None if is_direct else located.root.variable
        while user.kind in (Kind.PARENS, Kind.CAST) and user.type.form == "pointer":
            user = self.parents[user]
        is_expected = is_exchange(user) and uncast(user.children[1]) is node
        return None if is_expected or user.kind is Kind.DEREFERENCE else located.root.variable

    def _is_fixed(self, variable: Variable | None) -> bool:
        return variable is not None and not variable.addressed and variable not in self._changed

    def _is_definition(self, declaration: Node) -> bool:
        """Whether a variable equals its initialiser for as long as it lives."""
        block = self.around(declaration, Kind.BLOCK)
        if block is None or not self._is_fixed(declaration.variable):
            return False
        used = {node.variable for node in declaration.children[0].walk() if node.variable}
        later = {variable for node, variable in self._changes if declaration.first < node.first <= block.last}
        return used.isdisjoint({*later, *self.escaped, declaration.variable})

    @staticmethod
    def _frozen(terms: Counter[Hashable]) -> frozenset[tuple[Hashable, int]]:
        return frozenset(each for each in terms.items() if each[1])

    def _address(self, lvalue: Node, arguments: Arguments) -> Counter[Hashable]:
        node = lvalue.bare
        if node.kind is Kind.VARIABLE or node.kind not in LVALUES:
            return Counter({("&", node.variable or node): 1})
        base = node.children[0]
        terms = self._sum(base, arguments) if base.type.form == "pointer" else self._address(base, arguments)
        if node.kind is Kind.SUBSCRIPT:
            terms.update({term: n * node.type.size for term, n in self._sum(node.children[1], arguments).items()})
        elif node.kind is Kind.MEMBER:
            terms.update({node.word: 1} if (offset := _member_offset(node)) is None else {None: offset})
        return terms

    def _sum(self, value: Node, arguments: Arguments) -> Counter[Hashable]:
        node = uncast(value).bare
        if node.folded is not None:
            return Counter({None: node.folded})
        if (located := node.children[0] if node.kind is Kind.ADDRESS else node.decayed) is not None:
            return self._address(located, arguments)
        if node.kind is Kind.CAST and node.type.is_integral:
            inner = node.children[0].type
            if inner.is_integral and inner.size <= node.type.size:
                return self._sum(node.children[0], arguments)
        if node.variable is not None:
            known = arguments.get(node.variable) if self._is_fixed(node.variable) else None
            known = known or self._definitions.get(node.variable)
            return self._sum(known, arguments) if known else Counter({node.variable: 1})
        if node.kind is Kind.BINARY and node.word == "+" and node.type.form != "float":
            terms = Counter[Hashable]()
            for side in node.children:
                scale = node.type.target.size if node.type.form == "pointer" and side.type.form != "pointer" else 1
                terms.update({term: n * scale for term, n in self._sum(side, arguments).items()})
            return terms
        if any(map(self._may_differ, executed(node) if node.function else [node])):
            return Counter({node: 1})
        operands = tuple(self._frozen(self._sum(child, arguments)) for child in node.children)
        spelling = self.unit.tokens[node.first : node.last + 1] if node.kind is Kind.CONSTANT else ()
        name = node.function or node.word, *(token.text for token in spelling)
        return Counter({(node.kind, name, node.type.dtype, operands): 1})

    def _may_differ(self, node: Node) -> bool:
        """Whether evaluating this twice may give two values."""
        is_atomic = node.kind is Kind.CALL and node.word.startswith("atom")
        return is_atomic or node.kind is Kind.STATEMENTS or node.kind in (Kind.ASSIGN, Kind.STEP)

    def has_effect(self, node: Node) -> bool:
        """Whether this very node can change more than a private variable."""
        if node.kind in (Kind.ASSIGN, Kind.STEP):
            return self.private(node.children[0]) is None
        if node.kind is not Kind.CALL or node.function is not None:
            return False
        if effects := builtins.effects(node.word):
            return any(effect.mode != "read" for effect in effects) or builtins.is_collective(node.word)
        has_pointers = any(argument.type.has_origin for argument in node.children)
        return has_pointers or node.word == "printf" or "sub_group_" in node.word or builtins.is_collective(node.word)
