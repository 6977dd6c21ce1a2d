"""Quantising, dequantising, and ONNX Runtime's QLinear operators."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from app.service.validation import TYPICAL_GPU
from schemas.errors import Refusal
from schemas.tensor import spec_of
from tests.models.building import in_runtime, model, node
from tests.models.quantised import codes, contrib, scales, with_contrib
from tests.models.single import cases, normal, single


def by_reference(op, *arrays, **attributes):
    proto, inputs = single(op, arrays, ["float32"] * (3 if "Dynamic" in op else 1), **attributes)
    return tuple(ReferenceEvaluator(proto).run(None, inputs))


def planned(load, proto, inputs):
    return load(proto).plan({name: spec_of(each) for name, each in inputs.items()}, inputs, (), TYPICAL_GPU.traits)


def test_ties_go_to_even_and_the_ends_saturate(gives):
    x = np.array([1.5, 4.5, -1.5, -4.5, 1e30, -1e30, np.inf, -np.inf, 0], np.float32)
    expected = np.array([1, 3, 1, -1, 127, -128, 127, -128, 1], np.int8)
    gives(expected, "QuantizeLinear", x, np.float32(3), np.int8(1))


@pytest.mark.parametrize("dtype", cases(["int8"], ["int8", "uint8", "int16", "uint16"]))
def test_each_axis_and_block_has_its_own_scale_and_zero_point(gives, dtype):
    rng, x = np.random.default_rng(0), normal(3, 7, 5)
    for shape, attributes in [
        ((7,), {}),
        ((5,), {"axis": -1}),
        ((3, 3, 5), {"block_size": 3}),
        ((3, 7, 2), {"axis": 2, "block_size": 4}),
        ((1, 7, 5), {"axis": 0, "block_size": 2**40}),
    ]:
        given = scales(rng, *shape), codes(rng, dtype, *shape)
        # The reference would repeat each scale as often as its block is long.
        bounded = {key: min(value, 4) for key, value in attributes.items()}
        (quantised,) = by_reference("QuantizeLinear", x, *given, **bounded)
        gives(quantised, "QuantizeLinear", x, *given, **attributes)
        gives(
            by_reference("DequantizeLinear", quantised, *given, **bounded),
            "DequantizeLinear",
            quantised,
            *given,
            **attributes,
        )


def test_a_dynamic_scale_covers_the_whole_tensor_and_zero(gives):
    spiked = normal(3, 701)
    spiked[-1, -1] = 40
    for x in (normal(5), np.abs(normal(7)) + 1, -np.abs(normal(7)) - 1, np.zeros(3, np.float32), spiked):
        gives(by_reference("DynamicQuantizeLinear", x), "DynamicQuantizeLinear", x)


def test_a_dynamically_quantised_layer_is_one_stage(load, matches_runtime):
    rng = np.random.default_rng(0)
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("Mul", "scale w_scale", "both"),
        node("MatMulInteger", "q w zero w_zero", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "real both", "scaled"),
        node("Add", "bias scaled", "y"),
    ]
    constants = {"w": codes(rng, "uint8", 9, 8), "w_zero": codes(rng, "uint8", 8), "w_scale": scales(rng, 8)}
    proto = model(nodes, inputs := {"x": normal(1, 3, 9)}, constants=constants | {"bias": normal(8)})
    matches_runtime(proto, inputs, checks="full")
    assert planned(load, proto, inputs).fused["sums"] == ["MatMulInteger", "Cast", "Mul", "Add"]


def test_integers_are_not_added_as_floats_after_a_product(load):
    nodes = [node("MatMulInteger", "a a", "sums"), node("Add", "sums more", "y")]
    inputs = {"a": np.ones((2, 2), np.uint8)}
    proto = model(nodes, inputs, {"y": "int32"}, {"more": np.array([2**24 + 1, 3], np.int32)})
    assert planned(load, proto, inputs).fused["sums"] == ["MatMulInteger"]


_QLINEAR = {
    "QLinearMul": ("x s z other s2 z2 s3 z", {}),
    "QLinearConcat": ("s3 z x s z x s2 z2", {"axis": 1}),
    "QLinearAdd": ("x s z other s2 z2 s3", {}),
    "QLinearSigmoid": ("x s z unit z", {}),
    "QLinearLeakyRelu": ("x s z s2 z2", {"alpha": 0.2}),
    "QLinearSoftmax": ("x s z unit z", {"axis": 1, "opset": 13}),
    "QLinearAveragePool": ("x s z s2 z", {"kernel_shape": [2, 3], "pads": [0, 1, 0, 1]}),
    "QLinearGlobalAveragePool": ("x s z s2 z", {}),
}


@pytest.mark.parametrize("op", cases(["QLinearMul"], _QLINEAR))
@pytest.mark.parametrize("dtype", cases(["int8"], ["int8", "uint8"]))
def test_a_qlinear_operator_is_within_a_step_of_onnx_runtime(load, infer, op, dtype):
    rng, (names, attributes) = np.random.default_rng(0), _QLINEAR[op]
    inputs = {"x": codes(rng, dtype, 2, 3, 4, 5)}
    constants = {"s": 0.02, "s2": 0.013, "s3": 0.05, "unit": 1 / 256}
    constants = {name: np.float32(each) for name, each in constants.items()} | {"other": codes(rng, dtype, 3, 1, 5)}
    constants |= {"z": np.array(np.iinfo(dtype).min + 9, dtype), "z2": np.array(100, dtype)}
    proto = with_contrib([contrib(op, names, **attributes)], inputs, {"y": dtype}, constants)
    outcome, expected = infer(load(proto), inputs, checks="full"), in_runtime(proto, inputs)["y"]
    assert outcome.diagnostics.status == "clean", outcome.diagnostics
    got = outcome.outputs["y"]
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape) and len(np.unique(expected)) > 3
    assert np.abs(got.astype(int) - expected).max() <= 1 and np.mean(got != expected) < 0.05


_X, _ONE, _BYTES = normal(2, 6), np.float32(1), np.ones((2, 6), np.uint8)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "message"),
    [
        (
            "QuantizeLinear",
            [_X, np.ones(5, np.float32)],
            {},
            r"shape \[5\], but a tensor of \[2,6\] along axis 1 needs",
        ),
        ("QuantizeLinear", [_X, _X], {"block_size": 4}, r"in blocks of 4 needs \[2,2\]"),
        ("QuantizeLinear", [_X, _X[0]], {"axis": 2}, "the axis 2 is outside"),
        ("QuantizeLinear", [_X, _X], {"block_size": -1}, "may not be negative"),
        ("QuantizeLinear", [_X, _X[0], _BYTES[0, :2]], {}, r"zero point has the shape \[2\]"),
        ("MatMulInteger", [_BYTES, _BYTES], {}, "b has 2 rows but a has 6 columns"),
        ("MatMulInteger", [_BYTES, _BYTES.T, _BYTES[0]], {}, r"nor one for each row of \[2,6\]"),
        ("ConvInteger", [_BYTES[None], _BYTES[None], _BYTES[0]], {}, "must be one number"),
    ],
)
def test_parameters_that_do_not_fit_are_refused_with_the_cause(load, op, arrays, attributes, message):
    proto, inputs = single(op, arrays, ["uint8" if op == "QuantizeLinear" else "int32"], **attributes)
    with pytest.raises(Refusal, match=message):
        planned(load, proto, inputs)


def test_a_4_bit_tensor_is_refused_where_it_is_no_weight(load):
    constants = {"s": _ONE, "z": codes(np.random.default_rng(0), "int4")}
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "y")]
    with pytest.raises(Refusal, match="not supported: tensors of int4"):
        load(model(nodes, {"x": _X}, constants=constants, opset=21))
