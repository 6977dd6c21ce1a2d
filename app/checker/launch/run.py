"""A plan's compiled launches, and the passes that one check makes over them."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from app.checker.abi import records
from app.checker.abi.arguments import Hidden
from app.checker.abi.records import Flag, Mark, Record
from app.checker.compile import Variant
from app.checker.launch.backend import BoundLaunch, Event, Handle, Memory, Observer, Printed
from app.checker.launch.compiled import BuildPolicy, CompiledLaunch, in_stage
from app.checker.launch.compiler import require_completion
from app.checker.launch.integrity import Integrity
from app.checker.launch.programs import ProgramCache
from schemas.diagnostics import Checks, NotChecked
from schemas.errors import Refusal
from schemas.plan import NDRange, Plan
from schemas.proofs import SiteCounts
from schemas.values import Array

_LIMITS = {
    Flag.OUT_OF_RECORDS: f"more than {records.CAPACITY} places were at fault; not all are listed",
    Flag.OUT_OF_EPOCHS: "a group passed more barriers than the shadow can count, so races were not judged",
    Flag.OUT_OF_COPIES: "a group had more async copies under way than can be listed; the rest were not followed",
    Flag.OUT_OF_SLOTS: "more groups ran at once than there was shadow for, so races were not judged",
    Flag.HELD: "an index or a pointer's step of over 2^61 bytes was held at that, so where it led was not checked",
}
# A first pass that raises one of these has to be explained.
ALARMS = Flag.FAULTED | Flag.HELD


def limits_met(launch: CompiledLaunch, flags: Flag) -> list[NotChecked]:
    return [launch.note(reason) for flag, reason in _LIMITS.items() if flag in flags]


def _can_screen(plan: Plan) -> bool:
    """The screening build's shadow is for one launch, on whole buffers."""
    if len(plan.launches) != 1 or plan.stages or plan.is_builtin:
        return False
    return not any(each.parent for each in plan.buffers) and not any(
        each.part or each.image for each in plan.launches[0].buffers.values()
    )


class Executable:
    """A plan's launches, compiled at one level of checks. It raises a Refusal if one does not build or fit."""

    def __init__(
        self,
        programs: ProgramCache,
        plan: Plan,
        checks: Checks,
        policy: BuildPolicy = BuildPolicy.PROVE_ALL,
        observer: Observer | None = None,
        may_screen: bool = True,
    ) -> None:
        self._programs, self._policy, may_screen = programs, policy, may_screen and _can_screen(plan)
        self._exact: Executable | None = None

        def compiled(level: Checks) -> Iterator[CompiledLaunch]:
            for launch, stage in plan.staged():
                with in_stage(stage):
                    yield CompiledLaunch(programs, launch, plan.named, level, policy, stage, may_screen=may_screen)
                if observer:
                    observer.checkpoint()

        self.compiler, self.plan, self.checks = programs.compiler, plan, checks
        self.launches = launches = list(compiled(checks))
        self.not_checked = [note for launch in launches for note in launch.not_checked]
        if len({launch.prepared.is_full for launch in launches}) > 1:
            # A shadow that one launch passes by would mislead the others. That launch has its note.
            self.launches = launches = list(compiled("bounds"))
        self.has_shadow = bool(launches) and all(launch.prepared.is_full for launch in launches)
        self.is_screened = any(launch.prepared.options.screens for launch in launches)
        self.contained = all(launch.contained for launch in launches)
        self.is_plain = all(launch.is_plain for launch in launches)
        self.images = {each.buffer.name: each for launch in launches for each in launch.own.images}
        self.prints = any(launch.prepared.unit.calls("printf") for launch in launches)
        self.sites = None if checks == "off" else SiteCounts.of(launch.sites for launch in launches)
        # The positions of callers' kernels.
        self.callers = [at for at, each in enumerate(launches) if not each.launch.program.is_builtin]
        # By the position of its last launch, each stage's number.
        self.ends = {stage.stop - 1: number for number, stage in enumerate(plan.stages) if stage.stop > stage.start}
        # The positions at which there is more to enqueue than a launch.
        self.busy = {at for at, each in enumerate(launches) if each.launch.clears}
        self.busy |= {at for at, number in self.ends.items() if plan.stages[number].keeps}
        # These always have an event: the ends for the clock, and the rest since a missing mark would prove nothing.
        self.timed = {0, len(launches) - 1} | {at for at, each in enumerate(launches) if each.prepared.may_diverge}

    @property
    def exact(self) -> "Executable":
        """Of one that is screened: the same with the exact shadow, for when anything is suspect."""
        # Not a cached_property, whose lock in Python 3.11 is the class's, and must not be held during a driver's call.
        if self._exact is None:
            self._exact = Executable(self._programs, self.plan, self.checks, self._policy, may_screen=False)
        return self._exact


