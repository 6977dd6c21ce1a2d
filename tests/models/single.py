"""Models of one node, whose every input comes with the request, so that nothing folds on the host."""

import numpy as np

from tests.kernels.cases import THOROUGH
from tests.models.building import model, node

REALS = ["float16", "float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, *(f"u{each}" for each in SIGNED)]
_TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def single(op, arrays, dtypes, opset=21, **attributes):
    """The model and its inputs. An input that is None is left out, and `dtypes` are those of the outputs."""
    names = ["-" if each is None else f"x{position}" for position, each in enumerate(arrays)]
    inputs = {name: np.asarray(each) for name, each in zip(names, arrays, strict=True) if each is not None}
    outputs = {f"y{position}": dtype for position, dtype in enumerate(dtypes)}
    nodes = [node(op, " ".join(names), " ".join(outputs), "only", **attributes)]
    return model(nodes, inputs, outputs, opset=opset), inputs


def cases(usual, every):
    """Each dtype of each operator is a build."""
    return list(every) if THOROUGH else usual


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape), dtype)


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in REALS:
        return np.array([0, -0.0, 0.3, -0.5, 1, -1, 1.5, 2.5, -3, 6, -20, 100, np.inf, -np.inf, np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0, 1, 2, 7, 8, 64, high - 1, high, *([-1, -2, -7, low] if low else [])], dtype)


def assert_same(got, expected, floor=1e-2):
    """A float is held to a share of its own size, or of `floor`."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if tolerance := _TOLERANCES.get(got.dtype.name):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * floor)
    else:
        np.testing.assert_array_equal(got, expected)
