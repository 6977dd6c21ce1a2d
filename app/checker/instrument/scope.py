"""What the parts of the rewriter share: the table of sites, fresh names, and origins."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from app.checker.abi import screen
from app.checker.abi.sites import MemoryObject, ShadowAccess, Site, SiteTable
from app.checker.analysis import aliasing
from app.checker.analysis.call_paths import MOST_PATHS
from app.checker.analysis.facts import Facts
from app.checker.analysis.hoisting import HoistedChecks
from app.checker.analysis.index_variables import IndexVariables
from app.checker.analysis.phases import PhaseAnalysis
from app.checker.ast import Node, Space, Type, Unit, Variable
from app.checker.dialect import Dialect
from app.checker.instrument.labels.code import LabelCode
from app.checker.instrument.text import Text
from app.checker.options import CheckOptions
from app.checker.quirks import Quirk
from schemas.diagnostics import NotChecked

NO_ORIGIN = "__fp_nothing()"
ANY_ORIGIN = "__fp_anything()"
_CHECKED_MEMBERS = ("size", "start", "readable", "writable", "id", "skew")


class Traced(NamedTuple):
    """An expression, and the `__fp_object` that it came from, to be read only after it has run."""

    text: str
    origin: str = NO_ORIGIN
    is_null: bool = False


class Stride(NamedTuple):
    """A number of elements and the bytes of each, as longs. The number has been `held`, if it could wrap around."""

    elements: str = "0"
    size: str = "1"

    @property
    def product(self) -> str:
        return f"{self.elements} * {self.size}"


class Span(NamedTuple):
    """`size` bytes of an object, a stride past the offset `start`."""

    origin: str
    start: str
    stride: Stride
    size: str
    misalignment: str

    @property
    def arguments(self) -> str:
        origin = (f"{self.origin}.{member}" for member in _CHECKED_MEMBERS)
        return ", ".join([*origin, self.start, *self.stride, self.size, self.misalignment])


def held(count: str, kind: Type, size: str | int) -> str:
    """A number of elements of this size, which a check and its access must both use."""
    return f"__fp_hold(__fp_c, ({count}), {size})" if kind.size > 4 else count


def block(*statements: str) -> str:
    """A statement expression, whose value is that of the last statement."""
    return f"({{ {' '.join(statements)} }})"


@dataclass(frozen=True)
class ElidedChecks:
    """The accesses and operations that need no check, and the accesses that are checked before their loop."""

    proved: frozenset[Node] = frozenset()
    lifted: frozenset[Node] = frozenset()
    loops: Mapping[Node, HoistedChecks] = field(default_factory=dict)
    # Whether every one is proved.
    is_total: bool = False


@dataclass
class Scope:
    """The state of one rewriting of a kernel."""

    unit: Unit
    dialect: Dialect
    facts: Facts
    text: Text
    options: CheckOptions
    # The collective calls that every work-item is led to.
    predicated: frozenset[Node]
    elided: ElidedChecks
    table: SiteTable
    not_checked: list[NotChecked] = field(default_factory=list)
    # Whether pointers are kept in memory, so that the kernel needs a table of objects.
    needs_objects: bool = False
    stops_loops: bool = False
    uses_images: bool = False
    # Whether some access may go unseen, so that nothing can be said to be unwritten.
    has_untracked_accesses: bool = False
    # Of the function being rewritten: its `__fp_object` variables, and whose companion each is.
    origins: list[str] = field(default_factory=list)
    companions: dict[Variable, str] = field(default_factory=dict)
    index_variables: IndexVariables | None = None
    lane_masks: dict[Variable, str] = field(default_factory=dict)
    # For a checked operation: the variable with its result, and the statements that a longer sum goes on from.
    chains: dict[Node, tuple[str, str]] = field(default_factory=dict)
    # In the build that follows uninitialised values.
    labels: LabelCode | None = None
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    @property
    def full(self) -> bool:
        return self.options.full

    @cached_property
    def regions(self) -> dict[Variable, int]:
        """For the screening build."""
        return {variable: number for number, variable in enumerate(screen.regions(self.unit))}

    @cached_property
    def phases(self) -> PhaseAnalysis:
        return PhaseAnalysis(self.unit, self.facts.pointers)

    @property
    def wraps(self) -> bool:
        """Whether signed overflow is given a meaning, so that the compiler keeps the checks that remain."""
        return self.options.guards_against_undefined_behaviour and not self.elided.is_total

    @cached_property
    def counts_by_path(self) -> bool:
        """Whether the context holds the number of the path of calls that has led to where it runs."""
        paths = self.table.call_paths
        return self.options.explains_in_detail and paths.are_ambiguous and paths.count <= MOST_PATHS

    def keep_values(self, site: int, access: Node, parts: Sequence[Node]) -> str:
        """Assignments, each with a comma after it, of the variables in `parts`. A fault's record then takes them."""
        variables = self.index_variables.of(access, parts) if self.index_variables else ()
        self.table.sites[site] = replace(self.table.sites[site], variables=variables)
        words = [
            f"(uint)({f'(ulong){each.text} + {each.correction}' if each.correction else each.text}{' >> 32' * high})"
            for each in variables
            for high in range(each.words)
        ]
        return "".join(f"__fp_c->values.s{at} = {word}, " for at, word in enumerate(words))

    def name(self, stem: str) -> str:
        return f"__fp_{stem}{next(self._numbers)}"

    def new_origin(self) -> str:
        self.origins.append(self.name("o"))
        return self.origins[-1]

    def give_up_on(self, node: Node, reason: str) -> None:
        self.not_checked.append(NotChecked(reason=reason, kernel=self.unit.kernel.name, **self.unit.at(node).fields))

    def lose_sight(self, node: Node, reason: str) -> None:
        self.has_untracked_accesses = True
        self.give_up_on(node, reason)

    def has_bits(self, variable: Variable) -> bool:
        """Whether the shadow follows which bytes of a private variable have been written."""
        return self.table.variables.get(variable) in self.table.first_words

    def touch(
        self, site: int, shadow: ShadowAccess, origin: str, offset: str, size: str, value: str | None = None
    ) -> str:
        """What `full` adds to the condition of an access. `value` is the variable that a plain store stores."""
        if not self.full:
            return ""
        self.table.shadowed[site] = shadow
        return f" && __fp_touch(__fp_c, {site}, {origin}.id, {offset}, {size}, {f'&{value}' if value else 0})"

    def admit(self, site: int, shadow: ShadowAccess, span: Span, writes: bool, value: str | None) -> str:
        """With `full`, the condition of an access through a pointer, which also reports a refusal."""
        self.table.shadowed[site] = shadow
        return f"__fp_admit(__fp_c, {site}, {span.arguments}, {int(writes)}, {f'&{value}' if value else 0})"

    def type_of(self, node: Node) -> str:
        """The type of the node's value, with no address space or qualifier, and an array as a pointer."""
        node = node.written
        if node.type.form in ("float", "vector"):
            return node.type.name
        return f"__typeof__(((void)0, {self.text.of(node)}))"

    def address(self, pointer: str, space: Space) -> str:
        """A pointer as a number. Where pointers can be generic, all are measured as such."""
        generic = self.dialect.generic_pointers and space != "constant"
        return f"(ulong)(size_t){'(const volatile __generic void *)' if generic else ''}({pointer})"

    def pointer(self, address: str, type_name: str, space: Space) -> str:
        generic = self.dialect.generic_pointers and space != "constant"
        return f"({type_name}){'(__generic void *)' if generic else ''}(size_t)({address})"

    def id_of(self, variable: Variable) -> int:
        if variable not in self.table.variables:
            kind, promise = variable.type, (variable.alignment, variable.is_const)
            memory = MemoryObject(variable.name, kind.space, kind.innermost, kind.size, *promise)
            self.table.variables[variable] = self.table.add_object(memory)
        return self.table.variables[variable]

    def id_of_target(self, memory: Variable) -> int:
        """Of an object of the points-to analysis."""
        return self.table.arguments.get(memory) or self.id_of(memory)

    def number_arguments(self) -> None:
        for parameter in self.unit.kernel.parameters:
            name, kind = parameter.name, parameter.type
            if kind.is_image:
                self.table.arguments[parameter] = self.table.add_object(MemoryObject(name, "global", kind, None))
            elif kind.form == "pointer":
                alignment = aliasing.promised_alignment(self.unit, parameter)
                memory = MemoryObject(name, kind.target.space, kind.target.innermost, None, alignment)
                self.table.arguments[parameter] = self.table.add_object(memory)

    @property
    def stopped_loops(self) -> Mapping[Node, bool]:
        """With every access proved, none is refused."""
        return {} if self.elided.is_total else self.facts.uncounted

    @property
    def has_votes(self) -> bool:
        return bool(self.predicated) or self.unit.has_copies or any(self.stopped_loops.values())

    def may_go_on(self, loop: Node) -> str:
        """The condition on which a loop, or a goto that makes one, takes another turn."""
        self.stops_loops = True
        site = self.table.add_site(Site(self.unit.at(loop), "read", "private", loop.word, 0))
        return f"__fp_{'group_' * self.stopped_loops.get(loop, False)}may_go_on(__fp_c, {site})"

    def new_object(self, name: str, kind: Type) -> int:
        return self.table.add_object(MemoryObject(name, kind.space, kind.innermost, kind.size))

    def describe(self, lvalue: str, kind: Type, object_id: int, is_const: bool = False) -> str:
        size = f"sizeof({lvalue})"
        writable = "0" if kind.space == "constant" or is_const else size
        return f"__fp_describe({self.address(f'&{lvalue}', kind.space)}, {size}, {writable}, {object_id}, 1)"

    def lvalue_of(self, variable: Variable) -> str:
        """A variable's name. Where a driver may mishandle a local one's constant address, a form that has none."""
        if variable.type.space == "local" and (
            Quirk.SPLITS_LOCAL_VARIABLES in self.dialect.quirks or self.unit.computes_with_local_addresses
        ):
            # Each has a zero of its own, since an optimiser moves a shared one past the join and leaves the constants.
            return f"(*(&{variable.name} + __fp_zero * {variable.token}))"
        return variable.name

    def origin_of(self, variable: Variable) -> str:
        return self.describe(self.lvalue_of(variable), variable.type, self.id_of(variable), variable.is_const)

    def packed(self, node: Node, value: str, origin: str, kind: Type) -> str:
        """The form in which the pointer variable `value` is kept in memory."""
        self.needs_objects = True
        site = self.table.add_site(Site(self.unit.at(node), "write", kind.target.space, kind.name, kind.size))
        packed = f"__fp_pack(__fp_c, {site}, {self.address(value, kind.target.space)}, {origin}, sizeof({value}))"
        return f"(__typeof__(((void)0, {value})))(size_t){packed}"

    def unpack(self, value: str, origin: str, kind: Type) -> str:
        """A statement that turns the pointer variable `value` back from that form, and sets `origin`."""
        self.needs_objects = True
        address = f"__fp_unpack(__fp_c, (size_t){value}, sizeof({value}), &{origin})"
        return f"{value} = {self.pointer(address, f'__typeof__(((void)0, {value}))', kind.target.space)};"
