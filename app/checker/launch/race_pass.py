"""The race pass: runs launches again, to find the sites that meet in each granule with a race. See `races.cl`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.checker.abi.records import Fault, Flag, Record
from app.checker.abi.shadow import WORD_BYTES, ShadowLayout, Storage
from app.checker.abi.sites import SiteTable
from app.checker.compile import Variant
from app.checker.launch.backend import Handle
from app.checker.launch.compiled import CompiledLaunch
from app.checker.launch.run import Run, limits_met
from schemas.diagnostics import NotChecked
from schemas.tensor import ceil_div
from schemas.values import Array

_COLUMN_WORDS = 3
_ROWS_WORDS = 2**24
_MOST_RUNS = 4


class RacePass:
    """Traces races to their sites, since a 64-bit shadow cell cannot hold two source locations."""

    def __init__(self, run: Run, cells: Handle, tables: Sequence[Handle], layouts: Sequence[ShadowLayout]) -> None:
        """`cells` and `layouts` are as the first run left them."""
        self._run, self._cells, self._tables, self._layouts = run, cells, tables, layouts
        self._backend = run.backend
        self.not_checked: list[NotChecked] = []
        for launch, layout in zip(run.launches, layouts, strict=True):
            _give_columns(launch.table, layout)
        self._row_words = _COLUMN_WORDS * max(int(layout.header["columns"][0]) for layout in layouts)
        self._found: list[list[Record]] = [[] for _ in layouts]

    def trace(self, in_global: Sequence[Array], in_local: Sequence[Array], raced: CompiledLaunch) -> list[list[Record]]:
        """Takes the marked cells' numbers and the first launch that raced, and gives each launch's records of races."""
        run = self._run
        global_keys, local_keys = np.concatenate([np.empty(0, np.int64), *in_global]), np.concatenate(in_local)
        keys = np.concatenate([global_keys, local_keys]).astype(np.uint64)
        runs = min(ceil_div(keys.size * (self._row_words + 2), _ROWS_WORDS), keys.size)
        run.build(Variant.TRACE, run.launches)
        bounds = np.cumsum([0, *(each.size for each in (*in_global, *in_local))])
        ends = np.unique(np.clip(np.concatenate([bounds, bounds - 1]), 0, keys.size - 1))
        traced, came_again = 0, np.zeros(keys.size, bool)
        for number in range(runs if runs <= _MOST_RUNS else 1):
            # Each run takes an even sample, and the first has both ends, for the finding's indices.
            share = np.arange(number, keys.size, runs)
            if not number:
                share = np.sort(np.concatenate([share, ends[ends % runs != 0]]))
            if (again := self._run_once(keys[share], int(np.searchsorted(share, global_keys.size)))) is not None:
                came_again[share] |= again
                traced += len(range(number, keys.size, runs))
        harmful = any(record.fault == Fault.RACE for found in self._found for record in found)
        if traced < keys.size:
            reason = f"{keys.size:,} places in memory have a race, and the lines were traced for {traced:,} of them"
            self.not_checked.append(raced.note(reason))
        elif not (harmful or came_again.all()):
            reason = "a race was seen in one run but not in the next, from the same inputs, so its lines are not known"
            self.not_checked.append(raced.note(reason))
        return self._found

    def _run_once(self, keys: Array, global_keys: int) -> Array | None:
        """Says for each key whether its race came again. None if the device has no room to find out."""
        traits, slot_words = self._backend.device.traits, max((keys.size - global_keys) * self._row_words, 1)
        spare = min(traits.max_buffer_bytes, traits.global_memory_bytes // 4) // WORD_BYTES - _ROWS_WORDS
        # Each slot has rows of its own, so there are only as many as the groups that run at once turn out to need.
        most = min(int(self._layouts[0].header["slots"][0]), max(max(spare, _ROWS_WORDS) // slot_words, 1))
        slots = min(most, max(_ROWS_WORDS // slot_words, traits.compute_units))
        while (came_again := self._run_in(slots, keys, global_keys)) is None and slots < most:
            slots = min(4 * slots, most)
        return came_again

    def _run_in(self, slots: int, keys: Array, global_keys: int) -> Array | None:
        """None if more groups ran at once than there are slots."""
        run, local_keys = self._run, keys.size - global_keys
        words = 2 * keys.size + (global_keys + slots * local_keys) * self._row_words
        rows, came_again, marks = run.allocate(words * WORD_BYTES), np.zeros(keys.size, bool), np.empty_like(keys)
        traced = []
        run.restore()
        for position, (on_device, layout) in enumerate(zip(self._tables, self._layouts, strict=True)):
            table = layout.array.copy()
            for name, value in (("keys", keys.size), ("global_keys", global_keys), ("slots", slots)):
                table["header"][name] = value
            self._backend.write(on_device, table)
            self._backend.clear(rows, words * WORD_BYTES)
            self._backend.write(rows, keys)
            hidden = replace(run.hidden(position), layouts=on_device, cells=self._cells, rows=rows)
            _, mark, found = run.record(position, Variant.TRACE, hidden)
            traced.append((mark.flags, found))
            self._backend.read(marks, rows, keys.nbytes)
            came_again |= marks != 0
        run.release(rows)
        if any(Flag.OUT_OF_SLOTS in flags for flags, _ in traced):
            return None
        for launch, races, (flags, found) in zip(run.launches, self._found, traced, strict=True):
            if not launch.prepared.needs_log:
                races += [each for each in found if each.fault in (Fault.RACE, Fault.SAME_STORE)]
            self.not_checked += limits_met(launch, flags)
        return came_again


def _give_columns(table: SiteTable, layout: ShadowLayout) -> None:
    """Sites that one macro made share a column, if they do the same."""
    columns: dict[object, int] = {}
    for site in np.flatnonzero(layout.sites["seen"] & (Storage.GLOBAL | Storage.LOCAL)).tolist():
        place = (table.sites[site].at, table.shadowed[site].access)
        if place not in columns:
            layout.sites["of_column"][len(columns)] = site
            columns[place] = len(columns) + 1
        layout.sites["column"][site] = columns[place]
    layout.header["columns"] = len(columns)
