"""The request for a source's kernels, and the parameters that each takes."""

from typing import Literal

from pydantic import BaseModel, Field

from schemas.kernel import KernelSource
from schemas.values import DType

ParameterKind = Literal["buffer", "local", "scalar", "vector", "struct", "image", "sampler", "unsupported"]
Access = Literal["read_only", "write_only", "read_write"]


class SignatureRequest(KernelSource):
    """Lists the kernels of the caller's OpenCL C, with their parameters. Runs nothing."""

    kernel: str | None = Field(None, description="Lists only this one.")
    device: str | None = Field(None, description="The device whose macros the source sees.")


class Parameter(BaseModel):
    """For a pointer, `const`, `dtype`, `lanes` and `size` describe what it points to."""

    name: str
    type: str = Field(description="With typedefs resolved.")
    kind: ParameterKind
    address_space: str
    const: bool
    dtype: DType | None = Field(None, description="Of one lane. For an image: of the pixels that the kernel moves.")
    lanes: int = 1
    size: int = Field(description="In bytes, with padding; 0 for `void`, an image or a sampler.")
    access: Access | None = Field(None, description="Of an image.")


class Signature(BaseModel):
    name: str
    file: str
    line: int
    parameters: list[Parameter]
    required_local_size: tuple[int, int, int] | None = Field(None, description="Its `reqd_work_group_size`.")
    dimensions: int = Field(description="A guess: the highest axis that the kernel's own body asks about, plus 1.")


class Signatures(BaseModel):
    kernels: list[Signature]
