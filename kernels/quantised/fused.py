"""A quantised kernel as an op, so that a model's later nodes fuse into its epilogue."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from kernels.common import post_ops
from kernels.common.epilogue import Epilogue
from kernels.layer import Layer
from kernels.op import Planner
from schemas.base import Strict
from schemas.op import Inference, OpBody
from schemas.plan import Buffer
from schemas.post_ops import Activation, Add, Mul, Prelu, port
from schemas.tensor import Tensor, TensorSpec
from schemas.values import DType, integer_range


class Conversion(Strict):
    """A step after which the results have another dtype. A `cast` is from exact sums to their values."""

    op: Literal["quantise", "dequantise", "cast"]
    dtype: DType
    scale: float = 1
    zero: float = 0


class Fused(OpBody):
    """The result of a quantised kernel, and the steps that follow it."""

    result: Tensor
    post_ops: list[Annotated[Activation | Add | Mul | Prelu | Conversion, Field(discriminator="op")]] = Field([])

    def infer(self) -> Inference:
        dtypes = [self.result.dtype, *(step.dtype for step in self.post_ops if isinstance(step, Conversion))]
        return {"dst": TensorSpec(dtype=dtypes[-1], shape=self.result.dims)}, []


# Launches a kernel with an epilogue, whose dst is not empty.
Launcher = Callable[[Layer, Epilogue], None]


def planner(name: str, launch: Launcher, start: Epilogue) -> Planner[Fused]:
    """`start` has the kernel's own steps, and a dst that only gives the result's dtype and shape."""

    def forward(body: Fused, layer: Layer) -> None:
        epilogue = start.into(layer["dst"])
        for position, step in enumerate(body.post_ops):
            if isinstance(step, Conversion):
                _convert(epilogue, step, port(position))
            else:
                post_ops.apply(epilogue, step, port(position), layer.get(port(position)))
        if epilogue.dst.size:
            launch(layer, epilogue)

    return Planner(name=name, body=Fused, forward=forward)


def _convert(epilogue: Epilogue, step: Conversion, name: str) -> None:
    scale, zero = f"{name}_scale", f"{name}_zero"
    if step.op == "cast":
        epilogue.then("int_value(r)", {})
    elif step.op == "dequantise":
        epilogue.then(f"(r - {zero}) * {scale}", {scale: step.scale, zero: step.zero})
    else:
        epilogue.then(f"divided(r, {scale})", {scale: step.scale}, is_long=True)
        to_codes(epilogue, name, step.zero, step.dtype)


def to_codes(epilogue: Epilogue, name: str, zero: Buffer | float, dtype: DType) -> Epilogue:
    """Rounds results, which count steps from the zero point, to the codes of a dtype."""
    names = [f"{name}_{each}" for each in ("zero", "lowest", "highest")]
    operands = dict[str, Buffer | float](zip(names, (zero, *map(float, integer_range(dtype))), strict=True))
    return epilogue.then(f"nearest_code(r, {{{names[0]}}}, {names[1]}, {names[2]})", operands)
