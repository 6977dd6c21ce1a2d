"""Lays out a plan's shadow memory, and the table that tells a kernel where it is. `cells.cl` is the other half.

cells:  each buffer's | each view's | for each launch, one for each granule of local memory, to mark races in | slots
slot:   its group, and how many work-items use it | how many copies are listed | the list | a group's local memory
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag

import numpy as np

from app.checker.abi import padding
from app.checker.abi.sites import FIRST_OBJECT, SiteTable
from app.checker.ast import Type
from schemas.plan import Buffer, BufferArgument, Launch, LocalArgument
from schemas.tensor import ceil_div

WORD_BYTES = 8
PIXEL_BYTES = 4
MOST_COPIES = 512
# A granule's value has to fit in half a word.
_LARGEST_GRANULE = 4
_COPY_WORDS = 7
_SLOTS_BYTES = 2**28

_HEADER = np.dtype(
    [
        (name, np.uint64)
        for name in (
            *("launch", "launch_bits"),
            *("local_races", "first_slot", "slots", "slot_words", "local_start"),
            *("keys", "global_keys", "columns", "logs"),
        )
    ]
)
_LAYOUT = np.dtype(
    [
        *((name, np.uint64) for name in ("start", "view")),
        *((name, np.uint32) for name in ("storage", "shift", "mismatch")),
        *((name, np.uint16) for name in ("element_shift", "starts_unwritten")),
        *((name, np.uint32) for name in ("mask", "period")),
    ]
)
_SITE = np.dtype([(name, np.uint32) for name in ("access", "mask", "grain", "seen", "column", "of_column")])


class Cell(IntFlag):
    """The flags of a shadow cell that outlast its launch."""

    WRITTEN = 1
    READ = 2
    RACED = 4
    # Written by an earlier launch, or in the buffer that this one overwrites in place.
    INHERITED = 8


class Storage(IntFlag):
    """The kind of shadow that an object has."""

    UNTRACKED = 1
    PRIVATE = 2
    INPUT = 4
    GLOBAL = 8
    LOCAL = 16


class Slot(IntEnum):
    """The words at the start of a slot of local memory's shadow."""

    USERS = 0
    COPIES = 1
    LIST = 2


@dataclass(frozen=True)
class ShadowedLaunch:
    """A launch whose kernel keeps a shadow."""

    launch: Launch
    table: SiteTable
    has_copies: bool


@dataclass(frozen=True)
class Region:
    """A run of cells, from the word `start`. Those of an input are bytes."""

    start: int
    cells: int
    granule: int
    cell_bytes: int = WORD_BYTES

    @property
    def shift(self) -> int:
        return self.granule.bit_length() - 1

    @property
    def end(self) -> int:
        return self.start + ceil_div(self.cells * self.cell_bytes, WORD_BYTES)


# A buffer's name, or a launch's position and the id of one of its local objects.
Owner = str | tuple[int, int]


class ShadowLayout:
    """One launch's table. The device writes `seen` and `mismatch` into it."""

    def __init__(self, table: SiteTable, masks: bytes) -> None:
        shapes = [("layouts", _LAYOUT, table.next_id), ("sites", _SITE, max(len(table.sites), 1))]
        self.array = np.zeros(1, [("header", _HEADER), *shapes, ("masks", np.uint8, len(masks))])
        self.header, self.layouts, self.sites = self.array["header"], self.array["layouts"][0], self.array["sites"][0]
        self.array["masks"] = np.frombuffer(masks, np.uint8)


