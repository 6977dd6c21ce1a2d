"""One launch as it ran: what a record's numbers mean in the caller's own terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.checker.abi.records import GROUP_BITS, Fault, Record
from app.checker.abi.shadow import PIXEL_BYTES
from app.checker.abi.sites import FIRST_OBJECT, SiteTable
from app.checker.compile import PreparedKernel
from app.checker.preprocessor.tokens import Location
from app.checker.report.words import plural
from schemas.diagnostics import Finding, WorkItem
from schemas.plan import Buffer, Launch, LocalArgument, Stage
from schemas.tensor import ceil_div
from schemas.values import C_NAMES


@dataclass(frozen=True)
class Target:
    """The object that a record is about, in its own elements."""

    name: str | None
    space: str
    # So many bytes make `channels` elements.
    unit: int
    elements: int
    element_name: str
    buffer: Buffer | None = None
    is_null: bool = False

    @property
    def channels(self) -> int:
        return self.buffer.image.channels if self.buffer and self.buffer.image else 1

    def reached(self, first_byte: int, last_byte: int) -> tuple[int, int]:
        return first_byte // self.unit * self.channels, (last_byte // self.unit + 1) * self.channels - 1

    def __str__(self) -> str:
        return f"{self.name} ({plural(self.elements, self.element_name)})"


@dataclass(frozen=True)
class Symbolizer:
    """Names the sites, objects and work-items of one launch's records."""

    kernel: PreparedKernel
    launch: Launch
    # By parameter name.
    buffers: Mapping[str, Buffer]
    # The one that the device ran with, in three dimensions.
    local_size: Sequence[int]
    stage: Stage | None = None

    def label(self, finding: Finding) -> Finding:
        """With its place in a graph."""
        if self.stage is not None:
            buffer = self.buffers.get(finding.buffer or "") if finding.address_space in ("global", "constant") else None
            finding.put_in_node(self.stage.node, self.stage.phase, buffer.label if buffer else None)
        return finding

    @property
    def table(self) -> SiteTable:
        assert self.kernel.instrumented is not None
        return self.kernel.instrumented.table

    def place(self, at: Location, macro: str = "") -> dict[str, Any]:
        return {**at.fields, "column": at.column, "source_line": self.kernel.source_line(at, macro)}

    def target(self, record: Record) -> Target:
        site = self.table.sites[record.site]
        if record.object_id < FIRST_OBJECT and record.fault == Fault.UNWRITTEN:
            return Target(site.what, site.space, 1, site.element_bytes, "lane")
        if record.object_id < FIRST_OBJECT:
            return Target(None, site.space, site.element_bytes or 1, 0, site.what, is_null=True)
        memory = self.table.object(record.object_id)
        unit, element_name = memory.element.size or 1, memory.element.name if memory.element.size else "byte"
        if memory.size is not None:
            return Target(memory.name, memory.space, unit, memory.size // unit, element_name)
        if isinstance(argument := self.launch.arguments[memory.name], LocalArgument):
            return Target(memory.name, memory.space, unit, argument.nbytes // unit, element_name)
        if (buffer := self.buffers.get(memory.name)) is None:
            return Target(memory.name, memory.space, unit, 0, element_name, is_null=True)
        unit = buffer.itemsize if buffer.image is None else PIXEL_BYTES
        return Target(memory.name, memory.space, unit, buffer.size, C_NAMES[buffer.dtype], buffer)

    def position(self, item: int) -> list[int]:
        """Of a work-item that is counted along x first, from the launch's offset."""
        return _unravel(item, self.launch.global_size)

    def work_item(self, item: int) -> WorkItem:
        return self._at(self.position(item))

    def rival(self, packed: int) -> WorkItem:
        group, member = divmod(packed, 1 << GROUP_BITS)
        group_id = _unravel(group, list(map(ceil_div, self.launch.global_size, self.local_size)))
        axes = zip(group_id, _unravel(member, self._size_of(group_id)), self.local_size, strict=False)
        return self._at([outer * size + inner for outer, inner, size in axes])

    def group_size(self, item: int) -> int:
        """Of the group that this work-item is in."""
        return math.prod(self._size_of(self.work_item(item).group_id))

    def _size_of(self, group_id: Sequence[int]) -> list[int]:
        """The last group along an axis may be smaller."""
        axes = zip(group_id, self.launch.global_size, self.local_size, strict=False)
        return [min(size, whole - group * size) for group, whole, size in axes]

    def _at(self, place: list[int]) -> WorkItem:
        offset = self.launch.global_offset or [0] * len(place)
        return WorkItem(
            global_id=[position + start for position, start in zip(place, offset, strict=True)],
            local_id=[position % size for position, size in zip(place, self.local_size, strict=False)],
            group_id=[position // size for position, size in zip(place, self.local_size, strict=False)],
        )


def _unravel(number: int, sizes: Sequence[int]) -> list[int]:
    place = []
    for size in sizes:
        number, position = divmod(number, size)
        place.append(position)
    return place
