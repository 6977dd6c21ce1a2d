"""A plan: the buffers and launches that carry out a request. It is all that a worker is told."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from schemas.errors import Loc
from schemas.image import Image, Sampler
from schemas.kernel import MAIN_FILE, Role
from schemas.reply import DeviceType
from schemas.tensor import Tensor, TensorSpec
from schemas.values import DType
from schemas.view import View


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


class Program(BaseModel, frozen=True):
    source: str
    name: str = MAIN_FILE
    headers: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()
    trusted: bool = Field(False, description="Ours, not a caller's.")


class Buffer(TensorSpec, frozen=True):
    name: str
    role: Role
    loc: Loc = ()
    image: Image | None = None
    values: Tensor | None = Field(None, exclude=True, description="None for zeros. Crosses by shared memory.")

    @classmethod
    def holding(cls, name: str, tensor: Tensor, role: Role = "input", loc: Loc = ()) -> "Buffer":
        values = tensor if tensor.has_values else None
        return cls(name=name, dtype=tensor.dtype, shape=tensor.dims, role=role, loc=loc, values=values)

    @classmethod
    def output(cls, name: str, spec: TensorSpec) -> "Buffer":
        return cls(name=name, dtype=spec.dtype, shape=spec.shape, role="output")


class BufferArgument(BaseModel, frozen=True):
    kind: Literal["buffer"] = "buffer"
    buffer: str
    # These are the parameter's own, since one buffer may be given to several.
    role: Role
    view: View | None = None

    @property
    def read_only(self) -> bool:
        return self.role == "input"


class NullArgument(BaseModel, frozen=True):
    kind: Literal["null"] = "null"


class SamplerArgument(BaseModel, frozen=True):
    kind: Literal["sampler"] = "sampler"
    sampler: Sampler


class ScalarArgument(BaseModel, frozen=True):
    kind: Literal["scalar"] = "scalar"
    value: Any
    dtype: DType | None = None


class StructArgument(BaseModel, frozen=True):
    kind: Literal["struct"] = "struct"
    base64: str


class LocalArgument(BaseModel, frozen=True):
    kind: Literal["local"] = "local"
    nbytes: int


Argument = Annotated[
    BufferArgument | NullArgument | SamplerArgument | ScalarArgument | StructArgument | LocalArgument,
    Field(discriminator="kind"),
]


class Launch(BaseModel, frozen=True):
    program: Program
    kernel: str | None
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    global_offset: tuple[int, ...] | None = None
    arguments: dict[str, Argument]


class Plan(BaseModel, frozen=True):
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]

    @property
    def trusted(self) -> bool:
        return all(launch.program.trusted for launch in self.launches)


def bind(*buffers: Buffer, **scalars: float) -> dict[str, Argument]:
    """Arguments for a kernel whose pointer parameters are named after their buffers."""
    by_name: dict[str, Argument] = {
        buffer.name: BufferArgument(buffer=buffer.name, role=buffer.role) for buffer in buffers
    }
    return by_name | {name: ScalarArgument(value=value) for name, value in scalars.items()}


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)
