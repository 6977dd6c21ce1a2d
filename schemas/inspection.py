"""What an inference says of each node when it is asked for `statistics` or to `verify`."""

from typing import Literal

from pydantic import BaseModel, Field

from schemas.reply import FusedNode
from schemas.values import DType


class NodeStatistics(BaseModel):
    """The values of one output of one node. In a loop, they are those of all its iterations."""

    node: str
    op: str
    tensor: str
    dtype: DType
    shape: tuple[int, ...] = Field(description="In a loop, that of the last iteration.")
    min: int | float | None = Field(
        None, description="With `max`: over the finite values, and absent if there are none."
    )
    max: int | float | None = None
    non_finite: int


class NodeVerification(FusedNode):
    """One result of a fused node, beside what ONNX's reference makes of the same inputs."""

    tensor: str
    passed: bool | None = Field(None, description="Absent if it could not be compared.")
    max_abs_error: float | Literal["Infinity"] | None = None
    tolerance: float | None = None
    reason: str | None = Field(None, description="Why it could not be compared.")


class ModelVerification(BaseModel):
    """The comparison of a model's nodes with ONNX's reference."""

    passed: bool | None = Field(None, description="Whether no node departs from it. Absent if none could be compared.")
    node: str | None = Field(None, description="The first that does.")
    not_compared: int = Field(description="How many of `nodes` could not be compared.")
    nodes: list[NodeVerification]
