"""Attention that a model writes out runs as one launch, and gives what its nodes would."""

import numpy as np
import pytest
from onnx import TensorProto

from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels.attention import fused
from schemas.tensor import spec_of
from tests.models.building import model, node
from tests.models.single import cases, normal

GPU = ROOMY_GPU.traits.model_copy(update={"compute_units": 132, "tensor_cores": True})
BY_TOKEN = {"perm": [0, 2, 1, 3]}
# PoCL 3 generates code at the first launch, which counts towards the run's time.
FULL = {"checks": "full", "timeout_s": 400}


def heads_of(name, heads):
    """From x, as [batch, heads, tokens, width]."""
    return [
        node("MatMul", f"x w{name}", f"{name}0"),
        node("Add", f"{name}0 b{name}", f"{name}1"),
        node("Reshape", f"{name}1 {heads}", f"{name}2"),
        node("Transpose", f"{name}2", name, **BY_TOKEN),
    ]


def layer(inputs, heads, style="sdpa", outputs="y"):
    """Self-attention with its projections, in the nodes of torch's exporter."""
    x = inputs["x"]
    (batch, tokens, hidden), dtype = x.shape, x.dtype
    width = hidden // heads
    constants = {f"w{name}": normal(hidden, hidden, dtype=dtype, seed=ord(name)) / hidden**0.5 for name in "qkv"}
    constants |= {f"b{name}": normal(hidden, dtype=dtype, seed=ord(name) + 9) for name in "qkv"}
    constants |= {"apart": [0, 0, heads, width], "together": [0, 0, -1], "zero": np.zeros((), dtype)}
    constants |= {"flat": [-1, tokens, width], "tall": [batch, heads, width, tokens]}
    constants |= {"root": np.array(width**-0.25, dtype), "over": np.array(width**0.5, dtype)}
    constants |= {"least": np.finfo(dtype).min}
    steps = {
        "sdpa": [
            node("Reshape", "k flat", "k3"),
            node("Transpose", "k3", "k4", perm=[0, 2, 1]),
            node("Reshape", "k4 tall", "k5"),
            node("Mul", "q root", "qs"),
            node("Mul", "k5 root", "ks"),
            node("MatMul", "qs ks", "s"),
            node("Add", "s mask", "masked"),
            node("Softmax", "masked", "soft"),
            node("IsNaN", "soft", "bad"),
            node("Where", "bad zero soft", "p"),
        ],
        "eager": [
            node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
            node("MatMul", "q kt", "s"),
            node("Div", "s over", "scaled"),
            node("Add", "mask scaled", "masked"),
            node("Cast", "masked", "wide", to=TensorProto.FLOAT),
            node("Softmax", "wide", "soft"),
            node("Cast", "soft", "p", to=TensorProto.FLOAT16 if dtype == "float16" else TensorProto.FLOAT),
        ],
        "filled": [
            node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
            node("Div", "q over", "qs"),
            node("MatMul", "qs kt", "s"),
            node("Where", "mask least s", "masked"),
            node("Softmax", "masked", "p", name="soft"),
        ],
    }
    mixing = [node("MatMul", "p v", "o"), node("Transpose", "o", "t", **BY_TOKEN), node("Reshape", "t together", "y")]
    middle = (
        [node("Attention", "q k v mask", "o", name="soft"), *mixing[1:]]
        if style == "operator"
        else steps[style] + mixing
    )
    nodes = [*(each for name in "qkv" for each in heads_of(name, "apart")), *middle]
    return model(nodes, inputs, dict.fromkeys(outputs.split(), dtype), constants, opset=23), constants


def attended(q, k, v, mask, guarded=False):
    """In float64, but for a masked score, which is rounded as an Add in the operands' dtype does."""
    scores = q.astype("float64") @ k.astype("float64").swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    with np.errstate(all="ignore"):
        if mask.dtype == bool:
            scores = np.where(mask, np.finfo(q.dtype).min, scores)
        else:
            scores = np.where(mask == 0, scores, (scores + mask).astype(q.dtype))
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        weights = powers / powers.sum(-1, keepdims=True)
    return (np.nan_to_num(weights) if guarded else weights) @ v


