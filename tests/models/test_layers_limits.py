"""The operators of test_layers.py where ONNX Runtime is no guide: bad and empty inputs, other dtypes and layouts."""

import numpy as np
import pytest

from schemas.errors import Refusal
from tests.models.building import in_runtime, model, node
from tests.models.single import cases, normal, single
from tests.models.test_layers import (
    BETA,
    BIAS,
    GAMMA,
    IDS,
    KEPT,
    MICROSOFT,
    REGIONS,
    SEGMENTS,
    TABLES,
    WEIGHTS,
    X,
    recurrent,
)

LSTM = recurrent("LSTM", 1)


@pytest.fixture
def run(load, infer):
    def run(op, *arrays, outputs=("float32",), **attributes):
        proto, inputs = single(op, arrays, outputs, **attributes)
        return infer(load(proto), inputs)

    return run


def test_the_batch_first_layout_is_a_transpose(run):
    arrays, attributes = recurrent("LSTM", 2), {"hidden_size": 11, "direction": "bidirectional"}
    y, *states = in_runtime(*single("LSTM", arrays, ["float32"] * 3, **attributes)).values()
    swapped = [each.swapaxes(0, 1).copy() if at in (0, 5, 6) else each for at, each in enumerate(arrays)]
    got = run("LSTM", *swapped, outputs=["float32"] * 3, layout=1, **attributes).outputs.values()
    for own, expected in zip(got, [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)], strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "words"),
    [
        (
            "LSTM",
            [*LSTM[:4], np.array([5, 6, -1], "int32"), *LSTM[5:]],
            {"outputs": ["float32"] * 3},
            "in 'x4', 2 indices are outside [0, 6)",
        ),
        ("RoiAlign", [normal(2, 3, 6, 7), REGIONS[:1], np.array([2])], {}, "outside [0, 2), the images of X"),
        ("RotaryEmbedding", [normal(1, 1, 2, 4), *[normal(3, 2)] * 2, np.array([[3, 0]])], {"opset": 23}, "[0, 3)"),
        ("EmbedLayerNormalization", [IDS + 1, SEGMENTS, *TABLES, GAMMA, BETA], MICROSOFT, "rows of word_embedding: 9"),
        ("EmbedLayerNormalization", [IDS, -SEGMENTS, *TABLES, GAMMA, BETA], MICROSOFT, "rows of segment_embedding: -1"),
    ],
)
def test_an_index_out_of_range_is_a_finding(run, op, arrays, attributes, words):
    (finding,) = run(op, *arrays, **attributes).diagnostics.findings
    assert (finding.kind, finding.severity, finding.node) == ("index_out_of_range", "error", "only")
    assert words in finding.message


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "words"),
    [
        (
            "LSTM",
            [LSTM[0][..., :5], *LSTM[1:3]],
            {},
            "its W must have the shape [1,44,5], but 'x1' is float32 [1,44,6]",
        ),
        ("LSTM", LSTM[:3], {"hidden_size": 12}, "its R must have the shape [1,?,12]"),
        ("LSTM", LSTM[:3], {"activations": ["Tanh"]}, "it has 1 activations, but needs 3"),
        ("GRU", LSTM[:3], {"activations": ["Tanh", "Swish"]}, "not supported: GRU with the activation Swish"),
        ("Attention", [X, X, X], {"opset": 23}, "its kv_num_heads is missing"),
        ("Attention", [X, X, X], {"opset": 23, "q_num_heads": 3, "kv_num_heads": 1}, "8 does not make 3 heads"),
        ("Attention", [*[X[None]] * 3, normal(3, 5)], {"opset": 23}, "its attn_mask must broadcast to [1,2,5,5]"),
        ("Attention", [X, WEIGHTS[:, :23]], {"num_heads": 2, **MICROSOFT}, "its weights must have columns for"),
        ("Attention", [X, WEIGHTS], MICROSOFT, "Required attribute 'num_heads' is missing"),
        ("Attention", [X, WEIGHTS], {"num_heads": 2, "do_rotary": 1, **MICROSOFT}, "with the attribute do_rotary"),
        (
            "EmbedLayerNormalization",
            [np.tile(IDS, 2), None, *TABLES[:2], None, GAMMA, BETA],
            MICROSOFT,
            "only 4 positions",
        ),
        ("GridSample", [X[None], X[None]], {}, "its grid must have the shape [1,?,?,2]"),
        ("GridSample", [X[None, :, :0], X[None, ..., :2]], {}, "its X must have pixels to sample"),
        ("RotaryEmbedding", [X[None, ..., :3], X, X], {"opset": 23}, "cannot turn 3 of a head's 3 elements"),
        ("STFT", [X[..., :1], np.array(0)], {}, "its frame_step is [0]"),
        ("STFT", [X[..., :1], np.array(1), BETA], {}, "a signal of 5 samples has no frame of 8"),
    ],
)
def test_a_bad_node_is_refused_with_its_cause(run, op, arrays, attributes, words):
    with pytest.raises(Refusal) as refused:
        run(op, *arrays, **attributes)
    assert words in str(refused.value)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "shape"),
    [
        ("LSTM", [LSTM[0][:0], *LSTM[1:3]], {}, (0, 1, 3, 11)),
        ("LSTM", [LSTM[0][:, :0], *LSTM[1:3]], {}, (5, 1, 0, 11)),
        ("RoiAlign", [normal(2, 3, 6, 7), REGIONS[:0], np.zeros(0, "int64")], {}, (0, 3, 1, 1)),
        ("Attention", [X[:, :0], WEIGHTS, BIAS, KEPT[:, :0]], {"num_heads": 2, **MICROSOFT}, (2, 0, 8)),
        ("SkipLayerNormalization", [X[:0], X[:0], GAMMA], MICROSOFT, (0, 5, 8)),
    ],
)
def test_an_empty_input_gives_an_empty_result(run, op, arrays, attributes, shape):
    outcome = run(op, *arrays, **attributes)
    assert (outcome.diagnostics.status, outcome.outputs["y0"].shape) == ("clean", shape)


