"""The body of `batch_norm`, and its shape rules."""

import math
from typing import Annotated

from pydantic import Field

from schemas.op import Inference, OpBody, mismatch, require_axis, require_floats
from schemas.post_ops import Float32
from schemas.tensor import Tensor, spell_shape


class BatchNorm(OpBody):
    """`dst = gamma * (x - mean) / sqrt(var + epsilon) + beta`, with one of each for every position along `axis`."""

    x: Tensor
    gamma: Tensor
    beta: Tensor
    mean: Tensor
    var: Tensor
    axis: int = Field(1, description="That of the channels. A negative axis counts from the end.")
    # Float32's own lower bound would replace one that came with the default.
    epsilon: Annotated[Float32, Field(ge=0)] = 1e-5
    training: bool = Field(
        False, description="Use the batch's mean and biased variance, and return `running_mean` and `running_var` too."
    )
    momentum: float = Field(0.99, ge=0, le=1, description="running = momentum * old + (1 - momentum) * the batch's.")

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """That in which a value for each channel broadcasts against x."""
        dims = self.x.dims
        return tuple(extent if axis == self.axis % len(dims) else 1 for axis, extent in enumerate(dims))

    @property
    def samples(self) -> int:
        """How many elements each channel has."""
        dims = self.x.dims
        return math.prod(extent for axis, extent in enumerate(dims) if axis != self.axis % len(dims))

    def infer(self) -> Inference:
        outputs, problems = {"dst": self.x.spec}, require_floats(self.tensors())
        if self.training:
            outputs |= {"running_mean": self.mean.spec, "running_var": self.var.spec}
        if outside := require_axis(self.axis, self.x.dims, "axis"):
            return outputs, problems + outside
        channels = self.x.dims[self.axis]
        for name in ("gamma", "beta", "mean", "var"):
            if (dims := getattr(self, name).dims) != (channels,):
                message = f"{name} has shape {spell_shape(dims)}, but axis {self.axis} of x needs [{channels}]"
                problems.append(mismatch(message, name))
        if self.training and not self.samples:
            message = f"x has shape {spell_shape(self.x.dims)}, and in training an empty batch has no mean"
            problems.append(mismatch(message, "x"))
        return outputs, problems
