"""The checker's front door: a program in, the texts for a driver out."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.resources import files

from app.checker import builtins, hygiene, records, uniformity
from app.checker.dialect import Dialect
from app.checker.frontend import source as frontend
from app.checker.frontend.unit import select
from app.checker.preprocessor.directives import Preprocessor
from app.checker.preprocessor.tokens import Location, build_problem, split_lines
from app.checker.rewrite import program as rewrite
from app.checker.rewrite.predication import Unpredicable
from app.checker.rewrite.program import Instrumented
from app.checker.syntax import Kind, Node, Uncheckable, Unit
from kernels.plan import Program
from schemas.build_options import read_options
from schemas.diagnostics import NotChecked
from schemas.errors import Problem, Refusal

_DRIVER_ERROR = re.compile(r":(\d+):\d+:? *(?:error: )?(.*)")


@dataclass(frozen=True)
class Prepared:
    """One kernel, ready to build."""

    program: Program
    dialect: Dialect
    unit: Unit
    # None with checks off, or where the kernel cannot be checked.
    instrumented: Instrumented | None = None
    not_checked: tuple[NotChecked, ...] = ()
    may_diverge: bool = False

    @property
    def name(self) -> str:
        return self.unit.kernel.name

    @property
    def contained(self) -> bool:
        """Whether a run can neither damage its process nor see what earlier runs left in it."""
        return self.instrumented is not None and not self.not_checked and not self.instrumented.unwiped

    @property
    def options(self) -> list[str]:
        options = [*read_options(self.program.options).for_compiler, "-w"]
        if self.instrumented and self.dialect.fragile_barriers and self._synchronises:
            options.append("-cl-opt-disable")
        return options

    @property
    def _synchronises(self) -> bool:
        """Local memory counts, since wiping it takes a barrier."""
        targets = (parameter.type.element for parameter in self.unit.kernel.parameters)
        if self.unit.declared_bytes["local"] or any(target and target.space == "local" for target in targets):
            return True
        nodes = (node for function in self.unit.reached for node in function.body.walk())
        return any(node.kind is Kind.CALL and builtins.is_collective(node.word) for node in nodes)

    @property
    def _files(self) -> dict[str, str]:
        return {self.program.name: self.program.source, **dict(self.program.headers)}

    def source_line(self, at: Location) -> str:
        return split_lines(self._files[at.file])[at.line - 1].strip()

    def text(self, explain: bool) -> str:
        # OpenCL C 1.1 has no static functions.
        common: dict[str, object] = {"static": ""} if self.dialect.standard == "CL1.1" else {}
        mark = _library("mark.cl", tuple(common.items()))
        if self.instrumented is None:
            text = mark + rewrite.plain(self.unit)
        else:
            ids = self.instrumented.table.next_id
            macros = {
                **common,
                "EXPLAIN": int(explain),
                "WIDE_ATOMICS": int(self.dialect.wide_atomics),
                "OBJECTS": ids if self.instrumented.needs_objects else 0,
                "RECORDS": records.CAPACITY,
                "ID_LIMIT": f"{ids}u",
                "PROBLEM_LIMIT": records.PROBLEM_LIMIT,
            }
            library = mark + _library("runtime.cl", tuple(macros.items()))
            text = f"{library}enum {{ __fp_OBJECTS = {macros['OBJECTS'] or 1} }};\n{self.instrumented.text}"
        hygiene.screen_text(text)
        return text

    def note(self, reason: str, at: Location | None = None) -> NotChecked:
        """By default on the kernel's own first line."""
        at = at or self.unit.tokens[self.unit.kernel.declarations[-1].opening].at
        return NotChecked(reason=reason, kernel=self.name, file=at.file, line=at.line)

    def unchecked(self, reason: str, at: Location | None = None) -> "Prepared":
        return replace(self, instrumented=None, not_checked=(self.note(f"no access was checked: {reason}", at),))

    def refusal(self, log: str) -> Refusal:
        """A driver's build log for the unchecked text, on the caller's own lines."""
        text, problems = self.text(explain=False), []
        for line in log.splitlines():
            match = _DRIVER_ERROR.search(line) if "error: " in line and self.instrumented is None else None
            if match and (at := rewrite.locate(self.unit, text, int(match[1]))):
                problems.append(build_problem(match[2], at))
        message = f"the driver could not build {self.name}: {log.strip()[:2000]}"
        return Refusal(problems or [Problem(code="build_failed", loc=("source",), message=message)])


@lru_cache(maxsize=64)
def _library(name: str, macros: tuple[tuple[str, object], ...]) -> str:
    definitions = "".join(f"#define {macro} {value}\n" for macro, value in macros)
    tokens = Preprocessor({}, {}).run(definitions + files("app.checker").joinpath(name).read_text("utf-8"), name)
    return " ".join(f"\n{token.text}\n" if token.kind == "pragma" else token.text for token in tokens) + "\n"


@lru_cache(maxsize=8)
def _read(program: Program, dialect: Dialect) -> frontend.Source:
    return frontend.read(program, dialect)


@lru_cache(maxsize=8)
def parse(program: Program, kernel: str | None, dialect: Dialect) -> Prepared:
    """The kernel with checks off."""
    try:
        return Prepared(program, dialect, select(_read(program, dialect), kernel, dialect.address_bits // 8))
    except RecursionError:
        raise Refusal.of("build_failed", "the source is nested too deeply to be read", ("source",)) from None


def _instrument(kernel: Prepared, read_only: set[str]) -> tuple[Instrumented, list[Node]]:
    """Also gives the collective calls that are neither proved uniform nor checked as they run."""
    instrument = partial(rewrite.instrument, kernel.unit, kernel.dialect, read_only, not kernel.program.trusted)
    unpredicated = instrument(predicated=False)
    unproved = uniformity.unproved(kernel.unit, read_only)
    # Who arrives can be counted on the device; whether all pass the same flags cannot.
    fixed_flags = all(
        part.kind is not Kind.VARIABLE and part.kind is not Kind.CALL
        for call in unproved
        for flags in call.children
        for part in flags.walk()
    )
    if unproved and fixed_flags:
        with contextlib.suppress(Unpredicable):
            return instrument(predicated=True), []
    return unpredicated, unproved


def check(kernel: Prepared, roles: Mapping[str, str]) -> Prepared:
    """The kernel at level `bounds`. `roles` has the role of each parameter that is given a buffer."""
    read_only = {name for name, role in roles.items() if role == "input"}
    try:
        instrumented, unproved = _instrument(kernel, read_only)
    except Uncheckable as obstacle:
        return kernel.unchecked(f"the checker cannot follow {obstacle}", obstacle.at)
    except RecursionError:
        return kernel.unchecked("an expression is nested too deeply")
    if len(instrumented.table.sites) * instrumented.table.next_id * records.PROBLEM_LIMIT >= 2**32:
        return kernel.unchecked("it has too many accesses and arrays to number")
    notes = list(instrumented.not_checked)
    for call in unproved:
        reason = f"could not prove that every work-item of a group reaches this {call.word} alike"
        notes.append(kernel.note(reason, kernel.unit.at(call)))
    return replace(
        kernel, instrumented=instrumented, not_checked=tuple(dict.fromkeys(notes)), may_diverge=bool(unproved)
    )
