"""Matches a launch's arguments and sizes against the kernel's signature and the device."""

import base64
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from app.checker.analysis.ranges.launch import LaunchFacts, MemoryArgument
from app.checker.ast import Function, Type, Variable
from app.checker.launch import by_value
from app.checker.launch.by_value import Mismatch
from app.checker.options import CheckOptions
from app.checker.report.words import plural
from schemas.base import suggestion
from schemas.build_options import UNIFORM_GROUPS, read_options
from schemas.errors import Problem, Refusal
from schemas.image import IMAGE_AXES, Sampler
from schemas.plan import (
    Argument,
    Buffer,
    BufferArgument,
    DeviceTraits,
    Launch,
    LocalArgument,
    NullArgument,
    SamplerArgument,
    ScalarArgument,
    StructArgument,
)

# A parameter's buffer or image, its sampler, its bytes of local memory, its value, or a null pointer.
Bound = Buffer | Sampler | int | bytes | None
_NEEDS_IMAGE = "needs a buffer with a role, a shape and image: {order, type}"


def bind(kernel: Function, launch: Launch, buffers: Mapping[str, Buffer], device: DeviceTraits) -> list[Bound]:
    names, positions = (
        [parameter.name for parameter in kernel.parameters],
        {n: i for i, n in enumerate(launch.arguments)},
    )
    faults = [
        (
            name,
            f"{kernel.name} has no parameter named {name!r}; {suggestion(name, names) if names else 'it takes none'}",
        )
        for name in launch.arguments
        if name not in names
    ]
    bound: list[Bound] = []
    images: dict[str, Variable] = {}
    checks_types = CheckOptions(origin=launch.program.origin).checks_buffer_types
    for parameter in kernel.parameters:
        try:
            bound.append(_bind_one(parameter, launch.arguments.get(parameter.name), buffers))
            if isinstance(buffer := bound[-1], Buffer) and buffer.image is None and checks_types:
                _check_buffer(parameter.type.target, buffer, device)
                _check_sub_buffer(launch.arguments.get(parameter.name), buffer, device)
            if isinstance(buffer, Buffer) and buffer.image is not None:
                other = images.setdefault(buffer.name, parameter)
                if other.type.image_type != parameter.type.image_type:
                    raise Mismatch(f"is given the same image as {other.name}, which is an {other.type.image_type}")
        except Mismatch as mismatch:
            faults.append((parameter.name, f"the parameter {parameter.name} ({parameter.type.name}) {mismatch}"))
    if faults:
        raise Refusal(
            [
                Problem(
                    code="argument_mismatch",
                    loc=("args", positions[name]) if name in positions else ("args",),
                    message=message,
                )
                for name, message in faults
            ]
        )
    return bound


def facts(
    kernel: Function, launch: Launch, bound: Sequence[Bound], device: DeviceTraits, sub_group_size: int | None = None
) -> LaunchFacts:
    """What proofs may rely on."""
    unwritten, buffers = launch.read_only, launch.buffers

    def known(parameter: Variable, given: Bound) -> MemoryArgument | bytes | None:
        if isinstance(given, Buffer):
            read_only = parameter.name in unwritten
            offset = buffers[parameter.name].offset
            return MemoryArgument(given.nbytes, not read_only, given.itemsize, given.entries * read_only, offset)
        if isinstance(given, bytes):
            varies = isinstance(argument := launch.arguments[parameter.name], StructArgument) and argument.varies
            return given if parameter.type.holds_integers and not varies else None
        return MemoryArgument(given, writable=True) if isinstance(given, int) else None

    arguments = tuple(map(known, kernel.parameters, bound))
    return LaunchFacts(
        launch.global_size,
        launch.local_size,
        launch.global_offset,
        device.max_work_group_size,
        arguments,
        sub_group_size,
    )


