"""What the parts of one analysis share."""

from collections.abc import Iterable

from app.checker.proofs.forms import Atoms
from app.checker.proofs.judge import Doubt, Verdicts
from app.checker.proofs.knowledge import Budget, Knowledge
from app.checker.proofs.launch import LaunchFacts, work_item_functions
from app.checker.proofs.survey import Survey, is_followed
from app.checker.proofs.values import Pointer, Region, Value, anything, is_sound, width_of
from app.checker.syntax import Function, Node, Type, Variable

# About a second's work.
_STEPS = 150_000
# Of nodes in loops that are followed turn by turn.
_UNROLLED = 30_000


class Context:
    def __init__(self, survey: Survey, launch: LaunchFacts, trusts_memory: bool, explains: bool) -> None:
        """Unless it `trusts_memory`, what is read from memory that the kernel can write may have overflowed."""
        self.survey, self.budget, self.verdicts = survey, Budget(_STEPS), Verdicts(explains=explains)
        self.start = Knowledge(Atoms(), self.budget)
        self.work_item = work_item_functions(self.start, launch)
        self.unrolling_left = _UNROLLED
        # Whether a value that may have overflowed has gone where it is no longer followed.
        self.has_leaked = False
        self._trusts_memory = trusts_memory
        self._addresses: dict[Variable, Pointer | None] = {}
        self._passed_over: set[tuple[Function | Node, bool]] = set()

    def follows(self, variable: Variable | None) -> bool:
        return variable is not None and is_followed(variable) and variable not in self.survey.unordered

    def address_of(self, variable: Variable) -> Pointer | None:
        if variable not in self._addresses:
            kind = variable.type
            writable, element = kind.space != "constant", kind.innermost.size
            region = Region(variable.name, kind.size, kind.alignment, writable, element or 1, variable)
            self._addresses[variable] = Pointer(region) if kind.size and not kind.holds_pointer else None
        return self._addresses[variable]

    def unknown(self, know: Knowledge, kind: Type, is_input: bool = False) -> Value:
        """A value from memory or from a float, which a guard can tell more about."""
        return anything(know, kind) if kind.form != "array" and (self._trusts_memory or is_input) else None

    def release(self, value: Value, kind: Type) -> None:
        self.has_leaked |= width_of(kind) is not None and not is_sound(value)

    def pass_over(self, nodes: Iterable[Node], doubt: Doubt | None = None) -> None:
        """Code that is not run, with all that it calls: for good reason, or because it cannot be followed."""
        for root in nodes:
            if (root, doubt is None) not in self._passed_over:
                self._passed_over.add((root, doubt is None))
                for node in root.walk():
                    self.verdicts.record(node, doubt)
                    if node.function is not None:
                        self.pass_over([node.function.body], doubt)