def expected_of(inputs, constants, heads, guarded):
    x = inputs["x"]
    q, k, v = (
        (x.astype("float64") @ constants[f"w{name}"] + constants[f"b{name}"])
        .astype(x.dtype)
        .reshape(*x.shape[:2], heads, -1)
        .swapaxes(1, 2)
        for name in "qkv"
    )
    return attended(q, k, v, inputs["mask"], guarded).swapaxes(1, 2).reshape(x.shape)


def assert_near(got, expected):
    tolerance = 4e-3 if got.dtype == "float16" else 1e-5
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected), initial=0))


def assert_clean(outcome):
    assert [each.message for each in outcome.diagnostics.findings if each.kind != "non_finite_output"] == []
    assert outcome.diagnostics.status == "clean" or outcome.diagnostics.findings, outcome.diagnostics


def plan_of(loaded, inputs, outputs=(), device=GPU):
    return loaded.plan({name: spec_of(each) for name, each in inputs.items()}, {}, outputs, device).cached_plan.plan


def kernels_of(loaded, inputs, outputs=()):
    return [launch.kernel for launch in plan_of(loaded, inputs, outputs).launches]


def inputs_for(style, dtype, batch, tokens, hidden, seed=0):
    """Some queries have no key, by minus infinity or by the least float, and some none in their first tiles."""
    random = np.random.default_rng(seed)
    masked = random.random((batch, 1, tokens, tokens)) < 0.3
    masked[:, :, ::5], masked[:, :, 1::5, :-1], masked[:, :, 1::5, -1] = True, True, False
    fillers = np.where(np.arange(tokens) % 2, -np.inf, np.finfo(dtype).min)[:, None]
    mask = masked if style == "filled" else np.where(masked, fillers, 0).astype(dtype)
    return {"x": normal(batch, tokens, hidden, dtype=dtype, seed=seed), "mask": mask}


@pytest.fixture
def in_warps(monkeypatch, service):
    """Without tensor cores, the instructions are imitated, for which a small tile builds far sooner."""
    if not service.devices.pick(None).traits.tensor_cores:
        monkeypatch.setattr(fused, "choose", lambda _, dtype, *sizes: fused.Tile(32, 32, 16, True, dtype == "float32"))


STYLES = ("sdpa", "eager", "filled", "operator")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("dtype", "kernel"), [("float16", "attend_in_warps"), ("float32", "attend")])
def test_a_layer_is_one_product_and_one_launch_of_attention(load, style, dtype, kernel):
    inputs = inputs_for(style, dtype, 3, 40, 64)
    assert kernels_of(load(layer(inputs, 2, style)[0]), inputs) == ["gemm", kernel]


@pytest.mark.parametrize(("dtype", "hidden"), [("float16", 128), ("float16", 144), ("float32", 128), ("float32", 14)])
def test_every_access_is_proved(load, service, dtype, hidden):
    inputs = inputs_for("sdpa", dtype, 3, 77, hidden)
    plan = plan_of(load(layer(inputs, 2)[0]), inputs)
    proved = service.devices.static_analysis.prove(Prove(plan=plan, device=GPU))
    assert "attention/scores.cl" in {each.file for each in proved.verdicts}
    assert proved.sites.checked == 0


EVERY = [(style, dtype) for style in STYLES for dtype in ("float16", "float32")]


@pytest.mark.parametrize(("style", "dtype"), cases([("sdpa", "float32"), ("eager", "float16")], EVERY))
def test_a_layer_gives_what_numpy_does_also_for_queries_with_no_key(load, infer, style, dtype):
    inputs = inputs_for(style, dtype, 2, 70, 24)
    proto, constants = layer(inputs, 3, style)
    assert_clean(outcome := infer(load(proto), inputs, **FULL))
    assert_near(outcome.outputs["y"], expected_of(inputs, constants, 3, guarded=style in ("sdpa", "operator")))


@pytest.mark.parametrize("style", cases(["sdpa"], STYLES))
def test_so_does_the_kernel_for_tensor_cores(load, infer, in_warps, style):
    for seed, (tokens, hidden) in enumerate([(37, 16), (16, 32)]):
        inputs = inputs_for(style, "float16", 2, tokens, hidden, seed)
        proto, constants = layer(inputs, 2, style)
        assert_clean(outcome := infer(load(proto), inputs, **FULL))
        assert_near(outcome.outputs["y"], expected_of(inputs, constants, 2, guarded=style in ("sdpa", "operator")))


