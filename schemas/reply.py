"""The bodies of replies."""

from typing import Literal

from pydantic import BaseModel, Field

from schemas.diagnostics import Diagnostics, Finding, NotChecked, Value
from schemas.errors import Problem
from schemas.tensor import TensorSpec
from schemas.values import DType

DeviceType = Literal["gpu", "accelerator", "cpu", "other"]


class Summary(BaseModel):
    """`min`, `max` and `mean` are over the finite values, and absent where there are none."""

    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None
    non_finite: int


class OutputTensor(BaseModel):
    dtype: DType
    shape: tuple[int, ...]
    data: list[Value | bool] | None = Field(None, description="Flat, in row-major order.")
    base64: str | None = None
    summary: Summary | None = None
    file: str | None = Field(None, description="In an .npz reply: the member that holds the values.")


class Timing(BaseModel):
    kernel_ms: float = Field(description="Median device time of all a run's kernels.")
    build_ms: float = Field(description="Checking and compiling; 0 where the program was cached.")
    total_ms: float


class DeviceLabel(BaseModel):
    name: str
    type: DeviceType


class Verification(BaseModel):
    passed: bool
    max_abs_error: float | Literal["Infinity"]
    tolerance: float


class Reply(BaseModel):
    outputs: dict[str, OutputTensor]
    diagnostics: Diagnostics
    verify: Verification | None = None
    printf: str | None = Field(None, description="What the kernel printed in one run, up to a limit.")
    printf_dropped_bytes: int | None = Field(None, description="How much more it printed.")
    timing: Timing
    device: DeviceLabel


class Validation(BaseModel):
    valid: bool
    outputs: dict[str, TensorSpec] = {}
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    errors: list[Problem] = []
