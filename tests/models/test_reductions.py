"""Reductions, softmax, normalisations and pools, on the paths of both kinds of device."""

from itertools import product

import numpy as np
import pytest

from kernels.common import indices
from kernels.reduce import lines
from tests.models.building import in_runtime
from tests.models.single import REALS, cases, normal, single

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# Lines that are shorter than a team, that fill several groups, and that take a member more than one block.
SHAPES = [(1, 1, 1), (3, 5, 7), (70, 2, 9), (2, 1, 2100), (2, 300, 3)]
GROUPS = {"cpu": 0, "gpu": 64, "wide gpu": 64}
REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **over: np.sum(abs(x), **over),
    "ReduceL2": lambda x, **over: np.sqrt(np.sum(x * x, **over)),
    "ReduceSumSquare": lambda x, **over: np.sum(x * x, **over),
    "ReduceLogSum": lambda x, **over: np.log(np.sum(x, **over)),
    "ReduceLogSumExp": lambda x, **over: np.log(np.sum(np.exp(x), **over)),
}


@pytest.fixture
def path(request, monkeypatch):
    monkeypatch.setattr(lines, "group_size", lambda device: GROUPS[request.param])
    if "wide" in request.param:
        monkeypatch.setattr(indices, "NARROW_ELEMENTS", 0)


def on_paths(*usual):
    return pytest.mark.parametrize("path", cases(usual, GROUPS), indirect=True)


def standardised(x, axes):
    x = x.astype("float64") - x.min(axes, keepdims=True)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + np.float32(1e-5))


@on_paths("gpu")
@pytest.mark.parametrize(("op", "dtype"), cases([("ReduceL2", "float32")], product(REDUCTIONS, [*REALS, "int32"])))
def test_a_reduction_over_any_axes(gives, path, op, dtype):
    for shape, axes in product(SHAPES, [(2,), (1,), (0, -1), (0, 1, 2)]):
        x = (1.01 + normal(*shape) / 500 if op == "ReduceProd" else 2 + 3 * abs(normal(*shape))).astype(dtype)
        expected = np.asarray(REDUCTIONS[op](x.astype("float64"), axis=axes, keepdims=False)).astype(dtype)
        gives(expected, op, x, np.array(axes), keepdims=0)


@on_paths("cpu")
def test_a_reduction_of_nothing_or_over_nothing(gives, path):
    x, none = normal(2, 3), np.zeros(0, "int64")
    gives(np.zeros((2, 1), "float32"), "ReduceSumSquare", x[:, :0], np.array([1]))
    gives(np.zeros((0, 1), "float32"), "ReduceSumSquare", x[:0], np.array([1]))
    gives(x * x, "ReduceSumSquare", x, none, noop_with_empty_axes=1)
    gives((x * x).sum(keepdims=True), "ReduceSumSquare", x, none)
    gives((x * x).sum(0, keepdims=True), "ReduceSumSquare", x, opset=9, axes=[0])
    gives(np.float32(4), "ReduceSumSquare", np.float32(-2))


@on_paths("cpu")
def test_a_long_sum_does_not_drift_and_keeps_an_infinity(gives, path):
    x = np.full((2, 300_000), 0.3, "float32")
    x[1, 5] = np.inf
    gives((x.astype("float64") ** 2).sum(1).astype("float32"), "ReduceSumSquare", x, np.array([1]), keepdims=0)


@on_paths("wide gpu")
@pytest.mark.parametrize("dtype", cases(["float32"], [*REALS, "uint8", "int64"]))
def test_ties_and_nans_go_to_the_first_or_last_place(gives, path, dtype):
    for shape, axis in product(SHAPES, (1, 2)):
        x = np.rint(abs(normal(*shape))).astype(dtype)
        x.flat[::101] = np.nan if dtype in REALS else np.iinfo(dtype).min
        gives(x.argmax(axis), "ArgMax", x, axis=axis, keepdims=0)
        last = shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)
        gives(last, "ArgMax", x, axis=axis, select_last_index=1)