def test_and_so_it_does_in_tf32(load, infer, in_warps):
    inputs = inputs_for("sdpa", "float32", 2, 37, 16)
    proto, constants = layer(inputs, 2)
    assert_clean(outcome := infer(load(proto), inputs, precision="tf32", **FULL))
    expected = expected_of(inputs, constants, 2, guarded=True)
    np.testing.assert_allclose(outcome.outputs["y"], expected, rtol=0, atol=4e-3 * np.abs(expected).max())


def test_tf32_takes_tensor_cores_only_if_it_is_allowed_and_is_proved(load, service):
    inputs, device = inputs_for("sdpa", "float32", 3, 77, 128), GPU.allowing(True)
    plan = plan_of(load(layer(inputs, 2)[0]), inputs, device=device)
    assert plan.launches[-1].kernel == "attend_in_warps"
    assert service.devices.static_analysis.prove(Prove(plan=plan, device=device)).sites.checked == 0


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_that_the_guard_makes_0_still_pass_on_what_is_not_finite_in_v(load, infer, request, dtype):
    if dtype == "float16":
        request.getfixturevalue("in_warps")
    inputs = {name: normal(2, 1, 37, 8, dtype=dtype, seed=ord(name)) for name in "qkv"}
    inputs["mask"] = np.zeros((37, 37), dtype)
    inputs["mask"][4], inputs["mask"][9, 2] = -np.inf, np.inf
    inputs["k"][0, 0, 35, 0] = inputs["q"][1, 0, 3, 1] = np.nan
    inputs["v"][:, 0, 1, 0], inputs["v"][:, 0, 36, 5] = np.nan, np.inf
    nodes = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2]), node("MatMul", "q kt", "s"), node("Div", "s over", "t")]
    nodes += [node("Add", "t mask", "m"), node("Softmax", "m", "p"), node("IsNaN", "p", "bad")]
    nodes += [node("Where", "bad zero p", "w"), node("MatMul", "w v", "y")]
    constants = {"over": np.sqrt(8, dtype=dtype), "zero": np.zeros((), dtype)}
    outcome = infer(load(model(nodes, inputs, {"y": dtype}, constants)), inputs, profile=True, **FULL)
    assert_clean(outcome)
    with np.errstate(invalid="ignore"):
        expected = attended(*inputs.values(), guarded=True)
    assert len(outcome.profile) == 1
    np.testing.assert_array_equal(expected[0, 0, 0], [np.nan, 0, 0, 0, 0, np.nan, 0, 0])
    np.testing.assert_allclose(outcome.outputs["y"], expected, rtol=0, atol=4e-3)


def bare(inputs, softmax_axis=-1, outputs="y"):
    """Its keys come transposed."""
    nodes = [node("MatMul", "q k", "s"), node("Div", "s over", "scaled"), node("Add", "scaled mask", "masked")]
    nodes += [node("Softmax", "masked", "p", axis=softmax_axis), node("MatMul", "p v", "y")]
    q = inputs["q"]
    return model(nodes, inputs, dict.fromkeys(outputs.split(), q.dtype), {"over": np.sqrt(q.shape[-1], dtype=q.dtype)})


