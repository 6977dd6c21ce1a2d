"""Fusion, constants that stay on the device, cached plans, and diagnostics."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from app.graph import memory
from app.models import planning, prepack
from app.serving.engine import Engine
from app.workers import shared_memory
from app.workers.device import Device
from schemas.errors import Refusal
from schemas.plan import Plan
from schemas.tensor import spec_of
from tests.graph.nodes import uniform
from tests.models.building import model, node
from tests.server import wait_until

NORM = uniform(1, gamma=(4,), beta=(4,), mean=(4,)) | uniform(2, 0.5, 2, var=(4,))
WEIGHTS = uniform(3, w=(4, 4, 3, 3), bias=(4,), skip=(4, 4, 1, 1), dense=(8, 64), offset=(8,)) | NORM
BLOCK = model(
    [
        node("Conv", "x w bias", "c", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "c gamma beta mean var", "n"),
        node("Conv", "x skip", "s"),
        node("Add", "n s", "a"),
        node("Relu", "a", "r"),
        node("Flatten", "r", "f"),
        node("Gemm", "f dense offset", "y", transB=1),
    ],
    {"x": ("float32", ["batch", 4, 4, 4])},
    constants=WEIGHTS,
)
EMBEDDING = model(
    [node("Gather", "table ids", "rows", "embedding"), node("Mul", "rows rows", "y")],
    {"ids": ("int64", ["n"])},
    constants={"table": np.arange(8, dtype=np.float32).reshape(2, 4)},
)


@pytest.fixture
def jobs(monkeypatch):
    """Each job that is sent to a worker, with what the worker is told."""
    sent, execute = [], Device._execute

    def record(device, worker, job, timeout_s, inputs=None, order=None, *rest):
        sent.append((job, order or job))
        return execute(device, worker, job, timeout_s, inputs, order, *rest)

    monkeypatch.setattr(Device, "_execute", record)
    return sent


def supervisor(service):
    (only,) = service.devices.pick(None).ops
    return only


@pytest.mark.parametrize("checks", ["bounds", "full"])
def test_a_residual_block_is_three_launches(load, matches_runtime, jobs, checks):
    outcome = matches_runtime(BLOCK, uniform(4, x=(3, 4, 4, 4)), checks=checks, profile=True)
    assert [(each.node, each.ops) for each in outcome.profile] == [
        ("s", ["Conv"]),
        ("c", ["Conv", "BatchNormalization", "Add", "Relu"]),
        ("y", ["Gemm"]),
    ]
    assert [launch.kernel for launch in jobs[-1][0].plan.launches] == ["conv2d", "conv2d", "gemm"]
    assert sum(each.kernel_ms for each in outcome.profile) == pytest.approx(outcome.kernel_ms, abs=1e-5)


def test_a_replay_times_each_launch_only_for_a_profile(load, matches_runtime):
    loaded = load(BLOCK)
    _, plain, profiled = (
        matches_runtime(BLOCK, uniform(seed, x=(3, 4, 4, 4)), loaded, profile=seed == 2) for seed in range(3)
    )
    assert 0 < plain.kernel_ms == plain.device_ms
    assert [each.kernel_ms > 0 for each in profiled.profile] == [True] * 3
    assert sum(each.kernel_ms for each in profiled.profile) == pytest.approx(profiled.kernel_ms, abs=1e-5)


def test_weights_are_sent_and_packed_once_for_every_shape(load, matches_runtime, jobs):
    loaded = load(BLOCK)
    for batch in (1, 2, 1):
        matches_runtime(BLOCK, uniform(batch, x=(batch, 4, 4, 4)), loaded)
    packed = [launch for job, _ in jobs for launch in job.plan.launches if launch.kernel == "weight_swizzle"]
    sent = [buffer.shape for job, _ in jobs for buffer in job.plan.crossing if buffer.values is not None]
    assert len(packed) == 2
    assert sent.count((8, 64)) == sent.count((4, 4, 3, 3)) == 1
    assert [order.kind for _, order in jobs[-2:]] == ["job", "replay"]


def test_two_models_of_one_form_keep_their_own_weights(load, matches_runtime):
    protos = [
        model([node("MatMul", "x w", "y")], uniform(0, x=(4, 4)), constants=uniform(seed, w=(4, 8))) for seed in (1, 2)
    ]
    loaded = [load(proto) for proto in protos]
    for proto, each in [*zip(protos, loaded, strict=True)] * 2:
        matches_runtime(proto, uniform(0, x=(4, 4)), each)


@pytest.mark.parametrize(
    ("nodes", "outputs", "fused"),
    [
        ([node("Add", "h wide", "y")], "y", [["MatMul"], ["Add"]]),
        ([node("Add", "row h", "y")], "y", [["MatMul", "Add"]]),
        ([node("Add", "h row", "y")], "y h", [["MatMul"], ["Add"]]),
        ([node("Mul", "h h", "y")], "y", [["MatMul"], ["Mul"]]),
        ([node("Shape", "h", "s"), node("Relu", "h", "r"), node("Reshape", "r s", "y")], "y", [["MatMul", "Relu"]]),
    ],
    ids=["it would widen", "on the left", "also an output", "read twice", "only its shape is read"],
)
def test_a_node_is_fused_only_where_that_is_compliant(matches_runtime, nodes, outputs, fused):
    inputs = uniform(5, x=(4, 4))
    proto = model([node("MatMul", "x w", "h"), *nodes], inputs, outputs, uniform(6, w=(4, 8), wide=(2, 4, 8), row=(8,)))
    assert [each.ops for each in matches_runtime(proto, inputs, profile=True).profile] == fused


def test_a_plan_is_cached_by_the_values_that_decide_a_shape(load, infer, jobs):
    proto = model(
        [node("Reshape", "x shape", "r"), node("Relu", "r", "y")], {"x": ("float32", [12]), "shape": ("int64", [2])}
    )
    loaded, x = load(proto), np.arange(-6, 6, dtype=np.float32)
    assert loaded.deciding == {"shape"}
    for shape in ([3, 4], [2, -1], [3, 4]):
        y = infer(loaded, {"x": x, "shape": np.array(shape)}).outputs["y"]
        np.testing.assert_array_equal(y, np.maximum(x, 0).reshape(shape))
    assert [order.kind for _, order in jobs if not _.new_residents] == ["job", "job", "replay"]
    with pytest.raises(Refusal, match=r"node 'r': Reshape: a tensor of shape \[12\] cannot take the shape \[5,-1\]"):
        infer(loaded, {"x": x, "shape": np.array([5, -1])})


def test_outputs_may_be_inputs_or_constants_and_only_those_asked_for_are_made(load, infer, matches_runtime):
    nodes = [
        node("Identity", "x", "same"),
        node("Relu", "w", "fixed"),
        node("Flatten", "w", "flat"),
        node("Relu", "x", "y"),
    ]
    inputs = uniform(7, x=(4,))
    proto = model(nodes, inputs, "same fixed flat y", uniform(8, w=(2, 8, 128)))
    matches_runtime(proto, inputs)
    outcome = infer(load(proto), inputs, ["same", "y"], profile=True)
    assert (list(outcome.outputs), [each.node for each in outcome.profile]) == (["same", "y"], ["y"])


def plan_of(service, loaded, inputs):
    specs = {name: spec_of(each) for name, each in inputs.items()}
    return loaded.plan(specs, {}, (), service.devices.pick(None).traits).cached_plan


def test_the_device_holds_only_what_the_cached_plans_need(service, load, infer, monkeypatch):
    monkeypatch.setattr(planning, "MOST_PLANS", 2)
    gc.collect()
    Engine(service).release(loaded := load(BLOCK))
    before = supervisor(service).cache.held
    plans = []
    for batch in range(1, 6):
        infer(loaded, inputs := uniform(batch, x=(batch, 4, 4, 4)))
        plans.append(weakref.ref(plan_of(service, loaded, inputs)))
    assert [each() is not None for each in plans] == [False, False, False, True, True]
    assert supervisor(service).cache.held > before
    Engine(service).release(loaded)
    assert supervisor(service).cache.held == before


SLICED = model(
    [
        node("Split", "stack", "top bottom"),
        node("MatMul", "x top", "h"),
        node("MatMul", "h bottom", "y"),
    ],
    {"x": ("float32", [2, 64])},
    constants=uniform(10, stack=(128, 64)),
)


@pytest.mark.parametrize(("proto", "shape"), [(BLOCK, (1, 4, 4, 4)), (SLICED, (2, 64))], ids=["block", "sliced"])
def test_constants_cross_in_batches_and_each_once(service, load, matches_runtime, jobs, monkeypatch, proto, shape):
    monkeypatch.setattr("schemas.cached_plan.BATCH_BYTES", 1)
    gc.collect()
    Engine(service).release(loaded := load(proto))
    before = supervisor(service).cache.held
    matches_runtime(proto, inputs := uniform(11, x=shape), loaded)
    setups = [job for job, _ in jobs if job.new_residents]
    sent = [buffer.name for job in setups for buffer in job.plan.crossing]
    assert len(setups) > 1
    assert len(sent) == len(set(sent))
    assert supervisor(service).cache.held == before | plan_of(service, loaded, inputs).residents


def test_the_batches_before_one_that_fails_are_freed(service, load, infer, matches_runtime, monkeypatch):
    gc.collect()
    Engine(service).release(loaded := load(BLOCK))
    before, inputs, execute = supervisor(service).cache.held, uniform(12, x=(1, 4, 4, 4)), Device._execute

    def second_fails(device, worker, *rest):
        if worker.cache.held != before:
            raise Refusal.of("limit_exceeded", "no room")
        return execute(device, worker, *rest)

    with monkeypatch.context() as patch:
        patch.setattr("schemas.cached_plan.BATCH_BYTES", 1)
        patch.setattr(Device, "_execute", second_fails)
        with pytest.raises(Refusal, match="no room"):
            infer(loaded, inputs)
    wait_until(lambda: supervisor(service).cache.held == before)
    matches_runtime(BLOCK, inputs, loaded)


def test_a_replaced_worker_is_sent_the_weights_again(service, load, matches_runtime):
    loaded, inputs, heard = load(BLOCK), uniform(9, x=(1, 4, 4, 4)), []
    Engine(service).warm(loaded)
    assert matches_runtime(BLOCK, inputs, loaded).outputs
    service.devices.pick(None).on_replaced.append(lambda: heard.append(True))
    supervisor(service).worker.close()
    matches_runtime(BLOCK, inputs, loaded)
    service.devices.pick(None).on_replaced.pop()
    assert heard == [True]


@pytest.mark.parametrize("checks", ["off", "bounds"])
def test_a_token_outside_its_table_is_an_error_that_names_the_node(load, infer, checks):
    loaded = load(EMBEDDING)
    for _ in range(2):
        diagnostics = infer(loaded, {"ids": np.array([1, -2, 2, -3])}, checks=checks).diagnostics
        (finding,) = diagnostics.findings
        assert (diagnostics.status, finding.kind, finding.node) == ("faults", "index_out_of_range", "embedding")
        assert (finding.count, finding.positions, finding.values) == (2, [2, 3], [2, -3])
        assert finding.message.startswith("in 'ids', 2 indices are outside [-2, 2)")
    assert not infer(loaded, {"ids": np.array([1, -2, 0, 0])}, checks=checks).diagnostics.findings


def test_full_names_the_first_node_whose_output_is_not_finite(load, infer):
    x = np.array([1, 1e15, 2, 1e15], np.float32)
    loaded = load(model([node("Mul", "x x", "a"), node("Mul", "a a", "b"), node("Mul", "b b", "y")], {"x": x}))
    (finding,) = infer(loaded, {"x": x}, checks="full").diagnostics.findings
    assert (finding.kind, finding.severity, finding.node, finding.tensor) == ("non_finite_output", "warning", "b", "b")
    assert (finding.count, finding.first_index, finding.last_index) == (2, 1, 3)


def test_full_sees_once_that_a_constant_with_two_users_was_overwritten(load, infer, monkeypatch):
    def misdirect(plan):
        *launches, last = plan.launches
        (port,) = (name for name, each in last.buffers.items() if not each.read_only)
        arguments = last.arguments | {port: replace(last.buffers[port], buffer="second")}
        launches.append(last.model_copy(update={"arguments": arguments}))
        assert plan.named["first"].resident == plan.named["second"].resident
        return Plan(buffers=plan.buffers, launches=tuple(launches), stages=plan.stages)

    split_constants = prepack.split_constants
    # So that the weights are known by their values, as a kernel's tables are.
    monkeypatch.setattr(prepack, "split_constants", lambda plan, inputs, _: split_constants(plan, inputs, {}))
    monkeypatch.setattr(memory, "share", misdirect)
    x, constant = np.full(7, 3, np.float32), np.arange(101, 108, dtype=np.float32)
    nodes = [node("Add", "x first", "a"), node("Sub", "a second", "b"), node("Softmax", "b", "y")]
    loaded = load(model(nodes, {"x": x}, constants={"first": constant, "second": constant}))
    findings = infer(loaded, {"x": x}, checks="full").diagnostics.findings
    breaches = [(each.node, each.tensor, each.count) for each in findings if each.kind == "tensor_overwritten"]
    assert breaches == [("y", "first", 7)]


@pytest.mark.parametrize(
    ("inputs", "outputs", "code", "words"),
    [
        ({"X": np.zeros((1, 4, 4, 4), "float32")}, [], "invalid_request", "no input named 'X'; did you mean 'x'?"),
        ({}, [], "invalid_request", "'x', float32 [batch,4,4,4], is missing"),
        ({"x": np.zeros((1, 4, 4, 4))}, [], "invalid_request", "is float64, but the model takes float32 [batch,4,4,4]"),
        (
            {"x": np.zeros((4, 4, 4), "float32")},
            [],
            "shape_mismatch",
            "[4,4,4], but the model takes float32 [batch,4,4,4]",
        ),
        ({"x": np.zeros((1, 4, 4, 4), "float32")}, ["q"], "invalid_request", "no output named 'q'"),
    ],
)
def test_a_wrong_input_is_told_the_right_one(load, infer, inputs, outputs, code, words):
    with pytest.raises(Refusal) as refused:
        infer(load(BLOCK), inputs, outputs)
    assert refused.value.code == code
    assert words in str(refused.value)


def test_inputs_that_disagree_on_an_axis_are_named_if_a_node_cannot_take_them(load, infer):
    loaded = load(model([node("Add", "a b", "y")], {"a": ("float32", ["length"]), "b": ("float32", ["length"])}))
    with pytest.raises(Refusal, match=r"node 'y': .*; the axis 'length' is 2 in 'a' but 3 in 'b'$"):
        infer(loaded, {"a": np.ones(2, "float32"), "b": np.ones(3, "float32")})
    assert infer(loaded, {"a": np.ones(2, "float32"), "b": np.ones(1, "float32")}).outputs["y"].tolist() == [2, 2]


def test_results_outlive_the_next_inference_whatever_its_size(load, infer, monkeypatch):
    monkeypatch.setattr(shared_memory, "MOST_KEPT_BYTES", 2**22)
    loaded = load(model([node("Add", "x x", "y")], {"x": ("float32", ["n"])}))
    inputs = [np.arange(size, 2 * size, dtype=np.float32) for size in (4, 4000, 8, 2**20 + 4, 12)]
    outputs = [infer(loaded, {"x": x}).outputs["y"] for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, 2 * x)
