"""The device's gradients, against central differences of the forward pass in float64."""

import numpy as np
import pytest

from app.graph.graph import Graph
from app.graph.request import GraphRequest
from kernels.common import indices, tuning
from kernels.registry import OPS
from schemas.base import parse
from schemas.graph import Reference
from schemas.tensor import Tensor
from tests.graph.nodes import act, node, uniform
from tests.kernels.oracle import ACTIVATIONS, as_body

STEP = 1e-6
MOST_ELEMENTS = 48


def forward(graph, tensors):
    values = dict(tensors)
    for vertex in graph.wiring.order:
        for tensor in vertex.node.tensors().values():
            if isinstance(tensor, Reference):
                tensor.become(Tensor.of(np.asarray(values[tensor.name])))
        results = OPS[vertex.node.op].reference(vertex.node)
        values |= {name: results[port] for port, name in vertex.node.outputs.items()}
    return values


def differences(graph, tensors, seeds, name, positions):
    def loss(position, step):
        moved = tensors[name].astype(np.float64)
        moved.flat[position] += step
        values = forward(graph, tensors | {name: moved})
        return sum((values[output] * seed).sum() for output, seed in seeds.items())

    return np.array([(loss(position, STEP) - loss(position, -STEP)) / (2 * STEP) for position in positions])


@pytest.fixture
def check(run_graph):
    def check(tensors, *nodes, outputs=("y",), wrt=None, checks="full"):
        body = {"tensors": tensors, "nodes": list(nodes), "outputs": list(outputs)}
        graph = Graph(parse(GraphRequest, as_body(body)))
        assert not graph.problems
        generator = np.random.default_rng(0)
        seeds = {
            name: np.asarray(generator.uniform(-1, 1, spec.shape), spec.dtype) for name, spec in graph.outputs.items()
        }
        wrt = wrt or [name for name, array in tensors.items() if array.dtype.kind == "f"]
        outcome = run_graph(**body, backward={"output_grads": seeds, "wrt": wrt}, checks=checks, verify=True)
        assert outcome.diagnostics.status == ("unchecked" if checks == "off" else "clean"), outcome.diagnostics.findings
        assert list(outcome.gradients) == wrt
        for name, gradient in outcome.gradients.items():
            assert (gradient.dtype, gradient.shape) == (tensors[name].dtype, tensors[name].shape)
            positions = generator.permutation(gradient.size)[:MOST_ELEMENTS]
            expected = differences(graph, tensors, seeds, name, positions)
            tolerance = (5e-3 if gradient.dtype == "float16" else 2e-5) * np.abs(expected).max(initial=0) + 1e-6
            np.testing.assert_allclose(gradient.flat[positions], expected, rtol=0, atol=tolerance, err_msg=name)
        return outcome

    return check


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(("a", "b"), [((), ()), ((2,), ()), ((), (3,)), ((2, 1), (1, 3)), ((3,), (3,))])
def test_gemm(check, a, b, transpose_a, transpose_b):
    a, b = (*a, *(3, 5)[:: -1 if transpose_a else 1]), (*b, *(5, 7)[:: -1 if transpose_b else 1])
    fields = {"alpha": 0.5, "beta": -2, "transpose_a": transpose_a, "transpose_b": transpose_b}
    check(uniform(1, a=a, b=b, c=(7,)), node("gemm", "y", a="a", b="b", c="c", **fields))


def test_every_kind_of_post_op_with_its_argument_on_either_side(check):
    steps = [
        {"op": "prelu", "arg": "slope"},
        {"op": "mul", "arg": "gate", "prev_dst_pos": 1},
        {"op": "add", "arg": "skip"},
        act("tanh"),
        {"op": "prelu", "arg": "other", "prev_dst_pos": 1},
        act("relu"),
    ]
    tensors = uniform(2, a=(6, 5), b=(5, 7), slope=(7,), gate=(2, 1, 1), skip=(2, 3, 7), other=(1, 2, 3, 7))
    gemm = node("gemm", "y", a="a", b="b", post_ops=steps, depth_output_gemm3d=2)
    check(tensors, gemm)
    check(tensors, gemm, wrt=["skip"])


