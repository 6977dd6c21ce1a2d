"""Writes entries as a compiler does: location, severity, message, source line and caret."""

from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from app.cli.report.entries import Entry
from app.cli.report.words import counted, inert
from app.files import FileLocation

_TAB = 4
# A longer line, such as a generator writes, is cut to this many characters around the caret.
_WIDEST = 200
_MOST_FLOWS = 8
_STYLES = {"error": "1;31", "warning": "1;35", "ignored": "1;36", "note": "1;36", "place": "1", "caret": "1;32"}


def _cells(text: str) -> str:
    """Expands tabs by display width, so that the caret lines up on any terminal."""
    first, *rest = inert(text, keep="\t").split("\t")
    for piece in rest:
        first += " " * (_TAB - cell_len(first) % _TAB) + piece
    return first


class TextStyle:
    """The text format of entries, with or without colour."""

    def __init__(self, colour: bool = False) -> None:
        self._colour = colour

    def entries(self, entries: Iterable[Entry]) -> str:
        return "".join(part for entry in entries for part in self._entry(entry))

    def _entry(self, entry: Entry) -> Iterator[str]:
        yield self.line(entry.place, entry.severity, entry.message, entry.kind)
        yield from (f"      = {inert(detail)}\n" for detail in (*entry.details, *entry.context))
        yield from (self.line(note.place, "note", note.message) for note in entry.macros())
        flows = list(entry.flows())
        for flow in flows[:_MOST_FLOWS]:
            for depth, call in enumerate(reversed(flow.calls)):
                said = f"inside {call.message}" if depth else f"through {call.message}: {flow.share}"
                yield self.line(call.place, "note", said)
        if left := flows[_MOST_FLOWS:]:
            yield f"      = and through {counted(len(left), 'more path')} of calls, which --format json lists\n"
        yield from (self.line(note.place, "note", note.message) for note in entry.other())

    def line(self, place: FileLocation, severity: str, message: str, kind: str | None = None) -> str:
        """A message, with the source line that it is about."""
        # A driver's log has several lines, none of which may pass for the start of an entry.
        message = inert(message, keep="\n").replace("\n", "\n      = ") + (f" [{kind}]" if kind else "")
        head = f"{self._styled(inert(f'{place}:'), 'place')} {self._styled(f'{severity}:', severity)} {message}"
        return "".join(f"{line}\n" for line in (head, *self._quoted(place)))

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour else text

    def _quoted(self, place: FileLocation) -> Iterator[str]:
        if not place.source_line:
            return
        column, gutter = (place.column or 1) - 1, f"{place.line:5}"
        start = max(column - _WIDEST // 2, 0) if len(place.source_line) > _WIDEST else 0
        lead, tail = "..." * (start > 0), "..." * (len(place.source_line) > start + _WIDEST)
        yield f"{gutter} | {_cells(lead + place.source_line[start : start + _WIDEST] + tail)}".rstrip()
        if place.column:
            indent = cell_len(_cells(lead + place.source_line[start:column]))
            yield f"{' ' * len(gutter)} | {' ' * indent}{self._styled('^', 'caret')}"
