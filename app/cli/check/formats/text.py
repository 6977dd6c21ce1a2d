"""A report that reads like a compiler's."""

from collections import Counter
from itertools import groupby

from app.cli.check import places
from app.cli.check.cases import FAULTS, CaseResult, CaseStatus
from app.cli.report import words
from app.cli.report.baseline import notices_text
from app.cli.report.text import TextStyle
from app.cli.report.words import counted, inert
from app.files import FileLocation
from schemas.baseline import BaselineReport
from schemas.diagnostics import Unreached

_MOST_LINES = 12
_STATUS_WORDS: dict[CaseStatus, str] = {
    "clean": "clean",
    "no_fault_found": "with no fault found",
    "waived": "waived",
    "faults": "with faults",
    "incomplete": "incomplete",
    "unchecked": "unchecked",
    "error": "could not run",
}


def printed(result: CaseResult) -> str:
    """What the kernel printed, and then the buffers that a launch file asks to dump."""
    text = (result.reply and result.reply.printf) or ""
    text += "\n" * (not text.endswith("\n") and text != "")
    if result.reply and (dropped := result.reply.printf_dropped_bytes):
        text += f"[{counted(dropped, 'more byte')} not shown]\n"
    return inert(text, keep="\n\t") + result.dumped


def facts(result: CaseResult) -> dict[str, str]:
    """How a case was run. Empty if it could not be."""
    if (answer := result.reply or result.search) is None:
        return {}
    found = {}
    if search := result.search:
        total = "" if search.points is None else f" of {search.points:,}"
        launches = counted(search.launches, "launch", "launches")
        found["points"] = f"{search.covered:,}{total}, by {launches} and {counted(search.proved, 'proof')}"
    return found | {"checks": result.checks, "device": answer.device.name}


def status_line(result: CaseResult) -> str:
    if result.status == "error":
        return _STATUS_WORDS["error"]
    how = ", ".join(f"{name}: {value}" for name, value in facts(result).items())
    return f"{words.verdict(result.status, result.findings, result.not_checked, result.exit_code == FAULTS)} ({how})"


def summary(results: list[CaseResult]) -> str:
    counts = Counter("faults" if result.exit_code == FAULTS else result.status for result in results)
    parts = [f"{counts[name]} {said}" for name, said in _STATUS_WORDS.items() if counts[name]]
    return f"{counted(len(results), 'run')}: {', '.join(parts)}"


def ending(results: list[CaseResult], baseline: BaselineReport | None) -> str:
    return notices_text(baseline) + f"{summary(results)}\n" * (len(results) > 1)


def whole(results: list[CaseResult], baseline: BaselineReport | None) -> str:
    return "".join(map(TextReport().report, results)) + ending(results, baseline)


def unreached(result: CaseResult) -> list[tuple[Unreached, FileLocation]]:
    """A line of a graph does not name its node, so it is placed only where one node's file can be meant."""
    placed = []
    for each in (result.reply and result.reply.diagnostics.unreached) or ():
        name = (each.physical or each).file
        texts = {own[name]: node for node, own in result.files.items() if name in own and each.kernel in own[name].text}
        if None in result.files or len(texts) == 1:
            placed.append((each, places.of(result, each, next(iter(texts.values()), None))))
    return placed


class TextReport(TextStyle):
    """The text format of a case's result."""

    def report(self, result: CaseResult) -> str:
        return f"{self.diagnostics(result)}{printed(result)}{inert(f'{result.title}: {status_line(result)}')}\n"

    def diagnostics(self, result: CaseResult) -> str:
        parts = [self.entries(places.entries(result))]
        for _, missed in groupby((place for _, place in unreached(result)), lambda place: (place.path, place.within)):
            first, *rest = missed
            shown = ", ".join(str(each.line) for each in rest[:_MOST_LINES]) + ", ..." * (len(rest) > _MOST_LINES)
            message = "no access on this line ran" + (f", nor on line{'s' * (len(rest) > 1)} {shown}" if rest else "")
            parts.append(self.line(first, "note", message, "unreached"))
        return "".join(parts)
