"""The shadow of the screening build: what it watches, and where. `screen.cl` is the other half.

cells:  a bit for each site | each buffer's cells | a byte for each granule of those that start partly unset | spills

A buffer has a word for each granule if work-items may meet in it and one may write, and else at most a byte.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from app.checker.abi.sites import Access, SiteTable, Watched
from app.checker.ast import Kind, Unit, Variable
from app.checker.options import CheckOptions
from schemas.plan import Buffer, Launch, LocalArgument
from schemas.tensor import ceil_div

CELL_BYTES = 4
OWNER_SHIFT = 5
# So many can be told apart in a cell.
MOST_ITEMS = 2 ** (8 * CELL_BYTES - OWNER_SHIFT)
# In place of where a region's bytes of unset granules start.
ALL_UNSET = 1
# Beside an object's kinds of access: each work-item has its own bytes of it.
OWNED = 64
_ALIGNMENT = 128


def regions(unit: Unit) -> list[Variable]:
    """The objects that work-items share, in the order of their hidden arguments."""
    given = [each for each in unit.kernel.parameters if each.type.form == "pointer" or each.type.is_image]
    declared = (node.variable for node in unit.kernel.body.walk() if node.kind is Kind.DECLARATION)
    return [*given, *(each for each in declared if each is not None and each.type.space == "local")]


def declarations(unit: Unit) -> list[str]:
    """The hidden parameters that follow all the others."""
    own = (f"const ulong2 __fp_region{number}" for number in range(len(regions(unit))))
    return ["__local uint *__fp_tile", "const uint __fp_tile_words", "const ulong __fp_spilled", *own]


def opening(unit: Unit) -> list[str]:
    kept = (f"__fp_c->regions[{number}] = __fp_region{number};" for number in range(len(regions(unit))))
    return [*kept, "__fp_open(__fp_c, __fp_cells, __fp_tile, __fp_tile_words, __fp_spilled);"]


def watched(table: SiteTable, options: CheckOptions) -> dict[int, Watched]:
    """By id. Parameters that are given one buffer share its cells, and so must agree."""
    found = dict(table.watched)
    for names in options.shared:
        ids = [number for parameter, number in table.arguments.items() if parameter.name in names]
        if own := [found[number] for number in ids if number in found]:
            kinds = Access(sum(bit for bit in Access if any(bit in each.kinds for each in own)))
            found |= dict.fromkeys(ids, Watched(min(each.granule for each in own), kinds, own[0].is_owned))
    return found


def enumerators(table: SiteTable, options: CheckOptions) -> dict[str, int]:
    """What is known of each object only once all its accesses have been rewritten."""
    found, words, each_watched = dict[str, int](), 0, watched(table, options)
    for number in sorted({*each_watched, *table.first_words}):
        each, size = each_watched.get(number, Watched()), table.object(number).size or 0
        own = ceil_div(size, each.granule * 8 * CELL_BYTES) if number in table.first_words and each.kinds else 0
        found |= {
            f"shift{number}": each.granule.bit_length() - 1,
            f"kinds{number}": int(each.kinds) | OWNED * each.is_owned,
        }
        found |= {f"first{number}": words, f"words{number}": own}
        words += own
    return found | {"PRIVATE_WORDS": words or 1}


@dataclass(frozen=True)
class BufferCells:
    """The cells of one buffer, as one parameter or all that share it see them. For an image, a granule is a pixel."""

    buffer: Buffer
    granule: int
    count: int
    start: int
    # 0 where nothing need be kept.
    cell_bytes: int
    # 0 if it is initialised, ALL_UNSET, or where its bytes of unset granules start.
    unset: int


class ScreenLayout:
    """Where the shadow of one launch lies."""

    def __init__(self, unit: Unit, table: SiteTable, options: CheckOptions, launch: Launch) -> None:
        self._unit, self._table, self._options, self._launch = unit, table, options, launch
        self._watched = watched(table, options)
        self.site_bytes = self.nbytes = ceil_div(len(table.sites) or 1, 8 * _ALIGNMENT) * _ALIGNMENT
        self.buffers: list[BufferCells] = []
        # By object: where its cells start, and its `unset`.
        self._places: dict[Variable, tuple[int, int]] = {}
        self.local_bytes = 0
        for variable in regions(unit):
            given = launch.arguments.get(variable.name) if variable in table.arguments else None
            if (each := self._of(variable)) and (isinstance(given, LocalArgument) or given is None):
                nbytes = given.nbytes if isinstance(given, LocalArgument) else variable.type.size
                self._places[variable] = self.local_bytes, 0
                self.local_bytes += ceil_div(ceil_div(nbytes, each.granule), 4) * 4 * CELL_BYTES
        self._spilled = 0

    def _of(self, variable: Variable) -> Watched | None:
        return self._watched.get(self._table.watched_ids.get(variable, 0))

    def _take(self, nbytes: int) -> int:
        start, self.nbytes = self.nbytes, self.nbytes + ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT
        return start

    def place(self, buffers: Mapping[str, Buffer], initialised: Mapping[str, bool | None]) -> None:
        """`initialised` has None for a buffer that is so in part."""
        shared: dict[frozenset[str], BufferCells] = {}
        for parameter, number in self._table.arguments.items():
            given, each = self._launch.buffers.get(parameter.name), self._watched.get(number)
            if given is None or each is None:
                continue
            names = self._options.sharing(parameter.name)
            if names not in shared:
                shared[names] = self._cells(buffers[given.buffer], each, initialised[given.buffer])
            self._places[parameter] = shared[names].start, shared[names].unset
        self.buffers = list(shared.values())
        if self._options.spills:
            self._spilled = self._take(self._launch.range.most_groups * self.local_bytes)

    def _cells(self, buffer: Buffer, each: Watched, is_initialised: bool | None) -> BufferCells:
        granule = 1 if buffer.image else each.granule
        count = buffer.size // buffer.image.channels if buffer.image else ceil_div(buffer.nbytes, granule)
        is_needed = self._options.keeps_coverage or (each.kinds.writes and not is_initialised)
        cell_bytes = CELL_BYTES if each.has_words else int(is_needed)
        start = self._take(count * cell_bytes)
        unset = self._take(count) if is_initialised is None else 0 if is_initialised else ALL_UNSET
        return BufferCells(buffer, granule, count, start, cell_bytes, unset)

    def arguments(self) -> list[object]:
        """For `declarations`."""
        tile = CELL_BYTES if self._options.spills else self.local_bytes or CELL_BYTES
        places = (struct.pack("2Q", *self._places.get(variable, (0, 0))) for variable in regions(self._unit))
        return [tile, struct.pack("I", self.local_bytes // CELL_BYTES), struct.pack("Q", self._spilled), *places]
