"""Where a model went wrong: inner tensors, statistics, `verify`, and errors that name their cause."""

import numpy as np
import pytest

from kernels import sources
from schemas.errors import Refusal
from tests.models.building import model, node
from tests.models.single import normal
from tests.models.test_control import doubling

W, X = normal(4, 6, seed=1), normal(3, 4)
LAYERS = model(
    [
        node("MatMul", "x w", "product", "dense"),
        node("Relu", "product", "positive", "rectify"),
        node("TopK", "positive k", "best places", "choose"),
        node("Log", "best", "y", "logarithm"),
    ],
    {"x": ("float32", ["batch", 4])},
    constants={"w": W, "k": [5]},
)


def test_any_inner_tensor_can_be_an_output_even_one_that_is_otherwise_fused_away(load, infer):
    outputs = infer(load(LAYERS), {"x": X}, ["product", "places"]).outputs
    assert list(outputs) == ["product", "places"]
    np.testing.assert_allclose(outputs["product"], X @ W, atol=1e-5)
    np.testing.assert_array_equal(outputs["places"][:, 0], (X @ W).argmax(1))


@pytest.mark.parametrize(
    ("name", "words"), [("dense", "'dense' is a node, and not a tensor; it makes 'product'"), ("w", "no output named")]
)
def test_neither_a_node_nor_a_weight_is_an_output(load, infer, name, words):
    with pytest.raises(Refusal, match=words):
        infer(load(LAYERS), {"x": X}, [name])


def test_statistics_show_each_node_and_so_the_first_that_is_not_finite(load, infer):
    rows = {each.tensor: each for each in infer(load(LAYERS), {"x": X}, statistics=True).statistics}
    assert [each.node for each in rows.values()] == ["dense", "rectify", "choose", "choose", "logarithm"]
    assert [rows["product"].min, rows["product"].max] == pytest.approx([(X @ W).min(), (X @ W).max()], abs=1e-5)
    zeros = int((np.sort(X @ W)[:, 1:] <= 0).sum())
    assert zeros
    assert [each.non_finite for each in rows.values()] == [0, 0, 0, 0, zeros]


def test_both_follow_a_loop_through_all_its_iterations(load, infer):
    inputs = {"x": np.float32([1, 2]), "limit": np.array(40, "float32"), "most": np.array(9)}
    outcome = infer(load(doubling()), inputs, statistics=True, verify=True)
    assert [(each.min, each.max) for each in outcome.statistics if each.node == "twice"] == [(2, 32)]
    assert {each.node: each.passed for each in outcome.node_verification.nodes}.items() >= {("sum", True)}
    assert (outcome.diagnostics.status, outcome.node_verification.not_compared) == ("clean", 0)


def test_verify_passes_a_correct_model_as_it_is_fused(load, infer):
    outcome = infer(load(LAYERS), {"x": X}, verify=True)
    verification = outcome.node_verification
    assert (outcome.diagnostics.status, verification.passed, verification.not_compared) == ("clean", True, 0)
    assert (verification.nodes[0].node, verification.nodes[0].ops) == ("dense", ["MatMul", "Relu"])


def test_verify_names_the_node_whose_kernel_has_a_planted_fault_and_no_other(load, infer, monkeypatch):
    read, right = sources.read, "values[id] = x[LINE_START(line) + place * inner];"
    assert right in read("selection/top.cl")
    monkeypatch.setattr(sources, "read", lambda path: read(path).replace(right, "values[id] = x[place * inner];"))
    loaded = load(LAYERS)
    assert infer(loaded, {"x": X}).diagnostics.status == "clean"
    outcome = infer(loaded, {"x": X}, verify=True)
    assert (outcome.node_verification.passed, outcome.node_verification.node) == (False, "choose")
    assert [each.tensor for each in outcome.node_verification.nodes if not each.passed] == ["best"]
    assert [(each.kind, each.node) for each in outcome.diagnostics.findings] == [("reference_mismatch", "choose")]


def test_a_sum_that_cancels_is_not_taken_for_a_fault(load, infer):
    half = normal(5000) * 1000
    x = np.concatenate([half, -np.sort(half)])
    proto = model([node("ReduceSum", "x", "y", keepdims=0)], {"x": x})
    (row,) = infer(load(proto), {"x": x}, verify=True).node_verification.nodes
    assert row.passed
    assert row.max_abs_error > 1e-4 * abs(x.sum())


def test_the_faults_of_the_reference_itself_are_not_blamed_on_a_kernel(load, infer):
    nodes = [node("Softmax", "x", "soft"), node("BatchNormalization", "soft c c c c", "normal")]
    nodes.append(node("ConvTranspose", "normal w c", "y", group=2))
    x, constants = normal(2, 2, 4), {"c": np.float32([1, 2]), "w": normal(2, 1, 2)}
    loaded = load(model(nodes, {"x": x}, constants=constants, opset=11))
    verification = infer(loaded, {"x": x}, verify=True).node_verification
    assert ([each.passed for each in verification.nodes], verification.not_compared) == ([True, True, None], 1)


def test_a_slow_reference_is_stopped_at_the_time_out(load, infer):
    x = normal(1, 4, 700, 700)
    loaded = load(model([node("MaxPool", "x", "y", "pool", kernel_shape=[5, 5], strides=[2, 2])], {"x": x}))
    infer(loaded, {"x": x})
    with pytest.raises(Refusal, match=r"node 'pool'.*reference had not finished after 0.5 s \(timeout_s\)"):
        infer(loaded, {"x": x}, verify=True, timeout_s=0.5)


def test_a_bad_index_is_given_by_its_coordinates(load, infer):
    ids = np.array([[0, 1, 2], [3, 9, 0]])
    proto = model([node("Gather", "table ids", "y")], {"ids": ids}, constants={"table": normal(4, 2)})
    (finding,) = infer(load(proto), {"ids": ids}).diagnostics.findings
    assert (finding.coordinates, finding.message.endswith("9 at [1,1]")) == ([[1, 1]], True)


def test_a_shape_that_does_not_fit_names_the_input_that_caused_it(load, infer):
    nodes = [node("Add", "tokens bias", "biased"), node("Add", "biased positions", "y", "embed")]
    inputs = {"tokens": ("float32", ["batch", "length"]), "bias": ("float32", ["batch", 1])}
    loaded = load(model(nodes, inputs, constants={"positions": normal(2, 8)}))
    with pytest.raises(Refusal, match=r"node 'embed': .*; this follows from the input 'tokens' of shape \[2,9\]$"):
        infer(loaded, {"tokens": normal(2, 9), "bias": normal(2, 1)})
