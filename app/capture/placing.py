"""Moves a finding's places from the checker's names for a kernel's texts to the user's files."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TypeVar

from app import files, fingerprints
from app.capture import stacks
from app.capture.devices import Kernel
from app.capture.source_files import SourceFiles
from app.files import FileLocation, Located
from schemas.capture import Frame, RunFinding
from schemas.diagnostics import CallPath, Finding, MacroUse, Physical, digest

Item = TypeVar("Item", bound=Located)


def _key(item: Located) -> Hashable:
    return item.file, item.line, getattr(item, "column", None), item.physical


def _shifted(sentence: str, shift: int) -> str:
    """With the lines that it names in the finding's own source, counted as in the file that holds that source."""
    return re.sub(r"(?<=\bline )\d+\b(?! of )", lambda line: str(int(line[0]) + shift), sentence)


class Placer:
    """Finds the places of one finding or gap, in a kernel that `frames` enqueued, and remembers them."""

    def __init__(self, source_files: SourceFiles, kernel: Kernel, frames: Sequence[Frame]) -> None:
        self._source_files, self._kernel, self._frames = source_files, kernel, frames
        self._places: dict[Hashable, FileLocation] = {}

    def place_of(self, moved: Located) -> FileLocation | None:
        return self._places.get(_key(moved))

    def moved(self, item: Item) -> Item:
        """With the file on disk in place of the checker's name for it, if there is one."""
        stands = item.physical or item
        if stands.file is None or stands.line is None:
            return item
        if isinstance(item, MacroUse) and item.file == "options":
            self._places[_key(item)] = FileLocation(Path("<options>"), is_generated=True)
            return item
        column, update = getattr(item, "column", None), dict[str, object]()
        place = self._source_files.locate(self._kernel, stands.file, stands.line, column, self._frames)
        if not place.is_generated:
            update = {"file": files.shown(place.path), "line": place.line}
            update |= {"column": place.column} if column else {}
        if item.physical:
            on_disk = Physical(file=files.shown(place.path), line=place.line or 0)
            update["physical"] = item.physical if place.is_generated else on_disk
            name = None if item.file == stands.file else item.file
            place = files.presumed(place, name, item.line)
            update |= {"line": item.line} | ({"file": files.shown(place.path)} if name else {})
        moved: Item = item.model_copy(update=update)  # type: ignore[assignment]
        self._places[_key(moved)] = place
        return moved

    def call(self, call: CallPath) -> CallPath:
        return call.model_copy(update={"path": [self.moved(site) for site in call.path]})

    def finding(self, finding: RunFinding) -> RunFinding:
        """With every place that it names moved."""
        whole = self.moved(finding)
        if shift := (whole.line or 0) - (finding.line or 0):
            whole.message, whole.hint = _shifted(whole.message, shift), whole.hint and _shifted(whole.hint, shift)
        whole.other = whole.other and self.moved(whole.other)
        whole.others = whole.others and [self.moved(each) for each in whole.others]
        whole.used_at = whole.used_at and self.moved(whole.used_at)
        whole.macros = whole.macros and [self.moved(each) for each in whole.macros]
        whole.calls = whole.calls and [self.call(each) for each in whole.calls]
        return whole


def host_place(frames: Sequence[Frame]) -> FileLocation | None:
    frame = stacks.innermost(frames)
    return files.locate_line(Path(frame.file or ""), frame.line or 0) if frame else None


def host_fingerprint(finding: Finding, function: str, frames: Sequence[Frame]) -> str:
    """Of a mistake in a call of this OpenCL function. It is made from the text of each frame's call."""
    parts: list[object] = [finding.kind, finding.kernel, function]
    for frame in frames:
        text = files.locate_line(Path(frame.file or ""), 1).text
        parts += [frame.function, text and frame.line and fingerprints.call_at(text, frame.line, function)]
        function = frame.function or function
    return digest(*parts)
