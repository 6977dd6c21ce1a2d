"""The entries of `fencepost run`'s report, with what the host did."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from app.capture import stacks
from app.capture.collector import PlacedFinding, PlacedGap
from app.cli.report import words
from app.cli.report.entries import Entry
from app.cli.report.words import counted, spell_ids
from app.files import FileLocation, Located
from schemas.capture import FirstLaunch, Frame, LaunchArgument, RunFinding
from schemas.diagnostics import Coverage

NOWHERE = FileLocation(Path("fencepost"), is_generated=True)
_MOST_FRAMES = 4
_MOST_ARGUMENTS = 16
_OF_THE_HOST = ("read_of_write_only", "mapped_buffer")


def launches(count: int) -> str:
    return counted(count, "launch", "launches")


def _callers(frames: Sequence[Frame]) -> str:
    """From the user's own code outwards, if that can be told."""
    own = stacks.own_frames(frames)
    shown = frames[frames.index(own[0]) :] if own else frames
    return ", from ".join(map(str, shown[:_MOST_FRAMES]))


def _argument(given: LaunchArgument) -> str:
    if given.bytes is not None:
        return f"{given.name}: {counted(given.bytes, 'byte')}"
    return given.name if given.value is None else f"{given.name} = {str(given.value)[:40]}"


def _launch(kernel: str | None, launch: FirstLaunch) -> str:
    arguments = [*map(_argument, launch.args[:_MOST_ARGUMENTS]), *["..."] * (len(launch.args) > _MOST_ARGUMENTS)]
    groups = f" in groups of {spell_ids(launch.local_size)}" if launch.local_size else ""
    offset = f" from {spell_ids(launch.global_offset)}" if launch.global_offset else ""
    size = f"{spell_ids(launch.global_size)} work-items{offset}{groups}"
    return f"in launch {launch.number}: {kernel or 'a kernel'}({', '.join(arguments)}), {size}"


def _context(finding: RunFinding) -> Iterator[str]:
    if finding.first_launch:
        yield _launch(finding.kernel, finding.first_launch)
    if finding.host_stack:
        yield f"{'enqueued' if finding.first_launch else 'called'} by {_callers(finding.host_stack)}"
    if finding.allocated_at:
        yield f"{finding.buffer or 'the memory'} was allocated by {_callers(finding.allocated_at)}"
    if finding.saved:
        caveat = ", though a request cannot show this mistake of the host's" * (finding.kind in _OF_THE_HOST)
        caveat = caveat or ", though arguments that share memory have a buffer each there" * bool(finding.saved_apart)
        yield f"saved as {finding.saved}{caveat}"


def _fallback(frames: Sequence[Frame], program: str) -> FileLocation:
    """A source that is in no file is placed where it was enqueued."""
    frame = stacks.innermost(frames)
    return FileLocation(Path(frame.file or ""), frame.line) if frame else FileLocation(Path(program))


def of_finding(placed: PlacedFinding, program: str) -> Entry:
    def locate(item: Located) -> FileLocation:
        return (placed.placer and placed.placer.place_of(item)) or NOWHERE

    finding = placed.finding
    return Entry(
        subject=finding,
        message=finding.message,
        place=placed.place or NOWHERE,
        fallback=_fallback(finding.host_stack, program),
        locate=locate,
        details=list(words.details(finding)),
        context=list(_context(finding)),
        stack=finding.host_stack,
        properties=finding.model_dump(mode="json", exclude_none=True, exclude={"message", "file"}),
    )


def maps(findings: Sequence[PlacedFinding]) -> list[Coverage]:
    """The maps of each launch that first had a finding, named after that launch."""
    found = {}
    for each in findings:
        if each.maps and (launch := each.finding.first_launch):
            suffix = f" in launch {launch.number} ({each.finding.kernel})"
            found[launch.number] = [own.model_copy(update={"name": own.name + suffix}) for own in each.maps]
    return [each for own in found.values() for each in own]


def of_gap(gap: PlacedGap, program: str) -> Entry:
    message = gap.note.reason + (f" ({launches(gap.launches)})" if gap.launches else "")
    return Entry(gap.note, message, gap.place or NOWHERE, _fallback(gap.note.host_stack, program), lambda _: NOWHERE)
