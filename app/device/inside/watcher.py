"""Runs a job at level `full`: with a shadow of its memory, and again to trace the races that the shadow marks."""

import statistics
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from app.checker import padding
from app.checker.ledger import WORD_BYTES, Cell, Ledger, Owner, Region, ShadowPlan, Watched, outside_view
from app.checker.prepare import Variant
from app.checker.records import Flag, Mark, Problem, Record, Trait
from app.checker.report import findings, hints
from app.checker.report.coverage import Usage
from app.checker.sites import FIRST_OBJECT
from app.device.inside.execution import Execution, limits_met, milliseconds
from app.device.inside.tracer import Tracer
from kernels.plan import Buffer
from schemas.diagnostics import Overrun, Unreached
from schemas.errors import Refusal
from schemas.values import Array

# Cells cross to and from the device this many at a time.
_PIECE = 2**22
# More groups than a compute unit can hold at once.
_GROUPS_PER_UNIT = 32
_REFUSED = ("misaligned_access", "write_to_input", "barrier_divergence")


@dataclass
class _Seen:
    """What one launch left behind."""

    mark: Mark
    records: list[Record]
    ledger: Ledger


class Watcher:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._transfers = execution.shop.transfers
        self._buffers = execution.job.plan.buffers
        self._finer: dict[Owner, int] = {}
        self._plan, self._cells = self._lay_out()

    def _lay_out(self) -> tuple[ShadowPlan, cl.Buffer]:
        execution, traits = self._execution, self._execution.shop.driver.traits
        launches = [Watched(step.launch, step.table, step.prepared.has_copies) for step in execution.steps]
        plan = ShadowPlan(self._buffers, launches, self._finer, traits.compute_units * _GROUPS_PER_UNIT)
        needed, tensors = plan.words * WORD_BYTES, sum(buffer.nbytes for buffer in self._buffers)
        if needed > (room := min(traits.max_buffer_bytes, traits.global_memory_bytes - tensors)):
            message = f"full needs {needed:,} bytes of shadow memory, but the device has room for {room:,}"
            raise Refusal.of("limit_exceeded", f'{message}; use smaller buffers, or "checks": "bounds"', ("checks",))
        execution.shop.pool.make_room(needed + tensors)
        return plan, execution.take(needed)

    def run(self) -> None:
        """A fault may depend on the schedule, so the first run that has one is the last, and is reported."""
        execution, times = self._execution, []
        books = [execution.take(self._plan.ledger(position).array.nbytes) for position in range(len(execution.steps))]
        while True:
            seen, elapsed = self._watch(books)
            refinements = [self._plan.refinements(position, each.ledger) for position, each in enumerate(seen)]
            if any(refinements):
                for owner, granule in (item for found in refinements for item in found.items()):
                    self._finer[owner] = min(granule, self._finer.get(owner, granule))
                execution.discard(self._cells)
                self._plan, self._cells = self._lay_out()
                continue
            times.append(elapsed)
            if len(times) == execution.job.repeat or any(each.mark.flags for each in seen):
                break
        execution.done.kernel_ms = statistics.median(times)
        flags = {buffer.name: self._flags(self._plan.regions[buffer.name]) for buffer in self._buffers}
        if any(Flag.RACED in each.mark.flags and Flag.OUT_OF_EPOCHS not in each.mark.flags for each in seen):
            self._trace(books, seen, flags)
        self._report(seen, flags)

    def _watch(self, books: list[cl.Buffer]) -> tuple[list[_Seen], float]:
        execution, seen, events = self._execution, [], []
        execution.reset()
        self._transfers.clear(self._cells, self._plan.words * WORD_BYTES)
        for buffer in self._buffers:
            if buffer.view is not None:
                self._set_flags(region := self._plan.regions[buffer.name], outside_view(buffer, region))
        with execution.printing():
            for position, book in enumerate(books):
                ledger = self._plan.ledger(position)
                self._transfers.upload(book, ledger.array)
                event, mark, found = execution.record(position, Variant.FIRST, [book, self._cells, None])
                self._transfers.download(ledger.array, book)
                seen.append(_Seen(mark, found, ledger))
                events.append(event)
        return seen, milliseconds(events)

    def _set_flags(self, region: Region, flags: Array) -> None:
        for first in range(0, region.cells, _PIECE):
            cells = flags[first : first + _PIECE].astype(f"u{region.cell_bytes}")
            self._transfers.upload(self._cells, cells, region.start * WORD_BYTES + first * region.cell_bytes)

    def _flags(self, region: Region) -> Array:
        """The low byte of each cell."""
        flags, piece = np.empty(region.cells, np.uint8), np.empty(min(region.cells, _PIECE), f"u{region.cell_bytes}")
        for first in range(0, region.cells, _PIECE):
            cells = piece[: region.cells - first]
            self._transfers.download(cells, self._cells, region.start * WORD_BYTES + first * region.cell_bytes)
            flags[first : first + cells.size] = cells
        return flags

    def _trace(self, books: list[cl.Buffer], seen: list[_Seen], flags: dict[str, Array]) -> None:
        def raced(region: Region, cells: Array) -> Array:
            return region.start + np.flatnonzero(cells & np.uint8(Cell.RACED))

        in_global = [raced(self._plan.regions[name], cells) for name, cells in flags.items()]
        in_local = [raced(region, self._flags(region)) for region in self._plan.local_races]
        tracer = Tracer(self._execution, self._cells, books, [each.ledger for each in seen])
        for each, found in zip(seen, tracer.trace(in_global, in_local), strict=True):
            each.records += found

    def _report(self, seen: list[_Seen], flags: dict[str, Array]) -> None:
        execution, done = self._execution, self._execution.done
        untraced = any(record.problem == Problem.UNTRACED for each in seen for record in each.records)
        blind = untraced or any(step.prepared.is_blind for step in execution.steps)
        done.contained &= not untraced
        done.unreached = []
        for step, each in zip(execution.steps, seen, strict=True):
            found = [record for record in each.records if not (blind and record.problem == Problem.UNWRITTEN)]
            explained, notes = findings.explain(step.scene(each.mark), found)
            done.findings += explained
            done.not_checked += [*notes, *limits_met(step, each.mark.flags)]
            reached = {record.site for record in each.records} | set(np.flatnonzero(each.ledger.sites["seen"]).tolist())
            lines = {site: step.table.sites[site].at[:2] for site in step.table.watches}
            missed = set(lines.values()) - {line for site, line in lines.items() if site in reached}
            done.unreached += [Unreached(kernel=step.prepared.name, file=file, line=n) for file, n in sorted(missed)]
        kernel = execution.steps[0].prepared.name if len(execution.steps) == 1 else None
        # A kernel whose accesses inside a buffer were refused has not shown how much it needs.
        # Of an op, that is no caller's concern.
        astray = any(finding.kind in _REFUSED for finding in done.findings) or any(
            Trait.HANGS_OVER in record.traits for each in seen for record in each.records
        )
        sized = not (execution.job.plan.trusted or astray)
        for buffer in self._buffers:
            usage = Usage(buffer, self._plan.regions[buffer.name], flags.pop(buffer.name), self._masks(buffer))
            done.buffers.append(usage.coverage(self._overruns(buffer)))
            judged = [
                usage.unwritten(kernel) if buffer.role == "output" else None,
                usage.oversized(kernel) if sized else None,
            ]
            done.findings += [finding for finding in judged if finding is not None and not blind]
        for step, each in zip(execution.steps, seen, strict=True):
            hints.blame_dropped_writes(step.scene(each.mark), each.records, done.findings)

    def _masks(self, buffer: Buffer) -> list[bytes]:
        return [
            padding.of_object(memory.element)
            for position, step in enumerate(self._execution.steps)
            for object_id, memory in enumerate(step.table.objects, FIRST_OBJECT)
            if self._plan.owner(position, object_id) == buffer.name
        ]

    def _overruns(self, buffer: Buffer) -> list[Overrun]:
        names = {name for step in self._execution.steps for name, given in step.buffers.items() if given is buffer}
        overruns = {
            (finding.kind.removeprefix("out_of_bounds_"), finding.first_index, finding.last_index): None
            for finding in self._execution.done.findings
            if finding.kind.startswith("out_of_bounds_") and finding.buffer in names and finding.dimension is None
            if finding.address_space in ("global", "constant")
        }
        return [Overrun.model_validate(dict(zip(Overrun.model_fields, each, strict=True))) for each in overruns]
