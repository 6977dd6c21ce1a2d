"""A data dependence graph, which says whether a value can reach an address or a branch, and what it is made from.

A vertex is an expression, one version of a private variable, or a whole object in memory. The order of statements is
followed for private variables, but not for memory. A value that enters a helper returns only to that same call.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Flag, auto

from app.checker import builtins
from app.checker.analysis.pointers import PointsTo
from app.checker.ast import Function, Kind, Node, Unit, Variable

_LVALUES = (Kind.VARIABLE, Kind.SUBSCRIPT, Kind.MEMBER, Kind.DEREFERENCE)


class Use(Flag):
    """What a value can decide."""

    ADDRESS = auto()
    BRANCH = auto()


class _Version:
    """A private variable's value at one point."""


@dataclass(frozen=True)
class _Memory:
    of: Variable


_Vertex = Node | Function | _Version | _Memory
_Versions = dict[Variable, _Version]


class Dependence:
    """The graph of one kernel."""

    def __init__(self, unit: Unit, pointers: PointsTo) -> None:
        self.pointers = pointers
        # What each vertex is made from, within its function.
        self.sources: dict[_Vertex, list[_Vertex]] = defaultdict(list)
        # For the first version of a parameter, the arguments of every call.
        self.arguments: dict[_Vertex, list[Node]] = defaultdict(list)
        self.sinks: dict[Use, list[_Vertex]] = {use: [] for use in Use}
        self._summaries: dict[Function, tuple[list[_Version], set[_Vertex]]] = {}
        self.summary(unit.kernel)
        self._reaching = {use: self._slice(sinks) for use, sinks in self.sinks.items()}

    def uses(self, node: Node) -> Use:
        return Use(sum(use.value for use, reaching in self._reaching.items() if node in reaching))

    def reads(self, node: Node) -> list[Node]:
        """The reads of variables and of memory that an expression's value can be made from."""
        made_from = (each for each in self._slice([node]) if isinstance(each, Node))
        return [each for each in made_from if each.kind in _LVALUES or (each.kind is Kind.CALL and not each.function)]

    def summary(self, function: Function) -> tuple[list[_Version], set[_Vertex]]:
        """The first version of each parameter, and all in the function that its result is made from."""
        if function not in self._summaries:
            entries = _Builder(self, function).build()
            returned, pending = set[_Vertex](), list[_Vertex]([function])
            while pending:
                if (vertex := pending.pop()) not in returned and not isinstance(vertex, _Memory):
                    returned.add(vertex)
                    pending += self.sources.get(vertex, ())
            self._summaries[function] = entries, returned
        return self._summaries[function]

    def _slice(self, ends: Iterable[_Vertex]) -> set[_Vertex]:
        """A helper that was entered through its result is not left through its parameters: the summary did that."""
        seen: set[tuple[_Vertex, bool]] = set()
        pending = [(end, True) for end in ends]
        while pending:
            if (state := pending.pop()) in seen:
                continue
            seen.add(state)
            vertex, may_leave = state[0], state[1] or isinstance(state[0], _Memory)
            pending += ((source, may_leave) for source in self.sources.get(vertex, ()))
            pending += ((argument, True) for argument in self.arguments.get(vertex, ()) if may_leave)
            if isinstance(vertex, Node) and vertex.function is not None:
                pending.append((vertex.function, False))
        return {vertex for vertex, _ in seen}


