"""Pattern fusion: finds subgraphs that exporters write in several nodes, and that one launch can do.

A pattern's structure is matched once. Whether a match can be rewritten is decided for each plan, since that takes the
shapes and the folded constants.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from app.models.network import Network, OnnxNode
from app.models.operators import OPERATORS
from app.models.patterns.attention import ATTENTION
from app.models.patterns.matches import ConstantTerm, Either, Match, OpTerm, Pattern, Producers
from app.models.patterns.rules import PATTERNS

# What exporters repeat in each layer, to turn one mask of booleans into an addend.
_REPEATED = ("Where", "Not", "Cast")


@dataclass(frozen=True)
class Group:
    """Nodes that are lowered together, in the place of the last. No other node reads what the others make."""

    nodes: tuple[OnnxNode, ...]
    # Of all or some of them, in the order in which they are tried.
    matches: tuple[Match, ...] = ()


def grouped(network: Network, outputs: Sequence[str]) -> list[Group]:
    """All the nodes that the outputs need, in an order in which they can be lowered."""
    nodes = network.needed_for(outputs)
    search = _Search(network, nodes, outputs)
    groups = {node: Group((node,)) for node in nodes}
    free = {node.outputs[0]: node for node in nodes if node.outputs[0]}
    for pattern in (*ATTENTION, *PATTERNS):
        for last in reversed(nodes):
            if members := {node for match in search.matches(pattern, last, free) for node in match.nodes}:
                own = {node.outputs[0]: free.pop(node.outputs[0]) for node in search.in_order(members)}
                matches = [match for node in own.values() for match in search.matches(pattern, node, own)]
                matches.sort(key=lambda each: -len(each.nodes))
                if pattern.holds_others:
                    # To try a smaller match would lower the nodes that it leaves out, which the others may want.
                    del matches[1:]
                    for node, other in product(own.values(), PATTERNS):
                        matches += sorted(search.matches(other, node, own), key=lambda each: -len(each.nodes))
                for node in members - {last}:
                    del groups[node]
                groups[last] = Group(tuple(own.values()), tuple(matches))
    return list(_without_repeats(network, groups.values(), search.varying - network.deciding))


def _without_repeats(network: Network, groups: Iterable[Group], varying: set[str]) -> Iterator[Group]:
    """Common subexpression elimination: a node that does what an earlier one did becomes an Identity of that."""
    firsts: dict[Hashable, str] = {}
    same: dict[str, str] = {}

    def key(name: str) -> Hashable:
        if (array := network.constants.get(name)) is not None and array.size == 1:
            return array.dtype, array.shape, array.tobytes()
        return same.get(name, name)

    for group in groups:
        node, *others = group.nodes
        if not others and node.op in _REPEATED and (result := node.outputs[0]) in varying:
            same[result] = firsts.setdefault((node.meaning, *map(key, node.inputs)), result)
            if same[result] != result:
                group = Group((replace(node, op="Identity", inputs=(same[result],), attributes={}),))
        yield group


class _Search:
    def __init__(self, network: Network, nodes: Sequence[OnnxNode], outputs: Sequence[str]) -> None:
        self._positions = {node: position for position, node in enumerate(nodes)}
        self._uses = Counter([*outputs, *(name for node in nodes for name in node.inputs)])
        self.varying = {port.name for port in network.inputs}
        for node in nodes:
            if not OPERATORS[node.op].reads_only_shapes and self.varying.intersection(node.inputs):
                self.varying.update(filter(None, node.outputs))

    def in_order(self, nodes: set[OnnxNode]) -> tuple[OnnxNode, ...]:
        return tuple(sorted(nodes, key=self._positions.__getitem__))

    def matches(self, pattern: Pattern, last: OnnxNode, producers: Producers) -> Iterator[Match]:
        for bound in pattern.term.fits(last.outputs[0], producers, {}):
            if any(isinstance(term, ConstantTerm) and tensor in self.varying for term, tensor in bound.items()):
                continue
            made = {term: producers[tensor] for term, tensor in bound.items() if isinstance(term, OpTerm)}
            nodes = self.in_order(set(made.values()))
            given = {tensor for term, tensor in bound.items() if not isinstance(term, OpTerm | Either)}
            given.update(name for term, node in made.items() for name in node.inputs[len(term.inputs) :])
            inside = Counter(name for node in nodes for name in node.inputs)
            between = [name for node in nodes[:-1] for name in node.outputs if name]
            if between and all(inside[name] == self._uses[name] and name not in given for name in between):
                yield Match(pattern, bound, nodes)
