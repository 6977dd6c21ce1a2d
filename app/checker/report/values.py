"""Judges each uninitialised read by where its value went."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from app.checker.abi.labels import Sink, SinkKind
from app.checker.abi.records import Fault, Record
from app.checker.preprocessor.tokens import Location
from app.checker.report import operations
from app.checker.report.symbolizer import Symbolizer
from schemas.diagnostics import Finding, NotChecked, Place


class Read(NamedTuple):
    """A site that read an object where nothing had written."""

    site: int
    object_id: int


# For each read that was followed: the sink that its value reached, if any.
Outcomes = dict[Read, Sink | None]


class UninitialisedReads:
    """The findings of that kind in one launch, each with the reads that it stands for."""

    def __init__(self, symbols: Symbolizer, records: Sequence[Record], findings: Sequence[Finding]) -> None:
        reads: dict[tuple[object, ...], list[Read]] = defaultdict(list)
        for record in (each for each in records if each.fault == Fault.UNWRITTEN):
            at = symbols.table.sites[record.site].at
            reads[(*at[:3], symbols.target(record).name)].append(_read(record))
        self._symbols, self._records = symbols, list(records)
        self._findings = [
            (each, reads[(*_place(each), each.buffer)]) for each in findings if each.kind == "uninitialized_read"
        ]

    @property
    def reads(self) -> list[Read]:
        return sorted(read for _, reads in self._findings for read in reads)

    def judge(self, outcomes: Outcomes) -> set[Read]:
        """A finding becomes a warning only if all its reads were followed, and none reached a sink. Gives those."""
        harmless: set[Read] = set()
        for finding, reads in self._findings:
            sinks = [sink for read in reads if (sink := outcomes.get(read)) is not None]
            sink = min(sinks, key=lambda each: (each.kind is SinkKind.LOST, each.at), default=None)
            if sink is not None and sink.kind is not SinkKind.LOST:
                finding.used_at = Place(**self._symbols.place(sink.at))
                finding.message += f"; the value {sink.kind.value} on {_line(sink.at, finding)}"
            elif sink is not None:
                finding.message += f"; the value {sink.kind.value} beyond {_line(sink.at, finding)}"
            elif reads and all(read in outcomes for read in reads):
                finding.severity = "warning"
                finding.message += "; the value is only copied or discarded"
                harmless.update(reads)
        return harmless

    def uncovered(self, harmless: set[Read]) -> tuple[list[Finding], list[NotChecked]]:
        """The undefined operations that were left out as the consequences of reads which have proved harmless.

        A divisor is a sink, so one of 0 was the kernel's own. Any other operand may or may not have been unset.
        """
        symbols = self._symbols
        rest = [each for each in self._records if each.fault != Fault.UNWRITTEN or _read(each) not in harmless]
        known = {(_place(each), each.operation) for each in operations.explain(symbols, self._records)}
        new = [each for each in operations.explain(symbols, rest) if (_place(each), each.operation) not in known]
        reason = "this operation was undefined, but perhaps only for an uninitialised operand whose result is discarded"
        node = symbols.stage and symbols.stage.node
        return [symbols.label(each) for each in new if each.operation == "division_by_zero"], [
            NotChecked(
                reason=reason, node=node, kernel=each.kernel, file=each.file, line=each.line, physical=each.physical
            )
            for each in new
            if each.operation != "division_by_zero" and each.severity == "error"
        ]


def _read(record: Record) -> Read:
    return Read(record.site, record.object_id)


def _place(finding: Finding) -> tuple[object, ...]:
    return finding.file, finding.line, finding.column


def _line(at: Location, finding: Finding) -> str:
    return f"line {at.line}" + (f" of {at.file}" if at.file != finding.file else "")
