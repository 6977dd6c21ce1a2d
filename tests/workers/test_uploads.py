"""Large inputs that reach the device ahead of their jobs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.models.model import Model
from app.serving.engine import Engine
from app.workers.device import Device
from app.workers.input_memory import InputMemory
from app.workers.uploads import Uploader
from schemas.options import InferOptions
from tests.graph.nodes import uniform
from tests.models.building import model, node

MIB = 2**20
SIZE = MIB // 4 + 3
DIFFERENCE = model([node("Sub", "a b", "y")], {name: ("float32", [SIZE]) for name in "ab"})


@pytest.fixture
def worker(service):
    (only,) = service.devices.pick(None).ops
    return only


@pytest.fixture
def run(service, monkeypatch, tmp_path):
    """Checks one answer, and gives the names of the inputs that went ahead of each job so far."""
    (path := tmp_path / "model.onnx").write_bytes(DIFFERENCE.SerializeToString())
    loaded, engine, ahead, execute = Model(path), Engine(service), [], Device._execute
    monkeypatch.setattr(service.devices.pick(None).plans, "uploads_ahead", True)
    monkeypatch.setattr(Device, "_execute", lambda *given: ahead.append({*given[2].uploaded}) or execute(*given))

    def run(seed, checks="bounds"):
        inputs = uniform(seed, a=(SIZE,), b=(SIZE,))
        outcome = engine.infer(loaded, inputs, (), InferOptions(checks=checks))
        assert outcome.diagnostics.status == "clean"
        np.testing.assert_array_equal(outcome.outputs["y"], inputs["a"] - inputs["b"])
        return ahead[-1]

    run(0)
    yield run
    engine.release(loaded)


@pytest.mark.parametrize("checks", ["bounds", "full"])
def test_large_inputs_go_ahead_of_their_job(run, checks):
    assert [run(seed, checks) for seed in (1, 2, 3)] == [{"a", "b"}] * 3


def test_more_callers_than_slots_each_get_their_own_answer(run):
    with ThreadPoolExecutor(8) as callers:
        assert any(list(callers.map(run, range(48))))
    assert run(48) == {"a", "b"}


def test_an_input_is_sent_again_if_its_worker_is_replaced_after_the_upload(run, worker, monkeypatch):
    uploading = Uploader.uploading

    @contextlib.contextmanager
    def then_killed(uploader, arrays):
        with uploading(uploader, arrays) as slots:
            worker.worker.close()
            yield slots

    with monkeypatch.context() as patch:
        patch.setattr(Uploader, "uploading", then_killed)
        assert run(1) == set()
    assert run(2) == {"a", "b"}


def test_a_large_weight_goes_ahead_of_the_job_that_keeps_it(service, monkeypatch, tmp_path):
    table, ids = uniform(1, table=(4200, 1024)), np.array([0, 4199, 77])
    lookup = model([node("Gather", "table ids", "y")], {"ids": ("int64", [3])}, constants=table)
    (path := tmp_path / "model.onnx").write_bytes(lookup.SerializeToString())
    loaded, engine, ahead, execute = Model(path), Engine(service), [], Device._execute
    monkeypatch.setattr(service.devices.pick(None).plans, "uploads_ahead", True)
    monkeypatch.setattr(Device, "_execute", lambda *given: ahead.extend(given[2].uploaded) or execute(*given))
    engine.warm(loaded)
    assert len(ahead) == 1
    outcome = engine.infer(loaded, {"ids": ids}, (), InferOptions())
    np.testing.assert_array_equal(outcome.outputs["y"], table["table"][ids])
    engine.release(loaded)


def test_a_long_plan_gives_the_same_answer_while_its_launches_are_bound_over_several_runs(service, tmp_path):
    steps = [node("Softmax", f"t{at}", f"t{at + 1}") for at in range(149)]
    chain = model([node("Identity", "x", "t0"), *steps, node("Add", "t149 x", "y")], {"x": ("float32", [4])})
    (path := tmp_path / "model.onnx").write_bytes(chain.SerializeToString())
    loaded, engine = Model(path), Engine(service)
    for seed in range(6):
        outcome = engine.infer(loaded, inputs := uniform(seed, x=(4,)), (), InferOptions())
        np.testing.assert_allclose(outcome.outputs["y"], inputs["x"] + 0.25, atol=1e-6)
    engine.release(loaded)


def test_memory_is_lent_again_only_once_its_last_view_is_gone():
    pool, budget = InputMemory(), 8 * 4 * MIB
    view = np.frombuffer(pool.take(2 * MIB, budget).data[100:], np.uint8)
    second = pool.take(2 * MIB, budget)
    assert not np.shares_memory(view, second)
    assert pool.take(MIB, budget) is None
    descriptor, offset = pool.locate(view)
    assert offset == 100 and pool.locate(view.copy()) is None
    del view
    assert pool.locate(pool.take(MIB, budget)) == (descriptor, 0)
    del second
    assert pool.take(4 * MIB, budget).nbytes == 4 * MIB
