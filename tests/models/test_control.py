"""Models whose plan is cut: If, Loop, and shapes that are made from computed tensors."""

import contextlib
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from app.workers.device import Device
from app.workers.messages import Forget
from app.workers.supervisor import Supervisor
from schemas.errors import Refusal
from tests.kernels.cases import THOROUGH
from tests.models.building import in_runtime, model, node, port
from tests.models.single import normal
from tests.server import wait_until

X = {"x": ("float32", ["n"])}
COUNTERS = {"i": ("int64", []), "go": ("bool", [])}


def graph(nodes, inputs, outputs, constants=None):
    inputs, outputs = ([port(name, each) for name, each in ports.items()] for ports in (inputs, outputs))
    given = [numpy_helper.from_array(np.asarray(each), name) for name, each in (constants or {}).items()]
    return helper.make_graph(nodes, "inner", inputs, outputs, given)


def branch(op, factor):
    """Both branches name their tensors alike."""
    return graph([node(op, "x k", "r", op)], {}, {"r": ("float32", None)}, {"k": np.float32([factor])})


def doubling(condition=None, trips="most"):
    """Doubles x for as long as its sum is below `limit`, and stacks what it was each time."""
    nodes = [node("Add", "v v", "twice"), node("ReduceSum", "twice", "sum", keepdims=0), node("Identity", "v", "was")]
    nodes.append(condition or node("Less", "sum limit", "again"))
    outputs = {"again": ("bool", []), "twice": ("float32", None), "was": ("float32", ["n"])}
    body = graph(nodes, COUNTERS | {"v": ("float32", None)}, outputs)
    inputs = X | {"limit": ("float32", [])} | ({} if trips == "-" else {trips: ("int64", [])})
    return model([node("Loop", f"{trips} yes x", "y all", "loop", body=body)], inputs, "y all", {"yes": True})


def masked():
    """Adds up the positive elements of x + x, by way of their places."""
    nodes = [
        node("Add", "x x", "twice"),
        node("Relu", "twice", "positive"),
        node("NonZero", "positive", "places"),
        node("Gather", "twice places", "picked"),
        node("ReduceSum", "picked", "y"),
    ]
    return model(nodes, X)


def test_a_shape_may_come_from_a_computed_tensor(load, matches_runtime):
    nodes = [
        node("Relu", "x", "positive"),
        node("ReduceSum", "positive", "sum"),
        node("Cast", "sum", "length", to=7),
        node("Concat", "length one", "shape", axis=0),
        node("Expand", "positive shape", "y"),
    ]
    loaded = load(proto := model(nodes, X, constants={"one": [1]}))
    for values, rows in (([1, -4, 2], 3), ([0, -1, 0], 0), ([2, 2, 1], 5), ([3, 0, 0], 3)):
        assert matches_runtime(proto, {"x": np.float32(values)}, loaded).outputs["y"].shape == (rows, 3)


def test_only_what_decides_and_the_indices_come_back_between_parts(load, infer, monkeypatch):
    run, sizes, x = Device.run, [], np.where(np.arange(5000) % 1000 == 0, 1, -1).astype("float32")

    def recording(self, job, *rest):
        sizes.append(sorted(each.size for each in job.plan.crossing if each.role == "output" or each.carried))
        return run(self, job, *rest)

    monkeypatch.setattr(Device, "run", recording)
    assert infer(load(masked()), {"x": x}).outputs["y"] == [[10]]
    assert sizes == [[1], [1, 5]]


def test_every_tensor_that_stayed_on_the_device_is_freed_even_after_a_refusal(load, infer, monkeypatch):
    ask, made, freed = Supervisor.ask, set(), set()

    def recording(self, request, *rest):
        freed.update(request.carried) if isinstance(request, Forget) else made.update(request.carried.values())
        return ask(self, request, *rest)

    monkeypatch.setattr(Supervisor, "ask", recording)
    infer(load(masked()), {"x": normal(40)})
    with contextlib.suppress(Refusal):
        infer(load(doubling(node("Identity", "go", "again"), "-")), {"x": normal(2), "limit": np.zeros((), "float32")})
    assert len(made) > 2
    wait_until(lambda: made <= freed)


def test_a_fault_in_one_part_is_named_before_what_it_makes_a_later_part_refuse(load, infer):
    nodes = [node("Gather", "table i", "length", "pick"), node("Reshape", "x length", "y", allowzero=1)]
    loaded = load(model(nodes, X | {"i": ("int64", [1])}, constants={"table": [3]}))
    with pytest.raises(Refusal, match="node 'pick'") as caught:
        infer(loaded, {"x": normal(3), "i": np.array([4])})
    assert [each.code for each in caught.value.problems] == ["index_out_of_range", "shape_mismatch"]


def test_concurrent_requests_keep_their_own_tensors(load, infer):
    loaded, wrong = load(masked()), []

    def ask(seed):
        for x in normal(10, 40, seed=seed):
            if not np.allclose(infer(loaded, {"x": x}).outputs["y"], 2 * x[x > 0].sum()):
                wrong.append(x)

    threads = [threading.Thread(target=ask, args=[seed]) for seed in range(3)]
    [each.start() for each in threads]
    ask(3)
    [each.join() for each in threads]
    assert wrong == []


def test_an_inference_starts_again_if_its_worker_is_replaced_between_parts(load, infer, monkeypatch):
    run, runs = Device.run, []

    def replacing(self, job, *rest):
        runs.append(job)
        for supervisor in self.ops if len(runs) == 2 else ():
            self.ops.serve(lambda each: each.retire("killed"), only=supervisor)
        return run(self, job, *rest)

    monkeypatch.setattr(Device, "run", replacing)
    assert infer(load(masked()), {"x": np.float32([1, -1, 2])}).outputs["y"] == [[6]]
    assert len(runs) == 4


