"""One launch of a plan, instrumented, proved and built, which can be enqueued any number of times."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto

from app.checker.abi.arguments import Hidden
from app.checker.abi.records import Mark
from app.checker.abi.screen import ScreenLayout
from app.checker.abi.sites import SiteTable
from app.checker.analysis.following import Following
from app.checker.analysis.ranges.launch import LaunchFacts
from app.checker.ast import Node
from app.checker.compile import PreparedKernel, Variant
from app.checker.launch import binding, limits, sub_groups
from app.checker.launch.arguments import BoundArguments
from app.checker.launch.backend import RUNNING, BuildError, DeviceDescription, Event, Handle, Kernel, LaunchError
from app.checker.launch.compiler import allows_quick_build
from app.checker.launch.programs import CachedKernel, ProgramCache
from app.checker.options import CheckOptions
from app.checker.quirks import Quirk
from app.checker.report.symbolizer import Symbolizer
from schemas.diagnostics import Checks, NotChecked
from schemas.errors import GroupTooLarge, Refusal
from schemas.plan import Buffer, Launch, LocalArgument, NDRange, Stage

_NVIDIA_REGISTERS = 65536
_LARGE_BYTES = 2**18
_MANY_ITEMS = 2**14
# For the driver's own use, and for alignment.
_SPARE_LOCAL_BYTES = 1024
_POLL_S = 0.0005
_MOST_RANGES = 64
_POCL_SMALL_RANGE = 2**16 - 1


class BuildPolicy(Enum):
    """How much work goes into making a launch fast."""

    PROVE_ALL = auto()
    # A small launch keeps all its checks, which take less time than a proof.
    PROVE_LARGE = auto()
    # Every check, and no flag of ours to shorten the build. For after a build that we chose has crashed.
    PLAIN = auto()


@contextlib.contextmanager
def in_stage(stage: Stage | None) -> Iterator[None]:
    """Makes a refusal name its node, in a graph."""
    try:
        yield
    except Refusal as refusal:
        if stage is None:
            raise
        problems = [problem.in_node(stage.node, stage.loc) for problem in refusal.problems]
        if isinstance(refusal, GroupTooLarge):
            raise GroupTooLarge(problems, refusal.most_items) from None
        raise Refusal(problems) from None


def options_for(launch: Launch, checks: Checks, policy: BuildPolicy = BuildPolicy.PROVE_ALL) -> CheckOptions:
    if checks == "off":
        return CheckOptions(checks, launch.program.origin)
    is_quick = checks == "full" and policy is not BuildPolicy.PLAIN and allows_quick_build(launch)
    roles = launch.read_only, launch.shared_buffers
    options = CheckOptions(checks, launch.program.origin, *roles, quick_build=is_quick)
    return replace(options, restrictions=launch.restrictions, inner_pointers=launch.inner_pointers)


def _screening(
    get: Callable[[CheckOptions], CachedKernel], options: CheckOptions, launch: Launch, device: DeviceDescription
) -> CachedKernel | None:
    """The screening build, if it can vouch for all of the kernel."""
    options = replace(options, screens=True, quick_build=False)
    prepared = (cached := get(options)).prepared
    if not (prepared.is_wholly_checked and prepared.instrumented and prepared.options.screens):
        return None
    if not limits.has_room_for_parameters(prepared, device):
        return None
    given = sum(each.nbytes for each in launch.arguments.values() if isinstance(each, LocalArgument))
    shadow = ScreenLayout(prepared.unit, prepared.instrumented.table, options, launch).local_bytes
    if prepared.unit.declared_bytes["local"] + given + shadow + _SPARE_LOCAL_BYTES <= device.traits.local_memory_bytes:
        return cached
    return get(replace(options, spills=True)) if launch.local_size else None


class CompiledLaunch:
    """A launch whose arguments fit its kernel, with its builds. `first` is the variant that runs first."""

    def __init__(
        self,
        programs: ProgramCache,
        launch: Launch,
        buffers: Mapping[str, Buffer],
        checks: Checks,
        policy: BuildPolicy = BuildPolicy.PROVE_ALL,
        stage: Stage | None = None,
        first: Variant = Variant.FIRST,
        may_screen: bool = False,
    ) -> None:
        self._programs, self._backend, self.stage, self._first_variant = (
            programs,
            programs.compiler.backend,
            stage,
            first,
        )
        device = self._backend.device
        binding.check_range(launch, device.traits)
        self.buffers = {name: binding.seen_by(argument, buffers) for name, argument in launch.buffers.items()}

        def bind(prepared: PreparedKernel) -> list[binding.Bound]:
            return binding.bind(prepared.unit.kernel, launch, buffers, device.traits)

        def get(options: CheckOptions) -> CachedKernel:
            return programs.get(launch.program, launch.kernel, options, bind)

        options = options_for(launch, checks, policy)
        is_large = sum(buffer.nbytes for buffer in self.buffers.values()) >= _LARGE_BYTES
        is_long = is_large or math.prod(launch.global_size) >= _MANY_ITEMS or not options.quick_build
        is_worth_it = options.full and policy is not BuildPolicy.PLAIN and is_long
        cached = (may_screen and is_worth_it and _screening(get, options, launch, device)) or get(options)
        limits.check_parameters(cached.prepared, device)
        unit = cached.prepared.unit
        requires_size = sub_groups.attribute(unit, "reqd_work_group_size") is not None
        self.has_free_size = launch.local_size is None and not requires_size
        if sub_groups.needs_local_size(device, launch, unit) and requires_size:
            launch = self._with_required_size(launch, programs.with_every_check(cached, first))
        elif sub_groups.needs_local_size(device, launch, unit):
            launch = launch.model_copy(update={"local_size": sub_groups.usual_local_size(launch, device.traits)})
        cached = programs.with_sub_groups(cached, sub_groups.choose(device, launch, unit))
        self.lanes = cached.prepared.sub_group_size or sub_groups.required(device, unit)
        self.own = BoundArguments(unit.kernel, launch, bound := bind(cached.prepared))
        proves = policy is BuildPolicy.PROVE_ALL or (is_large and policy is not BuildPolicy.PLAIN)

        def facts() -> LaunchFacts:
            return binding.facts(unit.kernel, launch, bound, device.traits, self.lanes)

        if cached.prepared.may_diverge or (proves and cached.prepared.doubtful):
            cached = programs.without_predication(cached, facts())
        self._cached, prover, proved = cached, cached.prover, frozenset[Node]()
        if policy is BuildPolicy.PLAIN:
            self._first = programs.with_every_check(cached, first)
        else:
            if proves and (checks == "bounds" or cached.prepared.options.screens):
                proved = prover.proved(facts())
            self._first = programs.specialised(cached, proved, is_large, first)
        self.prepared = cached.prepared
        self._following: CachedKernel | None = None
        self.sites = cached.prover.counts(proved if prover is cached.prover else frozenset())
        self.launch = self._with_required_size(launch, self._first)
        limits.check_memory(self._first.prepared, self.launch, bound, device.traits)
        self._check_group(first, self.launch.range)

    def _check_group(self, variant: Variant, size: NDRange) -> None:
        if size.local_size and Quirk.UNDERSTATES_LIMITS not in self._backend.device.quirks:
            built = self._build_of(variant)
            most = self._backend.largest_group(self._programs.kernel(built, variant))
            limits.check_group(built.prepared, size.local_size, most)

    def _build_of(self, variant: Variant) -> CachedKernel:
        """The later passes check everything."""
        if variant is Variant.FOLLOW:
            assert self._following is not None
            return self._following
        return self._first if variant is self._first_variant else self._cached

    def following(self, reads: frozenset[int]) -> Following:
        """Makes `Variant.FOLLOW` the kernel that follows these sites' values, if they need one."""
        found, self._following = self._programs.following(self._cached, reads)
        return found

    def build_following(self) -> bool:
        """Says whether the driver could."""
        try:
            self._programs.kernel(self._build_of(Variant.FOLLOW), Variant.FOLLOW)
        except BuildError:
            return False
        return True

    def _with_required_size(self, launch: Launch, built: CachedKernel) -> Launch:
        if not any(required := self._backend.required_local_size(self._programs.kernel(built, self._first_variant))):
            return launch
        local = launch.local_size or required[: len(launch.global_size)]
        if (*local, 1, 1)[:3] != required:
            name = built.prepared.name
            message = f"{name} requires the work-group size {list(required)}, but local_size is {list(local)}"
            raise binding.invalid_launch("local_size", message)
        launch = launch.model_copy(update={"local_size": local})
        binding.check_range(launch, self._backend.device.traits)
        return launch

    @property
    def is_plain(self) -> bool:
        """Whether `BuildPolicy.PLAIN` would give the same builds."""
        return self._first is self._cached and not (self.prepared.options.quick_build or self.prepared.options.screens)

    @property
    def contained(self) -> bool:
        """Whether it can neither harm its process nor see what earlier runs left there."""
        return self.prepared.contained or self.launch.program.is_builtin

    @property
    def table(self) -> SiteTable:
        assert self.prepared.instrumented is not None
        return self.prepared.instrumented.table

    def screen_layout(self) -> ScreenLayout:
        first = self._first.prepared
        assert first.instrumented is not None
        return ScreenLayout(first.unit, first.instrumented.table, first.options, self.launch)

    def symbolizer(self, mark: Mark, variant: Variant = Variant.FIRST) -> Symbolizer:
        """For the records of a pass. A group that a divergent barrier stopped has left no mark."""
        local_size = mark.local_size if mark.ran else self.launch.local_size or (1, 1, 1)
        return Symbolizer(self._build_of(variant).prepared, self.launch, self.buffers, local_size, self.stage)

    def note(self, reason: str) -> NotChecked:
        return self._labelled(self.prepared.note(reason))

    @property
    def not_checked(self) -> list[NotChecked]:
        overlaps = (
            binding.unchecked_overlaps(self.prepared.unit.kernel, self.launch) if self.prepared.instrumented else ()
        )
        return [*map(self._labelled, self.prepared.not_checked), *map(self.note, overlaps)]

    def _labelled(self, note: NotChecked) -> NotChecked:
        return note.model_copy(update={"node": self.stage and self.stage.node})

    def kernel(self, variant: Variant) -> Kernel:
        with in_stage(self.stage):
            try:
                return self._programs.kernel(self._build_of(variant), variant)
            except BuildError as error:
                raise self.prepared.refusal(str(error)) from None

    def compiles_at_launch(self, variant: Variant, size: NDRange) -> bool:
        """Whether the driver has still to finish the build for this range. That time is not the kernel's."""
        launched = self._build_of(variant).launched.get(variant, ())
        return Quirk.COMPILES_AT_LAUNCH in self._backend.device.quirks and _kind_of(size) not in launched

    def await_start(self, event: Event, variant: Variant, size: NDRange) -> None:
        launched = self._build_of(variant).launched
        self._backend.flush()
        with contextlib.nullcontext() if variant in launched else self._programs.timed():
            while self._backend.status(event) > RUNNING:
                time.sleep(_POLL_S)
        if len(ranges := launched.setdefault(variant, set())) > _MOST_RANGES:
            ranges.clear()
        ranges.add(_kind_of(size))

    def hidden_arguments(self, hidden: Hidden) -> list[object]:
        return hidden.arguments(self.prepared.options.checks, self.own.sizes)

    def arguments(self, handles: Mapping[str, Handle], hidden: Hidden) -> list[object]:
        return [*self.own.with_handles(handles), *self.hidden_arguments(hidden)]

    def enqueue(self, variant: Variant, handles: Mapping[str, Handle], hidden: Hidden, size: NDRange) -> Event:
        while True:
            try:
                with self.own.in_images(self._backend, handles):
                    return self._backend.enqueue(self.kernel(variant), self.arguments(handles, hidden), size)
            except LaunchError as error:
                if not self.limit_registers(variant, size):
                    # A later pass has a build of its own.
                    self._check_group(variant, size)
                    message = f"the device refused to launch {self.prepared.name}: {error}"
                    raise binding.invalid_launch("local_size", message) from None

    def limit_registers(self, variant: Variant, size: NDRange) -> bool:
        """Checks take registers, and a large group may then not fit. Says whether another build might."""
        cached, device = self._build_of(variant), self._backend.device
        if cached.extra_flags or Quirk.LIMITS_REGISTERS not in device.quirks:
            return False
        items = math.prod(size.local_size or [device.traits.max_work_group_size])
        cached.extra_flags = (f"-cl-nv-maxrregcount={min(_NVIDIA_REGISTERS // (1 << (items - 1).bit_length()), 255)}",)
        return True


def _kind_of(size: NDRange) -> object:
    """A range, as far as PoCL makes code for it."""
    whole, local, offset = size
    return local or ("chosen for", whole), any(offset or ()), max(whole) < _POCL_SMALL_RANGE
