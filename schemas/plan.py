"""A plan: the buffers and launches that carry out a request. It is all that a worker is told."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
)
from pydantic.json_schema import SkipJsonSchema

from schemas.build_options import MAX_TOKENS
from schemas.diagnostics import Phase
from schemas.errors import Loc
from schemas.image import Image, Sampler
from schemas.kernel import MAIN_FILE, Role
from schemas.reply import DeviceType
from schemas.tensor import Tensor, TensorSpec, ceil_div
from schemas.values import DType
from schemas.view import SubBuffer, View

# Where a program came from: our own kernels, a request, or a host program under `fencepost run`.
Origin = Literal["builtin", "request", "host"]
# A state in which the host has put a buffer, and in which OpenCL forbids a kernel some accesses to it.
Restriction = Literal["write_only", "mapped_for_reading", "mapped_for_writing"]


class DeviceTraits(BaseModel, frozen=True):
    """What a plan may depend on."""

    type: DeviceType
    compute_units: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    local_memory_bytes: int
    global_memory_bytes: int
    max_buffer_bytes: int
    max_constant_bytes: int
    address_bits: int
    # Of one kernel: the bytes of all its arguments, and how many may be of each kind. These are OpenCL's least.
    max_parameter_bytes: int = 1024
    max_constant_arguments: int = 8
    max_read_images: int = 128
    max_write_images: int = 8
    max_samplers: int = 16
    # How many floats one of its vector registers holds.
    vector_floats: int = 1
    # A sub-buffer starts at a multiple of so many bytes.
    sub_buffer_alignment: int = 128
    # Whether the last group along an axis may be smaller than the others.
    non_uniform_groups: bool = False
    # Whether it builds the instructions of `common/warps.cl`.
    tensor_cores: bool = False
    # If it also has those of `common/warpgroups.cl`: the local memory that a kernel with them may have.
    warpgroup_memory_bytes: int = 0
    # From a request's `precision`: whether tensor cores may take float32.
    allows_tf32: bool = Field(False, exclude=True)
    # Gives a product's measured winner, or None. It is hashed by identity, and stays in the process that plans.
    winners: SkipJsonSchema[Callable[[Any], Any] | None] = Field(None, exclude=True, repr=False)

    def in_groups_of(self, most: int) -> "DeviceTraits":
        """The same device, if its groups have at most so many work-items, rounded down to a power of two."""
        size = 1 << min(most, self.max_work_group_size).bit_length() - 1
        return self if size == self.max_work_group_size else self.model_copy(update={"max_work_group_size": size})

    def allowing(self, tf32: bool) -> "DeviceTraits":
        return self.model_copy(update={"allows_tf32": True}) if tf32 and self.tensor_cores else self


class Program(BaseModel, frozen=True):
    """OpenCL C source, with its headers and build options."""

    source: str
    name: str = MAIN_FILE
    headers: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()
    origin: Origin = "request"
    max_tokens: int = Field(MAX_TOKENS, description="That its preprocessor may read and make.")

    @property
    def is_builtin(self) -> bool:
        return self.origin == "builtin"


class Buffer(TensorSpec, frozen=True):
    """A buffer or an image that a plan uses."""

    name: str
    role: Role
    loc: Loc = ()
    image: Image | None = None
    values: Tensor | None = Field(None, exclude=True, description="None for zeros. Crosses by shared memory.")
    returned: bool = Field(False, description="Copied to the host after the last launch.")
    memory: str | None = Field(
        None,
        description="Buffers that name the same take turns in it, and start with whatever it holds. "
        "Without one, a buffer has memory of its own, under its own name, which starts with `values`.",
    )
    replaces: str | None = Field(None, description="The buffer that this one overwrites in place.")
    resident: str | None = Field(None, description="For an input: the key under which the worker holds it already.")
    carried: bool = Field(False, description="A resident that lasts for one request, whose key comes with each job.")
    parent: tuple[str, int] | None = Field(None, description="Of a sub-buffer: the buffer, and the byte it starts at.")
    unwritten: tuple[tuple[int, int], ...] = Field((), description="Runs of elements that start uninitialised.")
    is_table: bool = Field(False, description="An op's own bookkeeping, which means nothing to its caller.")
    entries: tuple[int, ...] = Field((), description="A small table's `values` again, for proofs to rely on.")
    tensor: str | None = Field(None, description="The name of its tensor in a graph, where that is not its own.")

    @classmethod
    def holding(cls, name: str, tensor: Tensor, role: Role = "input", loc: Loc = ()) -> "Buffer":
        values, returned = tensor if tensor.has_values else None, role != "input"
        return cls(
            name=name, dtype=tensor.dtype, shape=tensor.dims, role=role, loc=loc, values=values, returned=returned
        )

    @classmethod
    def output(cls, name: str, spec: TensorSpec) -> "Buffer":
        return cls(name=name, dtype=spec.dtype, shape=spec.shape, role="output", loc=(name,), returned=True)

    @classmethod
    def on_device(cls, name: str, spec: TensorSpec, role: Role = "output") -> "Buffer":
        return cls(name=name, dtype=spec.dtype, shape=spec.shape, role=role, memory=name)

    @property
    def writable(self) -> bool:
        """Whether some launch may write it. Whether it starts initialised is a separate fact, of its memory."""
        return self.role != "input"

    @property
    def allocation(self) -> str:
        return self.name if self.memory is None else self.memory

    @property
    def label(self) -> str:
        return self.tensor or self.name

    def but(self, **changes: object) -> "Buffer":
        return self.model_copy(update=changes)

    def shaped(self, *shape: int) -> "Buffer":
        """The same buffer, for a plan that takes its elements in another shape."""
        return self.but(shape=shape)


# A large plan is mostly arguments, and as models they would take ten times the room.
@dataclass(frozen=True, slots=True, kw_only=True)
class BufferArgument:
    """A buffer or an image, by its name in the plan."""

    kind: Literal["buffer"] = "buffer"
    buffer: str
    # These are the parameter's own, since one buffer may be given to several.
    role: Role
    view: View | None = None
    restrictions: tuple[Restriction, ...] = ()
    # The parameter is an image of this format over the buffer, and shares its shadow.
    image: Image | None = None
    sub_buffer: SubBuffer | None = None
    # How many bytes into the buffer the parameter points, as only one into SVM can.
    offset: int = 0

    @property
    def part(self) -> View | None:
        """The elements of the buffer that are meant, unless all are."""
        return self.sub_buffer.as_view if self.sub_buffer else self.view

    @property
    def read_only(self) -> bool:
        return self.role == "input"


@dataclass(frozen=True, slots=True, kw_only=True)
class NullArgument:
    """A null pointer."""

    kind: Literal["null"] = "null"


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplerArgument:
    """A sampler."""

    kind: Literal["sampler"] = "sampler"
    sampler: Sampler


@dataclass(frozen=True, slots=True, kw_only=True)
class ScalarArgument:
    """A number, a vector of them, or a struct's members by name."""

    kind: Literal["scalar"] = "scalar"
    value: Any
    dtype: DType | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class StructArgument:
    """Any value, as its bytes."""

    kind: Literal["struct"] = "struct"
    base64: str
    # The same build will run with other values, so no proof may rely on this one.
    varies: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalArgument:
    """Local memory."""

    kind: Literal["local"] = "local"
    nbytes: int