def test_if_runs_only_the_branch_that_a_computed_condition_chooses(load, matches_runtime):
    nodes = [
        node("ReduceSum", "x", "sum", keepdims=0),
        node("Less", "zero sum", "positive"),
        node("If", "positive", "chosen", then_branch=branch("Add", 2), else_branch=branch("Mul", 3)),
        node("Add", "chosen x", "y"),
    ]
    loaded = load(proto := model(nodes, X, constants={"zero": np.float32(0)}))
    for values, ran, other in (([1, 2], "Add", "Mul"), ([1, -2], "Mul", "Add")):
        outcome = matches_runtime(proto, {"x": np.float32(values)}, loaded, profile=True)
        assert ran in (names := [each.node for each in outcome.profile])
        assert other not in names


@pytest.mark.parametrize(("most", "limit", "rows"), [(100, 40, 4), (3, 1e9, 3), (70, 1e30, 70), (1, 1, 1), (0, 9, 0)])
def test_a_loop_ends_at_its_condition_or_its_trip_count(matches_runtime, most, limit, rows):
    inputs = {"x": np.float32([1, 2]), "limit": np.array(limit, "float32"), "most": np.array(most)}
    assert len(matches_runtime(doubling(), inputs).outputs["all"]) == rows


def test_a_loop_may_grow_its_tensor_and_hold_an_if_that_reads_the_outer_graph(matches_runtime):
    choice = node("If", "early", "more", then_branch=branch("Add", 2), else_branch=branch("Mul", 3))
    nodes = [node("Less", "i two", "early"), choice, node("Concat", "v more scaled", "longer", axis=0)]
    outputs = {"go": ("bool", []), "longer": ("float32", None)}
    body = graph(nodes, COUNTERS | {"v": ("float32", None)}, outputs)
    outer = [node("Add", "w w", "scaled"), node("Loop", "four - x", "y", body=body)]
    proto = model(outer, X, constants={"two": 2, "four": 4, "w": normal(3)})
    assert matches_runtime(proto, {"x": normal(5000)}).outputs["y"].shape == (5 * 5000 + 12,)


def test_a_loop_whose_condition_cannot_change_is_refused_at_once(load, infer):
    loaded = load(doubling(node("Identity", "go", "again"), trips="-"))
    with pytest.raises(Refusal, match="node 'loop': Loop: it would never end"):
        infer(loaded, {"x": normal(2), "limit": np.array(1, "float32")})


def test_any_other_endless_loop_ends_at_the_time_out_and_the_model_goes_on_serving(load, infer):
    loaded, limit = load(doubling(trips="-")), np.array(5, "float32")
    with pytest.raises(Refusal, match=r"node 'loop': Loop: it had not ended after 0.3 s \(timeout_s\) and") as caught:
        infer(loaded, {"x": np.zeros(2, "float32"), "limit": limit}, timeout_s=0.3)
    assert caught.value.code == "kernel_timeout"
    assert infer(loaded, {"x": np.ones(2, "float32"), "limit": limit}).outputs["y"].tolist() == [4, 4]


def test_a_fault_in_any_iteration_is_reported_once(load, infer):
    outputs = {"go": ("bool", []), "element": ("float32", [])}
    body = graph([node("Gather", "x i", "element", "pick")], COUNTERS, outputs)
    proto = model([node("Loop", "five -", "y", body=body)], X, constants={"five": 5})
    diagnostics = infer(load(proto), {"x": normal(3)}).diagnostics
    assert diagnostics.status == "faults"
    assert [(each.kind, each.node, each.count) for each in diagnostics.findings] == [("index_out_of_range", "pick", 2)]


def test_a_scan_output_that_changes_its_shape_is_refused(load, infer):
    outputs = {"go": ("bool", []), "longer": ("float32", None), "v": ("float32", None)}
    body = graph([node("Concat", "v v", "longer", axis=0)], COUNTERS | {"v": ("float32", None)}, outputs)
    proto = model([node("Loop", "two - x", "y all", body=body)], X, "y all", {"two": 2})
    with pytest.raises(Refusal, match=r"'v' is float32 \[3\] at first, but float32 \[6\] in iteration 1"):
        infer(load(proto), {"x": normal(3)})


@pytest.mark.parametrize(
    ("inner", "outputs", "words"),
    [
        ([node("Det", "x", "r")], "r", "not supported: the operator Det"),
        ([node("Concat", "x x", "r")], "r", "Required attribute 'axis' is missing"),
        ([node("Relu", "ghost", "r")], "r", "nothing makes the tensor 'ghost'"),
        ([node("Relu", "x", "r")], "r x", "its else_branch has 0 inputs and 2 outputs, but must have 0 and 1"),
    ],
)
def test_a_bad_subgraph_is_refused_at_load(load, inner, outputs, words):
    bad = graph(inner, {}, dict.fromkeys(outputs.split(), ("float32", None)))
    with pytest.raises(Refusal, match=words):
        load(model([node("If", "c", "y", then_branch=branch("Add", 1), else_branch=bad)], X | {"c": ("bool", [])}))


if THOROUGH:

    def test_a_piper_voice_speaks_as_it_does_in_onnx_runtime(load, infer):
        from huggingface_hub import hf_hub_download

        proto = onnx.load(
            hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        )
        phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
        inputs = {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": np.float32([0, 1, 0])}
        outcome, expected = infer(load(proto), inputs), in_runtime(proto, inputs)["output"]
        assert outcome.diagnostics.status == "clean"
        np.testing.assert_allclose(outcome.outputs["output"], expected, rtol=0, atol=1e-3 * np.abs(expected).max())