@on_paths("cpu", "gpu")
@pytest.mark.parametrize(("op", "dtype"), cases([("Softmax", "float32")], product(["Softmax", "LogSoftmax"], REALS)))
def test_softmax_takes_one_axis_but_before_13_all_from_it_on(gives, path, op, dtype):
    for shape, (opset, axis, axes) in product(SHAPES, [(13, -1, 2), (13, 1, 1), (11, 1, (1, 2))]):
        x = (normal(*shape) + 1000).astype(dtype)
        x.flat[1::50] = -np.inf
        shifted = x.astype("float64") - x.max(axes, keepdims=True)
        logarithm = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
        expected = np.exp(logarithm) if op == "Softmax" else logarithm
        gives(expected.astype(dtype), op, x, opset=opset, axis=axis, floor=1 if op == "LogSoftmax" else 1e-2)
    gives(x[:, :, :0], op, x[:, :, :0])


@on_paths("cpu", "gpu")
@pytest.mark.parametrize("dtype", cases(["float32"], REALS))
def test_a_large_mean_does_not_cancel_a_variance(gives, path, dtype):
    for shape in SHAPES:
        x = (normal(*shape) + (1e3 if dtype == "float16" else 1e6)).astype(dtype)
        for axes in [(2,), (1, 2)]:
            scale, bias = normal(2, *shape[axes[0] :], dtype=dtype, seed=1)
            expected = (standardised(x, axes) * scale + bias).astype(dtype)
            gives(expected, "LayerNormalization", x, scale, bias, axis=axes[0], floor=1)
    gives(x[:0], "LayerNormalization", x[:0], scale, bias, axis=1)


def test_a_scale_may_vary_along_axes_that_are_apart(gives):
    x, scale = normal(2, 3, 5), normal(2, 1, 5, seed=1)
    gives((standardised(x, 2) * scale + x).astype("float32"), "LayerNormalization", x, scale, x, floor=1)


def test_group_normalisation_scales_each_channel(gives):
    x, scale = normal(2, 6, 5), normal(6, seed=1)
    expected = (standardised(x.reshape(2, 3, 10), 2).reshape(x.shape) + 1) * scale[:, None]
    gives(expected.astype("float32"), "GroupNormalization", x, scale, scale, num_groups=3, floor=1)
    gives(x[:, :0], "InstanceNormalization", x[:, :0], scale[:0], scale[:0])


@pytest.mark.parametrize("size", cases([4], [1, 3, 4, 99]))
def test_an_even_lrn_reaches_further_up_than_down(gives, size):
    x = normal(2, 6, 3)
    squares = np.stack([(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(6)], 1)
    gives(x / (2 + 3 * squares / size) ** 0.75, "LRN", x, size=size, alpha=3.0, bias=2.0)


@pytest.mark.parametrize(
    ("op", "dtypes", "choice"),
    [
        ("MaxPool", ["float32", "int64"], "storage_order"),
        ("AveragePool", ["float32"], "count_include_pad"),
        *cases([], [("MaxPool", ["int8"], "storage_order"), ("LpPool", ["float32"], "p")]),
    ],
)
def test_a_pool_matches_onnx_runtime_on_any_window(gives, op, dtypes, choice):
    rng = np.random.default_rng(0)
    for rank, rounds_up, chosen, _ in product((1, 2, 3), (0, 1), (0, 1), cases([0], range(10))):
        taps, strides, dilations = rng.integers(1, 4, (3, rank))
        x = (10 * normal(2, 3, *((taps - 1) * dilations + rng.integers(1, 6, rank)))).astype(dtypes[0])
        window = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": rng.integers([*taps] * 2)}
        attributes = {name: each.tolist() for name, each in window.items()}
        if rounds_up and chosen and choice == "count_include_pad":
            attributes["dilations"] = [1] * rank
        attributes |= {"opset": 22, "ceil_mode": rounds_up, choice: chosen + 2 * (choice == "p")}
        expected = in_runtime(*single(op, [x], dtypes, **attributes))
        gives(tuple(expected.values()), op, x, floor=10, **attributes)


def test_a_max_pool_keeps_a_nan_and_ignores_its_padding(gives):
    x = np.array([[[-np.inf, -2, np.nan, -1, -3]]], "float32")
    expected = np.array([[[-np.inf, -2, np.nan, np.nan, -1, -3]]], "float32"), np.array([[[0, 1, 2, 2, 3, 4]]])
    gives(expected, "MaxPool", x, kernel_shape=[2], pads=[1, 1])
    gives(tuple(each[:0] for each in expected), "MaxPool", x[:0], kernel_shape=[2], pads=[1, 1])
