"""All that a run at level `full` found: in its launches' records, and then in its buffers' shadows."""

from collections.abc import Sequence

import numpy as np

from app.checker import padding
from app.checker.ledger import Ledger, ShadowPlan
from app.checker.records import Problem, Record, Trait
from app.checker.report import findings, hints
from app.checker.report.coverage import Usage
from app.checker.report.scene import Scene
from app.checker.sites import FIRST_OBJECT
from kernels.plan import Buffer, BufferArgument
from schemas.diagnostics import Coverage, Finding, NotChecked, Overrun, Unreached
from schemas.values import Array

_REFUSED = (Problem.MISALIGNED, Problem.READ_ONLY, Problem.DIVERGED)


class Verdict:
    def __init__(self, plan: ShadowPlan, scenes: list[Scene], records: list[list[Record]], trusted: bool) -> None:
        self._plan, self._launches = plan, list(zip(scenes, records, strict=True))
        everything = [record for found in records for record in found]
        self.untraced = any(record.problem == Problem.UNTRACED for record in everything)
        self._blind = self.untraced or any(scene.kernel.is_blind for scene in scenes)
        # A kernel whose accesses inside a buffer were refused has not shown how much it needs.
        # Of an op, that is no caller's concern.
        astray = any(record.problem in _REFUSED or Trait.HANGS_OVER in record.traits for record in everything)
        self._judges_size = not (trusted or astray)
        self._findings: list[Finding] = []
        self.not_checked: list[NotChecked] = []
        self.coverage: list[Coverage] = []
        for scene, found in self._launches:
            sure = [record for record in found if not (self._blind and record.problem == Problem.UNWRITTEN)]
            explained, gaps = findings.explain(scene, sure)
            self._findings += explained
            self.not_checked += gaps

    def add_buffer(self, buffer: Buffer, flags: Array) -> None:
        """`flags` has a byte for each of its cells."""
        arguments = {
            name: argument
            for scene, _ in self._launches
            for name, argument in scene.launch.arguments.items()
            if isinstance(argument, BufferArgument) and argument.buffer == buffer.name
        }
        usage = Usage(buffer, self._plan.regions[buffer.name], flags, self._masks(buffer))
        self.coverage.append(usage.coverage(self._overruns(set(arguments))))
        if self._blind:
            return
        kernel = self._launches[0][0].kernel.name if len(self._launches) == 1 else None
        judged = [usage.unwritten(kernel, name, each.view) for name, each in arguments.items() if each.role == "output"]
        # A view has said how much of its buffer is meant.
        if self._judges_size and all(each.view is None for each in arguments.values()):
            judged.append(usage.oversized(kernel))
        self._findings += filter(None, judged)

    def findings(self) -> list[Finding]:
        for scene, found in self._launches:
            hints.blame_dropped_writes(scene, found, self._findings)
        return self._findings

    def unreached(self, ledgers: Sequence[Ledger]) -> list[Unreached]:
        listed = []
        for (scene, found), ledger in zip(self._launches, ledgers, strict=True):
            reached = {record.site for record in found} | set(np.flatnonzero(ledger.sites["seen"]).tolist())
            lines = {site: scene.table.sites[site].at[:2] for site in scene.table.watches}
            missed = set(lines.values()) - {line for site, line in lines.items() if site in reached}
            listed += [Unreached(kernel=scene.kernel.name, file=file, line=line) for file, line in sorted(missed)]
        return listed

    def _masks(self, buffer: Buffer) -> list[bytes]:
        return [
            padding.of_object(memory.element)
            for position, (scene, _) in enumerate(self._launches)
            for object_id, memory in enumerate(scene.table.objects, FIRST_OBJECT)
            if self._plan.owner(position, object_id) == buffer.name
        ]

    def _overruns(self, names: set[str]) -> list[Overrun]:
        overruns = {
            (finding.kind.removeprefix("out_of_bounds_"), finding.first_index, finding.last_index): None
            for finding in self._findings
            if finding.kind.startswith("out_of_bounds_") and finding.buffer in names and finding.dimension is None
            if finding.address_space in ("global", "constant")
        }
        return [Overrun.model_validate(dict(zip(Overrun.model_fields, each, strict=True))) for each in overruns]
