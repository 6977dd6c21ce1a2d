"""What `validate` says of a request, against what a run then does."""

import time

import numpy as np
import pytest

from kernels.registry import OPS
from schemas.base import parse
from tests.kernels import cases, oracle
from tests.kernels.cases import Slide, pick, seeded, slide, values

# A map has a digit for each element only while its rows are short.
SHORT = {"extent": [1, 2, 5, 7, 9, 10]}


@pytest.fixture
def validate(service):
    return lambda name, **body: service.validate_op(OPS[name], parse(OPS[name].request, oracle.as_body(body)))


@pytest.fixture
def assert_reads_agree(validate, run_op):
    """Gives the range of x."""

    def check(name, body):
        verdict, diagnostics = validate(name, **body), run_op(name, **oracle.as_body(body), checks="full").diagnostics
        assert diagnostics.status == "clean"
        assert set(verdict.reads) == {port for port, value in body.items() if isinstance(value, np.ndarray)}
        maps = {each.name: each.map for each in diagnostics.buffers}
        for port, promised in verdict.reads.items():
            assert promised.elements == body[port].size
            assert port not in maps or maps[port].cell == (1, 1)
            digits = "".join(maps[port].read) if port in maps else ""
            read = [index for index, digit in enumerate(digits) if digit != "0"] or [None]
            assert (promised.first_index, promised.last_index) == (read[0], read[-1]), port
        return verdict.reads["x"].first_index, verdict.reads["x"].last_index

    return check


def convolution(rng, layout, rows, columns):
    body = cases.window(rng, layout, "float32", 2, 3, rows, columns)
    return body | {"weights": values(rng, (3, 3, rows.taps, columns.taps))}


def depthwise(rng, layout, rows, columns):
    body = cases.window(rng, layout, "float32", 2, 3, rows, columns)
    return body | {"weights": values(rng, (6, rows.taps, columns.taps)), "depth_multiplier": 2}


def ragged(drawn):
    """Keeps to the builds that store lane by lane."""
    return drawn.outputs % 2


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@seeded(30)
def test_conv2d_reads_the_range_that_validate_gives(assert_reads_agree, layout, rng):
    assert_reads_agree("conv2d", convolution(rng, layout, slide(rng, ragged, **SHORT), slide(rng, ragged, **SHORT)))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@seeded(30)
def test_depthwise_reads_the_range_that_validate_gives(assert_reads_agree, layout, rng):
    rows, columns = slide(rng, taps=[1, 2, 4], **SHORT), slide(rng, ragged, **SHORT)
    assert_reads_agree("depthwise_conv2d", depthwise(rng, layout, rows, columns))


@pytest.mark.parametrize(
    ("strides", "widths"),
    [((2, 2), SHORT), ((1, 2), {"extent": [4, 8, 12], "before": [3, 7]})],
    ids=["lanes", "vectors"],
)
@seeded(20)
def test_depthwise_3x3_reads_the_range_that_validate_gives(assert_reads_agree, strides, widths, rng):
    three = {"taps": [3], "dilation": [1]}
    rows = slide(rng, stride=strides[:1], **three, **SHORT)
    columns = slide(rng, ragged, stride=strides[1:], **three, **widths)
    assert_reads_agree("depthwise_conv2d", depthwise(rng, "nchw", rows, columns))


@pytest.mark.parametrize(("name", "make"), [("conv2d", convolution), ("depthwise_conv2d", depthwise)])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (Slide(8, 2, stride=5), (0, 239 - 5)),
        (Slide(8, 1, stride=3, before=1), (2 * 5, 239 - 2 * 5)),
        (Slide(8, 1, stride=9, before=1, after=1), (None, None)),
    ],
    ids=["a row over", "rows over at both ends", "only padding"],
)
def test_rows_that_a_stride_leaves_over_are_not_read(assert_reads_agree, name, make, rows, expected):
    assert assert_reads_agree(name, make(np.random.default_rng(0), "nchw", rows, Slide(5, 1))) == expected


