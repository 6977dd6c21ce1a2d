"""Collects what the program's processes found into one report: a finding for each site, and a row for each kernel."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from app import files, fingerprints
from app.capture import planning, stacks
from app.capture.counters import Counters
from app.capture.devices import Kernel
from app.capture.launch_call import LaunchCall
from app.capture.memory import Memories, MemoryObject
from app.capture.placing import Placer, host_fingerprint, host_place
from app.capture.source_files import SourceFiles
from app.capture.stacks import Stack
from app.checker.launch.report import LaunchReport
from app.files import FileLocation
from schemas.capture import FirstLaunch, Frame, KernelRow, LaunchCounts, RunFinding, RunNotChecked
from schemas.diagnostics import Coverage, Finding, NotChecked
from schemas.proofs import SiteCounts


@dataclass(frozen=True)
class SeenLaunch:
    """A launch, with what is needed to say where it came from."""

    call: LaunchCall
    # None if its source could not be read.
    kernel: Kernel | None
    memories: Memories

    def first_launch(self) -> FirstLaunch:
        arguments = planning.describe_arguments(self.call, self.kernel, self.memories) if self.kernel else ()
        return FirstLaunch.model_validate({"number": self.call.number, "args": arguments, **self.call.range._asdict()})

    def memory_of(self, finding: Finding) -> MemoryObject | None:
        if self.kernel is None or finding.address_space not in ("global", "constant", "generic"):
            return None
        return planning.given_memories(self.call, self.kernel, self.memories).get(finding.buffer or "")


@dataclass
class PlacedFinding:
    """A finding, with its place, which is None if it is not known."""

    finding: RunFinding
    place: FileLocation | None
    # Knows the other places that the finding names. A mistake of the host's has none.
    placer: Placer | None = None
    # The fingerprints in its `calls` and `macros`.
    ways: set[str | None] = field(default_factory=set)
    # Of its first launch, if they were asked for.
    maps: Sequence[Coverage] = ()

    def add_ways(self, later: Finding) -> None:
        """A later launch may reach the site by other calls, or other lines of a macro, than the first did."""
        if self.placer is None or not (new := _ways(later) - self.ways):
            return
        self.ways |= new
        calls = [self.placer.call(call) for call in later.calls or () if call.fingerprint in new]
        macros = [self.placer.moved(use) for use in later.macros or () if new.intersection(use.fingerprints)]
        self.finding.calls = [*(self.finding.calls or ()), *calls] or None
        self.finding.macros = [*(self.finding.macros or ()), *macros] or None


@dataclass
class PlacedGap:
    """Something that was not checked, with its place if that is known."""

    note: RunNotChecked
    place: FileLocation | None
    launches: int = 0


@dataclass
class Row:
    """The checked launches of one kernel that have the same gaps. It has counters of its own."""

    index: int
    kernel: str
    gaps: list[PlacedGap]
    # The findings that all its launches have, of which the library reports only the first.
    common: dict[Hashable, PlacedFinding] = field(default_factory=dict)
    # Those that the library collected, but that did not run to their end.
    failed: int = 0


def _site(finding: Finding) -> Hashable:
    place = (finding.kernel, finding.file, finding.line, finding.column, finding.source_line)
    return finding.kind, finding.severity, finding.operation, finding.buffer, place


def _ways(finding: Finding) -> set[str | None]:
    of_macros = (each for use in finding.macros or () for each in use.fingerprints)
    return {*(call.fingerprint for call in finding.calls or ()), *of_macros}


class Collector:
    """The findings and gaps of a run so far."""

    def __init__(self, counters: Counters, source_files: SourceFiles, show: Callable[[PlacedFinding], None]) -> None:
        """`show` is given each finding when it is first met."""
        self._counters, self._source_files, self._show = counters, source_files, show
        self.findings: dict[Hashable, PlacedFinding] = {}
        self.gaps: dict[NotChecked, PlacedGap] = {}
        self.devices: dict[str, None] = {}
        self._rows: dict[Hashable, Row] = {}
        self._alike = Counter[str]()
        self._sites: dict[str, SiteCounts] = {}
        self._unchecked: dict[str, KernelRow] = {}
        # Those that the driver refused, or that had no work-item.
        self._never_ran = 0

    def _placer(self, seen: SeenLaunch, frames: Sequence[Frame]) -> Placer | None:
        return Placer(self._source_files, seen.kernel, frames) if seen.kernel else None

    def _placed(self, finding: Finding, seen: SeenLaunch) -> PlacedFinding:
        frames, memory = seen.call.stack.frames(), seen.memory_of(finding)
        allocated_at = memory.allocated_at.frames() if memory else None
        whole = RunFinding(
            **dict(finding), first_launch=seen.first_launch(), host_stack=frames, allocated_at=allocated_at
        )
        if (placer := self._placer(seen, frames)) is None:
            return PlacedFinding(whole, None)
        whole = placer.finding(whole)
        return PlacedFinding(whole, placer.place_of(whole), placer, _ways(finding))

    def _count(self, seen: SeenLaunch, findings: Sequence[Finding]) -> list[PlacedFinding]:
        """Gives those that are new."""
        new = []
        for finding in findings:
            if (site := _site(finding)) not in self.findings:
                new.append(self.findings.setdefault(site, self._placed(finding, seen)))
            self.findings[site].add_ways(finding)
            self.findings[site].finding.launches += 1
            self.findings[site].finding.total_count += finding.count
        return new

    def announce(self, new: Sequence[PlacedFinding]) -> None:
        for each in new:
            self._show(each)

    def _gap(self, note: NotChecked, stack: Stack | None, seen: SeenLaunch | None = None) -> PlacedGap:
        if note not in self.gaps:
            frames = stack.frames() if stack else []
            # One with no stack is of the run itself, such as that no launch was seen, which no baseline may excuse.
            fingerprint = fingerprints.of_gap(note) if stack else None
            whole, place = RunNotChecked(**dict(note), host_stack=tuple(frames), fingerprint=fingerprint), None
            if placer := self._placer(seen, frames) if seen else None:
                place = placer.place_of(whole := placer.moved(whole))
            self.gaps[note] = PlacedGap(whole, place or host_place(frames))
        return self.gaps[note]

    def add_gap(self, reason: str, stack: Stack | None = None) -> None:
        """Of something other than a launch."""
        self._gap(NotChecked(reason=reason), stack)

    def add_unchecked(self, seen: SeenLaunch, reason: str, nanoseconds: int = 0) -> None:
        row = self._unchecked.setdefault(seen.call.kernel, KernelRow(name=seen.call.kernel))
        row.launches += 1
        row.kernel_ms += nanoseconds / 1e6
        note = NotChecked(reason=f"{seen.call.kernel or 'a kernel'} {reason}", kernel=seen.call.kernel)
        self._gap(note, seen.call.stack).launches += 1

    def add_empty(self) -> None:
        self._never_ran += 1

    def add_refused(self, seen: SeenLaunch, finding: Finding) -> None:
        self._never_ran += 1
        self.add_host_finding(finding, seen.call.stack, seen=seen)

    def add_host_finding(
        self, finding: Finding, stack: Stack, memory: MemoryObject | None = None, seen: SeenLaunch | None = None
    ) -> None:
        """Its site is the host's line or, with no symbols, the whole stack. Its message starts with the function."""
        frames = stack.frames()
        own = stacks.own_frames(frames)
        site = finding.kind, finding.kernel, (function := finding.message.split()[0]), tuple(own[:2] or frames)
        if site not in self.findings:
            place, allocated_at = host_place(frames), memory.allocated_at.frames() if memory else None
            whole = RunFinding(**dict(finding), host_stack=frames, allocated_at=allocated_at)
            whole.first_launch = seen.first_launch() if seen else None
            whole.fingerprint = host_fingerprint(finding, function, own[:2])
            # Calls that are written alike, or that have no symbols, are told apart by their order.
            self._alike[whole.fingerprint] += 1
            whole.refine(self._alike[whole.fingerprint])
            if place:
                whole.file, whole.line = files.shown(place.path), place.line
                whole.source_line = place.source_line and place.source_line.strip()
            self._show(self.findings.setdefault(site, PlacedFinding(whole, place)))
        self.findings[site].finding.launches += seen is not None
        self.findings[site].finding.total_count += finding.count

    def row(self, seen: SeenLaunch, sites: SiteCounts, notes: Sequence[NotChecked], has_free_size: bool = False) -> Row:
        name = seen.call.kernel
        self._sites[name] = max(self._sites.get(name, sites), sites, key=lambda each: each.checked)
        if (key := (name, tuple(notes), has_free_size)) not in self._rows:
            gaps = [self._gap(note, seen.call.stack, seen) for note in dict.fromkeys(notes)]
            self._rows[key] = Row(self._counters.new_row(), name, gaps)
        return self._rows[key]

    def add_checked(self, seen: SeenLaunch, row: Row, report: LaunchReport) -> list[PlacedFinding]:
        """Of a launch that the session ran. Gives the new findings, to be announced."""
        self._counters.add(row.index, round(report.kernel_ms * 1e6))
        new = self._count(seen, report.findings)
        for each in new:
            each.maps = report.coverage
        return new

    def add_ended(
        self,
        seen: SeenLaunch,
        row: Row,
        findings: Sequence[Finding],
        common: Sequence[Finding],
        notes: Sequence[NotChecked],
    ) -> None:
        """Of a launch that the library ran, and has counted."""
        for finding in common:
            if (site := _site(finding)) not in self.findings:
                self._show(self.findings.setdefault(site, self._placed(finding, seen)))
            row.common[site] = self.findings[site]
        self.announce(self._count(seen, findings))
        for note in notes:
            self._gap(note, seen.call.stack, seen).launches += 1

    def finish(self) -> tuple[LaunchCounts, list[KernelRow]]:
        """Adds in what the library has counted, once every process has ended."""
        kernels = {name: row.model_copy() for name, row in self._unchecked.items()}
        for row in self._rows.values():
            enqueued, collected, nanoseconds = self._counters.read(row.index)
            kernel = kernels.setdefault(row.kernel, KernelRow(name=row.kernel))
            kernel.launches += enqueued
            kernel.checked += collected - row.failed
            kernel.kernel_ms += nanoseconds / 1e6
            kernel.sites = self._sites[row.kernel]
            for gap in row.gaps:
                gap.launches += collected
            for each in row.common.values():
                each.finding.launches += collected
                each.finding.total_count += collected
            if enqueued > collected:
                reason = f"the program ended while {row.kernel} was queued or running, so its checks were not read"
                self._gap(NotChecked(reason=reason, kernel=row.kernel), None).launches += enqueued - collected
        seen, listed = self._counters.seen - self._never_ran, sum(each.launches for each in kernels.values())
        if seen > listed:
            reason = "some launches ran as they are, since the checker had gone, or their process ended as they began"
            self._gap(NotChecked(reason=reason), None).launches += seen - listed
        if not seen:
            self.add_gap("no launch ran" if self._never_ran else "no launch was seen")
        counts = LaunchCounts(seen=seen, checked=sum(each.checked for each in kernels.values()))
        return counts, sorted((each for each in kernels.values() if each.launches), key=lambda each: -each.kernel_ms)
