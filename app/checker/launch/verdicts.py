"""What can be proved of a plan's launches, without building or running any."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from app.checker import compile
from app.checker.analysis.prover import Prover
from app.checker.analysis.ranges.launch import LaunchFacts
from app.checker.compile import PreparedKernel
from app.checker.dialect import Dialect
from app.checker.launch import binding, limits, sub_groups
from app.checker.launch.compiled import options_for
from app.checker.options import CheckOptions
from schemas.build_options import Options, read_options
from schemas.diagnostics import NotChecked
from schemas.plan import DeviceTraits, Launch, Plan, Program
from schemas.proofs import SiteCounts, SiteVerdict

_TYPICAL_MACROS = ("cl_khr_fp16", "cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics")


def typical_dialect(options: Options) -> Dialect:
    """For where there is no device to ask."""
    return Dialect(options.standard, options.flags, 64, tuple((name, "1") for name in _TYPICAL_MACROS))


@lru_cache(maxsize=32)
def _checked(
    program: Program, kernel: str | None, dialect: Dialect, options: CheckOptions
) -> tuple[PreparedKernel, Prover]:
    checked = compile.check(compile.parse(program, kernel, dialect), options)
    return checked, Prover(checked)


def _provers(
    plan: Plan, device: DeviceTraits, dialect_of: Callable[[Options], Dialect]
) -> Iterator[tuple[Launch, PreparedKernel, Prover, LaunchFacts]]:
    for launch in plan.launches:
        binding.check_range(launch, device)
        dialect = dialect_of(read_options(launch.program.options))
        checked, prover = _checked(launch.program, launch.kernel, dialect, options_for(launch, "bounds"))
        bound = binding.bind(checked.unit.kernel, launch, plan.named, device)
        # Whether it takes the checker's own local memory depends on proofs that have yet to be made.
        limits.check_memory(replace(checked, instrumented=None), launch, bound, device)
        lanes = launch.sub_group_size or sub_groups.own_size(checked.unit)
        yield launch, checked, prover, binding.facts(checked.unit.kernel, launch, bound, device, lanes)


def prove(
    plan: Plan, device: DeviceTraits, dialect_of: Callable[[Options], Dialect]
) -> Iterator[tuple[SiteCounts, list[SiteVerdict], list[NotChecked]]]:
    """For each launch in turn: what `bounds` would prove, and what it could not check."""
    for launch, checked, prover, facts in _provers(plan, device, dialect_of):
        if prover.uniform in (proved := prover.proved(facts)):
            checked = prover.unpredicated
        assumed = compile.assumptions(checked) if checked.dialect.ask is None and not launch.program.is_builtin else []
        overlaps = map(checked.note, binding.unchecked_overlaps(checked.unit.kernel, launch))
        yield prover.counts(proved), prover.verdicts(facts), [*checked.not_checked, *overlaps, *assumed]


def is_settled(plan: Plan, device: DeviceTraits, dialect_of: Callable[[Options], Dialect]) -> bool:
    """Whether proofs remove every check of `bounds`, so that a run has nothing left to find."""
    return all(
        prover.leaves_no_check(prover.proved(facts))
        and not any(binding.unchecked_overlaps(checked.unit.kernel, launch))
        for launch, checked, prover, facts in _provers(plan, device, dialect_of)
    )
