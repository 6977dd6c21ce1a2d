"""`check_launches`: runs compiled launches on a backend, and reports what they did wrong."""

import contextlib
from dataclasses import dataclass, replace

from app.checker.abi.records import Fault, Flag, Mark, Record
from app.checker.compile import Variant
from app.checker.launch.backend import Memory, Observer
from app.checker.launch.compiled import CompiledLaunch
from app.checker.launch.report import LaunchReport
from app.checker.launch.run import ALARMS, Executable, Run, limits_met
from app.checker.launch.screen_pass import ScreenPass
from app.checker.launch.shadow_pass import ShadowPass
from app.checker.report import findings
from app.checker.report.launch import dependence_on_group_size
from schemas.diagnostics import Finding
from schemas.reply import LaunchSizes


@dataclass(frozen=True)
class RunSettings:
    """How often launches run, and how much is said of them."""

    repeat: int = 1
    # Otherwise bound launches count as one, gaps and all: an event takes as long as a small kernel.
    times_each: bool = True
    # Under `full`: whether these launches are their buffers' whole life, so that what they left untouched is reported.
    coverage: bool = True
    # Without `coverage`: whether a launch that needs the exact shadow still gives its buffers' maps.
    maps: bool = False


def check_launches(
    executable: Executable,
    memory: Memory,
    settings: RunSettings = RunSettings(),
    observer: Observer = Observer(),  # noqa: B008
) -> LaunchReport:
    """Runs the launches on the backend that they were compiled for, and leaves their results in `memory`.

    A fault takes a second run to explain, and so does a race, each after `memory.restore()`. Raises a Refusal if
    a kernel does not run.
    """
    if executable.is_screened:
        return _check_screened(executable, memory, settings, observer)
    with contextlib.closing(Run(executable, memory, observer)) as run:
        if executable.has_shadow:
            return _completed(run, ShadowPass(run, settings.coverage, settings.maps).check(settings.repeat))
        return _completed(run, _check_without_shadow(run, settings))


def _screen(
    executable: Executable, memory: Memory, settings: RunSettings, observer: Observer
) -> tuple[LaunchReport | None, float | None]:
    """The report, if nothing is suspect; and the kernel's time, unless its shadow does not fit."""
    with contextlib.closing(Run(executable, memory, observer)) as run:
        if not (screen := ScreenPass(run, settings.coverage)).fits:
            return None, None
        report = screen.check(settings.repeat)
        return report and _completed(run, report), run.medians_ms()[0]


def _check_screened(executable: Executable, memory: Memory, settings: RunSettings, observer: Observer) -> LaunchReport:
    report, screened_ms = _screen(executable, memory, settings, observer)
    if report is not None:
        return report
    observer.phase("build")
    if not (exact := executable.exact).contained and executable.contained:
        return LaunchReport(not_checked=exact.not_checked)
    observer.phase("run")
    report = check_launches(exact, memory, settings, observer)
    if screened_ms is None:
        return report
    errors = {finding.kind for finding in report.findings if finding.severity == "error"}
    if not settings.coverage and errors - {"uninitialized_read"} == {"data_race"}:
        # A program goes on with the result. Many a race is harmless in lock step, which the exact build disturbs.
        _screen(executable, memory, settings, observer)
    # As under `bounds`, the time is of the passes that it took to find a launch clean, or to see that it is not.
    total_ms = screened_ms + (0 if errors else report.kernel_ms)
    return replace(report, kernel_ms=total_ms, device_ms=total_ms, launch_ms=[total_ms])


def _completed(run: Run, report: LaunchReport) -> LaunchReport:
    """With what every level of checks says of a run that has ended."""
    executable, found, sizes = run.executable, list(report.findings), None
    notes = [*report.not_checked, *executable.not_checked]
    for position, mark in run.marks.items():
        launch, local_size = executable.launches[position], run.range_of(position).local_size
        if executable.checks != "off" and mark.sub_group_size == 1 < min(launch.lanes or 1, mark.local_size[0]):
            # What it did then says nothing of the kernel as it was written.
            notes.append(
                note := launch.note(f"the driver ran the checked kernel in sub-groups of 1, not {launch.lanes}")
            )
            found = [each for each in found if (each.kernel, each.node) != (note.kernel, note.node)]
        found += of_whole_launch(launch, mark) if executable.checks != "off" else []
        if launch.stage is None and local_size is not None:
            sub_group_size = mark.sub_group_size or launch.launch.sub_group_size
            sizes = LaunchSizes(local_size=list(local_size), sub_group_size=sub_group_size)
    kernel_ms, device_ms, launch_ms = run.medians_ms()
    return replace(
        report,
        findings=[*found, *(run.integrity.findings if run.integrity else ())],
        not_checked=list(dict.fromkeys(notes)),
        contained=report.contained and executable.contained,
        sizes=sizes,
        printed=run.printed,
        kernel_ms=kernel_ms,
        device_ms=device_ms,
        launch_ms=launch_ms,
    )


def of_whole_launch(launch: CompiledLaunch, mark: Mark) -> list[Finding]:
    """The findings that no record gives."""
    finding = dependence_on_group_size(launch.symbolizer(mark)) if launch.has_free_size and mark.ran else None
    return [finding] if finding else []


def explain(launch: CompiledLaunch, mark: Mark, records: list[Record]) -> LaunchReport:
    """What one pass with `Variant.EXPLAIN` found."""
    explained, gaps = findings.explain(launch.symbolizer(mark, Variant.EXPLAIN), records)
    contained = not any(record.fault == Fault.UNTRACED for record in records)
    return LaunchReport(explained, [*gaps, *limits_met(launch, mark.flags)], contained)


def _check_without_shadow(run: Run, settings: RunSettings) -> LaunchReport:
    """Once for each repeat with checks that only raise a flag, and again to explain if one was raised."""
    faulted = {position for _ in range(settings.repeat) for position in run.first_pass(settings.times_each)}
    if not faulted:
        return LaunchReport()
    run.build(Variant.EXPLAIN, [run.launches[position] for position in faulted])
    run.restore()
    parts = []
    for position, launch in enumerate(run.launches):
        if position in faulted:
            _, mark, records = run.record(position, Variant.EXPLAIN, run.hidden(position))
            parts.append(explain(launch, mark, records))
            differs = not records and Flag.HELD not in mark.flags
        else:
            differs = bool(run.run_one(position, Variant.FIRST, run.hidden(position))[1].flags & ALARMS)
        if differs:
            reason = "a fault was seen in one run but not in the next, from the same inputs; the kernel may have a race"
            parts.append(LaunchReport(not_checked=[launch.note(reason)], contained=False))
    return LaunchReport(
        [finding for part in parts for finding in part.findings],
        [note for part in parts for note in part.not_checked],
        all(part.contained for part in parts),
    )
