"""The body of `sum`, and its shape rules."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from schemas.op import Inference, OpBody, invalid, require_axis, require_floats
from schemas.tensor import Tensor, TensorSpec
from schemas.values import MAX_RANK

_Listed = Annotated[list[int], Field(max_length=MAX_RANK)]


def _listed(axes: object) -> object:
    if type(axes) is not int and not isinstance(axes, list):
        raise ValueError("Input should be a whole number, or a list of them")
    return axes if isinstance(axes, list) else [axes]


Axes = Annotated[_Listed, BeforeValidator(_listed, json_schema_input_type=int | _Listed)]


class Sum(OpBody):
    """`dst = numpy.sum(x, axes, keepdims)`, accumulated in float32."""

    x: Tensor
    axes: Axes | None = Field(None, description="One or a list, by default all. A negative axis counts from the end.")
    keepdims: bool = False

    @property
    def kept_shape(self) -> tuple[int, ...]:
        """With 1 for each axis that is summed."""
        rank = len(self.x.dims)
        summed = range(rank) if self.axes is None else [axis % rank for axis in self.axes]
        return tuple(1 if axis in summed else extent for axis, extent in enumerate(self.x.dims))

    def infer(self) -> Inference:
        dims, problems = self.x.dims, require_floats(self.tensors())
        axes = range(len(dims)) if self.axes is None else self.axes
        if outside := [problem for i, axis in enumerate(axes) for problem in require_axis(axis, dims, "axes", i)]:
            return {}, problems + outside
        summed = [axis % len(dims) for axis in axes]
        if twice := [i for i, axis in enumerate(summed) if axis in summed[:i]]:
            return {}, [*problems, invalid(f"axes names axis {summed[twice[0]]} twice", "axes", twice[0])]
        shape = (
            self.kept_shape if self.keepdims else tuple(each for axis, each in enumerate(dims) if axis not in summed)
        )
        return {"dst": TensorSpec(dtype=self.x.dtype, shape=shape)}, problems
