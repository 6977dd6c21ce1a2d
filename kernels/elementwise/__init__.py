"""The ops that work element by element."""

from kernels.elementwise import plan, reference
from kernels.op import Op
from schemas.elementwise import Activate, Plus, Pow, Times

_OPERANDS = {"a": {"data": [[1, 2, 3], [4, 5, 6]]}, "b": {"data": [[10], [20]]}}

POW = Op(
    name="pow",
    body=Pow,
    forward=plan.power,
    backward=plan.power_backward,
    in_place={"dst": ("x",)},
    reference=reference.power,
    example={"x": {"data": [1, 2, 3]}, "exponent": 2},
)
ACTIVATION = Op(
    name="activation",
    body=Activate,
    forward=plan.activate,
    backward=plan.activate_backward,
    in_place={"dst": ("x",)},
    reference=reference.activate,
    example={"x": {"data": [-2, 0, 2]}, "function": "leaky_relu", "a": 0.5},
)
ADD = Op(
    name="add",
    body=Plus,
    forward=plan.add,
    backward=plan.add_backward,
    in_place={"dst": ("a", "b")},
    reference=reference.add,
    example=_OPERANDS,
)
MUL = Op(
    name="mul",
    body=Times,
    forward=plan.multiply,
    backward=plan.multiply_backward,
    in_place={"dst": ("a", "b")},
    reference=reference.multiply,
    example=_OPERANDS,
)