@seeded(40)
def test_gather_reads_the_range_that_validate_gives(assert_reads_agree, rng):
    x, axis = values(rng, (pick(rng, [1, 3]), pick(rng, [1, 5, 7]), pick(rng, [5, 9]))), pick(rng, [0, 1, -2])
    indices = rng.integers(-9, 9, pick(rng, [(), (1,), (2, 3)]), np.int32)
    body = {"x": x, "indices": np.asarray(indices), "axis": axis, "out_of_range": pick(rng, ["zero", "wrap"])}
    assert_reads_agree("gather", body)


def shaped(*shape, **rest):
    return {"shape": list(shape), **rest}


def test_validate_lists_the_launches_and_counts_the_packed_weights(validate):
    verdict = validate("conv2d", x=shaped(1, 3, 8, 8), weights=shaped(5, 3, 3, 3), bias=shaped(5))
    swizzle, product = verdict.launches
    assert (swizzle.kernel, product.kernel) == ("weight_swizzle", "conv2d")
    assert product.buffers["weights"] == swizzle.buffers["dst"]
    assert swizzle.global_size[0] >= 16 * 27
    assert verdict.device_bytes == 4 * (3 * 64 + 5 * 27 + 5 + 5 * 36 + 16 * 27)


def channels(count):
    return {name: shaped(count) for name in ("gamma", "beta", "mean", "var")}


BLOCKS = {"lhs_info": {"m0": 4, "k0": 4}, "rhs_info": {"n0": 4, "k0": 4, "transpose": True}}
SIZED = {
    "conv2d": lambda n: {"x": shaped(1, 1, n, 1), "weights": shaped(1, 1, n // 32, 1), "stride": 3},
    "depthwise_conv2d": lambda n: {"x": shaped(1, 1, 1, n), "weights": shaped(1, 1, 2**20), "dilation": 7},
    "weight_swizzle": lambda n: {"weights": shaped(n, 1, 1, 1), "factor": 7},
    "gemm": lambda n: {"a": shaped(n // 16, 4), "b": shaped(4, 4), **BLOCKS},
    "gemm_reshape": lambda n: {"x": shaped(n // 4, 4), "lhs_info": BLOCKS["lhs_info"]},
    "gather": lambda n: {"x": shaped(n), "indices": shaped(n // 2, dtype="int32")},
    "sum": lambda n: {"x": shaped(n // 4, 2, 2), "axes": [0, 2]},
    "batch_norm": lambda n: {"x": shaped(2, n // 32), **channels(n // 32), "training": True},
    "pow": lambda n: {"x": shaped(n), "exponent": 2},
    "activation": lambda n: {"x": shaped(n), "function": "relu"},
    "add": lambda n: {"a": shaped(n // 4, 1), "b": shaped(4)},
    "mul": lambda n: {"a": shaped(n), "b": shaped()},
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(("elements", "codes"), [(2**28, []), (2**55, ["limit_exceeded"])], ids=["1 GiB", "2^55"])
def test_validate_of_enormous_shapes_answers_at_once(validate, name, elements, codes):
    started = time.process_time()
    verdict = validate(name, **SIZED[name](elements))
    assert time.process_time() - started < 0.5
    assert [problem.code for problem in verdict.errors] == codes
    assert bool(verdict.launches) == verdict.valid


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_an_empty_batch_reads_nothing_however_long_its_other_axes(validate, name):
    weights = shaped(1, 1, 3, 3) if name == "conv2d" else shaped(1, 3, 3)
    verdict = validate(name, x=shaped(0, 1, 2**50, 5), weights=weights)
    assert (verdict.outputs["dst"].shape, verdict.launches) == ((0, 1, 2**50 - 2, 3), [])
    assert [each.first_index for each in verdict.reads.values()] == [None, None]