def random_operands(seed, dtype, widths):
    random = np.random.default_rng(seed)
    leading = random.integers(1, 4, random.integers(1, 3)).tolist()
    (queries, keys), (width, v_width) = random.integers(2, 100, 2), random.choice(widths, 2)

    def broadcasting(*extents):
        return [extent if random.random() < 0.7 else 1 for extent in extents]

    shapes = {"q": (*leading, queries, width), "k": (*broadcasting(*leading), width, keys)}
    shapes |= {
        "v": (*broadcasting(*leading), keys, v_width),
        "mask": (*broadcasting(*leading), queries, *broadcasting(keys)),
    }
    return {name: random.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def check_random_operands(load, infer, seed, dtype, widths):
    inputs = random_operands(seed, dtype, widths)
    outcome = infer(load(bare(inputs)), inputs, profile=True, **FULL)
    assert (outcome.diagnostics.status, [each.node for each in outcome.profile]) == ("clean", ["p"])
    assert_near(outcome.outputs["y"], attended(inputs["q"], inputs["k"].swapaxes(-1, -2), inputs["v"], inputs["mask"]))


@pytest.mark.parametrize("seed", cases(range(4), range(40)))
def test_operands_may_have_any_size_and_broadcast(load, infer, seed):
    check_random_operands(
        load, infer, seed, "float32", cases(range(1, 33), range(1, 129)) if seed > 3 else range(1, 33)
    )


@pytest.mark.parametrize("seed", cases(range(2), range(12)))
def test_on_tensor_cores_too(load, infer, service, in_warps, seed):
    widths = range(8, 129 if service.devices.pick(None).traits.tensor_cores else 17, 8)
    check_random_operands(load, infer, seed, "float16", widths)


@pytest.mark.parametrize(
    ("changed", "axis", "outputs"),
    [
        ({}, 1, "y"),
        ({}, -1, "y p"),
        ({"mask": normal(3, 2, 20, 20)}, -1, "y"),
        ({"q": normal(1, 20, 8)}, -1, "y"),
        ({"v": normal(2, 20, 200)}, -1, "y"),
        ({"v": normal(20)}, -1, "y"),
        ({"q": normal(2, 0, 8), "mask": normal(20)}, -1, "y"),
    ],
)
def test_what_only_looks_like_attention_or_does_not_suit_the_kernel_is_left_apart(load, changed, axis, outputs):
    inputs = {"q": normal(2, 20, 8), "k": normal(2, 8, 20), "v": normal(2, 20, 8), "mask": normal(20, 20)}
    assert kernels_of(load(bare(inputs)), inputs) == ["attend"]
    assert "attend" not in kernels_of(load(bare(inputs | changed, axis, outputs)), inputs | changed)


def test_one_query_of_many_keys_still_has_the_smaller_patterns(load):
    inputs = {"q": normal(2, 1, 8), "rows": normal(2, 200, 8), "v": normal(2, 200, 8), "mask": normal(200)}
    proto = bare(inputs)
    proto.graph.node.insert(0, node("Transpose", "rows", "k", perm=[0, 2, 1]))
    assert [each for each in kernels_of(load(proto), inputs) if each != "add_parts"] == ["gemm", "softmax", "gemm"]


def test_inner_tensors_can_be_asked_for_and_inspected(load, infer):
    inputs = inputs_for("sdpa", "float32", 2, 70, 24)
    proto, constants = layer(inputs, 3)
    loaded, expected = load(proto), expected_of(inputs, constants, 3, guarded=True)
    outcome = infer(loaded, inputs, ["y", "k5", "q1"], verify=True, statistics=True)
    keys = (inputs["x"] @ constants["wk"] + constants["bk"]).reshape(2, 70, 3, 8)
    assert_near(outcome.outputs["y"], expected)
    assert_near(outcome.outputs["k5"], keys.transpose(0, 2, 3, 1))
    assert_near(outcome.outputs["q1"], inputs["x"] @ constants["wq"] + constants["bq"])
    assert (outcome.node_verification.passed, outcome.node_verification.not_compared) == (True, 0)
    assert {"k4", "s", "soft", "o"} <= {each.tensor for each in outcome.statistics}


def test_verify_allows_for_the_rounding_between_the_nodes_of_a_float16_layer(load, infer):
    inputs = inputs_for("eager", "float16", 2, 70, 24)
    inputs["mask"] = np.maximum(inputs["mask"], np.finfo("float16").min)
    verification = infer(load(layer(inputs, 3, "eager")[0]), inputs, verify=True).node_verification
    assert (verification.passed, verification.not_compared) == (True, 0)


def test_a_mask_that_each_layer_makes_anew_is_made_once(load):
    nodes = [node("Not", "keep", "a"), node("Where", "a least zero", "b"), node("Softmax", "b", "y")]
    nodes += [node("Not", "keep", "c"), node("Where", "c least nought", "d"), node("Where", "c zero least", "e")]
    constants = {"least": np.float32(-1e4), "zero": np.float32(0), "nought": np.float32(0)}
    inputs = {"keep": np.ones((2, 3), bool)}
    loaded = load(model([*nodes, node("Sub", "d e", "z")], inputs, "y z", constants))
    assert kernels_of(loaded, inputs) == ["map_not", "map_where", "softmax", "map_where", "map_sub"]