@pytest.mark.parametrize(("layout", "mixes"), [(1, False), (0, True)])
def test_a_recurrent_layer_is_batched_unless_the_batch_is_its_time(load, layout, mixes):
    nodes = [node("LSTM", "x w r", "y", hidden_size=11, layout=layout)]
    loaded = load(model(nodes, {"x": ("float32", ["batch", 4, 6])}, constants={"w": LSTM[1], "r": LSTM[2]}))
    assert bool(loaded.mixing()) == mixes


def test_a_table_of_positions_may_be_made_in_float64(gives):
    gives(np.arange(0.1, 1, 0.25), "Range", np.float64(0.1), np.float64(1), np.float64(0.25))
    a, b = normal(3, 4, dtype="float64"), normal(4, 2, dtype="float64", seed=1)
    gives(np.outer(a[0], b[0]), "Einsum", a[0], b[0], equation="m,d->md")
    gives(np.einsum("ik,kj->j", a, b), "Einsum", a, b, equation="ik,kj->j")


SMOOTH = [
    ("LSTM", LSTM, {"hidden_size": 11, "outputs": 3}, ["float16"]),
    ("Attention", [X, WEIGHTS, BIAS, KEPT], {"num_heads": 2, **MICROSOFT}, ["float16"]),
    ("SkipLayerNormalization", [X, X**2, GAMMA, BETA, BETA], MICROSOFT, ["float16", "float64"]),
    ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, GAMMA, BETA], MICROSOFT, ["float16"]),
    ("STFT", [normal(1, 40, 1), np.array(4), normal(16)], {}, ["float16"]),
    ("GridSample", [normal(2, 3, 4, 5), normal(2, 3, 3, 2)], {"mode": "cubic"}, ["float16", "float64"]),
    ("GridSample", [normal(2, 3, 4), normal(2, 3, 1)], {"padding_mode": "reflection"}, ["float64"]),
    ("RoiAlign", [normal(2, 3, 6, 7), REGIONS, np.zeros(5, "int64")], {}, ["float16", "float64"]),
    ("RotaryEmbedding", [X[None], normal(1, 5, 4), normal(1, 5, 4, seed=1)], {"opset": 23}, ["float16", "float64"]),
]


@pytest.mark.parametrize(("op", "arrays", "attributes", "dtypes"), cases(SMOOTH[:1], SMOOTH))
def test_other_floats_give_what_float32_does(run, op, arrays, attributes, dtypes):
    def result(dtype):
        rounded = [each.astype("float16").astype(dtype) if each.dtype.kind == "f" else each for each in arrays]
        outcome = run(op, *rounded, **attributes | {"outputs": [dtype] * attributes.get("outputs", 1)})
        assert outcome.diagnostics.status == "clean"
        return outcome.outputs["y0"]

    expected = result("float32")
    for dtype in dtypes:
        tolerance = 3e-3 if dtype == "float16" else 1e-5
        np.testing.assert_allclose(result(dtype), expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "skipped"),
    [
        ("LSTM", LSTM[:4], {"hidden_size": 11}, 0),
        ("LSTM", LSTM, {"hidden_size": 11}, 1),
        ("AveragePool", [X[..., :7]], {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}, 1),
        ("RoiAlign", [normal(2, 3, 6, 7), REGIONS, np.zeros(5, "int64")], {"opset": 10}, 1),
    ],
)
def test_verify_blames_no_node_for_what_onnxs_reference_ignores(load, infer, op, arrays, attributes, skipped):
    proto, inputs = single(op, arrays, ["float32"], **attributes)
    verification = infer(load(proto), inputs, verify=True).node_verification
    assert (verification.passed, verification.not_compared) == (None if skipped else True, skipped)
