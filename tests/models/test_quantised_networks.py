"""Whole networks, as ONNX Runtime's quantiser writes them."""

import numpy as np
import pytest

from tests.models import quantised
from tests.models.building import in_runtime, node


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantised_network_matches_onnx_runtime(load, infer, tmp_path, form):
    rng = np.random.default_rng(0)
    samples = [{"x": rng.normal(size=(4, 3, 8, 8)).astype(np.float32)} for _ in range(3)]
    proto = quantised.statically(quantised.residual_network(rng), samples, form, tmp_path)
    assert {"QDQ": "Conv", "QOperator": "QLinearConv"}[form] in {each.op_type for each in proto.graph.node}
    outcome, expected = infer(load(proto), samples[0]), in_runtime(proto, samples[0])["y"]
    assert outcome.diagnostics.status == "clean", outcome.diagnostics
    # A sum that rounds the other way moves a code by one step.
    steps = np.abs(outcome.outputs["y"] - expected) / np.diff(np.unique(expected)).min()
    assert len(np.unique(expected)) > 12 and steps.max() < 1.5 and steps.mean() < 0.1


def test_only_a_dynamic_scale_keeps_a_model_from_batching(load, tmp_path):
    rng = np.random.default_rng(0)
    samples = [{"x": rng.normal(size=(4, 3, 8, 8)).astype(np.float32)}]
    for form in ("QDQ", "QOperator"):
        assert load(quantised.statically(quantised.residual_network(rng), samples, form, tmp_path)).mixing() is None
    constants = {"w": quantised.codes(rng, "int8", 4, 3), "s": np.float32(1)}
    for nodes in (
        [quantised.contrib("DynamicQuantizeMatMul", "x w s")],
        [node("DynamicQuantizeLinear", "x", "q scale zero"), node("DequantizeLinear", "q scale zero", "y")],
    ):
        proto = quantised.with_contrib(nodes, {"x": ("float32", ["batch", 4])}, constants=constants)
        assert "DynamicQuantize" in load(proto).mixing()
