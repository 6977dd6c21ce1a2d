"""Numbers the paths of calls from a kernel to its helpers, so that a fault can say by which one it came.

OpenCL C has no recursion, so the paths form a tree. A path's number is its place in that tree, in preorder: the kernel
has 0, and each call adds a step of its own to its caller's number.
"""

from collections import Counter
from functools import cached_property

from app.checker.ast import Function, Kind, Node, Unit

# Each path with a fault takes a record of its own.
MOST_PATHS = 1024


class CallPaths:
    """The paths of one kernel."""

    def __init__(self, unit: Unit) -> None:
        self._kernel = unit.kernel
        self._calls: dict[Function, list[tuple[Node, Function]]] = {}
        self._sizes: dict[Function, int] = {}
        self.steps: dict[Node, int] = {}
        self.count = self._number(unit.kernel)

    def _number(self, function: Function) -> int:
        """Gives how many paths start at a function, the empty one among them."""
        if function not in self._sizes:
            nodes = function.body.walk()
            calls = [(node, node.function) for node in nodes if node.kind is Kind.CALL and node.function is not None]
            size = 1
            for call, callee in calls:
                self.steps[call] = size
                size += self._number(callee)
            self._calls[function], self._sizes[function] = calls, size
        return self._sizes[function]

    @cached_property
    def _callers(self) -> Counter[Function]:
        return Counter(callee for calls in self._calls.values() for _, callee in calls)

    @property
    def are_ambiguous(self) -> bool:
        """Whether some helper can be reached in several ways."""
        return any(count > 1 for count in self._callers.values())

    def path(self, number: int) -> list[Node]:
        """The calls, from the kernel's inwards."""
        path, function = [], self._kernel
        while number:
            call, function = next(each for each in reversed(self._calls[function]) if self.steps[each[0]] <= number)
            path.append(call)
            number -= self.steps[call]
        return path

    def only_path(self, function: Function) -> list[Node] | None:
        """None if the function has several."""
        if function is self._kernel:
            return []
        if self._callers[function] > 1:
            return None
        caller, call = next((each, at) for each, calls in self._calls.items() for at, to in calls if to is function)
        outer = self.only_path(caller)
        return None if outer is None else [*outer, call]