def _bind_one(parameter: Variable, argument: Argument | None, buffers: Mapping[str, Buffer]) -> Bound:
    kind = parameter.type
    if kind.form == "opaque" and not (kind.is_sampler or kind.image_type in IMAGE_AXES):
        raise Mismatch(f"cannot be passed: of OpenCL's own objects, only {', '.join(IMAGE_AXES)} and sampler_t can")
    if argument is None:
        raise Mismatch("has no argument in args")
    if kind.is_sampler:
        if not isinstance(argument, SamplerArgument):
            raise Mismatch("needs a sampler: {normalized, addressing, filter}")
        return argument.sampler
    if kind.is_image:
        if not isinstance(argument, BufferArgument) or argument.sub_buffer:
            raise Mismatch(_NEEDS_IMAGE)
        return _image(kind, buffers[argument.buffer], argument)
    if kind.form == "pointer" and kind.target.space == "local":
        if not isinstance(argument, LocalArgument):
            raise Mismatch("needs local_bytes")
        return argument.nbytes
    if kind.form == "pointer":
        if isinstance(argument, NullArgument):
            return None
        if not isinstance(argument, BufferArgument):
            raise Mismatch("needs a buffer, with a role and a shape")
        if argument.image or buffers[argument.buffer].image:
            raise Mismatch("is a pointer, so its argument cannot be an image")
        if kind.target.space == "constant" and not argument.read_only:
            raise Mismatch(f"cannot be written, so its role must be input, not {argument.role}")
        return seen_by(argument, buffers)
    if isinstance(argument, StructArgument):
        raw = base64.b64decode(argument.base64)
        if len(raw) != kind.size:
            raise Mismatch(f"takes {kind.size} bytes, but base64 holds {len(raw)}")
        return raw
    members = argument.value if isinstance(argument, ScalarArgument) and isinstance(argument.value, dict) else None
    if kind.dtype is None:
        if members is None:
            raise Mismatch(f"needs its members by name as its value, or its {kind.size} bytes as base64")
        return by_value.struct(kind, members)
    if not isinstance(argument, ScalarArgument) or members is not None:
        raise Mismatch("needs a value" if members is None else "is no struct, so its value cannot have members")
    return by_value.scalar(kind, kind.dtype, argument)


def seen_by(argument: BufferArgument, buffers: Mapping[str, Buffer]) -> Buffer:
    """A sub-buffer has its buffer's name, and its own size."""
    buffer = buffers[argument.buffer]
    return buffer.shaped(argument.sub_buffer.size) if argument.sub_buffer else buffer


def unchecked_overlaps(kernel: Function, launch: Launch) -> Iterator[str]:
    """Why `restrict` is not checked between some parameters. Their indices count from different places."""
    given = launch.buffers
    parameters = [each for each in kernel.parameters if each.name in given]
    for pair in itertools.combinations(parameters, 2) if any(each.sub_buffer for each in given.values()) else ():
        one, other = (given[each.name] for each in pair)
        here, there = one.sub_buffer, other.sub_buffer
        are_apart = here is not None and there is not None and (here.end <= there.offset or there.end <= here.offset)
        meet = one.buffer == other.buffer and here != there and not are_apart
        if meet and not (one.read_only and other.read_only) and any(each.is_restrict for each in pair):
            names = " and ".join(each.name for each in pair)
            yield f"{names} are buffers that overlap, and restrict is not checked between those"


def _check_sub_buffer(argument: Argument | None, buffer: Buffer, device: DeviceTraits) -> None:
    part = argument.sub_buffer if isinstance(argument, BufferArgument) else None
    if part and part.offset * buffer.itemsize % (alignment := device.sub_buffer_alignment):
        raise Mismatch(
            f"has a sub_buffer at element {part.offset}, but on this device one starts at a multiple of "
            f"{alignment} bytes, or {alignment // buffer.itemsize} elements"
        )


