"""The layout of what the device writes. `mark.cl` and `runtime.cl` are the other half of this file."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from schemas.values import Array

CAPACITY = 4096
PROBLEM_LIMIT = 16
MARK_WORDS = 8


class Problem(IntEnum):
    OUTSIDE = 0
    MISALIGNED = 1
    READ_ONLY = 2
    EXPIRED = 3
    UNTRACED = 4
    DIVERGED = 5
    OUTSIDE_MEMBER = 6
    FIRST_DIMENSION = 7


@dataclass(frozen=True)
class Mark:
    ran: bool
    faulted: bool
    out_of_records: bool
    local_size: tuple[int, ...]

    @classmethod
    def read(cls, words: Array) -> "Mark":
        ran, flags, *local_size = words[:5].tolist()
        return cls(ran == 1, bool(flags & 1), bool(flags & 2), tuple(local_size))


@dataclass(frozen=True)
class Record:
    site: int
    object_id: int
    problem: int
    count: int
    # Offsets in bytes from the start of the object, or of its member; for a dimension, indices;
    # for a barrier, how many work-items reached it.
    first: int
    last: int
    # The lowest work-item, counted along x first, from the launch's offset.
    item: int
    member_bytes: int


def empty_table(wide_atomics: bool) -> Array:
    word = np.uint64 if wide_atomics else np.uint32
    counts = [(name, np.uint32) for name in ("key", "count_low", "count_high", "member_bytes")]
    return np.zeros(CAPACITY, [*counts, *((name, word) for name in ("not_first", "last", "not_item"))])


def read_table(table: Array, ids: int) -> list[Record]:
    top = 2 ** (8 * table.dtype["last"].itemsize)
    found = []
    for key, low, high, member_bytes, not_first, last, not_item in table[table["key"] != 0].tolist():
        rest, problem = divmod(key - 1, PROBLEM_LIMIT)
        site, object_id = divmod(rest, ids)
        first, item = top - 1 - not_first - top // 2, top - 1 - not_item
        found.append(Record(site, object_id, problem, high << 32 | low, first, last - top // 2, item, member_bytes))
    return found
