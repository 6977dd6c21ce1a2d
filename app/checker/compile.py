"""The checker's front door: a program in, the texts for a driver out."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, lru_cache

from app.checker import allow_list, builtins
from app.checker.abi import screen
from app.checker.analysis import uniformity
from app.checker.analysis.facts import Facts
from app.checker.ast import Node, Uncheckable, Unit
from app.checker.devicelib import library
from app.checker.dialect import Dialect
from app.checker.frontend import extensions
from app.checker.frontend import source as frontend
from app.checker.frontend.unit import select
from app.checker.instrument import program as rewrite
from app.checker.instrument.predication import Unpredicable, require_predicable
from app.checker.instrument.program import Instrumented
from app.checker.instrument.scope import ElidedChecks
from app.checker.options import CheckOptions
from app.checker.preprocessor.tokens import Location, build_problem, split_lines
from app.checker.quirks import Quirk
from schemas.build_options import read_options
from schemas.diagnostics import NotChecked
from schemas.errors import Problem, Refusal
from schemas.plan import Program

_DRIVER_ERROR = re.compile(r":(\d+):\d+:? *(?:error: )?(.*)")
# The checker recurses as deep as an expression is long. Its thread needs a stack to match.
RECURSION_LIMIT = 20_000
_SOURCE_LINE_LENGTH = 300


class Variant(Enum):
    """The builds of one kernel. The later ones are made only when the first has found something."""

    # With `bounds`, a fault only raises a flag. With `full`, it is counted, and a race only marked.
    FIRST = auto()
    EXPLAIN = auto()
    TRACE = auto()
    FOLLOW = auto()


@dataclass(frozen=True)
class PreparedKernel:
    """One kernel, ready to build."""

    program: Program
    dialect: Dialect
    unit: Unit
    # None with checks off, or where the kernel cannot be checked.
    instrumented: Instrumented | None = None
    not_checked: tuple[NotChecked, ...] = ()
    # The collective calls that are not proved uniform for every launch. They are predicated, unless `may_diverge`.
    doubtful: tuple[Node, ...] = ()
    # Those of `not_checked` that say so.
    divergence_notes: tuple[NotChecked, ...] = ()
    # The size of sub-group that the build requires, beyond what the source does.
    sub_group_size: int | None = None

    @property
    def name(self) -> str:
        return self.unit.kernel.name

    @property
    def at(self) -> Location:
        """The kernel's own first line."""
        return self.unit.tokens[self.unit.kernel.declarations[-1].opening].at

    @property
    def options(self) -> CheckOptions:
        """Those of the checks that it really has."""
        return self.instrumented.options if self.instrumented else CheckOptions("off", self.program.origin)

    @property
    def may_diverge(self) -> bool:
        """Whether it has a collective call that is neither proved uniform nor checked as it runs."""
        return bool(self.divergence_notes)

    @property
    def is_full(self) -> bool:
        return self.options.full

    @property
    def needs_log(self) -> bool:
        """Whether its races are judged from a log, since its cells may mark granules that have none."""
        checked = self.instrumented
        return checked is not None and checked.options.is_exact and checked.facts.synchronisation.needs_log

    @property
    def has_untracked_accesses(self) -> bool:
        return self.instrumented is None or self.instrumented.has_untracked_accesses

    @property
    def is_wholly_checked(self) -> bool:
        return self.instrumented is not None and not self.not_checked

    @property
    def contained(self) -> bool:
        """Whether a run can neither damage its process nor see what earlier runs left in it."""
        return self.instrumented is not None and not self.not_checked and not self.instrumented.unwiped

    @property
    def files(self) -> dict[str, str]:
        return {self.program.name: self.program.source, **dict(self.program.headers)}

    @cached_property
    def _lines(self) -> dict[str, list[str]]:
        return {name: split_lines(text) for name, text in self.files.items()}

    def source_line(self, at: Location, macro: str = "") -> str:
        """Of a place in the body of a macro that no file defines, it is the definition that an option makes, if any."""
        if (at := at.physical).file in self._lines:
            return self._lines[at.file][at.line - 1].strip()[:_SOURCE_LINE_LENGTH]
        directives = reversed(read_options(self.program.options).directives)
        return next((each for each in directives if re.match(rf"#define {re.escape(macro)}\b", each)), "")[
            :_SOURCE_LINE_LENGTH
        ]

    def text(self, variant: Variant) -> str:
        # OpenCL C 1.1 has no static functions.
        common: dict[str, object] = {"static": ""} if self.dialect.standard == "CL1.1" else {}
        common["USES_SUB_GROUPS"] = int(self.unit.uses_sub_groups)
        if self.instrumented is None:
            text = library.mark(common) + rewrite.plain(self.unit, self.dialect, self.options)
        else:
            text = self._checked_text(self.instrumented, variant, common)
        required = f"__attribute__((intel_reqd_sub_group_size({self.sub_group_size})))" if self.sub_group_size else ""
        text = text.replace(rewrite.KERNEL_ATTRIBUTES, required)
        allow_list.screen_text(text)
        return text

    def _checked_text(self, checked: Instrumented, variant: Variant, common: dict[str, object]) -> str:
        unit, table, options = self.unit, checked.table, checked.options
        switches = {
            "EXPLAIN": variant is not Variant.FIRST or options.is_exact,
            "FULL": options.is_exact,
            "SCREEN": options.screens,
            "COVERAGE": options.keeps_coverage,
            "SPILLS": options.spills,
            "QUICK_BUILD": checked.options.quick_build,
            "TRACE": variant is Variant.TRACE,
            "FOLLOW": variant is Variant.FOLLOW,
            "WIDE_ATOMICS": self.dialect.wide_atomics,
            "OBJECTS": checked.needs_objects,
            "PREDICATED": bool(checked.predicated),
            "COPIES": unit.has_copies,
            "VOTES": checked.has_votes,
            "STOPS_LOOPS": checked.stops_loops,
            "MUTES_PRINTF": checked.options.prints_directly and unit.calls("printf"),
            "OPERATIONS": any(site.hazard for site in table.sites),
            "RESTRICTED": bool(table.restricted),
            "IMAGES": checked.uses_images,
            "BLOCKS": any(map(builtins.block, unit.built_ins)),
            "BLOCKS_LEAVE_IMAGES": Quirk.BLOCKS_LEAVE_IMAGES in self.dialect.quirks,
            "LOCAL_MEMORY": self.is_full and (unit.has_local_memory or unit.has_copies),
            "PRIVATE_MEMORY": table.private_words > 0,
            "SUB_GROUPS": unit.calls(builtins.SUB_GROUP_BARRIER),
            "LOGS": self.needs_log,
            "NON_UNIFORM_GROUPS": self.dialect.non_uniform_groups,
            "GENERIC_POINTERS": self.dialect.generic_pointers,
        }
        sizes = {
            "IDS": table.next_id,
            "PATHS": table.paths,
            "SITES": len(table.sites) or 1,
            "PRIVATE_WORDS": table.private_words or 1,
            "RESTRICTED": len(table.restricted),
        }
        if options.screens:
            sizes |= screen.enumerators(table, options) | {"REGIONS": len(screen.regions(unit)) or 1}
            common = common | {"LOCAL_SHADOW": "__global" if options.spills else "__local"}
        if labels := checked.labels:
            sizes |= {"LABELS": labels.size, "LOADED": labels.loaded, "SINKS": 2 * len(table.sites) + len(labels.sinks)}
        enumerators = ", ".join(f"__fp_{name} = {size}" for name, size in sizes.items())
        macros = common | {name: int(value) for name, value in switches.items()}
        return f"enum {{ {enumerators} }};\n{library.checks(macros)}{checked.text}"

    def note(self, reason: str, at: Location | None = None) -> NotChecked:
        return NotChecked(reason=reason, kernel=self.name, **(at or self.at).fields)

    def unchecked(self, reason: str, at: Location | None = None) -> "PreparedKernel":
        return replace(self, instrumented=None, not_checked=(self.note(f"no access was checked: {reason}", at),))

    def refusal(self, log: str) -> Refusal:
        """A driver's build log for the unchecked text, on the caller's own lines."""
        text, problems = self.text(Variant.FIRST), []
        advice = extensions.advice(self.unit.tokens, self.dialect)
        for line in log.splitlines():
            match = _DRIVER_ERROR.search(line) if "error: " in line and self.instrumented is None else None
            if match and (at := rewrite.locate(self.unit, text, int(match[1]))):
                problems.append(build_problem(match[2] + advice, at))
        message = f"the driver could not build {self.name}: {log.strip()[:2000]}{advice}"
        return Refusal(problems or [Problem(code="build_failed", loc=("source",), message=message)])