WINDOWS = [
    {"padding": 1},
    {"stride": [2, 3], "padding": [0, 2, 3, 1]},
    {"dilation": [2, 1], "stride": 2, "padding": [4, 0]},
]


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_conv2d(check, window, groups, layout):
    x = (2, 6, 7, 9) if layout == "nchw" else (2, 7, 9, 6)
    tensors = uniform(3, x=x, w=(10, 6 // groups, 3, 3), bias=(10,))
    fields = {"groups": groups, "layout": layout, "post_ops": [act("relu")], **window}
    check(tensors, node("conv2d", "y", x="x", weights="w", bias="bias", **fields))


@pytest.mark.parametrize("variant", ["as chosen", "gpu tiles", "64-bit indices"])
def test_long_sums_with_many_filters_are_cut_into_parts(check, monkeypatch, variant):
    monkeypatch.setattr(tuning, "share", lambda device, product, tiling: 128)
    if variant == "gpu tiles":
        monkeypatch.setattr(tuning, "choose", lambda *_: tuning.GPU[-1])
    if variant == "64-bit indices":
        monkeypatch.setattr(indices, "NARROW_ELEMENTS", 0)
    tensors = uniform(4, x=(3, 38, 9, 9), w=(34, 19, 3, 3), bias=(34,))
    conv = node("conv2d", "y", x="x", weights="w", bias="bias", groups=2, post_ops=[act("relu")])
    check(tensors, conv, wrt=["x", "w"], checks="full" if variant == "as chosen" else "bounds")


def test_a_product_that_is_cut_into_parts_keeps_its_epilogue(check, monkeypatch):
    monkeypatch.setattr(tuning, "share", lambda device, product, tiling: 128)
    check(uniform(4, a=(2, 3, 301), b=(2, 301, 5), c=(5,)), node("gemm", "y", a="a", b="b", c="c", alpha=0.5))


@pytest.mark.parametrize("beta", [0, 1e-42])
def test_a_beta_of_next_to_nothing_gives_c_as_much(check, beta):
    check(uniform(1, a=(3, 5), b=(5, 7), c=(7,)), node("gemm", "y", a="a", b="b", c="c", beta=beta))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("multiplier", [1, 2])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_depthwise_conv2d(check, window, multiplier, layout):
    x = (2, 3, 7, 9) if layout == "nchw" else (2, 7, 9, 3)
    tensors = uniform(5, x=x, w=(3 * multiplier, 3, 2), bias=(3 * multiplier,))
    fields = {"depth_multiplier": multiplier, "layout": layout, "post_ops": [act("tanh")], **window}
    check(tensors, node("depthwise_conv2d", "y", x="x", weights="w", bias="bias", **fields))


def test_conv2d_with_a_channel_to_each_group(check):
    check(uniform(6, x=(2, 3, 7, 9), w=(6, 1, 3, 2)), node("conv2d", "y", x="x", weights="w", groups=3))


@pytest.mark.parametrize(("axis", "policy"), [(0, "zero"), (1, "wrap"), (-1, "zero")])
def test_gather_sums_repeated_indices_and_passes_nothing_to_bad_ones(check, axis, policy):
    tensors = uniform(7, x=(3, 3, 3)) | {"i": np.array([[2, 0, 2], [-1, 2, 5]], np.int32)}
    outcome = check(tensors, node("gather", "y", x="x", indices="i", axis=axis, out_of_range=policy))
    assert [finding.node for finding in outcome.diagnostics.findings] == ["y"]


@pytest.mark.parametrize("exponent", [2, 3, 1, 0, -1, 0.5, 2.5])
def test_pow(check, exponent):
    x = uniform(8, 0.5, 2, x=(3, 5))["x"]
    if exponent % 1 == 0:
        x[0] *= -1
        x[1, 0] = 0 if exponent >= 0 else 1
    check({"x": x}, node("pow", "y", x="x", exponent=exponent))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axes", [None, [0], [1], [0, 2], [-1, 1], []], ids=str)
def test_sum(check, axes, keepdims):
    check(uniform(9, x=(3, 1, 5)), node("sum", "y", x="x", axes=axes, keepdims=keepdims))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((5, 3), 1), ((3, 3, 5, 7), 1), ((3, 5, 3), -1)])
