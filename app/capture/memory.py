"""The program's buffers, images and SVM allocations: which of their bytes are initialised, and which are mapped."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from cachetools import LRUCache

from app.capture import opencl
from app.capture.contents import Box, Contents, PixelsInBuffer
from app.capture.opencl import MapFlag, MemoryFlag, MemoryType
from app.capture.stacks import Stack
from schemas.image import ChannelType, Image, Order
from schemas.plan import Restriction

# A launch's findings may arrive after its buffers have been released.
_RELEASED_KEPT = 1024


class Mapping(NamedTuple):
    """A region that the host has mapped, and not yet unmapped."""

    memory: "MemoryObject"
    pointer: int
    flags: MapFlag
    is_whole: bool


@dataclass(eq=False)
class MemoryObject:
    """One `cl_mem`, or an SVM allocation, whose handle is its address."""

    handle: int
    serial: int
    allocated_at: Stack
    type: int
    flags: MemoryFlag
    size: int
    parent: "MemoryObject | None"
    # Where a sub-buffer starts in its allocation.
    offset: int
    # Of an image: the region that is all of it, as in a transfer; and its format, if a checked kernel can take that.
    extent: tuple[int, int, int] | None
    image: Image | None
    contents: Contents
    # Shared with its parent and its sub-buffers.
    mappings: list[Mapping] = field(default_factory=list)

    @property
    def is_svm(self) -> bool:
        return self.type == MemoryType.SVM

    @property
    def storage(self) -> tuple[Contents, Box]:
        """Its allocation, and its place there. For an image over a buffer, those are the buffer's."""
        if isinstance(self.contents, PixelsInBuffer):
            return self.contents.buffer, self.contents.place
        return self.contents, self.whole

    @property
    def whole(self) -> Box:
        return Box(self.offset, (math.prod(self.extent) if self.extent else self.size,))

    def restrictions(self) -> tuple[Restriction, ...]:
        """A mapping restricts the mapped object, its parent and its sub-buffers, whatever its region."""
        related = (each for each in self.mappings if each.memory in (self, self.parent) or each.memory.parent is self)
        writes = {bool(each.flags & ~MapFlag.READ) for each in related}
        found: list[Restriction] = ["write_only"] if MemoryFlag.WRITE_ONLY in self.flags else []
        return (*found, "mapped_for_writing" if True in writes else "mapped_for_reading") if writes else tuple(found)


def _image_format(packed: int) -> Image | None:
    order, kind = opencl.CHANNEL_ORDERS.get(packed % 2**32), opencl.CHANNEL_TYPES.get(packed >> 32)
    is_known = order in get_args(Order) and kind in get_args(ChannelType)
    return Image.model_validate({"order": order, "type": kind}) if is_known else None


def _region(kind: int, width: int, height: int, depth: int, layers: int) -> tuple[int, int, int]:
    """An array's layers come after the axes that it has."""
    height = layers if kind == MemoryType.IMAGE1D_ARRAY else height
    depth = layers if kind == MemoryType.IMAGE2D_ARRAY else depth
    return max(width, 1), max(height, 1), max(depth, 1)


class Memories:
    """One process's memory objects."""

    def __init__(self, follows_contents: bool) -> None:
        self._follows_contents = follows_contents
        self.live: dict[int, MemoryObject] = {}
        self._by_serial: dict[int, MemoryObject] = {}
        # In ascending order.
        self._svm_addresses: list[int] = []
        self._released: LRUCache[int, MemoryObject] = LRUCache(_RELEASED_KEPT)

    def add(self, handle: int, traits: Sequence[int], serial: int, stack: Stack) -> None:
        kind, bits, size, parent_handle, offset, packed_format, pixel_bytes, row_pitch, *lengths = traits
        flags, parent = MemoryFlag(bits), self.live.get(parent_handle)
        # What the host writes to these is not seen.
        given = MemoryFlag.USE_HOST_PTR | MemoryFlag.COPY_HOST_PTR | MemoryFlag.SVM_FINE_GRAIN_BUFFER
        is_set = bool(flags & given or parent_handle) or not self._follows_contents
        if kind in (MemoryType.BUFFER, MemoryType.SVM):
            extent, image, offset = None, None, offset if parent else 0
            contents = parent.contents if parent else Contents(size, is_set)
        else:
            width, height, depth = _region(kind, *lengths)
            extent, image = (width, height, depth), _image_format(packed_format)
            # An image of an image has the same pixels, in another order of channels.
            contents = parent.contents if parent else Contents(math.prod(extent), is_set)
            if parent and not parent.extent:
                pixels = Box(offset, (height, width, pixel_bytes), (row_pitch or width * pixel_bytes, pixel_bytes, 1))
                contents = PixelsInBuffer(parent.contents, pixels)
            offset = 0
        memory = MemoryObject(handle, serial, stack, kind, flags, size, parent, offset, extent, image, contents)
        memory.mappings = parent.mappings if parent else []
        self.live[handle] = self._by_serial[serial] = memory
        if memory.is_svm:
            bisect.insort(self._svm_addresses, handle)

    def release(self, handle: int) -> None:
        if memory := self.live.pop(handle, None):
            memory.contents = Contents(0, is_set=True)
            self._released[memory.serial] = self._by_serial.pop(memory.serial)
            if memory.is_svm:
                del self._svm_addresses[bisect.bisect_left(self._svm_addresses, handle)]

    def find(self, serial: int) -> MemoryObject | None:
        """The object that a launch was given, though its handle may since have gone to another."""
        return self._by_serial.get(serial) or self._released.get(serial)

    def svm_at(self, address: int) -> MemoryObject | None:
        """The SVM allocation that has this address."""
        position = bisect.bisect_right(self._svm_addresses, address)
        memory = self.live[self._svm_addresses[position - 1]] if position else None
        return memory if memory and address < memory.handle + memory.size else None

    def set_svm(self) -> None:
        """For after a kernel that may have followed pointers to any SVM allocation."""
        for memory in map(self.live.__getitem__, self._svm_addresses):
            memory.contents.set(memory.whole)

    def set_all(self) -> None:
        """For after a command that may have written anything."""
        for memory in self.live.values():
            memory.contents.set(memory.whole)
