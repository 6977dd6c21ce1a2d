"""Turns a launch's records into findings: one for each kind, place in the source and buffer."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from app.checker.prepare import Prepared
from app.checker.preprocessor.tokens import Location
from app.checker.records import Problem, Record
from app.checker.sites import FIRST_OBJECT, Dimension, Site, SiteTable
from kernels.plan import Buffer, Launch, LocalArgument
from schemas.diagnostics import Finding, Kind, NotChecked, WorkItem

_C_NAMES = {
    "bool": "bool",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "half",
    "float32": "float",
    "float64": "double",
}
_IRREGULAR = {"half": "halves", "index": "indices"}
_SOURCE_LINE_LENGTH = 300


@dataclass(frozen=True)
class _Target:
    """The object that was missed, in its own elements."""

    name: str | None
    space: str
    unit: int
    elements: int
    element_name: str

    def __str__(self) -> str:
        return f"{self.name} ({_plural(self.elements, self.element_name)})"


@dataclass(frozen=True)
class _Description:
    message: str
    first: int
    last: int
    dimension: int | None = None


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun if count == 1 else _IRREGULAR.get(noun, f'{noun}s')}"


def _span(noun: str, first: int, last: int) -> str:
    return f"{noun} {first}" if first == last else f"{_IRREGULAR.get(noun, f'{noun}s')} {first} to {last}"


class Explainer:
    def __init__(
        self, kernel: Prepared, launch: Launch, buffers: Mapping[str, Buffer], local_size: Sequence[int]
    ) -> None:
        """`buffers` are by parameter name, and `local_size` is the one that the device ran with."""
        assert kernel.instrumented is not None
        self._kernel = kernel
        self._table: SiteTable = kernel.instrumented.table
        self._launch = launch
        self._buffers = buffers
        self._local_size = local_size

    def explain(self, records: list[Record]) -> tuple[list[Finding], list[NotChecked]]:
        groups: dict[tuple[Location, Kind, str], list[Record]] = defaultdict(list)
        untraced = []
        for record in sorted(records, key=lambda record: (record.problem, record.site, record.object_id)):
            site = self._table.sites[record.site]
            if record.problem == Problem.UNTRACED:
                reason = "this pointer could not be traced to the object that it came from"
                untraced.append(self._kernel.note(reason, site.at))
            else:
                groups[site.at, _kind(record, site), self._target(record).name or ""].append(record)
        findings = [self._finding(at, kind, group) for (at, kind, _), group in sorted(groups.items())]
        return findings, list(dict.fromkeys(untraced))

    def _target(self, record: Record) -> _Target:
        site = self._table.sites[record.site]
        if record.object_id < FIRST_OBJECT:
            return _Target(None, site.space, site.element_bytes or 1, 0, site.what)
        memory = self._table.objects[record.object_id - FIRST_OBJECT]
        size = memory.size
        if size is None:
            argument = self._launch.arguments[memory.name]
            if not isinstance(argument, LocalArgument):
                buffer = self._buffers[memory.name]
                return _Target(memory.name, memory.space, buffer.itemsize, buffer.size, _C_NAMES[buffer.dtype])
            size = argument.nbytes
        unit = memory.element.size or 1
        return _Target(
            memory.name,
            memory.space,
            unit,
            size // unit,
            memory.element.name if memory.element.size else "byte",
        )

    def _describe(self, alike: list[Record]) -> _Description:
        """Of records with one problem."""
        lead = alike[0]
        site, target = self._table.sites[lead.site], self._target(lead)
        first, last = min(record.first for record in alike), max(record.last for record in alike)
        accesses = _plural(sum(record.count for record in alike), "read" if site.mode == "read" else "write")
        if lead.problem < Problem.OUTSIDE_MEMBER:
            message = _message(lead.problem, accesses, site, target, first, last)
            return _Description(message, first // target.unit, last // target.unit)
        if lead.problem == Problem.OUTSIDE_MEMBER:
            unit = site.element_bytes or 1
            array = Dimension(lead.member_bytes // unit, f"the array in {target.name} that the pointer came from")
            first, last = first // unit, last // unit
        else:
            array = site.dimensions[lead.problem - Problem.FIRST_DIMENSION]
        extent, indices = _plural(array.extent, "element"), _span("index", first, last)
        return _Description(f"{accesses} outside {array.of}, which has {extent}: {indices}", first, last, array.extent)

    def _finding(self, at: Location, kind: Kind, group: list[Record]) -> Finding:
        """Where a place has several problems of one kind, the message has them all, and the indices the first."""
        place = {
            "kind": kind,
            "kernel": self._kernel.name,
            **at._asdict(),
            "source_line": self._kernel.source_line(at)[:_SOURCE_LINE_LENGTH],
            "count": (count := sum(record.count for record in group)),
            "work_item": self._work_item(min(record.item for record in group)),
        }
        if kind == "barrier_divergence":
            present, size = min(record.first for record in group), math.prod(self._local_size)
            missed = _plural(count, "time")
            message = f"only {present} of a group's {size} work-items reached this barrier; it was missed {missed}"
            return Finding(**place, message=message)
        target = self._target(group[0])
        parts = [self._describe(list(alike)) for _, alike in groupby(group, lambda record: record.problem)]
        return Finding(
            **place,
            buffer=target.name,
            address_space=target.space,
            first_index=parts[0].first,
            last_index=parts[0].last,
            buffer_elements=target.elements,
            dimension=parts[0].dimension,
            message="; and ".join(part.message for part in parts),
        )

    def _work_item(self, item: int) -> WorkItem:
        place = []
        for size in self._launch.global_size:
            item, position = divmod(item, size)
            place.append(position)
        offset = self._launch.global_offset or [0] * len(place)
        return WorkItem(
            global_id=[position + start for position, start in zip(place, offset, strict=True)],
            local_id=[position % size for position, size in zip(place, self._local_size, strict=False)],
            group_id=[position // size for position, size in zip(place, self._local_size, strict=False)],
        )


def _kind(record: Record, site: Site) -> Kind:
    if record.problem == Problem.DIVERGED:
        return "barrier_divergence"
    if record.problem == Problem.MISALIGNED:
        return "misaligned_access"
    if record.problem == Problem.READ_ONLY:
        return "write_to_input"
    return "out_of_bounds_read" if site.mode == "read" else "out_of_bounds_write"


def _message(problem: int, accesses: str, site: Site, target: _Target, first_byte: int, last_byte: int) -> str:
    first, last = first_byte // target.unit, last_byte // target.unit
    elements = _span("element", first, last)
    if target.name is None:
        return f"{accesses} through a pointer that is null or points to no object"
    if problem == Problem.EXPIRED:
        return f"{accesses} of {target.name} after the function that declares it has returned"
    if problem == Problem.MISALIGNED:
        return f"{accesses} not aligned as {site.what} demands, in {target}: {_span('byte', first_byte, last_byte)}"
    if problem == Problem.READ_ONLY:
        return f"{accesses} to {target}, whose role is input: {elements}"
    if first < 0 <= last:
        return (
            f"{accesses} before the start and past the end of {target}: as low as element {first} and as high as {last}"
        )
    return f"{accesses} {'before the start' if first < 0 else 'past the end'} of {target}: {elements}"
