"""Turns a launch of the program's into the checker's `Plan`, on the program's own buffers."""

import base64
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from app.capture import svm
from app.capture.contents import Box, Contents, PixelsInBuffer
from app.capture.devices import Kernel
from app.capture.launch_call import LaunchCall
from app.capture.memory import Memories, MemoryObject
from app.capture.opencl import MemoryFlag, MemoryType
from app.capture.programs import Unchecked
from app.capture.wire import Field
from app.checker.ast import Type, Variable
from schemas.capture import LaunchArgument
from schemas.image import IMAGE_AXES, Sampler
from schemas.plan import (
    Argument,
    Buffer,
    BufferArgument,
    Launch,
    LocalArgument,
    NullArgument,
    Plan,
    SamplerArgument,
    ScalarArgument,
    StructArgument,
)
from schemas.values import Array


class InvalidLaunch(Unchecked):
    """A launch that the driver will probably refuse, for the same reason."""


@dataclass(frozen=True)
class PlannedLaunch:
    """A plan of one launch, and the program's objects behind it."""

    plan: Plan
    # By a buffer's name in the plan.
    memories: Mapping[str, MemoryObject]
    # For each buffer that has a shadow of its own: where the program keeps what is initialised in it.
    places: Mapping[str, tuple[Contents, Box]]
    # Why part of it is not checked.
    reasons: Sequence[str]

    @property
    def launch(self) -> Launch:
        return self.plan.launches[0]

    def initialised(self) -> dict[str, bool | Array]:
        return {name: contents.get(box) for name, (contents, box) in self.places.items()}

    def initialise(self, masks: Mapping[str, bool | Array]) -> None:
        """After the launch. A writable buffer with no mask had no shadow, and counts as set."""
        for name, (contents, box) in self.places.items():
            if self.plan.named[name].writable:
                contents.set(box, masks.get(name, True))


def value_of(kind: Type, raw: bytes) -> int | float | str | list[int | float | str]:
    """A scalar or a vector as JSON has it, and anything else in hexadecimal."""
    if kind.dtype in (None, "bool") or len(raw) != kind.size:
        return raw.hex()
    lanes = np.frombuffer(raw, kind.dtype)[: kind.length or 1]
    spelled = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    values = [each.item() if kind.is_integral else spelled.get(str(each)) or float(str(each)) for each in lanes]
    return values if kind.form == "vector" else values[0]


def _takes_memory(kind: Type) -> bool:
    return kind.is_image or (kind.form == "pointer" and kind.target.space != "local")


def given_memories(call: LaunchCall, kernel: Kernel, memories: Memories) -> dict[str, MemoryObject]:
    """By parameter."""
    given = zip(kernel.unit.kernel.parameters, call.serials, strict=False)
    found = {each.name: memories.find(serial) for each, serial in given if _takes_memory(each.type)}
    return {name: memory for name, memory in found.items() if memory}


def describe_arguments(call: LaunchCall, kernel: Kernel, memories: Memories) -> Iterator[LaunchArgument]:
    given = given_memories(call, kernel, memories)
    for parameter, field in zip(kernel.unit.kernel.parameters, call.arguments, strict=False):
        argument = LaunchArgument(name=parameter.name, type=parameter.type.name)
        if parameter.name in given:
            argument.bytes = given[parameter.name].size
        elif parameter.type.form == "pointer" and parameter.type.target.space == "local":
            argument.bytes = field.word
        elif not parameter.type.has_origin:
            argument.value = value_of(parameter.type, field.data)
        yield argument


def _plain_argument(parameter: Variable, field: Field, samplers: Mapping[int, Sampler], varies: bool) -> Argument:
    """For a parameter that was not given one of the program's memory objects."""
    kind, name = parameter.type, parameter.name
    if field.tag == "u":
        raise InvalidLaunch(f"its argument {name} has not been set")
    if field.tag == "s" and field.word:
        raise Unchecked(f"its argument {name} points to memory that is not from clSVMAlloc, or has been freed")
    if kind.form == "pointer" and kind.target.space == "local":
        return LocalArgument(nbytes=field.word)
    if kind.form == "pointer" and (field.tag == "n" or not field.word):
        return NullArgument()
    if _takes_memory(kind):
        raise Unchecked(f"its argument {name} has been released, or was made by another API")
    if kind.is_sampler and field.word in samplers:
        return SamplerArgument(sampler=samplers[field.word])
    if kind.form == "opaque":
        raise Unchecked(f"its argument {name} is a {kind.name}, which the checker cannot follow")
    if kind.form == "integer" and kind.is_integral and len(field.data) == kind.size and not varies:
        return ScalarArgument(value=value_of(kind, field.data))
    return StructArgument(base64=base64.b64encode(field.data).decode(), varies=varies)


def _may_write(parameter: Variable, memory: MemoryObject, kernel: Kernel) -> bool:
    if parameter.type.is_image:
        return "read_only" not in parameter.type.name
    is_allowed = MemoryFlag.READ_ONLY not in memory.flags and parameter.type.target.space != "constant"
    return is_allowed and parameter.name in kernel.written