Argument = Annotated[
    BufferArgument | NullArgument | SamplerArgument | ScalarArgument | StructArgument | LocalArgument,
    Field(discriminator="kind"),
]


@lru_cache(maxsize=1024)
def _first_of_its_kind(program: Program) -> Program:
    return program


def _received(given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Program:
    """A model's plans launch a few of our programs thousands of times, and need only one copy of each."""
    earlier: list[Program] = info.context if isinstance(info.context, list) else []
    if isinstance(given, int):
        return earlier[given]
    program = validate(given)
    earlier.append(_first_of_its_kind(program) if program.is_builtin else program)
    return earlier[-1]


def _sent(program: Program, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    """With a dict as its context, a dump has each program once, and then its number. Read it with a list as context."""
    earlier: dict[Program, int] = {} if info.context is None else info.context
    if program in earlier:
        return earlier[program]
    earlier[program] = len(earlier)
    return serialise(program)


class NDRange(NamedTuple):
    """The work-items of one launch."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    global_offset: tuple[int, ...] | None = None

    @property
    def most_groups(self) -> int:
        """The last along an axis may be smaller. With no `local_size`, each work-item may be a group."""
        return math.prod(map(ceil_div, self.global_size, self.local_size or (1, 1, 1)))


class Launch(BaseModel, frozen=True):
    """One kernel, its range and its arguments."""

    program: Annotated[Program, WrapValidator(_received), WrapSerializer(_sent)]
    kernel: str | None
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    global_offset: tuple[int, ...] | None = None
    sub_group_size: int | None = None
    arguments: dict[str, Argument]
    clears: tuple[str, ...] = Field((), description="The buffers that are filled with zeros just before it.")

    @property
    def range(self) -> "NDRange":
        return NDRange(self.global_size, self.local_size, self.global_offset)

    @property
    def buffers(self) -> dict[str, BufferArgument]:
        return {name: each for name, each in self.arguments.items() if isinstance(each, BufferArgument)}

    @property
    def written(self) -> dict[str, BufferArgument]:
        return {name: each for name, each in self.buffers.items() if not each.read_only}

    @property
    def read_only(self) -> frozenset[str]:
        return frozenset(name for name, each in self.buffers.items() if each.read_only)

    @property
    def inner_pointers(self) -> frozenset[str]:
        return frozenset(name for name, each in self.buffers.items() if each.offset)

    @property
    def restrictions(self) -> frozenset[tuple[str, Restriction]]:
        return frozenset((name, state) for name, each in self.buffers.items() for state in each.restrictions)

    @property
    def shared_buffers(self) -> frozenset[frozenset[str]]:
        """The parameters of each buffer that is given to several, and that at least one of them may write."""
        names: dict[tuple[str, SubBuffer | None], list[str]] = {}
        # Sub-buffers count apart, unless an image that is written lies over them all.
        covered = {each.buffer for each in self.written.values() if each.image}
        for name, each in self.buffers.items():
            names.setdefault((each.buffer, None if each.buffer in covered else each.sub_buffer), []).append(name)
        shared = (frozenset(given) for given in names.values() if len(given) > 1)
        return frozenset(given for given in shared if not given <= self.read_only)


def buffer_names(launches: Iterable[Launch]) -> Iterator[str]:
    """The name of each buffer that these launches are given, once for each argument."""
    return (each.buffer for launch in launches for each in launch.buffers.values())


class Stage(BaseModel, frozen=True):
    """One phase of one node of a graph."""

    node: str
    phase: Phase
    loc: Loc
    # Its launches are those of the plan from `start`, up to but without `stop`.
    start: int
    stop: int
    makes: tuple[str, ...] = Field(description="Its outputs and scratch. It may change these, and what they replace.")
    keeps: tuple[str, ...] = Field((), description="Those that are copied to the host as soon as it ends.")
    finite: tuple[str, ...] = Field((), description="Those of which `full` says if they hold a NaN or an infinity.")


class Plan(BaseModel, frozen=True):
    """Buffers, and the launches that use them, in order. It caches its properties, so never copy one to change it."""

    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    stages: tuple[Stage, ...] = ()

    @property
    def is_builtin(self) -> bool:
        return all(launch.program.is_builtin for launch in self.launches)

    @cached_property
    def allocations(self) -> Mapping[str, int]:
        """The bytes of each piece of device memory that a run takes."""
        sizes: dict[str, int] = {}
        for buffer in self.buffers:
            if buffer.resident is None:
                sizes[buffer.allocation] = max(buffer.nbytes, sizes.get(buffer.allocation, 0))
        return sizes

    @cached_property
    def kernel_count(self) -> int:
        return len({(launch.program, launch.kernel) for launch in self.launches})

    @cached_property
    def named(self) -> Mapping[str, Buffer]:
        return {buffer.name: buffer for buffer in self.buffers}

    @cached_property
    def device_bytes(self) -> int:
        """An image over a buffer is a copy of it."""
        given = (each for launch in self.launches if not launch.program.is_builtin for each in launch.buffers.values())
        images = {(each.buffer, each.image) for each in given if each.image}
        return sum(self.allocations.values()) + sum(self.named[name].nbytes for name, _ in images)

    @cached_property
    def crossing(self) -> Sequence[Buffer]:
        """The buffers that the host fills or reads."""
        kept = {name for stage in self.stages for name in stage.keeps}
        return [
            each
            for each in self.buffers
            if (each.memory is None and each.resident is None) or each.returned or each.name in kept
        ]

    @property
    def lendable(self) -> list[Buffer]:
        """The buffers that a kernel could use in the host's own arrays.

        They have their memory to themselves, and no later run needs their first values once they are changed.
        """
        tenants = Counter(buffer.allocation for buffer in self.buffers if buffer.resident is None)
        return [
            buffer
            for buffer in self.crossing
            if tenants[buffer.allocation] == 1 and buffer.role != "inout" and buffer.size and buffer.image is None
        ]

    def staged(self) -> list[tuple[Launch, Stage | None]]:
        stages = {position: stage for stage in self.stages for position in range(stage.start, stage.stop)}
        return [(launch, stages.get(position)) for position, launch in enumerate(self.launches)]

    def last_stages(self) -> dict[str, int]:
        """For each buffer, the number of the last stage that needs it; past them all for one that is returned."""
        last = {}
        for number, stage in enumerate(self.stages):
            last.update(dict.fromkeys([*stage.makes, *buffer_names(self.launches[stage.start : stage.stop])], number))
        return last | {buffer.name: len(self.stages) for buffer in self.buffers if buffer.returned}
