"""Matches a launch's arguments and sizes against the kernel's signature and the device."""

import base64
import math
from collections.abc import Mapping

import numpy as np
from pydantic_core import PydanticCustomError

from app.checker.syntax import Function, Type, Variable
from kernels.plan import (
    Argument,
    Buffer,
    BufferArgument,
    DeviceTraits,
    Launch,
    LocalArgument,
    ScalarArgument,
    StructArgument,
)
from schemas import values
from schemas.base import suggestion
from schemas.errors import Problem, Refusal

# For each parameter in order: its buffer, its bytes of local memory, or its value.
Bound = list[Buffer | int | bytes]


class _Mismatch(Exception):
    pass


def bind(kernel: Function, launch: Launch, buffers: Mapping[str, Buffer], device: DeviceTraits) -> Bound:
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
    bound: Bound = []
    for parameter in kernel.parameters:
        try:
            bound.append(_bind_one(parameter, launch.arguments.get(parameter.name), buffers))
            # Our own kernels may move a tensor in whatever units suit them.
            if isinstance(buffer := bound[-1], Buffer) and not launch.program.trusted:
                _check_buffer(parameter.type.target, buffer, device)
        except _Mismatch as mismatch:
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


def _bind_one(parameter: Variable, argument: Argument | None, buffers: Mapping[str, Buffer]) -> Buffer | int | bytes:
    kind = parameter.type
    if kind.form == "opaque":
        raise _Mismatch("is of a kind that cannot be passed: images, samplers and pipes are not supported")
    if argument is None:
        raise _Mismatch("has no argument in args")
    if kind.form == "pointer" and kind.target.space == "local":
        if not isinstance(argument, LocalArgument):
            raise _Mismatch("needs local_bytes")
        return argument.nbytes
    if kind.form == "pointer":
        if not isinstance(argument, BufferArgument):
            raise _Mismatch("needs a buffer, with a role and a shape")
        return buffers[argument.buffer]
    if isinstance(argument, StructArgument):
        raw = base64.b64decode(argument.base64)
        if len(raw) != kind.size:
            raise _Mismatch(f"takes {kind.size} bytes, but base64 holds {len(raw)}")
        return raw
    if kind.dtype is None or not isinstance(argument, ScalarArgument):
        raise _Mismatch("needs a value" if kind.dtype else f"needs its {kind.size} bytes as base64")
    return _scalar(kind, kind.dtype, argument)


def _interchangeable(one: str, other: str) -> bool:
    """Integers of one width are, and so are a half and the 16 bits that kernels keep one in."""
    left, right = np.dtype(one), np.dtype(other)
    return one == other or (
        left.itemsize == right.itemsize and ("f" not in (left.kind, right.kind) or left.itemsize == 2)
    )


def _check_buffer(target: Type, buffer: Buffer, device: DeviceTraits) -> None:
    dtype = target.innermost.dtype
    raw = dtype is None or target.size == 1 or buffer.dtype == "uint8"
    if not raw and not _interchangeable(dtype or "", buffer.dtype):
        raise _Mismatch(
            f"points to {dtype}, but its buffer is {buffer.dtype}; give it dtype {dtype}, or uint8 for raw bytes"
        )
    if target.space == "constant" and buffer.role != "input":
        raise _Mismatch(f"cannot be written, so its role must be input, not {buffer.role}")
    if target.space == "constant" and buffer.nbytes > device.max_constant_bytes:
        raise _Mismatch(f"is given {buffer.nbytes:,} bytes, but the device allows {device.max_constant_bytes:,}")


def _scalar(kind: Type, dtype: str, argument: ScalarArgument) -> bytes:
    if argument.dtype is not None and not _interchangeable(dtype, argument.dtype):
        raise _Mismatch(f"is {dtype}, but its argument is {argument.dtype}")
    try:
        given = values.from_json(argument.value, argument.dtype or dtype)
        if given.dtype.kind != "f" and np.dtype(dtype).kind != "f":
            values.cast_exactly(given, dtype)
    except PydanticCustomError as error:
        raise _Mismatch(f"cannot take this value: {error.message()}") from None
    if given.shape != ((kind.length,) if kind.form == "vector" else ()):
        raise _Mismatch(
            f"needs a list of {kind.length} values" if kind.form == "vector" else "needs one value, not a list"
        )
    return given.tobytes().ljust(kind.size, b"\0")  # A vector of 3 takes the room of 4.


def invalid_launch(field: str, message: str) -> Refusal:
    return Refusal.of("invalid_launch", message, (field,))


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
        raise invalid_launch("global_size", f"the range {list(size)} is too large for the device's size_t")
    if local is None:
        return
    for axis, (whole, part, most) in enumerate(zip(size, local, device.max_work_item_sizes, strict=False)):
        if part > most:
            raise invalid_launch("local_size", f"local_size[{axis}] is {part}, but the device allows {most}")
        if whole % part:
            raise invalid_launch(
                "local_size",
                f"global_size[{axis}] is {whole}, which local_size[{axis}], {part}, does not divide",
            )
    if (items := math.prod(local)) > device.max_work_group_size:
        message = f"local_size {list(local)} has {items} work-items; the device allows {device.max_work_group_size}"
        raise invalid_launch("local_size", message)
