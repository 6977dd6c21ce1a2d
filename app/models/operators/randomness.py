"""The operators that draw random numbers."""

from onnx import TensorProto

from app.models.call import Call
from app.models.importer.files import DTYPES
from app.models.network import OnnxNode
from app.models.operators.operands import at_least, unsuited
from app.models.operators.table import ANY, FINITE, operator
from kernels.math import REALS
from kernels.random import Stream
from schemas.plan import Buffer

_ATTRIBUTES = {
    "dtype": [number for number, dtype in DTYPES.items() if dtype in REALS],
    "shape": ANY,
    **dict.fromkeys(("seed", "low", "high", "mean", "scale"), FINITE),
}


def _stream(call: Call) -> Stream:
    return Stream(call.seed(), call.node.name, call.attribute("seed"))


def _of_integers(node: OnnxNode, dtype: str) -> str | None:
    return None if dtype in REALS or "dtype" in node.attributes else f"{node.op} of {dtype} with no dtype"


@operator("RandomUniform", "RandomNormal", attributes=_ATTRIBUTES, random=True)
@operator("RandomUniformLike", "RandomNormalLike", attributes=_ATTRIBUTES, also_unsupported=_of_integers, random=True)
def random_reals(call: Call) -> Buffer:
    shape = call.spec(0).shape if call.has(0) else call.attribute("shape")
    dst = call.result(shape, DTYPES.get(call.attribute("dtype")))
    if "Normal" in call.node.op:
        return _stream(call).normal(call.layer, dst, call.attribute("mean"), call.attribute("scale"))
    return _stream(call).uniform(call.layer, dst, call.attribute("low"), call.attribute("high"))


@operator("Bernoulli", attributes={"dtype": DTYPES, "seed": FINITE}, dtypes=REALS, random=True)
def bernoulli(call: Call) -> Buffer:
    dst = call.result(call.spec(0).shape, DTYPES.get(call.attribute("dtype")))
    return _stream(call).bernoulli(call.layer, dst, call[0])


@operator(
    "Multinomial",
    attributes={"dtype": (TensorProto.INT32, TensorProto.INT64), "sample_size": ANY, "seed": FINITE},
    dtypes=REALS,
    ranks=(2,),
    random=True,
)
def multinomial(call: Call) -> Buffer:
    rows, classes = call.spec(0).shape
    if not classes:
        raise unsuited(call, 0, "have a class to draw")
    dst = call.result((rows, at_least(call, "sample_size", 1)), DTYPES[call.attribute("dtype")])
    return _stream(call).multinomial(call.layer, dst, call[0])
