"""The layout of what the device writes. `mark.cl` and `context.cl` are the other half of this file."""

import functools
import math
import operator
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag

import numpy as np

from schemas.values import Array

CAPACITY = 4096
FAULT_LIMIT = 43
MARK_WORDS = 8
# A record has so many words of 32 bits for the values of variables.
VALUE_WORDS = 8
# The host sets this word of a mark to mute printf.
MUTED_WORD = 6
# A rival in a race is its group's number, shifted by this, and its place in the group.
GROUP_BITS = 16
WARP = 32
MIX_FACTOR = 0x9E3779B97F4A7C15


class Fault(IntEnum):
    """What a check saw go wrong."""

    OUTSIDE = 0
    MISALIGNED = 1
    READ_ONLY = 2
    EXPIRED = 3
    UNTRACED = 4
    DIVERGED = 5
    DISAGREED = 6
    OUTSIDE_VIEW = 7
    UNWRITTEN = 8
    UNWAITED = 9
    RACE = 10
    SAME_STORE = 11
    RACE_WITH_COPY = 12
    PART_OF_UNION = 13
    UNDEFINED_PIXEL = 14
    UNDEFINED = 15
    # Aligned, but more strictly than its object's declaration promises.
    UNPROMISED = 16
    PUNNED = 17
    # Any access of a buffer that a restrict parameter of the kernel shares with another. The host compares them.
    RESTRICTED = 18
    # The same for a helper's parameters or a block-scope pointer, which the device compares.
    ALIASED = 19
    MAYBE_ALIASED = 20
    LOOP_STOPPED = 21
    # An atomic read of what several work-items had set, of which this one may or may not be one.
    MAYBE_UNWRITTEN = 22
    # An access that a `Restriction` forbids.
    WRITE_ONLY = 23
    MAPPED_FOR_READING = 24
    MAPPED_FOR_WRITING = 25
    # Of an image: x, y and z.
    FIRST_AXIS = 26
    OUTSIDE_MEMBER = 29
    FIRST_DIMENSION = 30


class Trait(IntFlag):
    """Further facts about a record's accesses."""

    # An access began inside its object and ended outside.
    HANGS_OVER = 1
    # The two sides of a race were in different groups.
    ACROSS_GROUPS = 2
    # Or in different sub-groups; in a kernel that uses none, in different warps of 32.
    ACROSS_WARPS = 4


class Flag(IntFlag):
    """What a launch as a whole has met."""

    FAULTED = 1
    OUT_OF_RECORDS = 2
    RACED = 4
    OUT_OF_EPOCHS = 8
    OUT_OF_COPIES = 16
    # A group found no free slot for the shadow of its local memory, so nothing that the shadow says can be believed.
    OUT_OF_SLOTS = 32
    HELD = 64


@dataclass(frozen=True)
class Mark:
    """The words that a launch writes to show that it ran."""

    ran: bool
    flags: Flag
    local_size: tuple[int, ...]
    # 0 for a kernel that does not use sub-groups.
    sub_group_size: int

    @classmethod
    def read(cls, words: Array) -> "Mark":
        ran, flags, *local_size, sub_group_size = words[:6].tolist()
        return cls(ran == 1, Flag(flags), tuple(local_size), sub_group_size)


def unmarked(marks: Array) -> list[int]:
    """Of rows that `Mark.read` takes: those whose kernel did not run."""
    return np.nonzero(marks[:, 0] != 1)[0].tolist()


def flagged(marks: Array, flag: Flag) -> list[int]:
    return (marks[:, 1] & int(flag)).nonzero()[0].tolist()


@dataclass(frozen=True)
class Record:
    """The count of one fault at one site and object."""

    site: int
    object_id: int
    fault: int
    count: int
    # Offsets in bytes from the start of the object, or of its member; for a dimension or an axis, indices;
    # for a barrier, how many work-items reached it; for an operation, the value that was out of range.
    first: int
    last: int
    # The lowest work-item, counted along x first, from the launch's offset.
    item: int
    # That member's size, the skew of a misaligned access's object, a restrict pointer's number, or a checksum.
    detail: int
    traits: Trait
    # Of a race: the other site, a work-item at this one, and if it is known, that work-item's rival at the other.
    other_site: int | None
    racer: int
    rival: int | None
    # The words of the site's variables, at the first fault of `item`. None are kept without 64-bit atomics.
    values: tuple[int, ...] = ()
    # The number of the path of calls by which `item` came, and the record of each path.
    path: int = 0
    parts: "tuple[Record, ...]" = ()

    @property
    def by_path(self) -> "tuple[Record, ...]":
        return self.parts or (self,)

    @property
    def key(self) -> tuple[int, int | None, int, int]:
        """What a run has only one record for."""
        return self.site, self.other_site, self.object_id, self.fault

    @property
    def is_dense(self) -> bool:
        """For RESTRICTED: whether the accesses touched every byte from `first` to `last`, each equally often.

        Each adds hash(its end) - hash(its start) to `detail`, so one pass with no gap adds up to that of the whole.
        """
        whole = _mix(self.last + 1) - _mix(self.first)
        factors = (each for each in range(1, math.isqrt(self.count) + 1) if not self.count % each)
        return any(passes * whole % 2**32 == self.detail for each in factors for passes in (each, self.count // each))


def _mix(offset: int) -> int:
    product = offset * MIX_FACTOR % 2**64
    return (product ^ product >> 32) * MIX_FACTOR % 2**64 >> 32


def empty_table(wide_atomics: bool) -> Array:
    word = np.uint64 if wide_atomics else np.uint32
    words = [(name, word) for name in ("key", "not_first", "last", "not_item", "racer", "rival")]
    counts = [(name, np.uint32) for name in ("count_low", "count_high", "detail", "traits")]
    return np.zeros(CAPACITY, [*words, *counts, ("values", word, VALUE_WORDS)])


def read_table(table: Array, ids: int, paths: int) -> list[Record]:
    top = 2 ** (8 * table.dtype["last"].itemsize)
    found: dict[object, list[Record]] = defaultdict(list)
    for row in table[table["key"] != 0].tolist():
        key, not_first, last, not_item, racer, rival, low, high, detail, traits, values = row
        other, own = divmod(key, 2**32)
        rest, fault = divmod(own - 1, FAULT_LIMIT)
        rest, object_id = divmod(rest, ids)
        site, path = divmod(rest, paths)
        tagged = (divmod(each, 2**32) for each in values.tolist())
        record = Record(
            site=site,
            object_id=object_id,
            fault=fault,
            count=high << 32 | low,
            first=top - 1 - not_first - top // 2,
            last=last - top // 2,
            item=(item := top - 1 - not_item),
            detail=detail,
            traits=Trait(traits),
            other_site=other - 1 if other else None,
            racer=racer - 1,
            rival=rival - 1 if rival else None,
            values=tuple(word for tag, word in tagged if tag == 2**32 - 1 - item != 0),
            path=path,
        )
        found[record.key].append(record)
    return [_joined(sorted(parts, key=lambda each: (each.item, each.path))) for parts in found.values()]


def _joined(parts: list[Record]) -> Record:
    """The record of all paths, from each one's. The first has the lowest work-item."""
    details = [each.detail for each in parts]
    return replace(
        parts[0],
        count=sum(each.count for each in parts),
        first=min(each.first for each in parts),
        last=max(each.last for each in parts),
        detail=sum(details) % 2**32 if parts[0].fault == Fault.RESTRICTED else max(details),
        traits=functools.reduce(operator.or_, (each.traits for each in parts)),
        parts=tuple(parts),
    )
