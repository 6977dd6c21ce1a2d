"""The report of `fencepost run`: each finding as it is met, and the whole when the program has ended."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from app import files
from app.capture.collector import Collector, PlacedFinding, PlacedGap
from app.cli.check.cases import code_of
from app.cli.output import has_colour, say
from app.cli.report.baseline import PROGRAM, Baseline, Comparison
from app.cli.report.options import ReportOptions
from app.cli.report.text import TextStyle
from app.cli.report.words import inert
from app.cli.run import entries, formats
from app.cli.run.formats import Outcome
from schemas.capture import RunReport
from schemas.diagnostics import Checks, status_of


def _origin(command: Sequence[str]) -> str:
    """How a baseline names a program: with its script, but no other argument, since one may be a secret."""
    script = [each for each in command[1:2] if files.is_file(Path(each))]
    return PROGRAM + " ".join(Path(each).name for each in (command[0], *script))


class Reporter:
    """Writes to stderr, since stdout is the program's. With an `output` file, stderr gets the text format."""

    def __init__(
        self, command: Sequence[str], checks: Checks, reporting: ReportOptions, baseline: Baseline | None
    ) -> None:
        self._command = [os.fsencode(each).decode(errors="replace") for each in command]
        self._checks, self._reporting, self._baseline = checks, reporting, baseline
        self._origin = _origin(self._command)
        self._style = TextStyle(has_colour(sys.stderr)) if reporting.form == "text" or reporting.output else None
        self._comparison = Comparison(baseline, self._origin) if baseline else None
        # By the id of each finding that has been shown: how many ways to its site were then known.
        self._shown: dict[int, int] = {}

    def _judged(self, placed: PlacedFinding) -> PlacedFinding:
        if self._comparison is None:
            return placed
        return replace(placed, finding=self._comparison.finding(placed.finding, placed.place or entries.NOWHERE))

    def show(self, placed: PlacedFinding) -> None:
        self._shown[id(placed)] = len(placed.ways)
        self._say(self._judged(placed))

    def _say(self, placed: PlacedFinding) -> None:
        if self._style:
            # The program's check goes on, though nobody reads.
            with contextlib.suppress(OSError):
                say(sys.stderr, self._style.entries([entries.of_finding(placed, self._command[0])]))

    def warn(self, message: str) -> None:
        say(sys.stderr, f"fencepost: {inert(message)}\n")

    def _gaps(self, collector: Collector, exit_code: int) -> list[PlacedGap]:
        gaps = list(collector.gaps.values())
        notes = [gap.note.model_copy(update={"launches": gap.launches}) for gap in gaps]
        # What went unchecked because checks were off, or the program failed, is not to be recorded as known.
        if self._comparison and self._checks != "off" and not (exit_code and self._reporting.updates_baseline):
            notes = self._comparison.gaps(
                [(note, gap.place or entries.NOWHERE) for note, gap in zip(notes, gaps, strict=True)]
            )
        return [replace(gap, note=note) for gap, note in zip(gaps, notes, strict=True)]

    def finish(self, collector: Collector, exit_code: int) -> int:
        """Takes the program's exit code, and gives the command's."""
        launches, kernels = collector.finish()
        placed = []
        for each in collector.findings.values():
            placed.append(self._judged(each))
            if self._shown.get(id(each)) != len(each.ways):
                self._say(placed[-1])
        gaps, findings = self._gaps(collector, exit_code), [each.finding for each in placed]
        if self._baseline:
            skipped = {each.name for each in kernels if each.checked < each.launches}
            self._baseline.ran(self._origin, self._checks if launches.seen and not exit_code else "off", skipped)
        unchecked = [gap.note for gap in gaps if gap.note.severity is None]
        waived = len(unchecked) < len(gaps) or any(each.severity == "ignored" for each in findings)
        report = RunReport(
            command=self._command,
            exit_code=exit_code,
            status=status_of(self._checks, findings, unchecked, waived),
            checks=self._checks,
            devices=list(collector.devices),
            launches=launches,
            findings=findings,
            not_checked=[gap.note for gap in gaps],
            kernels=kernels,
            baseline=self._baseline.finish() if self._baseline else None,
        )
        outcome = Outcome(
            report,
            [entries.of_finding(each, self._command[0]) for each in placed],
            [entries.of_gap(each, self._command[0]) for each in gaps],
            code_of(report.status, findings, self._reporting.warnings_fail),
            self._reporting.warnings_fail,
            entries.maps(placed),
        )
        document = formats.DOCUMENTS[self._reporting.form](outcome)
        say(sys.stderr, formats.ending_text(self._style, outcome) if self._style else document)
        self._reporting.write(document)
        return exit_code or outcome.code
