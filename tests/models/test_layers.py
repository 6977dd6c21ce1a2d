"""Recurrent layers, attention, sampling, STFT, ONNX Runtime's own operators and old opsets, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from kernels.common import indices
from kernels.reduce import lines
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