class _Builder:
    """Adds one function to the graph."""

    def __init__(self, graph: Dependence, function: Function) -> None:
        self._graph, self._function, self._sources = graph, function, graph.sources
        self._versions: _Versions = {}
        # For the innermost branch: the versions that it has replaced.
        self._replaced: dict[Variable, _Version | None] = {}
        # For each loop or switch around this point: a version that stands for all those that a variable has in it.
        self._heads: list[_Versions] = []
        self._has_goto = any(node.kind is Kind.JUMP and node.word == "goto" for node in function.body.walk())

    def build(self) -> list[_Version]:
        entries = [_Version() for _ in self._function.parameters]
        for parameter, entry in zip(self._function.parameters, entries, strict=True):
            self._define(parameter, [entry])
        self._visit(self._function.body)
        return entries

    def _current(self, variable: Variable) -> _Vertex:
        if variable.addressed or not variable.automatic:
            return _Memory(variable)
        return self._versions.setdefault(variable, _Version())

    def _define(self, variable: Variable, sources: Iterable[_Vertex]) -> None:
        if self._has_goto or variable.addressed or not variable.automatic:
            self._sources[self._current(variable)] += sources
            return
        self._sources[version := _Version()] += sources
        self._set(variable, version)
        for heads in self._heads:
            if variable in heads:
                self._sources[heads[variable]].append(version)

    def _set(self, variable: Variable, version: _Version) -> None:
        self._replaced.setdefault(variable, self._versions.get(variable))
        self._versions[variable] = version

    def _decide(self, use: Use, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._visit(node)
            self._graph.sinks[use].append(node)

    def _visit(self, node: Node) -> None:
        children = node.children
        skips = node.kind in (Kind.IF, Kind.CONDITIONAL) or (node.kind is Kind.BINARY and node.word in ("&&", "||"))
        if skips and children[0].type.form != "vector":
            self._decide(Use.BRANCH, children[:1])
            self._branch(children[1:])
            self._sources[node] += children[1:]
        elif node.kind in (Kind.LOOP, Kind.SWITCH):
            self._repeat(node)
        elif node.kind in _LVALUES and node.type.form != "array":
            self._sources[node] += self._locate(node)
        elif node.kind is Kind.ADDRESS or (node.kind is Kind.CAST and children[0].type.form == "array"):
            self._sources[node] += self._path(children[0])
        elif node.kind in (Kind.ASSIGN, Kind.STEP):
            self._assign(node)
        elif node.kind is Kind.CALL:
            self._call(node)
        else:
            self._other(node)

    def _other(self, node: Node) -> None:
        for heads in self._heads if node.kind is Kind.LABEL and node.word in ("case", "default") else ():
            for variable, head in heads.items() if heads is self._heads[-1] else ():
                self._set(variable, head)
        for child in node.children:
            self._visit(child)
        if node.kind is Kind.DECLARATION and node.variable is not None:
            self._define(node.variable, node.children)
        elif node.kind is Kind.RETURN:
            self._sources[self._function] += node.children
        else:
            self._sources[node] += node.children[-1:] if node.kind is Kind.BLOCK or node.word == "," else node.children

    def _branch(self, arms: list[Node]) -> None:
        outer, outcomes = self._replaced, []
        for arm in arms:
            self._replaced = {}
            self._visit(arm)
            outcomes.append({variable: self._versions[variable] for variable in self._replaced})
            self._versions.update((variable, old) for variable, old in self._replaced.items() if old is not None)
        self._replaced = outer
        outcomes += [{}] * (2 - len(arms))
        for variable in {variable for outcome in outcomes for variable in outcome}:
            self._define(variable, [outcome.get(variable) or self._current(variable) for outcome in outcomes])

    def _repeat(self, node: Node) -> None:
        """A switch counts as a loop, since it can be entered and left at many points."""
        start, *turn = node.children
        if node.kind is Kind.SWITCH:
            self._decide(Use.BRANCH, [start])
        else:
            self._visit(start)
        changed = {part.changed for each in turn for part in each.walk()} if not self._has_goto else set()
        for variable in (heads := {each: _Version() for each in changed if each is not None}):
            self._sources[heads[variable]].append(self._current(variable))
        self._heads.append(heads)
        # A break or a continue may come from anywhere, so each part starts from all versions.
        for part in [*turn, None]:
            for variable, head in heads.items():
                self._set(variable, head)
            if node.kind is Kind.LOOP and part is turn[0]:
                self._decide(Use.BRANCH, turn[:1])
            elif part is not None:
                self._visit(part)
        self._heads.pop()

    def _path(self, lvalue: Node) -> list[Node]:
        """Visits and gives the pointer and the indices that lead to an lvalue, or the temporary that holds it."""
        node, parts = lvalue.bare, []
        while node.kind in _LVALUES[1:]:
            parts += node.children[1:]
            if (container := node.container) is None:
                parts.append(node.children[0])
                break
            node = container
        parts += [] if node.kind in _LVALUES else [node]
        for part in parts:
            self._visit(part)
        return parts

    def _locate(self, lvalue: Node) -> list[_Vertex]:
        """Where the value of an lvalue that is accessed is kept."""
        root = lvalue.root
        self._graph.sinks[Use.ADDRESS] += (part for part in self._path(lvalue) if part is not root)
        if root.variable is not None:
            return [self._current(root.variable)]
        return list(self._memory(root.children[0])) if root.kind in _LVALUES else [root]

    def _memory(self, pointer: Node) -> Iterator[_Memory]:
        return map(_Memory, self._graph.pointers.targets(pointer))

    def _assign(self, node: Node) -> None:
        target, *operands = node.children
        for operand in operands:
            self._visit(operand)
        places = self._locate(target)
        if node.word != "=":
            self._sources[target.bare] += places
        self._sources[node] += operands if node.word == "=" else [target.bare, *operands]
        if (variable := node.changed) is not None:
            self._define(variable, [node] if target.bare.kind is Kind.VARIABLE else [node, *places])
        for place in places if variable is None else ():
            self._sources[place].append(node)

    def _call(self, node: Node) -> None:
        for argument in node.children:
            self._visit(argument)
        if node.function is not None:
            entries, returned = self._graph.summary(node.function)
            for entry, argument in zip(entries, node.children, strict=False):
                self._graph.arguments[entry].append(argument)
                self._sources[node] += [argument] * (entry in returned)
            return
        addresses = [node.children[position] for position in _address_arguments(node)]
        self._graph.sinks[Use.ADDRESS] += addresses
        self._sources[node] += (argument for argument in node.children if argument not in addresses)
        modes = {effect.pointer: effect.mode for effect in builtins.effects(node.word) or ()}
        for position, mode in ({0: "write", 1: "read"} if node.word in builtins.ASYNC_COPIES else modes).items():
            for place in (place for each in node.children[position : position + 1] for place in self._memory(each)):
                self._sources[node] += [place] * (mode != "write")
                self._sources[place] += [node] * (mode != "read")


def _address_arguments(call: Node) -> list[int]:
    """The positions of a built-in's arguments that say where it accesses memory."""
    positions = range(len(call.children))
    if call.word in (*builtins.ASYNC_COPIES, builtins.WAIT):
        return list(positions)
    if builtins.IMAGE_ACCESS.fullmatch(call.word) or builtins.block(call.word):
        return list(positions[: -1 if "write" in call.word else None])
    used = {each for effect in builtins.effects(call.word) or () for each in (effect.pointer, effect.offset)}
    return [position for position in positions if position in used]
