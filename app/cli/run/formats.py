"""The formats of `fencepost run`'s report: text, JSON, SARIF, JUnit and HTML."""

import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from app.cli.check.cases import FAULTS
from app.cli.report import html, junit, sarif, words
from app.cli.report.baseline import notices, notices_text
from app.cli.report.entries import Entry
from app.cli.report.text import TextStyle
from app.cli.report.words import inert
from app.cli.run.entries import launches
from schemas.capture import RunReport
from schemas.diagnostics import Coverage

_SIGNALS = {128 + each: f" ({each.name})" for each in signal.Signals}


@dataclass(frozen=True)
class Outcome:
    """A finished run, with the entries of its findings and gaps."""

    report: RunReport
    findings: Sequence[Entry]
    gaps: Sequence[Entry]
    # The exit code that the checks call for, whatever the program's.
    code: int
    warnings_fail: bool
    maps: Sequence[Coverage]


def _table(report: RunReport) -> Iterator[str]:
    """With each kernel's kinds of finding, and the most launches that had one site of the kind."""
    rows = [["kernel", "launches", "checked", "kernel ms", "findings"]]
    for kernel in report.kernels:
        own = [each for each in report.findings if each.kernel == kernel.name]
        kinds = {each.kind: max(other.launches for other in own if other.kind == each.kind) for each in own}
        found = ", ".join(f"{kind} in {launches(count)}" if count else kind for kind, count in kinds.items())
        rows.append(
            [inert(kernel.name), f"{kernel.launches:,}", f"{kernel.checked:,}", f"{kernel.kernel_ms:,.3f}", found]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *numbers, found in rows if report.kernels else ():
        cells = (number.rjust(width) for number, width in zip(numbers, widths[1:], strict=False))
        yield f"{'  '.join([name.ljust(widths[0]), *cells, found]).rstrip()}\n"


def _status_line(outcome: Outcome) -> str:
    report = outcome.report
    verdict = words.verdict(report.status, report.findings, report.not_checked, outcome.code == FAULTS)
    facts = [f"{report.launches.checked:,} of {launches(report.launches.seen)} checked", f"checks: {report.checks}"]
    facts += [f"device: {name}" for name in report.devices]
    return inert(f"{verdict} ({', '.join(facts)})" + f"; {_failure(report)}" * bool(report.exit_code))


def _failure(report: RunReport) -> str:
    return f"the program exited with {report.exit_code}{_SIGNALS.get(report.exit_code, '')}"


def ending_text(style: TextStyle, outcome: Outcome) -> str:
    table, baseline = "".join(_table(outcome.report)), notices_text(outcome.report.baseline)
    return f"{style.entries(outcome.gaps)}{table}{baseline}fencepost: {_status_line(outcome)}\n"


def _text(outcome: Outcome) -> str:
    return TextStyle().entries(outcome.findings) + ending_text(TextStyle(), outcome)


def _json(outcome: Outcome) -> bytes:
    return outcome.report.model_dump_json(exclude_none=True).encode() + b"\n"


def _sarif(outcome: Outcome) -> bytes:
    report, entries = outcome.report, [*outcome.findings, *outcome.gaps]
    return sarif.log(entries, list(notices(report.baseline)), not report.exit_code, report.exit_code or outcome.code)


def _html(outcome: Outcome) -> bytes:
    report = outcome.report
    facts = {"checked": f"{report.launches.checked:,} of {launches(report.launches.seen)}", "checks": report.checks}
    section = html.Section(
        title=inert(shlex.join(report.command)),
        status=report.status,
        facts=facts | ({"device": ", ".join(report.devices)} if report.devices else {}),
        entries=[*outcome.findings, *outcome.gaps],
        buffers=outcome.maps,
        texts={"Kernels": "".join(_table(report))},
    )
    said = [*([_failure(report)] if report.exit_code else []), *notices(report.baseline)]
    return html.page("fencepost run", _status_line(outcome), [section], said, _text(outcome))


def _junit_test(outcome: Outcome, title: str, kernel: str | None, seconds: float) -> Element:
    """For one kernel, or with None for the program itself and whatever belongs to no kernel that ran."""
    names = {each.name for each in outcome.report.kernels}

    def own(entries: Sequence[Entry], kernels: Iterator[str | None]) -> list[Entry]:
        return [
            each for each, name in zip(entries, kernels, strict=True) if (name if name in names else None) == kernel
        ]

    findings = own(outcome.findings, (each.kernel for each in outcome.report.findings))
    gaps = own(outcome.gaps, (each.kernel for each in outcome.report.not_checked))
    said = TextStyle().entries([*findings, *gaps])
    test = Element("testcase", name=inert(kernel or "the program"), classname=title, time=f"{seconds:.3f}")
    failing = [each for each in findings if each.severity in ("error", *["warning"] * outcome.warnings_fail)]
    gaps = [each for each in gaps if each.severity != "ignored"]
    if kernel is None and outcome.report.exit_code:
        SubElement(test, "error", type="exit_code", message=f"it exited with {outcome.report.exit_code}").text = said
    elif failing or gaps:
        kind, message = ("faults", failing[0].message) if failing else ("incomplete", gaps[0].message)
        SubElement(test, "failure", type=kind, message=inert(message)).text = said
    elif said:
        SubElement(test, "system-out").text = said
    return test


def _junit(outcome: Outcome) -> bytes:
    title, kernels = inert(shlex.join(outcome.report.command)), outcome.report.kernels
    tests = [_junit_test(outcome, title, each.name, each.kernel_ms / 1000) for each in kernels]
    tests.append(_junit_test(outcome, title, None, 0))
    totals = {
        "tests": str(len(tests)),
        "failures": str(sum(test.find("failure") is not None for test in tests)),
        "errors": str(sum(test.find("error") is not None for test in tests)),
        "skipped": "0",
        "time": f"{sum(each.kernel_ms for each in kernels) / 1000:.3f}",
    }
    root = Element("testsuites", {"name": "fencepost", **totals})
    SubElement(root, "testsuite", {"name": title, **totals}).extend(tests)
    return junit.document(root, outcome.report.baseline)


DOCUMENTS: dict[str, Callable[[Outcome], bytes]] = {
    "text": lambda outcome: _text(outcome).encode(),
    "json": _json,
    "sarif": _sarif,
    "junit": _junit,
    "html": _html,
}
