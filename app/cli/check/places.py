"""Maps the places in a reply, which are in `source` or a header's name, back to the user's files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from app import files
from app.cli.check.cases import CaseResult
from app.cli.report import words
from app.cli.report.entries import Entry
from app.files import FileLocation, Located
from schemas.baseline import Gap
from schemas.diagnostics import Finding
from schemas.errors import Problem
from schemas.search import Failure, spell_point


def locate(
    result: CaseResult, name: str | None, line: int | None = None, column: int | None = None, node: str | None = None
) -> FileLocation:
    if name is None:
        return FileLocation(result.path, files.line_with(result.text, node) if node else None)
    if file := result.files.get(node, {}).get(name):
        within = None if file.path else f"{node}.{name}" if node else name
        source_line = files.line_of(file.text, line)
        return FileLocation(file.path or result.path, line, column, source_line, within, text=file.text)
    if name == files.shown(result.path):
        return FileLocation(result.path, line, column, files.line_of(result.text, line))
    if name == "options":
        return FileLocation(result.path, within=name)
    return FileLocation(Path(name), line, column, is_generated=not files.is_file(Path(name)))


def of(result: CaseResult, item: Located, node: str | None) -> FileLocation:
    column = getattr(item, "column", None)
    if item.physical is None:
        return locate(result, item.file, item.line, column, node)
    physical = locate(result, item.physical.file, item.physical.line, column, node)
    return files.presumed(physical, None if item.file == item.physical.file else item.file, item.line)


def of_finding(result: CaseResult, finding: Finding) -> FileLocation:
    """A finding's location. One about a whole buffer is where the request file first names that buffer."""
    if finding.file is None and finding.buffer is not None and finding.node is None:
        return FileLocation(result.path, files.line_with(result.text, finding.buffer))
    return of(result, finding, finding.node)


def of_problem(result: CaseResult, problem: Problem) -> tuple[FileLocation, str]:
    """A problem's location, and its message without that prefix."""
    prefix = ":".join(str(part) for part in (problem.file, problem.line, problem.column) if part is not None)
    place = locate(result, problem.file, problem.line, problem.column, problem.node)
    if problem.node and prefix:
        return place, problem.message.replace(f"{prefix}: ", "", 1)
    return place, problem.message.removeprefix(f"{prefix}: ")


def _entry(result: CaseResult, subject: Finding | Gap | Problem, place: FileLocation, message: str) -> Entry:
    """Text that stands in the request falls back on the line of its node or its key."""
    key = subject.node or (place.physical or place).within
    fallback = FileLocation(result.path, files.line_with(result.text, key) if key else None)
    return Entry(subject, message, place, fallback, partial(of, result, node=subject.node), origin=result.title)


def _searched(failure: Failure) -> list[str]:
    point = f"{'smallest' if failure.smallest else 'smallest found'} at {spell_point(failure.values)}"
    return [point, *([f"fails where {failure.rule}"] if failure.rule else [])]


def entries(result: CaseResult) -> Iterator[Entry]:
    """The case's problems, findings and gaps."""
    for problem in result.problems:
        yield _entry(result, problem, *of_problem(result, problem))
    failures = result.failures
    for at, finding in enumerate(result.findings):
        properties = finding.model_dump(mode="json", exclude_none=True, exclude={"message", "file", "other", "used_at"})
        if result.launch:
            properties["launch"] = result.launch.model_dump(exclude_none=True)
        if failures:
            properties["search"] = failures[at].model_dump(exclude_none=True, exclude={"finding", "request"})
        yield replace(
            _entry(result, finding, of_finding(result, finding), finding.message),
            details=list(words.details(finding, result.launch)),
            context=_searched(failures[at]) if failures else (),
            properties=properties,
        )
    for point in result.search.invalid if result.search else ():
        yield _entry(result, point.errors[0], *of_problem(result, point.errors[0]))
    for gap in result.not_checked:
        yield _entry(result, gap, of(result, gap, gap.node), gap.reason)
