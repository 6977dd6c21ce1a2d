"""Element-wise operators on awkward values, against NumPy and Python's own integers."""

import math
import operator
from itertools import product

import numpy as np
import pytest
from onnx import helper

from schemas.errors import Refusal
from tests.models.building import model, node
from tests.models.single import INTEGERS, REALS, awkward, cases, normal, single

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = ["bool", *INTEGERS, *REALS]
erfc = np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


# By the operator's name and any word after it: its attributes, and what it means.
FUNCTIONS = {
    **{name: ({}, getattr(np, name.lower())) for name in ("Abs", "Sign", "Sqrt", "Reciprocal", "Exp", "Log")},
    **{name: ({}, getattr(np, name.lower())) for name in ("Floor", "Ceil", "Round", "Sin", "Cos", "Tan")},
    **{name: ({}, getattr(np, name.lower())) for name in ("Sinh", "Cosh", "Tanh")},
    **{name: ({}, getattr(np, f"arc{name[1:]}")) for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    "Neg": ({}, np.negative),
    "Erf": ({}, np.vectorize(math.erf)),
    "Relu": ({}, lambda x: np.maximum(x, 0)),
    "Sigmoid": ({}, sigmoid),
    "Softplus": ({}, lambda x: np.logaddexp(x, 0)),
    "Softsign": ({}, lambda x: x / (1 + abs(x))),
    "Mish": ({}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "HardSwish": ({}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "HardSigmoid": ({"alpha": 0.25, "beta": 0.75}, lambda x: np.clip(x / 4 + 0.75, 0, 1)),
    "LeakyRelu": ({"alpha": 2.0}, lambda x: np.where(x < 0, 2 * x, x)),
    "Elu": ({"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    "Selu": ({"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    "Celu": ({"alpha": 2.0}, lambda x: np.maximum(x, 0) + np.minimum(0, 2 * np.expm1(x / 2))),
    "Swish": ({"alpha": 0.5}, lambda x: x * sigmoid(x / 2)),
    "ThresholdedRelu": ({"alpha": 1.5}, lambda x: np.where(x > 1.5, x, 0)),
    "Shrink": ({"lambd": 1.0, "bias": 0.5}, lambda x: np.where(abs(x) > 1, x - np.sign(x) / 2, 0)),
    "Gelu": ({}, lambda x: x * erfc(-x / math.sqrt(2)) / 2),
    "Gelu tanh": ({"approximate": "tanh"}, lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
}
OF_REALS = {
    **{name: ({}, getattr(operator, name.lower())) for name in ("Add", "Sub", "Mul", "Pow")},
    "Div": ({}, np.divide),
    "Mod": ({}, np.mod),
    "Mod fmod": ({"fmod": 1}, np.fmod),
    "Min": ({}, np.minimum),
    "Max": ({}, np.maximum),
}
OF_INTEGERS = {
    **{name: ({}, getattr(operator, name.lower())) for name in ("Add", "Sub", "Mul")},
    "Div": ({}, truncated),
    "Mod": ({}, lambda a, b: a % b if b else 0),
    "Mod fmod": ({"fmod": 1}, lambda a, b: a - truncated(a, b) * b if b else 0),
    "Pow": ({}, lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0),
    "Min": ({}, min),
    "Max": ({}, max),
    "BitwiseXor": ({}, operator.xor),
    "BitShift left": ({"direction": "LEFT"}, lambda a, b: a << (b if 0 <= b < 64 else 64)),
    "BitShift right": ({"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
}
COMPARISONS = {"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal}


@pytest.mark.parametrize(
    ("name", "dtype"), cases([("Sign", "float16"), ("Gelu tanh", "float64")], product(FUNCTIONS, REALS))
)
def test_a_function_of_awkward_values(gives, name, dtype):
    x, (attributes, function) = awkward(dtype), FUNCTIONS[name]
    gives(function(x.astype("float64")).astype(dtype), name.split()[0], x, opset=24, **attributes)


@pytest.mark.parametrize(("name", "dtype"), cases([("Mod", "float32")], product(OF_REALS, REALS)))
def test_every_pair_of_awkward_reals(gives, name, dtype):
    b, (attributes, function) = awkward(dtype), OF_REALS[name]
    expected = function(b.astype("float64")[:, None], b.astype("float64")).astype(dtype)
    gives(expected, name.split()[0], b[:, None], b, opset=28, **attributes)


@pytest.mark.parametrize(
    ("name", "dtype"), cases([("Div", "int32"), ("Mod", "int64"), ("Pow", "int64")], product(OF_INTEGERS, INTEGERS))
)
def test_integers_wrap_and_never_trap(gives, name, dtype):
    b, (attributes, function) = awkward(dtype), OF_INTEGERS[name]
    exact = [[function(left, right) % 2**64 for right in b.tolist()] for left in b.tolist()]
    gives(np.array(exact, "uint64").astype(dtype), name.split()[0], b[:, None], b, opset=28, **attributes)


@pytest.mark.parametrize(("op", "dtype"), cases([("Equal", "int64")], product(COMPARISONS, DTYPES[1:])))
def test_comparisons_are_exact(gives, op, dtype):
    b = awkward(dtype)
    gives(COMPARISONS[op](b[:, None], b), op, b[:, None], b)


@pytest.mark.parametrize(
    ("source", "target"), cases([("float32", "int8"), ("float16", "bool")], product(DTYPES, DTYPES))
)
def test_a_cast_wraps_integers_and_saturates_reals(gives, source, target):
    x = awkward(source)
    expected = x.astype(target)
    if source in REALS and target in INTEGERS:
        low, high = np.iinfo(target).min, np.iinfo(target).max
        expected = np.array([0 if each != each else int(min(max(each, low), high)) for each in x.tolist()], target)
    gives(expected, "Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@pytest.mark.parametrize("dtype", cases(["int64"], DTYPES))
def test_where_broadcasts_all_three(gives, dtype):
    condition, a = np.array([True, False, True]).reshape(3, 1, 1), awkward(dtype)
    gives(np.where(condition, a, a[:, None]), "Where", condition, a, a[:, None])
    gives(np.zeros((3, 0, a.size), dtype), "Where", condition, a, a[:0, None])


def test_a_quotient_that_can_be_exact_is(load, infer):
    whole = np.arange(1, 1001, dtype="float32")
    proto, inputs = single("Div", [whole[:, None] * whole, whole], ["float32"])
    assert (infer(load(proto), inputs).outputs["y0"] == whole[:, None]).all()


def test_an_integer_to_a_real_power_is_not_cut_short(gives):
    gives(np.array([243, 7, 0, -8]), "Pow", np.array([3, 49, 2, -2]), np.array([5, 0.5, -1, 3], "float32"))


def test_a_mean_of_halves_does_not_overflow_on_the_way(gives):
    x = np.full(4, 60000, "float16")
    gives(x, "Mean", x, x, x)


def test_clip_takes_its_bounds_from_wherever_its_version_has_them(gives):
    x, one, largest = awkward("float32"), np.float32(1), np.finfo("float32").max
    gives(np.clip(x, -1, largest), "Clip", x, opset=9, min=-1.0)
    gives(np.clip(x, -np.inf, 2), "Clip", x, opset=9, min=-np.inf, max=2.0)
    gives(np.clip(x, -largest, 1), "Clip", x, None, one)
    gives(np.where(np.isnan(x), x, -1), "Clip", x, one, -one)


def test_shape_arithmetic_gives_on_the_host_what_a_kernel_would(load, infer):
    a, b = np.array([[7], [-7], [2**62 + 1]]), np.array([2, -2, 0])
    nodes = [node("Div", "a b", "q"), node("Mod", "a b", "r"), node("Mod", "a b", "f", fmod=1)]
    outcome = infer(load(model(nodes, {}, dict.fromkeys("qrf", "int64"), {"a": a, "b": b})), {}, profile=True)
    assert not outcome.profile
    for output, name in zip("qrf", ("Div", "Mod", "Mod fmod"), strict=True):
        expected = [[OF_INTEGERS[name][1](left, right) for right in b.tolist()] for (left,) in a.tolist()]
        assert outcome.outputs[output].tolist() == expected


X = normal(2, 4, 3)
DILATED = {"kernel_shape": [2], "strides": [2], "dilations": [2]}


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "words"),
    [
        ("Sub", [X, X[0, :, 0]], {}, "the shapes [2,4,3] and [4] do not broadcast"),
        ("Max", [X, X.astype("float64")], {}, "float32 and float64, but must be of one dtype"),
        ("PRelu", [X[0], X], {}, "does not broadcast to [4,3]"),
        ("Clip", [X, X], {}, "its bounds must be scalars"),
        ("Erf", [X.astype("int32")], {"opset": 9}, "not supported: Erf of int32"),
        ("Cast", [X], {"to": 16}, "not supported: Cast with to = bfloat16"),
        ("Gelu", [X], {"approximate": "fast"}, "not supported: Gelu with approximate = fast"),
        ("Elu", [X], {"alpha": np.inf}, "not supported: Elu with alpha = inf"),
        ("Softmax", [X], {"axis": 3}, "the axis 3 is outside"),
        ("ReduceSum", [X, np.array([-4])], {}, "the axis -4 is outside"),
        ("ArgMax", [X[:0]], {}, "no elements along axis 0"),
        ("CumSum", [X, np.array([0, 1])], {}, "it takes one axis"),
        ("LayerNormalization", [X, X[0, :, 0]], {}, "does not broadcast to [2,4,3]"),
        ("LayerNormalization", [X, X], {"stash_type": 16}, "not supported: LayerNormalization with stash_type = 16"),
        ("GroupNormalization", [X, X[0, :, 0], X[0, :, 0]], {"num_groups": 0}, "4 channels do not make 0 groups"),
        ("GroupNormalization", [X, X[:, 0, 0], X[:, 0, 0]], {"num_groups": 2, "opset": 18}, "GroupNormalization"),
        ("InstanceNormalization", [X, X[0, 0], X[0, 0]], {}, "must have the shape [4]"),
        ("LRN", [X], {"size": 0}, "its size is 0"),
        ("MaxPool", [X], {"kernel_shape": [2, 2]}, "do not suit an input with 1 spatial axes"),
        ("MaxPool", [X], {"kernel_shape": [9]}, "does not fit"),
        ("MaxPool", [X], {"kernel_shape": [1], "pads": [-1, 0]}, "may not be negative"),
        ("MaxPool", [X], {"kernel_shape": [1], "strides": [2**62]}, "overflow"),
        ("AveragePool", [normal(1, 1, 6)], {**DILATED, "ceil_mode": 1, "count_include_pad": 1}, "past the"),
        ("GlobalLpPool", [X], {"p": 0}, "its p is 0"),
    ],
)
def test_a_bad_node_is_refused(load, infer, op, arrays, attributes, words):
    proto, inputs = single(op, arrays, ["int64" if op == "ArgMax" else "float32"], **attributes)
    with pytest.raises(Refusal) as refused:
        infer(load(proto), inputs)
    assert words in str(refused.value)
