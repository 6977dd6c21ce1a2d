"""Faults that are planted in layers and in the memory plan, and what `full` then says."""

from dataclasses import replace

import numpy as np
import pytest

from app.graph import memory
from kernels.common import maps
from kernels.registry import OPS
from tests.graph.nodes import arg, kernel, node, uniform

BODY = {
    "tensors": uniform(1, x=(3, 5), w=(5, 7)),
    "nodes": [node("gemm", "h", "dense", a="x", b="w"), node("pow", "y", "square", x="h", exponent=2)],
    "outputs": ["y"],
    "backward": {"output_grads": uniform(2, y=(3, 7)), "wrt": ["x", "w"]},
    "checks": "full",
}


@pytest.fixture
def plant(monkeypatch):
    """`meddle` is given the layer of one phase, `before` or after the op has planned it."""

    def plant(name, phase, meddle, before=False):
        op, field = OPS[name], "forward" if phase == "forward" else "backward"

        def planted(body, *layers):
            steps = [lambda: meddle(layers[phase == "gradient"]), lambda: getattr(op, field)(body, *layers)]
            for step in steps if before else steps[::-1]:
                step()

        monkeypatch.setitem(OPS, name, replace(op, **{field: planted}))

    return plant


def breaches(outcome):
    found = outcome.diagnostics.findings
    return [(each.node, each.phase, each.tensor) for each in found if each.kind == "tensor_overwritten"]


def test_a_sound_graph_is_clean_in_every_phase(run_graph):
    diagnostics = run_graph(**BODY, repeat=2).diagnostics
    assert (diagnostics.status, diagnostics.findings) == ("clean", [])


@pytest.mark.parametrize(
    ("op", "name", "phase", "port", "tensor"),
    [
        ("pow", "square", "forward", "dst", "y"),
        ("pow", "square", "derivative", "d_x", "grad(h)"),
        ("gemm", "dense", "gradient", "d_b", "grad(w)"),
    ],
)
def test_a_layer_that_rebinds_its_output_is_caught(run_graph, plant, op, name, phase, port, tensor):
    def rebind(layer):
        layer.tensors[port] = layer.scratch("elsewhere", layer[port].shape)

    plant(op, phase, rebind, before=True)
    outcome = run_graph(**BODY)
    assert outcome.diagnostics.status == "faults"
    assert breaches(outcome) == [(name, phase, tensor)]
    unwritten = [each for each in outcome.diagnostics.findings if each.kind == "unwritten_output"]
    assert [(each.node, each.phase, each.tensor) for each in unwritten] == [(name, phase, tensor)]


def test_a_sum_that_hands_on_its_input_is_caught(run_graph, monkeypatch):
    def alias(body, layer):
        layer.tensors["dst"] = layer["x"]

    monkeypatch.setitem(OPS, "sum", replace(OPS["sum"], forward=alias))
    nodes = [node("sum", "y", x="x", axes=[0])]
    outcome = run_graph(tensors=uniform(3, x=(1, 5)), nodes=nodes, outputs=["y"], checks="full")
    assert breaches(outcome) == [("y", "forward", "y")]


@pytest.mark.parametrize(
    ("op", "name", "phase", "port", "tensor", "count"),
    [
        ("pow", "square", "forward", "x", "h", 21),
        ("gemm", "dense", "forward", "a", "x", 15),
        ("pow", "square", "derivative", "dst", "y", 21),
        ("gemm", "dense", "gradient", "b", "w", 35),
        ("gemm", "dense", "gradient", "d_dst", "grad(h)", 21),
    ],
)
def test_a_layer_that_writes_a_neighbours_tensor_is_caught(run_graph, plant, op, name, phase, port, tensor, count):
    plant(op, phase, lambda layer: maps.compute(layer, layer[port], "zero", "0.0f"))
    outcome = run_graph(**BODY)
    assert outcome.diagnostics.status == "faults"
    assert breaches(outcome) == [(name, phase, tensor)]
    (finding,) = outcome.diagnostics.findings
    assert (finding.count, finding.first_index, finding.last_index) == (count, 0, count - 1)


