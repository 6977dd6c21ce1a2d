"""Products with quantised operands: exact sums, and weights that stay packed."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from kernels.common import tuning
from kernels.quantised import packed
from schemas.errors import Refusal
from tests.kernels.cases import TILINGS
from tests.models.building import in_runtime, model, node
from tests.models.quantised import codes, contrib, n_bits, scales, with_contrib
from tests.models.single import cases, normal
from tests.models.test_quantised import by_reference, planned

# The device's own choice, and a GPU's with its sums cut both within a group and across groups.
_SLICED = "gpu8"


@pytest.fixture
def tiling(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(tuning, "choose", lambda *_: replace(TILINGS[request.param], parts=2))


def each_tiling(*usual):
    return pytest.mark.parametrize("tiling", cases(usual, [None, "gpu3", _SLICED]), indirect=True)


@pytest.fixture(scope="module")
def close_to(load, infer):
    def close_to(expected, proto, inputs):
        outcome = infer(load(proto), inputs, checks="full")
        assert outcome.diagnostics.status == "clean", outcome.diagnostics
        got = outcome.outputs["y"]
        assert got.shape == expected.shape
        tolerance = (2e-3 if got.dtype == "float16" else 2e-6) * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)

    return close_to


def resident_bytes(load, proto, inputs):
    return sum(each.nbytes for each in planned(load, proto, inputs).cached_plan.plan.buffers if each.resident)


@each_tiling(None, _SLICED)
def test_integer_sums_are_exact_past_what_a_float_holds(gives, tiling):
    rng = np.random.default_rng(0)
    a, b = rng.integers(250, 256, (2, 3, 701), np.uint8), rng.integers(-128, -120, (2, 701, 5), np.int8)
    a_zero, b_zero = rng.integers(0, 4, (3, 1), np.uint8), rng.integers(120, 128, (2, 1, 5), np.int8)
    expected = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    assert (expected.astype(np.float32) != expected).any()
    gives(expected.astype(np.int32), "MatMulInteger", a, b, a_zero[:, 0], b_zero)


_SHAPES = [((4,), (4, 8)), ((2, 1, 3, 8), (5, 8, 4)), ((3, 7), (7,)), ((2, 0), (0, 3))]


@pytest.mark.parametrize("shapes", cases(_SHAPES[:1], _SHAPES))
def test_an_integer_product_broadcasts_as_numpy_does(gives, shapes):
    rng = np.random.default_rng(0)
    a, b = (codes(rng, "int8", *each) for each in shapes)
    gives((a.astype(np.int32) - 3) @ b.astype(np.int32), "MatMulInteger", a, b, np.int8(3))


_WINDOWS = {
    "grouped": (
        (2, 4, 5, 6),
        (10, 2, 3, 2),
        {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]},
    ),
    "depthwise": ((2, 3, 5, 7), (6, 1, 3, 3), {"group": 3, "pads": [1, 2, 1, 1], "strides": [2, 1]}),
    "pointwise": ((2, 5, 2, 4), (3, 5, 1, 1), {}),
    "one axis": ((1, 3, 9), (5, 3, 3), {"pads": [2, 1]}),
}


@pytest.mark.parametrize("window", cases(["grouped", "depthwise"], _WINDOWS))
@each_tiling(None)
def test_an_integer_convolution_pads_with_the_zero_point(gives, window, tiling):
    rng, (x_shape, w_shape, attributes) = np.random.default_rng(0), _WINDOWS[window]
    x, w, w_zero = codes(rng, "uint8", *x_shape), codes(rng, "int8", *w_shape), codes(rng, "int8", w_shape[0])
    centred = x - 77.0, (w.T - w_zero.astype(float)).T
    (expected,) = by_reference("Conv", *centred, **attributes)
    gives(expected.astype(np.int32), "ConvInteger", x, w, np.uint8(77), w_zero, **attributes)


_ORT_PRODUCTS = {
    "QGemm": ("at s z bt columns zeros c", {"transA": 1, "transB": 1, "alpha": 0.5}),
    "MatMulIntegerToFloat": ("a b s columns z zeros bias", {}),
    "DynamicQuantizeMatMul": ("x b columns zeros bias", {}),
}


@pytest.mark.parametrize("op", cases(["QGemm"], _ORT_PRODUCTS))
def test_onnx_runtimes_own_integer_products(close_to, op):
    rng, (names, attributes) = np.random.default_rng(0), _ORT_PRODUCTS[op]
    a, b = codes(rng, "uint8", 3, 9), codes(rng, "uint8", 9, 5)
    given = {"a": a, "at": a.T.copy(), "x": normal(3, 9)}
    inputs = {name: each for name, each in given.items() if name in names.split()}
    constants = {"b": b, "bt": b.T, "s": scales(rng), "z": np.uint8(9), "columns": scales(rng, 5), "bias": normal(5)}
    constants |= {"zeros": codes(rng, "uint8", 5), "c": rng.integers(-9999, 9999, (3, 1), np.int32)}
    proto = with_contrib([contrib(op, names, **attributes)], inputs, constants=constants)
    close_to(in_runtime(proto, inputs)["y"], proto, inputs)


_FORMS = [
    {"zeros": "packed"},
    {"dtype": "float16"},
    {"zeros": "float", "block": 16},
    {"bits": 8, "zeros": "packed", "block": 64},
    {"bits": 2, "zeros": "packed", "block": 16},
]


@pytest.mark.parametrize("form", cases(_FORMS[:1], _FORMS), ids=str)
@each_tiling(None)
def test_n_bits_for_many_rows(close_to, form, tiling):
    proto, inputs, expected = n_bits(np.random.default_rng(0), 9, 35, 75, **form)
    close_to(expected, proto, inputs)


@pytest.mark.parametrize(
    ("form", "rows", "slices"),
    cases(
        [(_FORMS[0], 5, 4), (_FORMS[1], 1, None)],
        [(form, *each) for form in _FORMS for each in [(1, None), (5, 4)]] + [(_FORMS[0], 1, 32), (_FORMS[0], 5, None)],
    ),
    ids=str,
)
def test_n_bits_for_a_few_rows(close_to, load, monkeypatch, form, rows, slices):
    monkeypatch.setattr(packed, "warps", lambda _: 0)
    if slices:
        monkeypatch.setattr(packed, "slices", lambda *_: slices)
    proto, inputs, expected = n_bits(np.random.default_rng(0), rows, *((35, 203) if rows > 1 else (36, 192)), **form)
    assert [each.kernel for each in planned(load, proto, inputs).cached_plan.plan.launches] == ["packed_rows"]
    close_to(expected, proto, inputs)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_the_tests_own_n_bits_is_onnx_runtimes(zeros):
    proto, inputs, expected = n_bits(np.random.default_rng(0), 3, 35, 75, zeros=zeros)
    np.testing.assert_allclose(in_runtime(proto, inputs)["y"], expected, atol=1e-5)


# The product, the shapes of x, the weights and their scales, and the attributes of both nodes.
_WEIGHTS = {
    "blocks": ("MatMul", "x w", (9, 75), (75, 35), (3, 35), {"axis": 0, "block_size": 32}, {}),
    "filters": ("Conv", "x w", (1, 4, 3, 3), (10, 2, 2, 2), (10,), {"axis": 0}, {"group": 2}),
    "columns": ("Gemm", "x w", (5, 75), (35, 75), (35,), {"axis": 0}, {"transB": 1, "alpha": 2.0}),
    "odd blocks": ("Gemm", "x w", (75, 2), (35, 75), (35, 11), {"block_size": 7}, {"transA": 1, "transB": 1}),
    "one scale": ("MatMul", "x w", (75,), (75, 35), (), {}, {}),
    "rows": ("MatMul", "x w", (2, 75), (75, 35), (75,), {"axis": 0}, {}),
    "on the left": ("MatMul", "w x", (35, 2), (2, 75, 35), (2,), {"axis": 0}, {}),
    "depthwise": ("Conv", "x w", (1, 4, 3, 3), (4, 1, 2, 2), (), {}, {"group": 4}),
    "channels": ("Conv", "x w", (1, 4, 3, 3), (10, 4, 2, 2), (4,), {}, {}),
}


def dequantised(name, dtype, shapes=None):
    op, order, *own, granularity, attributes = _WEIGHTS[name]
    rng, (x, w, each) = np.random.default_rng(0), shapes or own
    constants = {"q": codes(rng, dtype, *w), "s": scales(rng, *each), "z": codes(rng, dtype, *each)}
    nodes = [node("DequantizeLinear", "q s z", "w", **granularity), node(op, order, "y", **attributes)]
    return model(nodes, inputs := {"x": normal(*x)}, constants=constants, opset=25), inputs


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        [("blocks", "int4")],
        [
            *((name, "int8") for name in _WEIGHTS),
            ("filters", "int4"),
            *(("blocks", each) for each in ("int4", "uint4", "int2", "int16")),
        ],
    ),
)
def test_a_product_of_dequantised_weights(close_to, name, dtype):
    proto, inputs = dequantised(name, dtype)
    close_to(ReferenceEvaluator(proto).run(None, inputs)[0], proto, inputs)


@pytest.mark.parametrize(
    ("name", "dtype", "shapes", "bytes_each"),
    [
        ("blocks", "int4", ((9, 256), (256, 256), (8, 256)), 0.7),
        ("columns", "int8", ((1, 256), (256, 256), (256,)), 1.1),
        ("filters", "int8", ((1, 256, 3, 3), (128, 128, 2, 2), (128,)), 1.1),
        ("rows", "int8", ((2, 256), (256, 256), (256,)), 1.1),
    ],
)
def test_the_device_keeps_no_float_copy_of_weights(load, name, dtype, shapes, bytes_each):
    assert resident_bytes(load, *dequantised(name, dtype, shapes)) < bytes_each * 256 * 256


def test_weights_that_the_graph_quantises_are_kept_as_codes(load):
    nodes = [node("QuantizeLinear", "real s", "q"), node("DequantizeLinear", "q s", "w"), node("MatMul", "x w", "y")]
    proto = model(nodes, inputs := {"x": normal(1, 256)}, constants={"real": normal(256, 256), "s": np.float32(0.1)})
    assert resident_bytes(load, proto, inputs) < 1.1 * 256 * 256


def test_a_quantised_table_is_gathered_as_codes_and_its_indices_are_checked(load, infer, matches_runtime):
    constants = {"q": codes(np.random.default_rng(0), "uint8", 999, 4), "s": np.float32(0.1), "z": np.uint8(7)}
    nodes = [node("DequantizeLinear", "q s z", "table"), node("Gather", "table ids", "y")]
    proto = model(nodes, inputs := {"ids": np.array([5, -1, 998])}, constants=constants)
    matches_runtime(proto, inputs)
    assert resident_bytes(load, proto, inputs) < 1.1 * 999 * 4
    (finding,) = infer(load(proto), {"ids": np.array([5, 999, 0])}).diagnostics.findings
    assert (finding.kind, finding.node) == ("index_out_of_range", "y")


@pytest.mark.parametrize("sizes", cases([(0, 35, 75)], [(0, 35, 75), (2, 0, 75), (2, 35, 0), (9, 35, 0)]), ids=str)
def test_n_bits_with_an_empty_axis(close_to, sizes):
    (m, n, k), rng = sizes, np.random.default_rng(0)
    blocks, inputs = -(-k // 32), {"a": normal(m, k)}
    constants = {"b": codes(rng, "uint8", n, blocks, 16), "s": scales(rng, n, blocks), "bias": normal(n)}
    nodes = [contrib("MatMulNBits", "a b s - - bias", K=k, N=n, block_size=32)]
    close_to(np.broadcast_to(constants["bias"], (m, n)), with_contrib(nodes, inputs, constants=constants), inputs)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"K": 64}, r"its A has the shape \[1,2,75\], but its K is 64"),
        ({"N": 2**40}, "its input 1, weights, is uint8"),
        ({"block_size": 24}, "power of 2"),
        ({"bits": 3}, "not supported: com.microsoft.MatMulNBits with bits = 3"),
    ],
)
def test_n_bits_that_contradicts_its_tensors_is_refused(load, changed, message):
    proto, inputs, _ = n_bits(np.random.default_rng(0), 2, 35, 75)
    for attribute in proto.graph.node[0].attribute:
        attribute.i = changed.get(attribute.name, attribute.i)
    with pytest.raises(Refusal, match=message):
        planned(load, proto, inputs)
