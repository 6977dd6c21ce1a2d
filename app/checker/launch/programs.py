"""The cache of instrumented and built kernels."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from app.checker import compile
from app.checker.analysis import following
from app.checker.analysis.following import Following
from app.checker.analysis.prover import Prover
from app.checker.analysis.ranges.launch import LaunchFacts
from app.checker.ast import Node
from app.checker.compile import PreparedKernel, Variant
from app.checker.launch.backend import Backend, BuildError, Kernel
from app.checker.launch.compiler import Compiler
from app.checker.launch.disk_cache import CachedProver, DiskCache
from app.checker.options import CheckOptions
from schemas.build_options import read_options
from schemas.plan import Program

_CAPACITY = 256
_MOST_SPECIALISATIONS = 8


class Paused(Exception):
    """The time that was allowed has been spent. All that was made is kept, so the same call gets further next time."""


@dataclass
class CachedKernel:
    """One instrumented kernel, with all that has been built from it."""

    prepared: PreparedKernel
    prover: Prover
    # The same kernel without the checks of each of these sets of accesses.
    elided: dict[frozenset[Node], "CachedKernel"] = field(default_factory=dict)
    # The same kernel, built to require each of these sizes of sub-group.
    sized: dict[int, "CachedKernel"] = field(default_factory=dict)
    # For each of these sets of sites that read unset memory: where their values go, and the kernel that finds out.
    followed: dict[frozenset[int], tuple[Following, "CachedKernel | None"]] = field(default_factory=dict)
    # The same kernel without predication.
    uniform: "CachedKernel | None" = None
    # By variant and `extra_flags`, which a launch may find that it needs.
    builds: dict[tuple[Variant, tuple[str, ...]], Kernel] = field(default_factory=dict)
    extra_flags: tuple[str, ...] = ()
    # Stands in for the text of `prepared`, which then has more checks than the build.
    first_text: str | None = None
    # The kinds of range that each variant has been launched over.
    launched: dict[Variant, set[object]] = field(default_factory=dict)


def _without_checks(cached: CachedKernel, proved: frozenset[Node], first: Variant) -> CachedKernel | None:
    """None if no check goes. A built-in kernel's first pass only raises a flag, so nothing but its text is needed."""
    prover, prepared = cached.prover, cached.prepared
    only_flags = prepared.program.is_builtin and prepared.options.checks == "bounds" and first is Variant.FIRST
    if only_flags and isinstance(prover, CachedProver):
        return CachedKernel(prepared, prover, first_text=text) if (text := prover.first_text(proved)) else None
    return None if (specialised := prover.specialised(proved)) is prepared else CachedKernel(specialised, prover)


