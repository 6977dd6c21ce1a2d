"""The statements that keep a kernel's labels, and the places in the kernel at which they run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from app.checker.abi.labels import Sink
from app.checker.ast import Function, Kind, Node, Variable
from app.checker.instrument.labels.algebra import Labels, Slots

# In a statement that follows an expression: its value.
VALUE = "__fp_value"


@dataclass
class LabelCode:
    """All that one build adds to a kernel, to follow the reads at some of its sites."""

    # How many slots a work-item has, and how many of them take the labels of an access.
    size: int
    loaded: int
    # The first slot of each private variable and each function's result that may have labels.
    slots: dict[Variable | Function, int]
    # The local variables, and the kernel's parameters for local memory, that may have labels.
    local: set[Variable]
    after: dict[Node, list[str]] = field(default_factory=dict)
    # For a variable: what clears the labels that its initialiser does not set.
    on_declaration: dict[Variable, list[str]] = field(default_factory=dict)
    # For a call of a helper: what runs between its arguments and its body.
    on_call: dict[Node, list[str]] = field(default_factory=dict)
    # For a shuffle between work-items: each lane's slot, and the labels of the values that it is given.
    shuffles: dict[Node, list[tuple[int, list[str]]]] = field(default_factory=dict)
    # For a block read or write: what follows the access to each row.
    rows: dict[Node, list[list[str]]] = field(default_factory=dict)
    # Those that are no site of an access.
    sinks: list[Sink] = field(default_factory=list)
    # Whether any label can reach a sink at all.
    reaches_sink: bool = False
    # The sites that are followed. Each has the sink that its value always goes straight to, if there is one.
    followed: dict[int, Sink | None] = field(default_factory=dict)
    # The nodes whose statements the rewriter has placed.
    placed: set[Node] = field(default_factory=set)

    def add(self, node: Node, statements: Iterable[str]) -> None:
        """They go below parentheses and implied casts, which have no text of their own to wrap."""
        while node.kind is Kind.PARENS or (node.kind is Kind.CAST and not node.word and node.decayed is None):
            node = node.children[0]
        for statement in statements:
            self.after.setdefault(node, []).append(statement)

    @property
    def is_placed(self) -> bool:
        return self.placed.issuperset([*self.after, *self.on_call, *self.shuffles, *self.rows])


def runs(numbers: Iterable[int]) -> Iterator[tuple[int, int, int]]:
    """Each stretch of consecutive numbers: its position among them, its first number and its length."""
    position = first = length = 0
    for number in numbers:
        if length and number != first + length:
            yield position, first, length
            position, length = position + length, 0
        first, length = first if length else number, length + 1
    if length:
        yield position, first, length


def label(slots: Slots) -> str:
    parts = [f"__fp_join_labels(__fp_c, {first}, {length})" for _, first, length in runs(sorted(slots))]
    return f"({' | '.join(parts)})" if parts else "0u"


def fill(slot: int, size: int, value: str = "0") -> str:
    return f"__fp_fill_labels(__fp_c, {slot}, {size}, {value});"


def assign(slot: int, labels: Labels) -> Iterator[str]:
    start = 0
    while start < len(labels):
        first, end = min(labels[start], default=0), start
        while end < len(labels) and labels[end] == {first + end - start}:
            end += 1
        if end - start > 1:
            yield f"__fp_copy_labels(__fp_c, {slot + start}, {first}, {end - start});"
        else:
            end = next((i for i in range(start, len(labels)) if labels[i] != labels[start]), len(labels))
            yield fill(slot + start, end - start, label(labels[start]))
        start = end
