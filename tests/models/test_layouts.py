"""Where tensor cores take the convolutions, the tensors between them have their channels last, which nobody sees."""

import numpy as np
import pytest

from app.models import layouts
from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels import pools
from schemas.errors import Refusal
from schemas.tensor import spec_of
from tests.models.building import in_runtime, model, node
from tests.models.single import cases, normal

GPU = ROOMY_GPU.traits.model_copy(update={"compute_units": 132, "tensor_cores": True})
SHAPES = {"stem": (16, 3, 3, 3), "wide": (16, 16, 3, 3), "point": (16, 16, 1, 1), "each": (16, 1, 3, 3)}
SHAPES |= {"joined": (8, 32, 1, 1), "bias": (16,), "gain": (16, 1, 1)}
STEM = [node("Conv", "x stem bias", "a", pads=[1, 1, 1, 1]), node("Relu", "a", "b")]
NETWORKS = {
    "residual": [
        node("MaxPool", "b", "c", kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
        node("Conv", "c point", "d"),
        node("Conv", "d wide", "e", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "e bias bias bias variance", "f"),
        node("Add", "f c", "g"),
        node("GlobalAveragePool", "g", "y"),
    ],
    "gated": [
        node("Conv", "b each", "c", group=16, strides=[2, 2]),
        node("ReduceMean", "c", "d", axes=[-1, -2]),
        node("Conv", "d point", "e"),
        node("Mul", "c e", "f"),
        node("Sub", "f gain", "g"),
        node("BatchNormalization", "g bias bias bias variance", "h"),
        node("Concat", "h c", "i", axis=1),
        node("AveragePool", "i", "j", kernel_shape=[2, 2], auto_pad="SAME_UPPER"),
        node("Conv", "j joined", "y"),
    ],
    "read by another operator": [node("Conv", "b point", "c"), node("Softmax", "c", "d"), node("Add", "d c", "y")],
}


def network(nodes, x):
    constants = {name: normal(*shape, dtype=x.dtype, seed=len(name)) / 4 for name, shape in SHAPES.items()}
    return model([*STEM, *nodes], {"x": x}, {"y": x.dtype}, constants | {"variance": np.full(16, 2, x.dtype)})


@pytest.fixture
def channels_last(monkeypatch):
    monkeypatch.setattr(layouts, "suits", lambda *_: True)


@pytest.mark.parametrize(("dtype", "device"), [("float16", GPU), ("float32", GPU.allowing(True))])
def test_only_the_first_input_is_packed(load, dtype, device):
    x = np.zeros((64, 3, 112, 112), dtype)
    plan = load(network(NETWORKS["residual"], x)).plan({"x": spec_of(x)}, {}, (), device).cached_plan.plan
    kernels = [launch.kernel for launch in plan.launches]
    assert kernels[kernels.index("conv2d") :] == ["conv2d", "max_pool", "gemm", "conv2d", "reduce"]
    assert (64, 112, 112, 16) in {buffer.shape for buffer in plan.buffers}


@pytest.mark.parametrize("name", cases(["residual", "gated"], NETWORKS))
def test_the_result_is_onnx_runtimes_and_each_stage_verifies(matches_runtime, channels_last, name):
    x = normal(2, 3, 9, 7)
    verification = matches_runtime(network(NETWORKS[name], x), {"x": x}, verify=True).node_verification
    assert (verification.passed, verification.not_compared) == (True, 0)


@pytest.mark.parametrize("name", cases([], NETWORKS))
def test_float16_is_clean_under_full(matches_runtime, channels_last, name):
    x = normal(8, 3, 33, 30, dtype="float16")
    matches_runtime(network(NETWORKS[name], x), {"x": x}, checks="full", timeout_s=400)


def test_an_inner_tensor_that_is_asked_for_has_onnxs_layout(load, infer, channels_last):
    x = normal(2, 3, 9, 7)
    inner = network([*NETWORKS["residual"][:1], node("Identity", "c", "y")], x)
    outputs = infer(load(network(NETWORKS["residual"], x)), {"x": x}, ["c", "y"]).outputs
    np.testing.assert_allclose(outputs["c"], in_runtime(inner, {"x": x})["y"], atol=1e-5, strict=True)


def test_a_refusal_has_onnxs_shapes(load):
    nodes = [node("Conv", "b point", "c", strides=[2, 2]), node("Add", "b c", "d"), node("GlobalMaxPool", "d", "y")]
    proto = network(nodes, np.zeros((2, 3, 1, 1), "float16"))
    for axis in proto.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "side"
    with pytest.raises(Refusal, match=r"\[2,16,6,6\]"):
        load(proto).plan({"x": spec_of(np.zeros((2, 3, 6, 6), "float16"))}, {}, (), GPU)


@pytest.mark.parametrize("is_last", [True, False])
def test_a_gpus_max_pool_is_exact_and_keeps_a_nan(load, infer, service, monkeypatch, is_last):
    monkeypatch.setattr(pools, "unrolls", lambda _: True)
    x = normal(2, 8, 9, 7)
    x[1, 2, 3, 4] = np.nan
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)], constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, ::2].max((4, 5))
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 1, 0]}
    if is_last:
        x, expected = (each.transpose(0, 2, 3, 1)[:, None].copy() for each in (x, expected))
        window = {name: [*each, 1] for name, each in window.items()} | {"pads": [1, 2, 0, 1, 0, 0]}
    loaded = load(model([node("MaxPool", "x", "y", **window)], {"x": x}))
    outcome = infer(loaded, {"x": x}, checks="full")
    assert [each.kind for each in outcome.diagnostics.findings] == ["non_finite_output"]
    np.testing.assert_array_equal(outcome.outputs["y"], expected, strict=True)
    plan = loaded.plan({"x": spec_of(x)}, {}, (), GPU).cached_plan.plan
    assert [launch.kernel for launch in plan.launches] == ["max_pool"]
    assert service.devices.static_analysis.prove(Prove(plan=plan, device=GPU)).sites.checked == 0
