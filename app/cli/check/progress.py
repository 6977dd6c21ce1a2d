"""Shows on stderr which file is being checked, and how far a search has come."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator

from rich.cells import set_cell_size

from app.cli.report.words import inert
from schemas.search import SearchProgress, spell_point

_REDRAW_S, _NEW_LINE_S = 0.1, 5


class Progress:
    """One rewritten line on a terminal. Elsewhere, a line a file unless the report streams, and some for a search."""

    def __init__(self, total: int, report_streams: bool) -> None:
        self._total, self._report_streams = total, report_streams
        self._in_place, self._is_drawn = sys.stderr.isatty(), False
        self._file, self._due = "", 0.0

    def show(self, number: int, name: str) -> None:
        self._file, self._due = f"[{number}/{self._total}] " * (self._total > 1) + inert(name), 0
        if self._total > 1 and (self._in_place or not self._report_streams):
            self._write(self._file)

    def searching(self, progress: SearchProgress) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + (_REDRAW_S if self._in_place else _NEW_LINE_S)
            counts = f"{progress.launches:,} of {progress.max_launches:,} launches, {progress.proved:,} proved"
            point = inert(spell_point(progress.values))
            self._write(f"{self._file}: {progress.stage}: {counts}, {progress.found:,} found; at {point}")

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        self.clear()
        yield
        if self._in_place and self._total > 1:
            self._write(self._file)

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _write(self, line: str) -> None:
        if self._in_place:
            # A line that wraps cannot be taken back.
            line, self._is_drawn = (
                f"\r\x1b[K{set_cell_size(line, shutil.get_terminal_size().columns - 1).rstrip()}",
                True,
            )
        print(line, end="" if self._in_place else "\n", file=sys.stderr, flush=True)
