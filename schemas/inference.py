"""What an inference of a model takes and gives, whatever protocol carries it."""

from pydantic import BaseModel, Field

from schemas.options import RunOptions


class InferOptions(RunOptions):
    profile: bool = Field(False, description="Give each node's time.")


class FusedNode(BaseModel):
    node: str = Field(description="The name of the first of the model's nodes that it stands for.")
    ops: list[str] = Field(description="Their operators.")


class NodeTime(FusedNode):
    kernel_ms: float
