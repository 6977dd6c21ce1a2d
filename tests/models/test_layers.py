"""Recurrent layers, attention, sampling, STFT, ONNX Runtime's own operators and old opsets, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from kernels.common import indices
from kernels.reduce import lines
from schemas.errors import Refusal
from tests.models.building import in_runtime, model, node
from tests.models.single import cases, normal, single

MICROSOFT = {"domain": "com.microsoft", "opset": 17}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(lines, "group_size", lambda device: 8)


@pytest.fixture
def agrees(matches_runtime):
    def agrees(op, *arrays, outputs=1, **attributes):
        dtypes = [arrays[0].dtype] * outputs if isinstance(outputs, int) else outputs
        outcome = matches_runtime(*single(op, arrays, dtypes, **attributes), checks="full")
        assert not outcome.diagnostics.findings

    return agrees


@pytest.fixture
def run(load, infer):
    def run(op, *arrays, outputs=("float32",), **attributes):
        proto, inputs = single(op, arrays, outputs, **attributes)
        return infer(load(proto), inputs)

    return run


def recurrent(op, directions, units=11, steps=5, dtype="float32"):
    """Every input, for three sequences of different lengths."""
    rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * units
    shapes = [(steps, 3, 6), (rows, 6), (rows, units), (2 * rows,), (3, units), (3, units), (3 * units,)]
    x, w, r, bias, *rest = (
        normal(*[directions] * (seed > 0), *shape, dtype=dtype, seed=seed) / 2 for seed, shape in enumerate(shapes)
    )
    return [x, w, r, bias, np.array([steps, 0, 2], "int32"), *rest[: 3 if op == "LSTM" else 1]]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {"direction": "bidirectional", "clip": 0.7}),
        (
            "LSTM",
            {
                "direction": "reverse",
                "activations": ["HardSigmoid", "Elu", "Softsign"],
                "activation_alpha": [0.3, 2],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        *cases(
            [],
            [
                ("LSTM", {"input_forget": 1}),
                ("GRU", {"direction": "reverse", "clip": 0.5}),
                (
                    "GRU",
                    {"activations": ["Softplus", "ScaledTanh"], "activation_alpha": [0.5], "activation_beta": [2.0]},
                ),
                ("RNN", {"activations": ["Relu"]}),
                (
                    "RNN",
                    {
                        "direction": "bidirectional",
                        "activations": ["LeakyRelu", "Affine"],
                        "activation_alpha": [0.1, 0.5],
                        "activation_beta": [1.0, 1.0],
                    },
                ),
            ],
        ),
    ],
)
def test_a_recurrent_layer_matches_onnx_runtime(agrees, op, attributes):
    arrays = recurrent(op, 1 + (attributes.get("direction") == "bidirectional"))
    agrees(op, *arrays, outputs=2 + (op == "LSTM"), hidden_size=11, **attributes)


@pytest.mark.parametrize("op", cases(["GRU"], ["LSTM", "GRU", "RNN"]))
def test_the_work_items_that_share_a_sequence_do_not_race(agrees, as_on_a_gpu, op):
    agrees(op, *recurrent(op, 2), outputs=2, hidden_size=11, direction="bidirectional")


def test_the_batch_first_layout_is_a_transpose(run):
    arrays, attributes = recurrent("LSTM", 2), {"hidden_size": 11, "direction": "bidirectional"}
    y, *states = in_runtime(*single("LSTM", arrays, ["float32"] * 3, **attributes)).values()
    swapped = [each.swapaxes(0, 1).copy() if at in (0, 5, 6) else each for at, each in enumerate(arrays)]
    got = run("LSTM", *swapped, outputs=["float32"] * 3, layout=1, **attributes).outputs.values()
    for own, expected in zip(got, [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)], strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


X, WEIGHTS, BIAS = normal(2, 5, 8), normal(8, 24, seed=1) / 2, normal(24, seed=2)
KEPT = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0]], "int32")


MASKS = {
    "lengths": ([np.array([5, 2], "int32")], {}),
    "ends and starts": ([np.array([4, 5, 1, 2], "int32")], {"scale": 0.3}),
    "keys": ([KEPT], {"mask_filter_value": -3.0}),
    "queries and keys": ([(normal(2, 5, 5) > 0).astype("int32")], {}),
    "bias": ([None, None, normal(1, 2, 5, 5)], {"qkv_hidden_sizes": [6, 6, 12]}),
    "past": ([np.ones((2, 8), "int32"), normal(2, 2, 2, 3, 4)], {"unidirectional": 1, "outputs": 2}),
}


@pytest.mark.parametrize("mask", cases(["lengths", "keys", "past"], MASKS))
def test_onnx_runtimes_attention_takes_each_kind_of_mask(load, infer, mask):
    others, attributes = MASKS[mask][0], dict(MASKS[mask][1])
    proto, inputs = single(
        "Attention",
        [X, WEIGHTS, BIAS, *others],
        ["float32"] * attributes.pop("outputs", 1),
        num_heads=2,
        **attributes,
        **MICROSOFT,
    )
    outcome = infer(load(proto), inputs)
    assert outcome.diagnostics.status == "clean"
    for name, expected in in_runtime(proto, inputs).items():
        np.testing.assert_allclose(outcome.outputs[name], expected, atol=1e-4)


def test_grouped_causal_attention_matches_onnx_runtime(agrees, as_on_a_gpu):
    arrays = [normal(2, 3, 16), normal(2, 3, 8, seed=1), normal(2, 3, 6, seed=2), normal(2, 1, 3, 7) > -1]
    past = [normal(2, 2, 4, 4, seed=3), normal(2, 2, 4, 3, seed=4)]
    agrees("Attention", *arrays, *past, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1, opset=23)


IDS, TABLES = np.array([[3, 0, 8], [1, 1, 2]], "int32"), [normal(rows, 8, seed=rows) for rows in (9, 4, 2)]
SEGMENTS, GAMMA, BETA = IDS % 2, normal(8, seed=5), normal(8, seed=6)
EMBEDDED = {"outputs": ["float32", "int32", "float32"]}


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("EmbedLayerNormalization", [IDS, SEGMENTS, *TABLES, GAMMA, BETA, 1 - SEGMENTS], EMBEDDED),
        ("SkipLayerNormalization", [X, X[:1] ** 2, GAMMA, BETA, -BETA], {"epsilon": 0.1}),
        ("BiasGelu", [X, BETA], {}),
        ("FusedMatMul", [X, normal(5, 2, 3)], {"alpha": 0.5, "transA": 1, "transBatchB": 1}),
        *cases(
            [],
            [
                ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, GAMMA, BETA, None, IDS[:1] % 4], EMBEDDED),
                ("SkipLayerNormalization", [X, X[0] ** 2, GAMMA], {}),
                ("SkipLayerNormalization", [X[0], X[1], GAMMA, BETA], {}),
                ("Gelu", [X], {}),
                ("FastGelu", [X], {}),
                ("FastGelu", [X, BETA], {}),
                ("QuickGelu", [X], {}),
                ("FusedMatMul", [X, X], {"transB": 1}),
                ("FusedMatMul", [X, BETA], {"transB": 1}),
                ("FusedMatMul", [BETA, X], {"transA": 1, "transB": 1}),
            ],
        ),
    ],
)
def test_a_fused_operator_matches_onnx_runtime(agrees, op, arrays, attributes):
    agrees(op, *arrays, **attributes, **MICROSOFT)


def test_a_skip_layer_norm_gives_its_sum_to_the_next_and_may_meet_an_early_layer_norm(matches_runtime):
    nodes = [
        node("SkipLayerNormalization", "x x g g g", "a - - sum", domain="com.microsoft"),
        node("LayerNormalization", "sum g g", "b"),
        node("Add", "a b", "y"),
    ]
    matches_runtime(model(nodes, {"x": X}, constants={"g": GAMMA}, opset=11), {"x": X})


@pytest.mark.parametrize(
    ("mode", "padding"),
    cases(
        [("linear", "zeros"), ("cubic", "reflection")],
        product(("linear", "cubic", "nearest"), ("zeros", "border", "reflection")),
    ),
)
def test_a_grid_is_sampled_inside_and_far_outside(agrees, mode, padding):
    shapes = [(4, 5), (2, 3), *cases([], [(3, 4, 2)] * (mode != "cubic"))]
    for shape, aligned in product(shapes, (0, 1)):
        grid = 2 * normal(2, *[6] * len(shape), len(shape), seed=1)
        agrees("GridSample", normal(2, 3, *shape), grid, mode=mode, padding_mode=padding, align_corners=aligned)


def test_a_coordinate_that_is_no_place_reads_nothing(gives):
    grid = np.array([[[[np.nan, 0], [np.inf, 0], [0, -1e30], [0, 0]]]], "float32")
    gives(np.array([[[[np.nan, 0, 0, 1]]]], "float32"), "GridSample", np.ones((1, 1, 2, 2), "float32"), grid)


REGIONS = np.array([[1, 2, 9, 7], [-30, -9, 40, 3], [4, 4, 4.2, 4.1], [20, 0, 30, 5], [0, 0, 13, 11]], "float32")


@pytest.mark.parametrize("mode", cases(["avg"], ["avg", "max"]))
def test_regions_are_pooled_inside_and_across_the_border(agrees, mode):
    arrays, bins = [normal(2, 3, 6, 7), REGIONS, np.array([1, 0, 0, 1, 1])], {"output_height": 2, "output_width": 3}
    for ratio, opset in product((0, 2) if mode == "avg" else (0, 1), (10, 16)):
        agrees("RoiAlign", *arrays, mode=mode, sampling_ratio=ratio, spatial_scale=0.5, opset=opset, **bins)


def test_a_vast_region_takes_no_longer_than_the_image(gives):
    regions = np.array([[0, 0, 2e4, 2e4], [0, 0, 1e15, 1e15], [np.nan, 0, 1, 1]], "float32")
    # Of 20,000 samples along each side, those at 0, 1 and 2 are within a pixel of the image.
    expected = np.array([9 / 2e4**2, 0, np.nan], "float32").reshape(3, 1, 1, 1)
    gives(expected, "RoiAlign", np.ones((1, 1, 2, 2), "float32"), regions, np.zeros(3, "int64"), floor=1e-9)


@pytest.mark.parametrize("parts", [1, 2])
def test_a_short_time_transform_is_numpys(gives, parts):
    signal, window = normal(2, 130, parts), normal(25, seed=1)
    frames = np.lib.stride_tricks.sliding_window_view(signal @ [1, 1j][:parts], 25, axis=1)[:, ::7] * window
    spectrum = np.fft.fft(frames)[..., : 13 if parts == 1 else 25]
    expected = np.stack([spectrum.real, spectrum.imag], -1).astype("float32")
    gives(expected, "STFT", signal, np.array(7), window, onesided=2 - parts, floor=10)


def test_kernels_with_64_bit_indices_give_the_same(agrees, monkeypatch):
    monkeypatch.setattr(indices, "NARROW_ELEMENTS", 0)
    agrees(
        "RotaryEmbedding",
        normal(2, 3, 12),
        normal(9, 2),
        normal(9, 2, seed=1),
        IDS.astype("int64"),
        num_heads=2,
        rotary_embedding_dim=4,
        opset=23,
    )
    for op, arrays, attributes in cases(
        [],
        [
            ("LSTM", recurrent("LSTM", 1), {"hidden_size": 11}),
            ("GridSample", [normal(2, 3, 4, 5), normal(2, 3, 3, 2)], {"padding_mode": "reflection"}),
            ("RoiAlign", [normal(2, 3, 6, 7), REGIONS, np.zeros(5, "int64")], {}),
            ("Attention", [X, WEIGHTS, BIAS, KEPT[[0, 0]]], {"num_heads": 2, **MICROSOFT}),
            ("STFT", [normal(1, 40, 1), np.array(4), normal(16)], {}),
        ],
    ):
        agrees(op, *arrays, **attributes)


@pytest.mark.parametrize("opset", cases([7], [7, 8]))
def test_a_model_of_an_old_opset_matches_onnx_runtime(matches_runtime, opset):
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("BatchNormalization", "a c c c c", "b", spatial=1),
        node("Upsample", "b", "d", scales=[1.0, 1.0, 2.0, 1.5]),
        node("MaxPool", "d", "e", kernel_shape=[2, 2]),
        node("Max", "e e", "f"),
        node("Flatten", "f", "g"),
        node("Greater", "c c", "never"),
        node("Cast", "never", "zeros", to=1),
        node("Gemm", "g m zeros", "h"),
        node("Dropout", "h", "y"),
    ]
    constants = {"w": normal(2, 2, 3, 3), "c": np.array([1, 2], "float32"), "m": normal(70, 2)}
    inputs = {"x": normal(1, 2, 4, 4)}
    matches_runtime(model(nodes, inputs, constants=constants, opset=opset), inputs)


LSTM = recurrent("LSTM", 1)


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
    assert (verification.passed, verification.not_compared) == (True, skipped)
