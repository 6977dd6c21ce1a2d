"""What each built-in function of OpenCL C does with memory and with its work-group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Mode = Literal["read", "write", "update"]
# OpenCL promises this of every buffer.
BUFFER_ALIGNMENT = 128


@dataclass(frozen=True)
class Effect:
    """An access through one argument. Sizes are in elements of the type that the argument points to."""

    pointer: int
    mode: Mode
    elements: int = 1
    alignment: int = 1
    # The argument that counts strides from the pointer.
    offset: int | None = None
    stride: int = 1
    atomic: bool = False


@dataclass(frozen=True)
class Block:
    """One of Intel's block reads or writes. In each row, the work-items of a sub-group take an element each."""

    mode: Mode
    rows: int
    element_bytes: int

    def effect(self, space: str) -> Effect:
        """For one element. Only a read of global memory needs less than 16 bytes of alignment."""
        alignment = 4 if self.mode == "read" and space == "global" else 16
        return Effect(0, self.mode, alignment=max(alignment // self.element_bytes, 1))


_VECTOR = re.compile(r"v(load|store)(a?)(_half)?(2|3|4|8|16)?(?:_rt[ezpn])?")
_ATOMIC = re.compile(
    r"atom(?:ic)?_(?:add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor)"
    r"|atomic_(?:exchange|fetch_\w+?|flag_test_and_set)(?:_explicit)?"
)
_ATOMIC_STORE = re.compile(r"atomic_(?:flag_clear|store)(?:_explicit)?")
# Where its result is not used, it is how OpenCL C 1.2 spells an atomic store.
EXCHANGE = re.compile(r"atom(?:ic)?_xchg|atomic_exchange(?:_explicit)?")
IMAGE_ACCESS = re.compile(r"(?:read|write)_image(?:f|h|i|ui)")
SHUFFLES = re.compile(
    r"work_group_broadcast|(?:intel_)?sub_group_(?:(?:non_uniform_)?broadcast|rotate|shuffle(?:_xor|_up|_down)?)"
)
_BLOCK = re.compile(r"intel_sub_group_block_(read|write)(?:_u([csil]))?(2|4|8|16)?")
_BLOCK_ELEMENTS = {"c": 1, "s": 2, "i": 4, "l": 8}
BARRIERS = ("barrier", "work_group_barrier")
SUB_GROUP_BARRIER = "sub_group_barrier"
CONVERTS_SPACE = ("to_global", "to_local", "to_private")
# They return one result and store another.
SECOND_RESULT = {"fract": 1, "frexp": 1, "lgamma_r": 1, "modf": 1, "sincos": 1, "remquo": 2}
ASYNC_COPIES = ("async_work_group_copy", "async_work_group_strided_copy")
WAIT = "wait_group_events"
# They take a pointer, but touch nothing through it.
NO_ACCESS = ("prefetch", "get_fence")
WARPGROUP_MULTIPLY = "__fp_warp_group_multiply"
# The functions of `kernels/common/warps.cl` and `warpgroups.cl`, which only our own programs may name. A read is made
# only if the argument after its pointer is true, and is refused by clearing that.
INTRINSICS = {
    "__fp_warp_load": [Effect(0, "read")],
    "__fp_warp_multiply": [],
    "__fp_stream_copy": [Effect(0, "write"), Effect(1, "read")],
    "__fp_stream_commit": [],
    "__fp_stream_wait": [],
    WARPGROUP_MULTIPLY: [Effect(2 * panel, "read") for panel in range(5)],
    "__fp_warp_group_wait": [],
    "__fp_warp_group_publish": [],
    "__fp_warp_group_descriptor": [],
    "__fp_warp_group_element": [],
}

_CONVERSION = re.compile(r"%[-+ #0-9.]*(?:v[0-9]+)?[hl]*(.)")
_ESCAPED_PERCENT = re.compile(r"\\(?:x0*25|0?45)")
_SAME_IN_GROUP = re.compile(
    r"get_(?:group_id|num_groups|(?:enqueued_)?local_size|global_size|global_offset|work_dim|image_\w+)"
    r"|get_(?:(?:enqueued_)?num_sub_groups|max_sub_group_size)"
    r"|work_group_(?:all|any|broadcast|reduce_\w+)"
)
_SAME_IN_SUB_GROUP = re.compile(r"get_sub_group_(?:id|size)|sub_group_(?:all|any|ballot|broadcast\w*|reduce_\w+)")
_NEEDS_ALL = re.compile(r"(?:work|sub)_group_(?:barrier|all|any|broadcast|(?:reduce|scan)_\w+)")
_OWN_TO_ITEM = re.compile(r"(?:get|atom|atomic|read|write|reserve|clock|sub_group|work_group|intel|amd|arm)_\w+|printf")


def block(name: str) -> Block | None:
    if not (match := _BLOCK.fullmatch(name)):
        return None
    return Block("read" if match[1] == "read" else "write", int(match[3] or 1), _BLOCK_ELEMENTS[match[2] or "i"])


def effects(name: str) -> list[Effect] | None:
    """None for a built-in that this table does not describe."""
    if match := _VECTOR.fullmatch(name):
        verb, aligned, _, width = match.groups()
        lanes = int(width or 1)
        stride = 4 if aligned and lanes == 3 else lanes
        pointer, mode = (1, "read") if verb == "load" else (2, "write")
        return [Effect(pointer, mode, lanes, stride if aligned else 1, pointer - 1, stride)]  # type: ignore[arg-type]
    if _ATOMIC.fullmatch(name):
        return [Effect(0, "update", atomic=True)]
    if _ATOMIC_STORE.fullmatch(name) or name == "atomic_init":
        return [Effect(0, "write", atomic=name != "atomic_init")]
    if name.startswith("atomic_load"):
        return [Effect(0, "read", atomic=True)]
    if name.startswith("atomic_compare_exchange_"):
        return [Effect(0, "update", atomic=True), Effect(1, "update")]
    if name in SECOND_RESULT:
        return [Effect(SECOND_RESULT[name], "write")]
    if found := block(name):
        return [found.effect("local")]
    return INTRINSICS.get(name)


def is_collective(name: str) -> bool:
    """Whether every work-item of a group, or of a sub-group, has to reach the call."""
    grouped = name.startswith(("work_group_", "sub_group_", "intel_sub_group_", "__fp_warp_"))
    return grouped or name in ("barrier", WAIT, *ASYNC_COPIES)


def has_effects(name: str) -> bool:
    """Whether a call does more than read memory and give a value."""
    writes = name.startswith(("atom", "printf", "vstore", "write_")) or name in SECOND_RESULT or name in INTRINSICS
    return writes or is_collective(name)


def needs_every_work_item(name: str) -> bool:
    """Whether OpenCL leaves a collective call undefined if only part of its group, or sub-group, makes it."""
    return name in ("barrier", WAIT, *ASYNC_COPIES) or bool(_NEEDS_ALL.fullmatch(name) or block(name))


def is_for_sub_group(name: str) -> bool:
    """Whether a collective call needs only its sub-group."""
    return name.startswith(("sub_group_", "intel_sub_group_"))


def is_same_in_sub_group(name: str) -> bool:
    """Whether a sub-group that makes the call together gets one result, whatever the arguments."""
    return bool(_SAME_IN_SUB_GROUP.fullmatch(name))


def is_same_in_group(name: str) -> bool:
    """Whether equal arguments give every work-item of a group the same result."""
    return bool(_SAME_IN_GROUP.fullmatch(name)) or not (_OWN_TO_ITEM.fullmatch(name) or name in INTRINSICS)


def prints_safely(template: str, literals: Sequence[bool]) -> bool:
    """Whether printf reads nothing but its arguments. `literals` says which of them are string literals."""
    conversions = [letter for letter in _CONVERSION.findall(template) if letter != "%"]
    if len(conversions) > len(literals) or _ESCAPED_PERCENT.search(template):
        return False
    pairs = zip(conversions, literals, strict=False)
    return all(is_literal if letter == "s" else letter in "diouxXfFeEgGaAcp" for letter, is_literal in pairs)