@pytest.mark.parametrize(
    ("newer", "older", "name", "phase"),
    [
        ("y", "h", "square", "forward"),
        ("grad(h)", "y", "square", "derivative"),
        ("grad(w)", "grad(x)", "dense", "gradient"),
    ],
)
def test_a_memory_plan_that_overlaps_two_live_tensors_is_caught(run_graph, monkeypatch, newer, older, name, phase):
    monkeypatch.setattr(memory, "assign", lambda plan: {newer: older})
    outcome = run_graph(**BODY)
    assert outcome.diagnostics.status == "faults"
    assert breaches(outcome)[0] == (name, phase, older)


def test_a_kernel_that_cannot_be_checked_is_still_seen_to_change_its_input(run_graph, cpu_only):
    source = """
        kernel void inner(global float *x) { local float shared[1]; shared[0] = 5; x[1] = shared[0]; }
        kernel void outer(global float *x, global float *y) { inner(x); y[0] = 1; }"""
    nodes = [kernel("wild", source, 1, arg("x", "x"), arg("y", "y", "output", shape=[1]), kernel="outer")]
    outcome = run_graph(tensors={"x": {"data": [1, 2, 3]}}, nodes=nodes, outputs=["y"], checks="full")
    (finding,) = outcome.diagnostics.findings
    assert (finding.kind, finding.node, finding.tensor, finding.first_index) == ("tensor_overwritten", "wild", "x", 1)
    assert [each.node for each in outcome.diagnostics.not_checked] == ["wild"]


def test_with_checks_off_nothing_is_compared(run_graph, plant):
    plant("pow", "forward", lambda layer: maps.compute(layer, layer["x"], "zero", "0.0f"))
    diagnostics = run_graph(**BODY | {"checks": "off"}).diagnostics
    assert (diagnostics.status, diagnostics.findings) == ("unchecked", [])


def test_layers_that_are_declared_in_place_pass(run_graph):
    tensors = uniform(4, x=(3, 3), b=(3, 3))
    nodes = [
        node("pow", "x", "square", x="x", exponent=2, in_place=True),
        node("add", "copy", a="x", b="b"),
        node("gemm", "x", "product", a="x", b="x", in_place=True),
        node("add", "x", "shift", a="b", b="x", in_place=True),
    ]
    outcome = run_graph(tensors=tensors, nodes=nodes, outputs=["x", "copy"], checks="full", repeat=2, verify=True)
    assert (outcome.diagnostics.status, outcome.diagnostics.findings) == ("clean", [])
    square = tensors["x"] ** 2
    np.testing.assert_allclose(outcome.outputs["x"], square @ square + tensors["b"], atol=1e-6)
    np.testing.assert_allclose(outcome.outputs["copy"], square + tensors["b"], atol=1e-6)


def test_batch_norm_updates_its_statistics_in_place(run_graph):
    tensors = uniform(5, x=(5, 3), gamma=(3,), beta=(3,), mean=(3,)) | uniform(6, 1, 2, var=(3,))
    outputs = {"dst": "y", "running_mean": "mean", "running_var": "var"}
    norm = node("batch_norm", "y", training=True, momentum=0.75, in_place=True, **{name: name for name in tensors})
    backward = {"output_grads": uniform(7, y=(5, 3)), "wrt": ["x", "gamma"]}
    body = {"tensors": tensors, "nodes": [norm | {"outputs": outputs}], "outputs": ["mean", "var"]}
    outcome = run_graph(**body, backward=backward, checks="full")
    assert outcome.diagnostics.status == "clean"
    for name, batch in (("mean", tensors["x"].mean(0)), ("var", tensors["x"].var(0))):
        np.testing.assert_allclose(outcome.outputs[name], 0.75 * tensors[name] + 0.25 * batch, atol=1e-6)