class ProgramCache:
    """Instruments and builds each kernel once for a backend, and counts the time that this takes."""

    def __init__(self, backend: Backend, disk_cache: DiskCache | None = None) -> None:
        self.compiler, self._disk_cache = Compiler(backend), disk_cache
        self._kernels: LRUCache[tuple[Program, str | None, CheckOptions], CachedKernel] = LRUCache(_CAPACITY)
        self.spent_s = 0.0
        # Once more than this is spent, the next step raises Paused.
        self.allowed_s = math.inf

    def get(
        self, program: Program, name: str | None, options: CheckOptions, admit: Callable[[PreparedKernel], object]
    ) -> CachedKernel:
        """Instruments a kernel, but does not build it. `admit` may refuse a new one before that is spent on it."""
        if (found := self._kernels.get((program, name, options))) is not None:
            return found
        with self.timed():
            dialect = self.compiler.dialect(read_options(program.options))

            def make() -> PreparedKernel:
                admit(plain := compile.parse(program, name, dialect))
                return compile.check(plain, options)

            if self._disk_cache:
                roles = (
                    options.checks,
                    (options.quick_build, options.screens, options.spills),
                    sorted(options.read_only),
                    sorted(options.restrictions),
                    sorted(options.inner_pointers),
                    sorted(map(sorted, options.shared)),
                )
                key = repr((program, name, roles, dialect, self.compiler.device.identity))
                found = CachedKernel(*self._disk_cache.checked(key, make))
            else:
                found = CachedKernel(prepared := make(), Prover(prepared))
        self._kernels[program, name, options] = found
        return found

    def with_sub_groups(self, cached: CachedKernel, size: int | None) -> CachedKernel:
        if size is not None and size not in cached.sized:
            prepared = replace(cached.prepared, sub_group_size=size)
            cached.sized[size] = CachedKernel(prepared, Prover(prepared))
        return cached if size is None else cached.sized[size]

    def without_predication(self, cached: CachedKernel, launch: LaunchFacts) -> CachedKernel:
        """The kernel for all of a launch's passes: `cached` itself, unless the launch proves its barriers uniform."""
        while cached.prepared.doubtful and cached.prover.uniform in cached.prover.proved(launch):
            if cached.uniform is None:
                with self.timed():
                    cached.uniform = CachedKernel(cached.prover.unpredicated, cached.prover)
            cached = cached.uniform
        return cached

    def specialised(
        self, cached: CachedKernel, proved: frozenset[Node], is_large: bool, first: Variant
    ) -> CachedKernel:
        """The build for a launch's first pass. Its checks include all that are not `proved`.

        A large launch gets one with no others. A small one takes what is there: a build costs more than checks.
        """
        elided = cached.elided
        if cached.prepared.instrumented and not cached.prepared.doubtful:
            # It may be the form without predication of its prover's kernel.
            proved |= {cached.prover.uniform}
        is_new = not (elided or cached.builds or cached.prepared.program.is_builtin)
        if proved not in elided and (is_large or is_new) and len(elided) < _MOST_SPECIALISATIONS:
            with self.timed():
                candidate = _without_checks(cached, proved, first)
            if candidate:
                # If it fails, so will the build with every check, which is then explained.
                with contextlib.suppress(BuildError):
                    self.kernel(candidate, first)
                    elided[proved] = candidate
        if fitting := [each for each in elided if each <= proved]:
            return elided[max(fitting, key=len)]
        return self.with_every_check(cached, first)

    def following(self, cached: CachedKernel, reads: frozenset[int]) -> tuple[Following, CachedKernel | None]:
        """Instruments a kernel to follow the values that these sites read, if that is needed, but does not build it."""
        if reads not in cached.followed:
            if len(cached.followed) == _MOST_SPECIALISATIONS:
                del cached.followed[next(iter(cached.followed))]
            with self.timed():
                found = following.prepare(cached.prepared, reads)
            cached.followed[reads] = found, CachedKernel(found.kernel, cached.prover) if found.kernel else None
        return cached.followed[reads]

    def with_every_check(self, cached: CachedKernel, first: Variant) -> CachedKernel:
        """Builds a kernel. If the driver fails, it steps down to the plain text, which shows whose fault that is."""
        try:
            self.kernel(cached, first)
        except BuildError as error:
            failed, options = cached.prepared, cached.prepared.options
            if failed.instrumented is None:
                raise failed.refusal(str(error)) from None
            cause = next((line for line in str(error).splitlines() if "error" in line), str(error))
            reason = f"the driver could not build the checked kernel ({cause[:200]})"
            plain = replace(failed, instrumented=None, not_checked=())
            if options.quick_build or options.screens:
                cached.prepared = compile.check(plain, replace(options, quick_build=False, screens=False, spills=False))
            elif options.full:
                cached.prepared = compile.check_bounds_only(plain, options, reason)
            else:
                cached.prepared = failed.unchecked(reason)
            cached.prover, cached.elided = Prover(cached.prepared), {}
            self.with_every_check(cached, first)
        return cached

    def kernel(self, cached: CachedKernel, variant: Variant) -> Kernel:
        if (key := (variant, cached.extra_flags)) not in cached.builds:
            with self.timed():
                text = cached.first_text or cached.prepared.text(variant)
                cached.builds[key] = self.compiler.build(cached.prepared, text, cached.extra_flags)
        return cached.builds[key]

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        if self.spent_s > self.allowed_s:
            raise Paused
        started = time.perf_counter()
        try:
            yield
        finally:
            self.spent_s += time.perf_counter() - started
