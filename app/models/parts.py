"""Cuts a graph wherever a shape or a path depends on what a kernel computes.

Each part is planned and run like a model of its own, once the earlier ones have run. A node goes in the earliest part
that it can. Shape arithmetic, and what is made from constants and shapes alone, is repeated in each part that needs it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from app.models.network import OnnxNode, needed_for
from app.models.operators import OPERATORS
from kernels.layer import Names

# These fold on the host, but may make a few numbers from a large tensor, which is work for a kernel.
_NARROWING = ("Reduce", "ArgM", "Gather", "Slice", "Split")


@dataclass(frozen=True, eq=False)
class Part:
    """Nodes whose shapes all follow from those of the inputs, and from the values of the inputs that are `deciding`."""

    nodes: list[OnnxNode]
    inputs: tuple[str, ...]
    # As in a `Network`.
    deciding: frozenset[str]
    # The results that the host reads, those that stay on the device, and those of which only the shape is needed.
    returned: tuple[str, ...]
    carried: tuple[str, ...]
    described: tuple[str, ...]
    # Those of its nodes that other parts may have too.
    repeated: frozenset[OnnxNode]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.returned, *self.carried, *self.described)))


@dataclass(frozen=True, eq=False)
class Program:
    """A graph as steps: parts, and between them the nodes that run subgraphs. The first step is a part."""

    steps: list[Part | OnnxNode]
    outputs: tuple[str, ...]
    # By the position of a step: the tensors that nothing needs after it.
    expiring: dict[int, list[str]]

    @property
    def first(self) -> Part:
        part = self.steps[0]
        assert isinstance(part, Part)
        return part


def _values_read(node: OnnxNode) -> Iterator[str]:
    """The inputs of which a node needs more than the shape and the dtype."""
    if not (operator := OPERATORS[node.op]).reads_only_shapes:
        yield from (name for position, name in enumerate(node.inputs) if name and position not in operator.typing)


def _deciding_inputs(node: OnnxNode) -> Iterator[str]:
    return (name for position, name in enumerate(node.inputs) if name and position in OPERATORS[node.op].deciding)


def _tainted(nodes: Iterable[OnnxNode], given: Iterable[str], sources: Collection[OnnxNode]) -> set[str]:
    """The given tensors, the results of `sources`, and all whose values are made from theirs."""
    names = set(given)
    for node in nodes:
        if node in sources or not names.isdisjoint(_values_read(node)):
            names.update(filter(None, node.outputs))
    return names


def deciding(nodes: Sequence[OnnxNode], given: Iterable[str]) -> tuple[frozenset[str], frozenset[str]]:
    """The tensors that decide a shape: those that the host is given or works out, and those that it reads back."""
    not_folding = {node for node in nodes if not (OPERATORS[node.op].folds or OPERATORS[node.op].reads_only_shapes)}
    computed, names, read_back = _tainted(nodes, given, not_folding), set[str](), set[str]()
    for node in reversed(nodes):
        if decided := names.intersection(node.outputs):
            if node in not_folding or (node.op.startswith(_NARROWING) and decided <= computed):
                read_back |= decided
            else:
                names.update(_values_read(node))
        names.update(_deciding_inputs(node))
    return frozenset(names - read_back), frozenset(read_back)


def _halved(nodes: Sequence[OnnxNode], taken: Iterable[str]) -> Iterator[OnnxNode]:
    """Makes two nodes of each whose result's size depends on values: see `Measures`."""
    names = Names([*taken, *(name for node in nodes for name in node.outputs)])
    for node in nodes:
        if measures := OPERATORS[node.op].measures:
            between = tuple(names.claim(f"{node.name}/{each}") for each in measures.results)
            yield replace(node, outputs=between, is_measuring=True)
            yield replace(node, inputs=(*node.inputs, *[""] * (measures.inputs - len(node.inputs)), *between))
        else:
            yield node


