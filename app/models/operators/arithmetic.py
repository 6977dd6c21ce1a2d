"""Arithmetic, element by element."""

from app.models.call import Call, Deferred
from app.models.operators.table import operator
from kernels.elementwise import ACTIVATION, ADD, MUL
from schemas.op import FLOAT_DTYPES


@operator("Add", "Mul", dtypes=FLOAT_DTYPES, folds=True)
def add_or_multiply(call: Call) -> Deferred:
    return Deferred(ADD if call.node.op == "Add" else MUL, {}, {"a": call[0], "b": call[1]})


@operator("Relu", dtypes=FLOAT_DTYPES)
def relu(call: Call) -> Deferred:
    return Deferred(ACTIVATION, {"function": "relu"}, {"x": call[0]})
