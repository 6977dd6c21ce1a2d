"""What a device allows one kernel, against what the kernel and its checks take together."""

import math
from collections.abc import Sequence

from app.checker import builtins
from app.checker.abi import arguments, screen
from app.checker.ast import Type
from app.checker.compile import PreparedKernel
from app.checker.launch.backend import DeviceDescription
from app.checker.launch.binding import Bound, invalid_launch
from app.checker.quirks import THREAD_STACK_BYTES, Quirk
from schemas.errors import GroupTooLarge
from schemas.plan import DeviceTraits, Launch
from schemas.tensor import ceil_div

# `__fp_ballot`, where a group counts its work-items and compares their arguments.
_BALLOT_BYTES = 8
_HIDDEN_BYTES = {"uint": 4, "ulong": 8, "ulong2": 16}


def _packed(members: Sequence[tuple[int, int]]) -> int:
    """The bytes that values of these sizes and alignments take, one after another."""
    end = 0
    for size, alignment in members:
        end = ceil_div(end, alignment) * alignment + size
    return end


def parameter_bytes(prepared: PreparedKernel, device: DeviceTraits) -> tuple[int, int]:
    """Of the kernel's own arguments, and of those and the hidden ones together."""
    pointer, options = device.address_bits // 8, prepared.options

    def layout(kind: Type) -> tuple[int, int]:
        return (pointer, pointer) if kind.has_origin else (kind.size, kind.alignment)

    own = [layout(each.type) for each in prepared.unit.kernel.parameters]
    hidden = arguments.declarations(prepared.unit.kernel, options)
    hidden += screen.declarations(prepared.unit) if options.screens else []
    sizes = (pointer if "*" in each else _HIDDEN_BYTES[each.split()[-2]] for each in hidden)
    return _packed(own), _packed([*own, *((size, size) for size in sizes)])


def has_room_for_parameters(prepared: PreparedKernel, device: DeviceDescription) -> bool:
    fits = parameter_bytes(prepared, device.traits)[1] <= device.traits.max_parameter_bytes
    return fits or Quirk.UNDERSTATES_LIMITS in device.quirks


def check_parameters(prepared: PreparedKernel, device: DeviceDescription) -> None:
    if Quirk.UNDERSTATES_LIMITS in device.quirks:
        return
    traits, kinds = device.traits, [each.type for each in prepared.unit.kernel.parameters]
    constants = sum(kind.form == "pointer" and kind.target.space == "constant" for kind in kinds)
    images = ["read_only" in kind.name for kind in kinds if kind.is_image]
    for count, most, what in (
        (constants, traits.max_constant_arguments, "constant pointers"),
        (sum(images), traits.max_read_images, "images to read"),
        (len(images) - sum(images), traits.max_write_images, "images to write"),
        (sum(kind.is_sampler for kind in kinds), traits.max_samplers, "samplers"),
    ):
        # A device with no images allows none, which has a message of its own.
        if 0 < most < count:
            raise invalid_launch("args", f"{prepared.name} takes {count} {what}, but the device allows {most}")
    if not has_room_for_parameters(prepared, device):
        own, whole = parameter_bytes(prepared, traits)
        raise invalid_launch(
            "args",
            f"{prepared.name}'s arguments take {own:,} bytes and Fencepost's own {whole - own:,} more, but the device "
            f"allows {traits.max_parameter_bytes:,}; pass fewer, or put some in a buffer",
        )


def check_memory(prepared: PreparedKernel, launch: Launch, bound: Sequence[Bound], device: DeviceTraits) -> None:
    """PoCL crashes on a kernel that needs too much, so this is not left to the driver."""
    name, unit = prepared.name, prepared.unit
    local = unit.declared_bytes["local"] + sum(each for each in bound if isinstance(each, int))
    has_ballot = prepared.instrumented is not None and prepared.instrumented.has_votes
    whole = _packed([(local, 1), *[(_BALLOT_BYTES, _BALLOT_BYTES)] * has_ballot])
    # Hopper's warpgroups have more, as the tiling that was chosen knows.
    if whole > device.local_memory_bytes and not unit.calls(builtins.WARPGROUP_MULTIPLY):
        ours = f", and the check of its barriers {whole - local} more" if local <= device.local_memory_bytes else ""
        message = (
            f"{name} needs {local:,} bytes of local memory{ours}, but the device has {device.local_memory_bytes:,}"
        )
        raise invalid_launch("args", message)
    private, room = unit.declared_bytes["private"], THREAD_STACK_BYTES // 2
    items = math.prod(launch.local_size or [min(math.prod(launch.global_size), device.max_work_group_size)])
    if device.type == "cpu" and private * items > room:
        message = (
            f"{name} has {private:,} bytes of private memory in each of up to {items} work-items, but on a CPU "
            f"a group may have {room:,} in all; give a smaller local_size, or use smaller arrays"
        )
        raise invalid_launch("local_size", message)


def check_group(prepared: PreparedKernel, local_size: Sequence[int], most: int) -> None:
    """`most` is what one build allows, which its registers can make less than what the device does."""
    if (items := math.prod(local_size)) <= most:
        return
    checks = prepared.options.checks
    build = prepared.name if checks == "off" else f"{prepared.name} with the checks of {checks}"
    allowed = f"the device runs {build} in groups of at most {most}"
    refusal = invalid_launch("local_size", f"local_size {list(local_size)} has {items} work-items, but {allowed}")
    raise GroupTooLarge(refusal.problems, most) if prepared.program.is_builtin else refusal