def test_batch_norm(check, shape, axis, training):
    tensors = uniform(10, x=shape, gamma=(3,), beta=(3,), mean=(3,)) | uniform(11, 0.5, 2, var=(3,))
    check(tensors, node("batch_norm", "y", axis=axis, training=training, **{name: name for name in tensors}))


def test_every_activation(check):
    parameters = {"lu_bounded_relu": {"a": 2, "b": -1}, "tanh": {"a": 2, "b": 0.5}, "linear": {"a": -2, "b": 3}}
    parameters |= {name: {"a": 1.5} for name in ("bounded_relu", "leaky_relu", "elu", "swish")}
    x = np.array([-30, -3.5, -2.5, -0.9, -0.1, 0.2, 1.1, 1.9, 2.7, 3.3, 30], np.float32)
    tensors = {name: abs(x) if name == "sqrt" else x for name in ACTIVATIONS}
    nodes = [node("activation", f"{f}(x)", x=f, function=f, **parameters.get(f, {})) for f in ACTIVATIONS]
    for each in nodes:
        check({each["x"]: tensors[each["x"]]}, each, outputs=[each["name"]], checks="off")


@pytest.mark.parametrize("op", ["add", "mul"])
@pytest.mark.parametrize(("a", "b"), [((3, 5), (3, 5)), ((3, 1, 5), (7, 1)), ((3, 5), ()), ((0, 3), (3,))])
def test_add_and_mul_sum_over_what_was_broadcast(check, op, a, b):
    check(uniform(12, a=a, b=b), node(op, "y", a="a", b="b"))


def test_a_tensor_with_several_uses_gets_the_sum_of_their_gradients(check):
    nodes = [node("mul", "h", a="x", b="x"), node("add", "s", a="h", b="x"), node("mul", "y", a="s", b="h")]
    check(uniform(13, x=(3, 5)), *nodes, outputs=["y", "h", "x"])


def test_a_tensor_that_no_output_depends_on_has_a_gradient_of_zeros(check):
    outcome = check(uniform(14, x=(3,), unused=(2, 2)), node("pow", "y", x="x", exponent=2))
    assert not outcome.gradients["unused"].any()


def test_a_relu_in_place_passes_its_gradient_from_its_result(check):
    relu = node("activation", "y", "relu", x="y", function="relu", in_place=True)
    check(uniform(15, a=(3, 5), b=(5, 7)), node("gemm", "y", a="a", b="b"), relu)


def test_float16_gradients_are_float16(check):
    tensors = uniform(16, dtype="float16", x=(2, 3, 5, 5), w=(5, 3, 3, 3), bias=(5,), v=(3, 7))
    nodes = [node("conv2d", "h", x="x", weights="w", bias="bias"), node("gemm", "y", a="h", b="v")]
    check(tensors, *nodes, checks="bounds")


def test_empty_batches_give_zeros(check):
    tensors = uniform(17, x=(0, 6, 7, 9), w=(10, 6, 3, 3), bias=(10,), d=(10, 3, 2), v=(6, 7))
    nodes = [
        node("conv2d", "h", x="x", weights="w", bias="bias"),
        node("depthwise_conv2d", "k", x="h", weights="d"),
        node("gemm", "y", a="k", b="v"),
    ]
    assert not any(gradient.any() for gradient in check(tensors, *nodes).gradients.values())


def test_an_intermediate_tensor_has_a_gradient_too(run_graph):
    nodes = [node("pow", "h", x="x", exponent=2), node("pow", "y", x="h", exponent=3)]
    backward = {"output_grads": {"y": {"data": [1, 10, 0]}}, "wrt": ["h", "y"]}
    outcome = run_graph(tensors={"x": {"data": [1, 2, 3]}}, nodes=nodes, outputs=[], backward=backward, checks="full")
    np.testing.assert_allclose(outcome.gradients["h"], [3, 480, 0], rtol=1e-6)
    assert outcome.gradients["y"].tolist() == [1, 10, 0]