@lru_cache(maxsize=8)
def _read(program: Program, dialect: Dialect) -> frontend.Source:
    return frontend.read(program, dialect)


@lru_cache(maxsize=8)
def parse(program: Program, kernel: str | None, dialect: Dialect) -> PreparedKernel:
    """The kernel with checks off."""
    try:
        return PreparedKernel(program, dialect, select(_read(program, dialect), kernel, dialect.address_bits // 8))
    except RecursionError:
        raise Refusal.of("build_failed", "the source is nested too deeply to be read", ("source",)) from None


def assumptions(kernel: PreparedKernel) -> list[NotChecked]:
    """A note for each macro that had to be assumed, for want of a device."""
    reason = "there is no device to ask about {}, so one may read the source otherwise"
    return [kernel.note(reason.format(name), at) for name, at in _read(kernel.program, kernel.dialect).assumed.items()]


def _instrument(
    kernel: PreparedKernel, options: CheckOptions, doubtful: list[Node]
) -> tuple[Instrumented, list[NotChecked]]:
    """Also lists the collective calls that are neither proved uniform nor checked as they run."""
    unit = kernel.unit
    facts = Facts.of(unit, options)

    def instrument(facts: Facts, predicated: list[Node]) -> Instrumented:
        return rewrite.instrument(unit, kernel.dialect, facts, options, frozenset(predicated), ElidedChecks())

    try:
        require_predicable(unit, doubtful, options.read_only)
        return instrument(facts, doubtful), []
    except Unpredicable as obstacle:
        reason = "could not prove that every work-item of a group reaches this {} alike, nor check it {}"
        notes = [kernel.note(reason.format(call.word, obstacle), unit.at(call)) for call in doubtful]
        # A group's vote on leaving a loop would be one more barrier that may diverge.
        alone = {loop: False for loop, synchronises in facts.uncounted.items() if not synchronises}
        return instrument(replace(facts, uncounted=alone), []), notes


def check(kernel: PreparedKernel, options: CheckOptions) -> PreparedKernel:
    """Instruments a kernel that `parse` gave. What cannot be checked is listed in its `not_checked`."""
    if options.checks == "off":
        return kernel
    if options.full and not kernel.dialect.wide_atomics:
        reason = "the device lacks cl_khr_int64_base_atomics or cl_khr_int64_extended_atomics"
        return check_bounds_only(kernel, options, reason)
    try:
        if (unit := kernel.unit).obstacle is not None:
            raise unit.obstacle
        doubtful = (
            uniformity.unproved(unit, options.read_only, None, Quirk.JOINS_SUB_GROUPS in kernel.dialect.quirks)
            if unit.synchronises
            else []
        )
        instrumented, unproved = _instrument(kernel, options, doubtful)
    except Uncheckable as obstacle:
        return kernel.unchecked(f"the checker cannot follow {obstacle}", obstacle.at)
    except RecursionError:
        return kernel.unchecked("an expression is nested too deeply")
    if not instrumented.table.fits_keys:
        return kernel.unchecked("it has too many accesses and arrays to number")
    notes = tuple(dict.fromkeys([*instrumented.not_checked, *unproved]))
    return replace(
        kernel, instrumented=instrumented, not_checked=notes, doubtful=tuple(doubtful), divergence_notes=tuple(unproved)
    )


def without_predication(kernel: PreparedKernel) -> PreparedKernel:
    """The same checks, only for launches in which every collective call is proved uniform."""
    unit, options = kernel.unit, kernel.options
    assert kernel.instrumented is not None
    facts = Facts.of(unit, options) if kernel.may_diverge else kernel.instrumented.facts
    instrumented = rewrite.instrument(unit, kernel.dialect, facts, options, frozenset(), ElidedChecks())
    notes = tuple(note for note in kernel.not_checked if note not in kernel.divergence_notes)
    return replace(kernel, instrumented=instrumented, not_checked=notes, doubtful=(), divergence_notes=())


def check_bounds_only(kernel: PreparedKernel, options: CheckOptions, reason: str) -> PreparedKernel:
    """Instruments a kernel for `bounds` where `full` was asked for, and lists why."""
    checked = check(kernel, replace(options, checks="bounds", quick_build=False, screens=False, spills=False))
    if checked.instrumented is None:
        return checked
    return replace(
        checked, not_checked=(*checked.not_checked, checked.note(f"only the checks of bounds ran: {reason}"))
    )