class _Levels:
    """Numbers the parts of a graph, and finds the earliest in which each node can be."""

    def __init__(self, nodes: Sequence[OnnxNode], given: Collection[str]) -> None:
        on_host, self.read_back = deciding(nodes, given)
        sources = {node for node in nodes if node.graphs or node.is_measuring or OPERATORS[node.op].random}
        varying = _tainted(nodes, given, sources)
        self.of_node: dict[OnnxNode, int] = {}
        # The nodes that run once. The others are repeated wherever they are needed.
        self.anchored: set[OnnxNode] = set()
        usable, known = defaultdict[str, int](int), defaultdict[str, int](int)
        for node in nodes:
            folded = not on_host.isdisjoint(node.outputs)
            needed = _values_read(node) if folded else ()
            levels = [known[name] for name in (*needed, *_deciding_inputs(node))]
            self.of_node[node] = level = max([0, *levels, *(usable[name] for name in node.inputs if name)])
            is_read_back = not self.read_back.isdisjoint(node.outputs)
            if node.graphs or is_read_back or not (folded or varying.isdisjoint(node.outputs)):
                self.anchored.add(node)
            for name in node.outputs:
                usable[name], known[name] = level + bool(node.graphs), level + bool(node.graphs or is_read_back)


def cut(
    nodes: Sequence[OnnxNode],
    given: Collection[str],
    constants: Collection[str],
    outputs: Sequence[str],
    for_host: Collection[str],
) -> Program:
    """The steps that make `outputs` from the `given` tensors. Those that are not `for_host` stay on the device."""
    nodes = list(_halved(needed_for(nodes, outputs), [*given, *constants]))
    levels, positions = _Levels(nodes, given), {node: position for position, node in enumerate(nodes)}
    controls = [node for node in nodes if node.graphs]
    for_host = {*for_host, *levels.read_back}
    for_host.update(name for node in controls for name in node.inputs[: OPERATORS[node.op].runs_graphs])
    wanted = {*outputs, *(name for node in controls for name in node.inputs if name)}
    roots = defaultdict[int, list[OnnxNode]](list, {0: []})
    for node in nodes:
        if node in levels.anchored or not wanted.isdisjoint(node.outputs):
            roots[levels.of_node[node]].append(node)
    repeated = {name: node for node in nodes if node not in levels.anchored for name in node.outputs if name}

    # From the last part to the first, since each must give what the later ones read.
    steps: list[Part | OnnxNode] = []
    described: set[str] = set()
    on_device = {name for node in controls for name in node.inputs[OPERATORS[node.op].runs_graphs :]}
    on_device.update(name for name in outputs if name not in for_host)
    for level, own in sorted(roots.items(), reverse=True):
        steps += reversed([node for node in own if node.graphs])
        members = sorted(_with_repeated([each for each in own if not each.graphs], repeated), key=positions.__getitem__)
        if not members and level:
            continue
        made = {name for node in members for name in node.outputs}
        read = dict.fromkeys(name for node in members for name in node.inputs if name and name not in constants)
        inputs = tuple(name for name in read if name not in made)
        results = [name for node in own if not node.graphs for name in node.outputs if name]
        returned = tuple(name for name in results if name in for_host)
        carried = tuple(name for name in results if name in on_device and name not in levels.read_back)
        shapes = tuple(name for name in results if name in described and name not in (*returned, *carried))
        again = frozenset(members) - levels.anchored
        steps.append(Part(members, inputs, deciding(members, ())[0], returned, carried, shapes, again))
        on_device.update(name for node in members for name in _values_read(node) if name not in made)
        described.update(inputs)
    steps.reverse()
    return Program(steps, tuple(outputs), _expiring(steps, outputs))


def _with_repeated(nodes: list[OnnxNode], repeated: dict[str, OnnxNode]) -> set[OnnxNode]:
    members, pending = set(nodes), list(nodes)
    while pending:
        fresh = {repeated[name] for name in pending.pop().inputs if name in repeated} - members
        members |= fresh
        pending += fresh
    return members


def _expiring(steps: Sequence[Part | OnnxNode], outputs: Collection[str]) -> dict[int, list[str]]:
    last = {name: position for position, step in enumerate(steps) for name in (*step.inputs, *step.outputs)}
    expiring = defaultdict[int, list[str]](list)
    for name, position in last.items():
        if name not in outputs:
            expiring[position].append(name)
    return dict(expiring)