class ShadowPlan:
    """Where the shadow of each object of a plan lies."""

    def __init__(
        self,
        buffers: Sequence[Buffer],
        uninitialised: Collection[str],
        launches: Sequence[ShadowedLaunch],
        finer: Mapping[Owner, int],
        concurrency: int,
        least_slots: int = 1,
    ) -> None:
        """`uninitialised` names the buffers that start so, wholly or in part.

        `finer` has the granules that an earlier attempt found too coarse. `concurrency` counts groups.
        `least_slots` overrides that, and the usual limit on the slots' memory.
        """
        self._uninitialised = uninitialised
        self.launches = launches
        self._buffers = {buffer.name: buffer for buffer in buffers}
        self.regions: dict[Owner, Region] = {}
        self.words = 0
        # The buffers that overwrite in place one that may be unwritten in part. Each comes after what it replaces.
        self.in_place_successors: set[str] = set()
        self.in_place = {name for each in buffers if each.replaces for name in (each.name, each.replaces)}
        for buffer in (each for each in buffers if each.parent is None):
            if buffer.replaces is not None and self._starts_unwritten(buffer.replaces):
                self.in_place_successors.add(buffer.name)
            self._place(buffer.name, _region(self.words, buffer, self._has_words(buffer), finer))
        # A byte for each element of the buffer, which is 1 inside the view.
        self.views: dict[tuple[int, str], Region] = {}
        for position, each in enumerate(launches):
            for name, argument in each.launch.arguments.items():
                if isinstance(argument, BufferArgument) and argument.view is not None:
                    buffer = self._buffers[argument.buffer]
                    self.views[position, name] = Region(self.words, buffer.size, buffer.itemsize, cell_bytes=1)
                    self.words = self.views[position, name].end
        self.local_races: list[Region] = []
        for position, each in enumerate(launches):
            first = self.words
            for object_id, nbytes, element in _local_objects(each):
                granule = finer.get((position, object_id), min(_scalar_bytes(element), _LARGEST_GRANULE))
                self._place((position, object_id), Region(self.words, ceil_div(nbytes, granule), granule))
            self.local_races.append(Region(first, self.words - first, 1))
        self._first_slot = self.words
        self._local_start = Slot.LIST + MOST_COPIES * _COPY_WORDS * any(each.has_copies for each in launches)
        self._slot_words = self._local_start + max((region.cells for region in self.local_races), default=0)
        groups = max((each.launch.range.most_groups for each in launches), default=1)
        self.slots = min(groups, max(least_slots, min(concurrency, _SLOTS_BYTES // WORD_BYTES // self._slot_words)))
        self.words += self.slots * self._slot_words

    def _has_words(self, buffer: Buffer) -> bool:
        """A buffer that is initialised and cannot be written needs only a byte for each element, for coverage."""
        return buffer.writable or buffer.name in self._uninitialised

    def _starts_unwritten(self, name: str) -> bool:
        return name in self._uninitialised or name in self.in_place_successors

    def _place(self, owner: Owner, region: Region) -> None:
        self.regions[owner] = region
        self.words = region.end

    def owner(self, position: int, object_id: int) -> Owner | None:
        each = self.launches[position]
        memory = each.table.object(object_id)
        if memory.space == "local":
            return position, object_id
        argument = each.launch.arguments.get(memory.name) if memory.size is None else None
        return self._root(argument)[0] if isinstance(argument, BufferArgument) else None

    def _root(self, argument: BufferArgument) -> tuple[str, int]:
        """The buffer whose shadow an argument uses, and the byte of it at which the argument starts."""
        buffer = self._buffers[argument.buffer]
        return buffer.parent or (
            buffer.name,
            argument.sub_buffer.offset * buffer.itemsize if argument.sub_buffer else 0,
        )

    def layout(self, position: int) -> ShadowLayout:
        table = self.launches[position].table
        paddings = {i: padding.of_object(memory.element) for i, memory in enumerate(table.objects, FIRST_OBJECT)}
        # No mask starts at 0, which stands for none.
        masks, starts = bytearray(1), {b"": 0}
        for mask in dict.fromkeys([*paddings.values(), *(shadow.mask for shadow in table.shadowed.values())]):
            starts.setdefault(mask, len(masks))
            masks += mask
        layout = ShadowLayout(table, bytes(masks))
        launch_bits = len(self.launches).bit_length()
        layout.header[0] = (
            *(position << 64 - launch_bits, launch_bits),
            *(self.local_races[position].start, self._first_slot, self.slots, self._slot_words, self._local_start),
            *(0, 0, 0, 0),
        )
        layout.layouts["storage"] = Storage.UNTRACKED
        for object_id, mask in paddings.items():
            fields = {"mask": starts[mask], "period": len(mask), **self._object_layout(position, object_id)}
            for field, value in fields.items():
                layout.layouts[field][object_id] = value
        for site, shadow in table.shadowed.items():
            layout.sites[site] = (shadow.access, starts[shadow.mask], shadow.grain, 0, 0, 0)
        return layout

    def _object_layout(self, position: int, object_id: int) -> dict[str, int]:
        table = self.launches[position].table
        if (word := table.first_words.get(object_id)) is not None:
            return {"storage": Storage.PRIVATE, "start": word}
        if (owner := self.owner(position, object_id)) is None:
            return {}
        region = self.regions[owner]
        if isinstance(owner, tuple):
            start = region.start - self.local_races[position].start
            return {"storage": Storage.LOCAL, "start": start, "shift": region.shift, "starts_unwritten": True}
        name = table.object(object_id).name
        view, (_, offset) = self.views.get((position, name)), self._root(self.launches[position].launch.buffers[name])
        return {
            "storage": Storage.GLOBAL if self._has_words(self._buffers[owner]) else Storage.INPUT,
            "start": region.start * WORD_BYTES // region.cell_bytes + offset // region.granule,
            "shift": region.shift,
            "starts_unwritten": self._starts_unwritten(owner),
            **({"view": view.start * WORD_BYTES, "element_shift": view.shift} if view else {}),
        }

    def refinements(self, position: int, layout: ShadowLayout) -> dict[Owner, int]:
        """The granules that would have fitted every access of a launch, where those of this plan did not."""
        mismatches: dict[Owner, int] = {}
        for object_id, mismatch in enumerate(layout.layouts["mismatch"].tolist()):
            if mismatch and (owner := self.owner(position, object_id)) is not None:
                mismatches[owner] = mismatches.get(owner, 0) | mismatch
        return {owner: mismatch & -mismatch for owner, mismatch in mismatches.items()}


def _region(start: int, buffer: Buffer, has_words: bool, finer: Mapping[Owner, int]) -> Region:
    cell_bytes = WORD_BYTES if has_words else 1
    if buffer.image is not None:
        return Region(start, buffer.size // buffer.image.channels, PIXEL_BYTES, cell_bytes)
    granule = buffer.itemsize
    if has_words:
        granule = finer.get(buffer.name, min(granule, _LARGEST_GRANULE))
    return Region(start, buffer.nbytes // granule, granule, cell_bytes)


def _local_objects(each: ShadowedLaunch) -> list[tuple[int, int, Type]]:
    found = []
    for object_id, memory in enumerate(each.table.objects, FIRST_OBJECT):
        argument = each.launch.arguments.get(memory.name) if memory.size is None else None
        if memory.space == "local":
            nbytes = argument.nbytes if isinstance(argument, LocalArgument) else memory.size or 0
            found.append((object_id, nbytes, memory.element))
    return found


def _scalar_bytes(kind: Type) -> int:
    if kind.form in ("array", "vector"):
        return _scalar_bytes(kind.target)
    sizes = [_scalar_bytes(member) for _, member in kind.members]
    return min(sizes, default=kind.size & -kind.size or _LARGEST_GRANULE)
