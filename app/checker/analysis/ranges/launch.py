"""All that a proof may take from a launch, and the work-item functions that follow from it."""

import math
import operator
from dataclasses import dataclass

from app.checker.analysis.ranges.affine import Affine, alone, number
from app.checker.analysis.ranges.constraints import Constraints
from app.checker.analysis.ranges.prepass import is_small
from app.checker.analysis.ranges.values import NULL, Pointer, Region, Value, constant
from app.checker.ast import Type, Variable
from app.checker.builtins import BUFFER_ALIGNMENT
from schemas.tensor import ceil_div


@dataclass(frozen=True)
class MemoryArgument:
    """A buffer, or a piece of local memory."""

    nbytes: int
    writable: bool
    element_bytes: int = 0
    entries: tuple[int, ...] = ()
    # The byte of it to which its parameter points.
    offset: int = 0


@dataclass(frozen=True)
class LaunchFacts:
    """A launch's sizes and arguments, as far as a proof may rely on them."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    global_offset: tuple[int, ...] | None
    max_group_size: int
    # For each parameter: its memory or its bytes. None is a null pointer, or what no proof can use.
    arguments: tuple[MemoryArgument | bytes | None, ...]
    # Only where the build requires it.
    sub_group_size: int | None = None

    @property
    def lanes(self) -> int | None:
        """The size of every sub-group, if it is known and each is a whole run of the first local id."""
        size = self.sub_group_size
        if not (size and self.local_size) or any(map(operator.mod, self.global_size, self.local_size)):
            return None
        return None if self.local_size[0] % size else size


def argument(parameter: Variable, given: MemoryArgument | bytes | None) -> Value:
    kind = parameter.type
    if kind.form == "pointer":
        if not isinstance(given, MemoryArgument):
            return NULL
        alignment = kind.target.alignment if kind.target.space == "local" else BUFFER_ALIGNMENT
        element = given.element_bytes or kind.target.innermost.size or 1
        region = Region(parameter.name, given.nbytes, alignment, given.writable, element, entries=given.entries)
        return Pointer(region, number(given.offset))
    return _decoded(kind, given) if isinstance(given, bytes) and is_small(kind) else None


def _decoded(kind: Type, given: bytes) -> Value:
    if kind.form == "record":
        return None if kind.is_union else [_decoded(member, given[offset:]) for offset, member in kind.members]
    if kind.form in ("array", "vector"):
        return [_decoded(kind.target, given[index * kind.target.size :]) for index in range(kind.length)]
    if not kind.is_integral:
        return None
    return constant(int.from_bytes(given[: kind.size], "little", signed=kind.is_signed))


def work_item_functions(know: Constraints, launch: LaunchFacts) -> dict[tuple[str, int | None], Affine]:
    """By name and dimension."""

    def between(low: int, high: int) -> Affine:
        return number(low) if low == high else alone(know.atoms.fresh(low, high))

    found: dict[tuple[str, int | None], Affine] = {("get_work_dim", None): number(len(launch.global_size))}
    for axis in range(3):
        size, offset = (*launch.global_size, 1, 1)[axis], (*(launch.global_offset or ()), 0, 0, 0)[axis]
        if launch.local_size is None:
            # The driver chooses.
            largest = min(size, launch.max_group_size)
            local, groups = between(1, largest), between(1, size)
            group, item, place = between(0, size - 1), between(0, largest - 1), between(0, size - 1)
            enqueued = between(1, launch.max_group_size) if axis < len(launch.global_size) else local
            know.assume_all((item.minus(local).shifted(1), group.minus(groups).shifted(1), local.minus(enqueued)))
        else:
            count = (*launch.local_size, 1, 1)[axis]
            enqueued, groups = number(count), number(ceil_div(size, count))
            group, local = between(0, groups.constant - 1), between(size % count or count, min(count, size))
            item = between(0, min(count, size) - 1)
            place = group.times(count).plus(item)
            if size % count:
                # The last group is smaller.
                end = group.times(count).plus(local)
                know.assume_all((item.minus(local).shifted(1), end.shifted(-size), place.shifted(1 - size)))
        know.atoms.uniform.update(atom for form in (local, enqueued, groups, group) for atom, _ in form.terms)
        if axis:
            know.atoms.uniform_in_sub_group.update(atom for atom, _ in item.terms)
        named = {
            "global_id": place.shifted(offset),
            "global_size": number(size),
            "global_offset": number(offset),
            "local_id": item,
            "local_size": local,
            "enqueued_local_size": enqueued,
            "group_id": group,
            "num_groups": groups,
        }
        # Drivers have been known to count the offset in.
        if offset:
            del named["group_id"]
        found |= {(f"get_{name}", axis): form for name, form in named.items()}
    if launch.local_size and (lanes := launch.lanes):
        count = math.prod(launch.local_size) // lanes
        named = {
            "sub_group_size": number(lanes),
            "max_sub_group_size": number(lanes),
            "num_sub_groups": number(count),
            "sub_group_id": between(0, count - 1),
            "sub_group_local_id": between(0, lanes - 1),
        }
        know.atoms.uniform_in_sub_group.update(atom for atom, _ in named["sub_group_id"].terms)
        found |= {(f"get_{name}", None): form for name, form in named.items()}
    return found