def _buffer(name: str, memory: MemoryObject, parameters: Sequence[Variable], writable: bool) -> Buffer:
    """A `cl_mem` has no type, so it takes that of its parameters, or else counts bytes."""
    fields: dict[str, object] = {"name": name, "role": "inout" if writable else "input"}
    if memory.extent is None:
        dtypes = {each.type.element and each.type.element.innermost.dtype for each in parameters}
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        dtype = dtype if dtype and dtype != "bool" and not memory.size % np.dtype(dtype).itemsize else "uint8"
        return Buffer.model_validate(fields | {"dtype": dtype, "shape": (memory.size // np.dtype(dtype).itemsize,)})
    kind = next((f"{each.name.lower()}_t" for each in MemoryType if each == memory.type), "")
    if memory.image is None or kind not in IMAGE_AXES:
        raise Unchecked(f"its argument {name} is an image of a type or a format that the checker lacks")
    for other in (each for each in parameters if each.type.image_type != kind):
        raise Unchecked(f"its parameter {other.name} is of type {other.type.image_type}, but was given an {kind}")
    shape = (*memory.extent[: len(IMAGE_AXES[kind])][::-1], memory.image.channels)
    return Buffer.model_validate(fields | {"dtype": memory.image.dtype, "shape": shape, "image": memory.image})


def _unfollowed_pixels(memories: Mapping[str, MemoryObject], written: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each argument that shares written memory with an image, and why that is listed. It then counts as set."""
    for one, other in itertools.permutations(memories, 2):
        (allocation, here), (same, there) = memories[one].storage, memories[other].storage
        meet = allocation is same and here.start < there.end and there.start < here.end
        if meet and (memories[one].extent or memories[other].extent) and (one in written or other in written):
            names = " and ".join(sorted((one, other)))
            yield one, f"{names} share memory, and what one does to the other through an image is not checked"


def _overlapping(memories: Mapping[str, MemoryObject]) -> Iterator[list[str]]:
    """The names, in groups that share bytes. An image is always alone."""
    yield from ([name] for name, memory in memories.items() if memory.extent)
    buffers = (name for name, memory in memories.items() if not memory.extent)
    ordered = sorted(buffers, key=lambda name: (id(memories[name].contents), memories[name].offset))
    for _, names in itertools.groupby(ordered, lambda name: id(memories[name].contents)):
        group, end = list[str](), 0
        for name in names:
            if group and memories[name].offset >= end:
                yield group
                group = []
            group, end = [*group, name], max(end, memories[name].whole.end)
        yield group


def _joined(members: Sequence[Buffer], memories: Mapping[str, MemoryObject]) -> tuple[list[Buffer], Box]:
    """Buffers that overlap are bounded each by itself, and share the shadow of a parent, which comes first."""
    boxes = [memories[each.name].whole for each in members]
    hull = Box(boxes[0].start, (max(box.end for box in boxes) - boxes[0].start,))
    narrowest = min(members, key=lambda each: each.itemsize)
    parent = narrowest.but(
        name=" and ".join(each.name for each in members),
        shape=(math.ceil(hull.size / narrowest.itemsize),),
        role="inout" if any(each.writable for each in members) else "input",
    )
    parts = zip(members, boxes, strict=True)
    return [parent, *(each.but(parent=(parent.name, box.start - hull.start)) for each, box in parts)], hull


def plan_launch(
    call: LaunchCall,
    kernel: Kernel,
    memories: Memories,
    samplers: Mapping[int, Sampler],
    varying: Collection[int] = (),
    sub_group_size: int | None = None,
) -> PlannedLaunch:
    """`varying` has the positions of the scalars that no proof may rely on. Raises Unchecked."""
    parameters, given = kernel.unit.kernel.parameters, given_memories(call, kernel, memories)
    if len(parameters) != len(call.arguments):
        raise Unchecked("the checker and the driver read its parameters differently")
    arguments: dict[str, Argument] = {}
    users: dict[MemoryObject, list[Variable]] = {}
    for position, (parameter, field) in enumerate(zip(parameters, call.arguments, strict=True)):
        if (memory := given.get(parameter.name)) is None:
            arguments[parameter.name] = _plain_argument(parameter, field, samplers, position in varying)
            continue
        users.setdefault(memory, []).append(parameter)
        arguments[parameter.name] = BufferArgument(
            buffer=users[memory][0].name,
            role="inout" if _may_write(parameter, memory, kernel) else "input",
            restrictions=memory.restrictions(),
            offset=svm.offset_of(parameter, field.word, memory, kernel) if memory.is_svm else 0,
        )
    named = {own[0].name: memory for memory, own in users.items()}
    buffers, places, reasons = [], {}, []
    for names in _overlapping(named):
        members = [
            _buffer(name, memory, users[memory], any(_may_write(each, memory, kernel) for each in users[memory]))
            for name, memory in ((name, named[name]) for name in names)
        ]
        members, box = _joined(members, named) if len(members) > 1 else (members, named[names[0]].whole)
        buffers += members
        places[members[0].name] = named[names[0]].contents, box
        has_restrict = any(each.is_restrict for name in names for each in users[named[name]])
        if len(names) > 1 and members[0].writable and has_restrict:
            reasons.append(f"{members[0].name} are buffers that overlap, and restrict is not checked between those")
    for name, reason in _unfollowed_pixels(named, [each.name for each in buffers if each.writable]):
        named[name].contents.set(named[name].whole)
        reasons += [reason] * (reason not in reasons)
    for name, memory in named.items():
        if isinstance(memory.contents, PixelsInBuffer) and memory.contents.has_split_pixels:
            reasons.append(f"some pixels of {name} are initialised only in part, and count as wholly so")
    launch = Launch(
        program=kernel.source.program,
        kernel=call.kernel,
        sub_group_size=sub_group_size,
        arguments=arguments,
        **call.range._asdict(),
    )
    return PlannedLaunch(Plan(buffers=tuple(buffers), launches=(launch,)), named, places, reasons)
