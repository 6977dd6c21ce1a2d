"""All that a run at level `full` found: in its launches' records, and then in its buffers' shadows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from app.checker.abi import padding
from app.checker.abi.records import Fault, Record, Trait
from app.checker.abi.shadow import ShadowPlan
from app.checker.abi.sites import FIRST_OBJECT
from app.checker.preprocessor.tokens import Location
from app.checker.report import findings, hints
from app.checker.report.coverage import Usage
from app.checker.report.symbolizer import Symbolizer
from app.checker.report.values import Outcomes, Read, UninitialisedReads
from schemas.diagnostics import Coverage, Finding, NotChecked, Overrun, Unreached
from schemas.plan import Buffer, Stage
from schemas.values import Array

_REFUSED = (Fault.MISALIGNED, Fault.READ_ONLY, Fault.DIVERGED, Fault.LOOP_STOPPED)


@dataclass(frozen=True)
class _Launch:
    symbols: Symbolizer
    records: list[Record]
    findings: list[Finding]


class ShadowReport:
    """The findings and the coverage of one run with a shadow."""

    def __init__(
        self, plan: ShadowPlan, symbols_of: list[Symbolizer], records: list[list[Record]], stages: Sequence[Stage]
    ) -> None:
        self._plan, self._makers = plan, {name: stage for stage in stages for name in stage.makes}
        everything = [record for found in records for record in found]
        self.untraced = any(record.fault == Fault.UNTRACED for record in everything)
        self.has_untracked_accesses = self.untraced or any(
            symbols.kernel.has_untracked_accesses for symbols in symbols_of
        )
        # A kernel whose accesses inside a buffer were refused has not shown how much it needs.
        self._had_rejected_accesses = any(
            record.fault in _REFUSED or Trait.HANGS_OVER in record.traits for record in everything
        )
        self._launches: list[_Launch] = []
        # For each buffer: the position of each launch that is given it, and the parameter.
        self._uses: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._of_buffers: list[Finding] = []
        self.not_checked: list[NotChecked] = []
        self.coverage: list[Coverage] = []
        for position, (symbols, found) in enumerate(zip(symbols_of, records, strict=True)):
            sure = [record for record in found if not (self.has_untracked_accesses and record.fault == Fault.UNWRITTEN)]
            explained, gaps = findings.explain(symbols, sure)
            self._launches.append(_Launch(symbols, found, explained))
            self.not_checked += gaps
            for name, buffer in symbols.buffers.items():
                self._uses[buffer.name].append((position, name))

    def add_buffer(self, buffer: Buffer, flags: Array, only_map: bool = False) -> None:
        """`flags` has a byte for each of its cells. With `only_map`, what was left untouched is no finding."""
        uses = [(self._launches[position], name) for position, name in self._uses[buffer.name]]
        usage = Usage(buffer, self._plan.regions[buffer.name], flags, self._masks(buffer))
        if not buffer.is_table:
            self.coverage.append(usage.coverage(_overruns(uses)))
        if only_map or self.has_untracked_accesses:
            return
        arguments = [(launch, name, launch.symbols.launch.buffers[name]) for launch, name in uses]
        writers = [(launch, name, each.part) for launch, name, each in arguments if each.role == "output"]
        # An input's shadow shows no writes. One that a graph's layer takes for its output is a breach of another kind.
        for launch, name, view in writers if buffer.writable else ():
            if missed := usage.unwritten(launch.symbols.kernel.name, name, view):
                launch.findings.append(launch.symbols.label(missed))
        if buffer.role == "output" and not writers and (missed := usage.unwritten(None, buffer.name, None)):
            self._add(missed, buffer, self._makers.get(buffer.name))
        # How much an op touches is no caller's concern, a view has said how much of its buffer is meant,
        # and the rest of a tensor that is overwritten in place may be for another node.
        callers = [launch.symbols for launch, _ in uses if launch.symbols.kernel.options.reports_warnings]
        whole = buffer.name not in self._plan.in_place and all(each.part is None for _, _, each in arguments)
        if callers and whole and not self._had_rejected_accesses and (spare := usage.oversized(callers[0].kernel.name)):
            self._add(spare, buffer, callers[0].stage)

    def _add(self, finding: Finding, buffer: Buffer, stage: Stage | None) -> None:
        if stage is not None:
            finding.put_in_node(stage.node, stage.phase, buffer.label)
        self._of_buffers.append(finding)

    def judge_uninitialised(self, follow: Callable[[list[list[Read]]], list[Outcomes]]) -> None:
        """`follow` takes each launch's uninitialised reads, and says where their values went."""
        unset = [UninitialisedReads(launch.symbols, launch.records, launch.findings) for launch in self._launches]
        for launch, own, outcomes in zip(self._launches, unset, follow([each.reads for each in unset]), strict=True):
            if harmless := own.judge(outcomes):
                found, gaps = own.uncovered(harmless)
                launch.findings.extend(found)
                self.not_checked += gaps

    def findings(self) -> list[Finding]:
        for launch in self._launches:
            hints.blame_dropped_writes(launch.symbols, launch.records, launch.findings)
        return [*(finding for launch in self._launches for finding in launch.findings), *self._of_buffers]

    def unreached(self, seen: Sequence[Array]) -> list[Unreached]:
        """By any launch of their kernel. `seen` says for each launch which sites ran. Our own kernels are left out."""
        lines: dict[tuple[str, Location], bool] = {}
        for launch, sites in zip(self._launches, seen, strict=True):
            reached = {record.site for record in launch.records} | set(np.flatnonzero(sites).tolist())
            table, kernel = launch.symbols.table, launch.symbols.kernel.name
            for site in table.shadowed if launch.symbols.kernel.options.reports_warnings else ():
                line = kernel, table.sites[site].at._replace(column=0)
                lines[line] = lines.get(line, False) or site in reached
        missed = sorted(line for line, ran in lines.items() if not ran)
        return [Unreached(kernel=kernel, **at.fields) for kernel, at in missed]

    def _masks(self, buffer: Buffer) -> list[bytes]:
        return [
            padding.of_object(memory.element)
            for position in {position for position, _ in self._uses[buffer.name]}
            for object_id, memory in enumerate(self._launches[position].symbols.table.objects, FIRST_OBJECT)
            if self._plan.owner(position, object_id) == buffer.name
        ]


def _overruns(uses: list[tuple[_Launch, str]]) -> list[Overrun]:
    overruns = {
        (finding.kind.removeprefix("out_of_bounds_"), finding.first_index, finding.last_index): None
        for launch, name in uses
        # A sub-buffer's indices are not those of the map.
        if launch.symbols.launch.buffers[name].sub_buffer is None
        for finding in launch.findings
        if finding.kind.startswith("out_of_bounds_") and finding.buffer == name and finding.dimension is None
        if finding.address_space in ("global", "constant")
    }
    return [Overrun.model_validate(dict(zip(Overrun.model_fields, each, strict=True))) for each in overruns]