class Run:
    """The state of one call of `check_launches`: it enqueues passes, waits for them, and keeps their times."""

    def __init__(self, executable: Executable, memory: Memory, observer: Observer) -> None:
        self.executable, self.memory, self._observer = executable, memory, observer
        self._bound: Sequence[BoundLaunch] = ()
        self.plan, self.launches, self.backend = executable.plan, executable.launches, executable.compiler.backend
        self.printed = Printed()
        # Of callers' kernels: the mark of the latest pass.
        self.marks: dict[int, Mark] = {}
        # For each run: each launch's time, and the time from the first's start to the last's end, in nanoseconds.
        self._times: list[list[int]] = []
        self._spans: list[int] = []
        self._allocated: list[Handle] = []
        self._records: tuple[Array, Handle] | None = None
        verifies = self.plan.stages and executable.checks == "full"
        self.integrity = Integrity(executable.compiler, self.plan, memory.handles) if verifies else None

    def allocate(self, nbytes: int) -> Handle:
        """A buffer that lasts until the check ends."""
        self._allocated.append(self.backend.allocate(nbytes))
        return self._allocated[-1]

    def release(self, handle: Handle) -> None:
        self._allocated.remove(handle)
        self.backend.release(handle)

    def close(self) -> None:
        if self.integrity:
            self.integrity.close()
        for handle in self._allocated:
            self.backend.release(handle)

    def clock(self, events: Sequence[Event | None]) -> None:
        """Takes the times of a run that has ended. Unless each launch has an event, they all count as one."""
        times = [self.backend.times(event) for event in events if event is not None]
        self._spans.append(span := times[-1][1] - times[0][0] if times else 0)
        self._times.append([end - start for start, end in times] if len(times) == len(events) else [span])

    def medians_ms(self) -> tuple[float, float, list[float]]:
        """Of all the kernels' times together, of the span from first to last, and of each launch's."""
        each = [statistics.median(times) / 1e6 for times in zip(*self._times, strict=False)]
        return statistics.median(map(sum, self._times)) / 1e6, statistics.median(self._spans) / 1e6, each

    def restore(self) -> None:
        if self._spans:
            self._observer.checkpoint()
        self.memory.restore()
        if self.integrity:
            self.integrity.begin()

    def build(self, variant: Variant, launches: Sequence[CompiledLaunch]) -> None:
        with self.building():
            for launch in launches:
                self._observer.checkpoint()
                launch.kernel(variant)

    @contextlib.contextmanager
    def building(self) -> Iterator[Callable[[], None]]:
        """Puts the time inside it on the clock of the builds. It gives a checkpoint, for long work to call."""
        self._observer.phase("build")
        yield self._observer.checkpoint
        self._observer.phase("run")

    @contextlib.contextmanager
    def printing(self) -> Iterator[None]:
        """Keeps what one run prints, in place of what an earlier one did."""
        with (
            self._observer.capture_printf() if self.executable.prints else contextlib.nullcontext(Printed()) as printed
        ):
            yield
        self.printed = printed

    def first_pass(self, times_each: bool) -> list[int]:
        """Runs and clocks every launch, with checks that only raise a flag. Gives the positions of those that did."""
        self._bound = self.memory.bound_launches()
        self.restore()
        busy, timed = self.executable.busy, self.executable.timed
        with self.printing():
            events = [
                self._bound[position].enqueue(times_each or position in timed)
                if self._bound and position not in busy
                else self._enqueue(position, Variant.FIRST, self.hidden(position))
                for position in range(len(self.launches))
            ]
            words = self._wait(events, 0)
        self.clock(events)
        return records.flagged(words, ALARMS)

    def hidden(self, position: int) -> Hidden:
        return Hidden(self.memory.marks, position)

    def run_one(self, position: int, variant: Variant, hidden: Hidden) -> tuple[Event, Mark]:
        event = self._enqueue(position, variant, hidden)
        return event, Mark.read(self._wait([event], position)[0])

    def record(self, position: int, variant: Variant, hidden: Hidden) -> tuple[Event, Mark, list[Record]]:
        """Runs one launch with a build that counts its faults."""
        kernel = self.launches[position].prepared
        if self._records is None:
            empty = records.empty_table(kernel.dialect.wide_atomics)
            self._records = empty, self.allocate(empty.nbytes)
        table, on_device = self._records
        self.backend.clear(on_device, table.nbytes)
        event, mark = self.run_one(position, variant, replace(hidden, records=on_device))
        if kernel.instrumented is None or Flag.FAULTED not in mark.flags:
            return event, mark, []
        self.backend.read(table, on_device)
        sites = kernel.instrumented.table
        return event, mark, records.read_table(table, sites.next_id, sites.paths)

    def range_of(self, position: int) -> NDRange:
        """A driver might choose another size of group for each build, and the passes must agree."""
        size, mark = self.launches[position].launch.range, self.marks.get(position)
        if size.local_size is None and mark is not None and mark.ran:
            return size._replace(local_size=mark.local_size[: len(size.global_size)])
        return size

    def _enqueue(self, position: int, variant: Variant, hidden: Hidden) -> Event:
        """A launch, with the fills before it and what follows the end of its stage."""
        if position:
            self._observer.checkpoint()
        launch = self.launches[position]
        for name in launch.launch.clears:
            self.backend.clear(self.memory.handles[name], self.plan.named[name].nbytes)
        if self._bound and variant is Variant.FIRST:
            event = self._bound[position].enqueue(timed=True)
        else:
            with in_stage(launch.stage):
                event = self._enqueue_kernel(position, variant, hidden)
        if (number := self.executable.ends.get(position)) is not None:
            stage = self.plan.stages[number]
            if self.integrity:
                launches = self.launches[stage.start : stage.stop]
                self.integrity.verify(number, all(each.prepared.is_wholly_checked for each in launches))
            for name in stage.keeps:
                self.memory.keep(name)
        return event

    def _enqueue_kernel(self, position: int, variant: Variant, hidden: Hidden) -> Event:
        launch, size = self.launches[position], self.range_of(position)
        compiles = launch.compiles_at_launch(variant, size)
        # A caller's kernel in a graph runs alone, so that a hang or a crash can be laid at its node.
        alone = position if launch.stage is not None and not launch.launch.program.is_builtin else None
        if compiles or alone is not None:
            self.backend.finish()
            self._observer.phase("launch" if compiles else "run", alone)
        event = launch.enqueue(variant, self.memory.handles, hidden, size)
        if compiles:
            launch.await_start(event, variant, size)
            self._observer.phase("run", alone)
        if alone is not None:
            self.backend.finish()
            self._observer.phase("run")
        return event

    def _wait(self, events: Sequence[Event | None], first: int) -> Array:
        """The marks of the launches from position `first` on, once each is known to have run."""
        self.backend.finish()
        for position, event in enumerate(events, first):
            if event is not None and self.backend.status(event):
                with in_stage(self.launches[position].stage):
                    require_completion(self.backend, event, self.launches[position].prepared.name)
        words = self.memory.read_marks()[first : first + len(events)]
        for position in records.unmarked(words):
            # A barrier that part of a group never reaches can stop the rest, and is already listed.
            if not (launch := self.launches[first + position]).prepared.may_diverge:
                with in_stage(launch.stage):
                    message = f"the driver reported no error, but {launch.prepared.name} did not run to its end"
                    raise Refusal.of("kernel_crashed", message)
        for position in self.executable.callers:
            if first <= position < first + len(words):
                self.marks[position] = Mark.read(words[position - first])
        return words