def _image(kind: Type, buffer: Buffer, argument: BufferArgument) -> Buffer:
    """One over a buffer is a `Buffer` of its own, with that as its parent."""
    role = argument.role
    if argument.image is not None:
        name = f"{buffer.name} as {kind.image_type} of {argument.image.order} {argument.image.type}"
        buffer = buffer.but(name=name, tensor=buffer.label, image=argument.image, parent=(buffer.name, 0))
    if buffer.image is None:
        raise Mismatch(_NEEDS_IMAGE)
    if buffer.image.extent(kind.image_type, buffer.shape) is None:
        axes = ", ".join([*IMAGE_AXES[kind.image_type], "channels"])
        channels = f", where {buffer.image.order} has {plural(buffer.image.channels, 'channel')}" * bool(buffer.parent)
        raise Mismatch(f"needs the shape [{axes}], not {list(buffer.shape)}{channels}")
    if "read_only" in kind.name and role != "input":
        raise Mismatch(f"cannot be written, so its role must be input, not {role}")
    if "read_only" not in kind.name and role == "input":
        raise Mismatch("can be written, so its role must be output or inout, not input")
    return buffer


def _check_buffer(target: Type, buffer: Buffer, device: DeviceTraits) -> None:
    dtype = target.innermost.dtype
    raw = dtype is None or target.size == 1 or buffer.dtype == "uint8"
    if not raw and not by_value.interchangeable(dtype or "", buffer.dtype):
        raise Mismatch(
            f"points to {dtype}, but its buffer is {buffer.dtype}; give it dtype {dtype}, or uint8 for raw bytes"
        )
    if target.space == "constant" and buffer.nbytes > device.max_constant_bytes:
        raise Mismatch(f"is given {buffer.nbytes:,} bytes, but the device allows {device.max_constant_bytes:,}")


def invalid_launch(field: str, message: str) -> Refusal:
    return Refusal.of("invalid_launch", message, (field,))


def _why_uniform(launch: Launch, device: DeviceTraits) -> str | None:
    """Why the last group along an axis may not be smaller than the others."""
    if not device.non_uniform_groups:
        return "this device lacks non-uniform work-groups"
    options = read_options(launch.program.options)
    if options.standard < "CL2.0":
        return "non-uniform work-groups need -cl-std=CL2.0 or later"
    return f"{UNIFORM_GROUPS} forbids non-uniform work-groups" if options.uniform_groups else None


def check_range(launch: Launch, device: DeviceTraits) -> None:
    size, local, offset = launch.global_size, launch.local_size, launch.global_offset
    for field, given, least in (
        ("global_size", size, 1),
        ("local_size", local, 1),
        ("global_offset", offset, 0),
    ):
        if given is not None and len(given) != len(size):
            raise invalid_launch(field, f"{field} has {len(given)} dimensions but global_size has {len(size)}")
        if given is not None and min(given) < least:
            raise invalid_launch(field, f"{field} is {list(given)}, but each must be at least {least}")
    if math.prod(size) + max(offset or [0]) >= 2 ** (device.address_bits - 1):
        field, where = ("global_offset", f" from {list(offset)}") if offset and any(offset) else ("global_size", "")
        raise invalid_launch(field, f"the range {list(size)}{where} is too large for the device's size_t")
    if local is None:
        return
    for axis, (whole, part, most) in enumerate(zip(size, local, device.max_work_item_sizes, strict=False)):
        if part > most:
            raise invalid_launch("local_size", f"local_size[{axis}] is {part}, but the device allows {most}")
        if whole % part and (obstacle := _why_uniform(launch, device)):
            message = f"global_size[{axis}] is {whole}, which local_size[{axis}], {part}, does not divide"
            raise invalid_launch("local_size", f"{message}; {obstacle}")
    if (items := math.prod(local)) > device.max_work_group_size:
        message = f"local_size {list(local)} has {items} work-items; the device allows {device.max_work_group_size}"
        raise invalid_launch("local_size", message)
