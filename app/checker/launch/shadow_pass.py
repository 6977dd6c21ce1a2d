"""The check at level `full`: a run with shadow memory, and others to trace its races and its uninitialised values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from app.checker.abi.records import Flag, Mark, Record
from app.checker.abi.shadow import WORD_BYTES, Cell, Owner, Region, ShadowedLaunch, ShadowLayout, ShadowPlan
from app.checker.compile import Variant
from app.checker.launch.backend import Event, Handle
from app.checker.launch.order_pass import Marked, OrderPass
from app.checker.launch.race_pass import RacePass
from app.checker.launch.report import LaunchReport
from app.checker.launch.run import Run, limits_met
from app.checker.launch.value_pass import ValuePass
from app.checker.report.shadow import ShadowReport
from schemas.diagnostics import NotChecked
from schemas.errors import Refusal
from schemas.plan import Buffer, BufferArgument
from schemas.values import Array

# Cells cross from the device this many at a time.
_PIECE = 2**22
# More groups than a compute unit can hold at once.
_GROUPS_PER_UNIT = 32
# With either, a cell that is marked need not have a race.
_UNJUDGED = Flag.OUT_OF_EPOCHS | Flag.OUT_OF_SLOTS


@dataclass
class _Observed:
    """What one launch left behind."""

    event: Event
    mark: Mark
    records: list[Record]
    layout: ShadowLayout
    not_checked: list[NotChecked] = field(default_factory=list)

    @property
    def raced(self) -> bool:
        return Flag.RACED in self.mark.flags and not self.mark.flags & _UNJUDGED


def _lacked_slots(observed: list[_Observed]) -> bool:
    return any(Flag.OUT_OF_SLOTS in each.mark.flags for each in observed)


def _coarsest_granule(mask: Array) -> int:
    """The largest granule, in bytes, none of which is initialised only in part."""
    edges = int(np.bitwise_or.reduce(np.flatnonzero(mask[1:] != mask[:-1]) + 1, initial=4))
    return edges & -edges


def _raced(region: Region, flags: Array) -> Array:
    """The numbers of the cells that are marked."""
    return region.start + np.flatnonzero(flags & np.uint8(Cell.RACED))


class ShadowPass:
    """Lays out the shadow of one run's buffers, runs the launches with it, and reads it back."""

    def __init__(self, run: Run, coverage: bool, maps: bool = False) -> None:
        self._run, self._backend, self._coverage, self._maps = run, run.backend, coverage, maps
        self._buffers = [buffer for buffer in run.plan.buffers if buffer.parent is None]
        initialised = {buffer.name: run.memory.initialised(buffer.name) for buffer in self._buffers}
        self._uninitialised = {name for name, each in initialised.items() if each is not True}
        self._partly = {name: each for name, each in initialised.items() if not isinstance(each, bool)}
        self._finer: dict[Owner, int] = {
            name: granule
            for name, mask in self._partly.items()
            if (granule := _coarsest_granule(mask)) < min(run.plan.named[name].itemsize, 4)
        }
        self._least_slots = 1
        self._plan, self._cells, self._layouts = self._lay_out()

    def _lay_out(self) -> tuple[ShadowPlan, Handle, list[ShadowLayout]]:
        run, traits = self._run, self._backend.device.traits
        launches = [ShadowedLaunch(each.launch, each.table, each.prepared.unit.has_copies) for each in run.launches]
        concurrency = traits.compute_units * _GROUPS_PER_UNIT
        plan = ShadowPlan(run.plan.buffers, self._uninitialised, launches, self._finer, concurrency, self._least_slots)
        needed = plan.words * WORD_BYTES
        if needed > (room := min(traits.max_buffer_bytes, traits.global_memory_bytes - run.plan.device_bytes)):
            message = f"full needs {needed:,} bytes of shadow memory, but the device has room for {room:,}"
            raise Refusal.of("limit_exceeded", f'{message}; use smaller buffers, or "checks": "bounds"', ("checks",))
        return plan, run.allocate(needed), [plan.layout(position) for position in range(len(launches))]

    def check(self, repeat: int) -> LaunchReport:
        """A fault may depend on the schedule, so the first run that has one is the last, and is reported."""
        run, runs = self._run, 0
        tables = [run.allocate(layout.array.nbytes) for layout in self._layouts]
        while True:
            observed = self._run_once(tables, {})
            refinements = [self._plan.refinements(position, each.layout) for position, each in enumerate(observed)]
            if lacked_slots := _lacked_slots(observed):
                self._least_slots = 4 * self._plan.slots
            if lacked_slots or any(refinements):
                for owner, granule in (item for found in refinements for item in found.items()):
                    self._finer[owner] = min(granule, self._finer.get(owner, granule))
                run.release(self._cells)
                self._plan, self._cells, self._layouts = self._lay_out()
                continue
            run.clock([each.event for each in observed])
            runs += 1
            if any(
                each.raced and launch.prepared.needs_log for launch, each in zip(run.launches, observed, strict=True)
            ):
                self._judge_order(tables, observed)
            if (
                runs == repeat
                or (run.integrity and run.integrity.findings)
                or any(each.mark.flags or each.not_checked for each in observed)
            ):
                break
        raced = any(each.raced for each in observed)
        flags = {
            buffer.name: self._flags(self._plan.regions[buffer.name])
            for buffer in self._buffers
            if self._coverage or self._maps or (buffer.writable and (raced or buffer.name in self._uninitialised))
        }
        return self._report(tables, observed, flags, self._trace(tables, observed, flags) if raced else [])

    def _run_once(
        self, tables: list[Handle], labels: Mapping[int, Handle], order: OrderPass | None = None
    ) -> list[_Observed]:
        """The launches that have a table in `labels` run with the build that follows values."""
        run, observed = self._run, []
        run.restore()
        self._backend.clear(self._cells, self._plan.words * WORD_BYTES)
        for name, mask in self._partly.items():
            self._mark_initialised(run.plan.named[name], mask)
        for (position, name), region in self._plan.views.items():
            argument = run.launches[position].launch.arguments[name]
            assert isinstance(argument, BufferArgument) and argument.view is not None
            self._backend.write(self._cells, argument.view.mask(region.cells), region.start * WORD_BYTES)
        with run.printing():
            for position, (table, layout) in enumerate(zip(tables, self._layouts, strict=True)):
                log = order if run.launches[position].prepared.needs_log else None
                layout.header["logs"] = log is not None
                self._backend.write(table, layout.array)
                if (stage := run.launches[position].stage) and stage.start == position:
                    for name in self._plan.in_place_successors.intersection(stage.makes):
                        self._inherit(run.plan.named[name])
                rows = log.begin() if log else labels.get(position)
                hidden = replace(run.hidden(position), layouts=table, cells=self._cells, rows=rows)
                variant = Variant.FOLLOW if position in labels else Variant.FIRST
                observed.append(_Observed(*run.record(position, variant, hidden), layout))
                if log:
                    log.end(position)
                self._backend.read(layout.array, table)
        return observed

    def _judge_order(self, tables: list[Handle], observed: list[_Observed]) -> None:
        """Adds what a logged run shows. A launch with a log is then no longer one whose races have to be traced."""
        regions = [region for region in self._plan.regions.values() if region.cell_bytes == WORD_BYTES]
        order, again = OrderPass(self._run, regions), list[_Observed]()

        def marked() -> Marked:
            return {region: cells for region in regions if (cells := _raced(region, self._flags(region))).size}

        def run_again() -> Marked:
            again[:] = self._run_once(tables, {}, order)
            return marked()

        order.record(marked(), run_again)
        for position, (launch, each, logged) in enumerate(zip(self._run.launches, observed, again, strict=True)):
            if Flag.OUT_OF_SLOTS in logged.mark.flags:
                each.mark = replace(each.mark, flags=each.mark.flags | Flag.OUT_OF_SLOTS)
                continue
            # A fault that only one of the runs had is as real as any.
            each.records = list({record.key: record for record in (*each.records, *logged.records)}.values())
            flags = each.mark.flags | logged.mark.flags
            if launch.prepared.needs_log and Flag.OUT_OF_EPOCHS not in flags:
                found, each.not_checked = order.judge(position, logged.layout)
                if self._plan.refinements(position, logged.layout):
                    each.not_checked.append(launch.note("one run had narrower accesses than the one before it"))
                each.records += found
                flags = flags & ~Flag.RACED | (Flag.FAULTED if found else 0)
            each.mark = replace(each.mark, flags=flags)

    def _units(self, buffer: Buffer) -> int:
        """How many entries of a mask of what is initialised stand for one cell."""
        return 1 if buffer.image else self._plan.regions[buffer.name].granule

    def _mask(self, buffer: Buffer, flags: Array) -> Array:
        return np.repeat(flags & np.uint8(Cell.WRITTEN | Cell.INHERITED) != 0, self._units(buffer))

    def _mark_initialised(self, buffer: Buffer, mask: Array) -> None:
        units, region = self._units(buffer), self._plan.regions[buffer.name]
        is_set = mask[: region.cells * units].view(f"u{units}") == int.from_bytes(b"\1" * units)
        self._backend.write(self._cells, is_set * np.uint64(Cell.INHERITED), region.start * WORD_BYTES)

    def _inherit(self, buffer: Buffer) -> None:
        """Marks as initialised what was so in the buffer that this one overwrites in place."""
        assert buffer.replaces is not None
        replaced = self._run.plan.named[buffer.replaces]
        self._mark_initialised(buffer, self._mask(replaced, self._flags(self._plan.regions[replaced.name])))

    def _flags(self, region: Region) -> Array:
        """The low byte of each cell."""
        flags, piece = np.empty(region.cells, np.uint8), np.empty(min(region.cells, _PIECE), f"u{region.cell_bytes}")
        for first in range(0, region.cells, _PIECE):
            cells = piece[: region.cells - first]
            self._backend.read(cells, self._cells, region.start * WORD_BYTES + first * region.cell_bytes)
            flags[first : first + cells.size] = cells
        return flags

    def _trace(self, tables: list[Handle], observed: list[_Observed], flags: dict[str, Array]) -> list[NotChecked]:
        """Adds the records of races to each launch's, and lists what could not be traced."""
        in_global = [_raced(self._plan.regions[name], cells) for name, cells in flags.items()]
        in_local = [_raced(region, self._flags(region)) for region in self._plan.local_races]
        races = RacePass(self._run, self._cells, tables, [each.layout for each in observed])
        first = next(at for at, each in enumerate(observed) if Flag.RACED in each.mark.flags)
        for each, found in zip(observed, races.trace(in_global, in_local, self._run.launches[first]), strict=True):
            each.records += found
        return races.not_checked

    def _report(
        self, tables: list[Handle], observed: list[_Observed], flags: dict[str, Array], notes: list[NotChecked]
    ) -> LaunchReport:
        run, pairs = self._run, list(zip(self._run.launches, observed, strict=True))
        symbols = [launch.symbolizer(each.mark) for launch, each in pairs]
        report = ShadowReport(self._plan, symbols, [each.records for each in observed], run.plan.stages)
        initialised: dict[str, bool | Array] = {}
        for buffer in self._buffers:
            if self._maps and not self._coverage:
                report.add_buffer(buffer, flags[buffer.name], only_map=True)
            if self._coverage:
                report.add_buffer(buffer, flags.pop(buffer.name))
            elif buffer.writable:
                # What an untracked access may have written counts as set.
                is_whole = report.has_untracked_accesses or buffer.name not in self._uninitialised
                initialised[buffer.name] = is_whole or self._mask(buffer, flags[buffer.name])
        values = ValuePass(
            run, self._plan, self._layouts, lambda labels: not _lacked_slots(self._run_once(tables, labels))
        )
        report.judge_uninitialised(values.follow)
        limits = [note for launch, each in pairs for note in (*each.not_checked, *limits_met(launch, each.mark.flags))]
        return LaunchReport(
            report.findings(),
            [*notes, *report.not_checked, *limits],
            contained=not report.untraced,
            coverage=report.coverage,
            unreached=report.unreached([each.layout.sites["seen"] for each in observed]) if self._coverage else None,
            initialised=initialised,
        )
