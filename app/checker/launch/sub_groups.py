"""Chooses the size of a kernel's sub-groups, on a device that lets a kernel require one."""

import math

from app.checker import syntax
from app.checker.ast import Unit
from app.checker.launch.backend import DeviceDescription
from app.checker.launch.binding import invalid_launch
from app.checker.quirks import Quirk
from schemas.plan import DeviceTraits, Launch

# That of most GPUs. Left to itself, PoCL makes a whole row of the work-group one sub-group.
_USUAL = 32
_USUAL_GROUP = 256
_EXTENSION = "cl_intel_required_subgroup_size"


def attribute(unit: Unit, name: str) -> str | None:
    """The arguments of one of the kernel's attributes, as they are written."""
    heads = (range(each.first, each.opening) for each in unit.kernel.declarations)
    spans = (span for head in heads for found, span in syntax.attributes(unit.tokens, head) if found == name)
    return next(("".join(unit.tokens[index].text for index in span[1:]).strip("()") for span in spans), None)


def own_size(unit: Unit) -> int | None:
    """The size of sub-group that the source requires, if it is a plain number."""
    own = attribute(unit, "intel_reqd_sub_group_size")
    return int(own) if own is not None and own.isdecimal() else None


def required(device: DeviceDescription, unit: Unit) -> int | None:
    """That size, on a device that heeds it."""
    return own_size(unit) if _EXTENSION in device.extensions else None


def _needs_whole_sub_groups(device: DeviceDescription) -> bool:
    return Quirk.NEEDS_WHOLE_SUB_GROUPS in device.quirks and _EXTENSION in device.extensions


def needs_local_size(device: DeviceDescription, launch: Launch, unit: Unit) -> bool:
    """PoCL gets a sub-group wrong unless it is whole, so the group's size cannot be left to it."""
    matters = unit.uses_sub_groups or launch.sub_group_size is not None
    return matters and launch.local_size is None and _needs_whole_sub_groups(device)


def usual_local_size(launch: Launch, device: DeviceTraits) -> tuple[int, ...]:
    width, wanted = launch.global_size[0], launch.sub_group_size or _USUAL
    most = min(max(_USUAL_GROUP, wanted), device.max_work_group_size)
    divisors = [size for size in range(1, most + 1) if not width % size]
    return max(divisors, key=lambda size: (not size % wanted, size)), *[1] * (len(launch.global_size) - 1)


def choose(device: DeviceDescription, launch: Launch, unit: Unit) -> int | None:
    """The size that the build must require, or None to leave the kernel as it is."""
    asked, own = launch.sub_group_size, attribute(unit, "intel_reqd_sub_group_size")
    if asked is None and not unit.uses_sub_groups:
        return None
    if asked is not None and own is not None and own != str(asked):
        raise invalid_launch("sub_group_size", f"{unit.kernel.name} requires the sub-group size {own}, not {asked}")
    items = math.prod(launch.local_size or [1])
    sizes = list(device.sub_group_sizes)
    is_whole = _needs_whole_sub_groups(device)
    if is_whole:
        sizes = sorted({items, *(2**bits for bits in range(items.bit_length()) if not items % 2**bits)})
    wanted = own_size(unit) or asked
    if wanted is not None and wanted not in sizes and (sizes or asked is not None):
        offered = f"it has {', '.join(map(str, sizes))}" if sizes else f"it lacks {_EXTENSION}, so none can be chosen"
        where = f" in a work-group of {items}, which they must divide" * is_whole
        raise invalid_launch("sub_group_size", f"this device has no sub-groups of {wanted}{where}; {offered}")
    if own is not None:
        return None
    return asked or min(sizes, key=lambda size: (max(size / _USUAL, _USUAL / size), -size), default=None)
