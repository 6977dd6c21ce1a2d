"""Builders, and the general plans that answer while they work."""

import contextlib
import gc
import threading

import numpy as np
import pytest

from app.models import prepack
from app.models.model import Model
from app.service.runs import Service
from app.serving import specialising
from app.serving.engine import Engine
from app.settings import Settings
from app.workers import builders
from app.workers.devices import Devices
from app.workers.process import Worker
from kernels.common import general
from schemas.options import InferOptions
from schemas.plan import Plan
from schemas.tensor import TensorSpec
from tests.graph.nodes import uniform
from tests.models.building import model, node
from tests.server import wait_until

WEIGHTS = uniform(1, w=(64, 128))
DENSE = model(
    [node("MatMul", "x w", "p"), node("Softmax", "p", "y")], {"x": ("float32", ["batch", 64])}, constants=WEIGHTS
)


def expected(x):
    powers = np.exp(x.astype(np.float64) @ WEIGHTS["w"])
    return powers / powers.sum(1, keepdims=True)


@pytest.fixture(scope="module")
def building():
    """With no collector, so that a cycle that keeps a plan on the device is always seen."""
    settings = Settings(builders=2)
    with contextlib.closing(Devices(settings)) as devices:
        gc.disable()
        yield Service(devices, settings)
        gc.enable()


@pytest.fixture
def device(building):
    return building.devices.pick(None)


@pytest.fixture
def dense(building, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(DENSE.SerializeToString())
    yield (loaded := Model(path))
    Engine(building).release(loaded)


@pytest.fixture
def run(building, dense):
    """Checks the answer at a batch size, and gives the number of sites that were proved."""

    def run(batch, **options):
        inputs = uniform(batch, x=(batch, 64))
        outcome = Engine(building, general_first=True).infer(dense, inputs, (), InferOptions(**options))
        assert outcome.diagnostics.status == "clean"
        np.testing.assert_allclose(outcome.outputs["y"], expected(inputs["x"]), rtol=1e-3, atol=1e-7)
        return outcome.diagnostics.sites.proved

    return run


@pytest.fixture
def gate(monkeypatch):
    """Builders wait at it with each job. `held` gets the builder."""
    opened, ask = threading.Event(), Worker.ask
    opened.held = []

    def gated(worker, request, *rest):
        if threading.current_thread().name == "builder" and request.kind == "job" and not opened.is_set():
            opened.held.append(worker)
            opened.wait()
        return ask(worker, request, *rest)

    opened.set()
    monkeypatch.setattr(Worker, "ask", gated)
    yield opened
    opened.set()


def test_a_new_shape_is_answered_while_the_builders_are_stuck_and_is_proved_later(building, dense, run, gate):
    Engine(building, general_first=True).warm(dense)
    gate.clear()
    assert [run(batch) for batch in (1024, 1029, 1024)] == [0, 0, 0]
    wait_until(lambda: gate.held)
    gate.set()
    wait_until(lambda: run(1024) > 0, pause_s=0.2)


def test_a_killed_builder_only_costs_speed(building, dense, run, gate, monkeypatch, caplog):
    monkeypatch.setattr(specialising, "RETRY_S", 0)
    assert run(1100) == 0
    wait_until(lambda: run(1100) > 0, pause_s=0.2)
    gate.clear()
    assert run(1200) == 0
    wait_until(lambda: gate.held)
    gate.held[0].close()
    gate.set()
    wait_until(lambda: "stays on its general kernels" in caplog.text)
    assert run(1200) == 0
    wait_until(lambda: run(1200) > 0, pause_s=0.2)


@pytest.mark.parametrize("options", [{"profile": True}, {"repeat": 2}, {"verify": True}])
def test_a_request_that_measures_waits_for_the_specialised_plan(run, options):
    assert run(1024, **options) > 0


def test_the_general_plan_finds_a_planted_fault(building, dense, monkeypatch):
    split = prepack.split_constants

    def with_a_short_output(*given):
        plan, constants = split(*given)
        buffers = (each.but(shape=(each.shape[0] - 1, 128)) if each.returned else each for each in plan.buffers)
        return Plan(buffers=tuple(buffers), launches=plan.launches, stages=plan.stages), constants

    monkeypatch.setattr(prepack, "split_constants", with_a_short_output)
    monkeypatch.setattr("app.serving.outcomes.contents", lambda buffer, arrays: np.zeros(buffer.shape, buffer.dtype))
    engine, inputs = Engine(building, general_first=True), uniform(2, x=(1024, 64))

    def faulty_sites():
        found = engine.infer(dense, inputs, (), InferOptions()).diagnostics
        assert "out_of_bounds_write" in {each.kind for each in found.findings}
        return found.sites.proved

    assert faulty_sites() == 0
    wait_until(faulty_sites, pause_s=0.2)


def test_with_no_memory_for_a_builder_the_worker_builds(device, run, monkeypatch):
    wait_until(lambda: not any(each.name == "specialiser" for each in threading.enumerate()))
    monkeypatch.setattr(builders, "WORKER_BYTES", device.budget.capacity + 1)
    monkeypatch.setattr(type(device.budget), "waiting", 1)
    wait_until(lambda: device.builders.running == 0)
    assert device.budget.held == 0
    monkeypatch.undo()
    monkeypatch.setattr(builders, "WORKER_BYTES", device.budget.capacity + 1)
    wait_until(lambda: run(1300) > 0, pause_s=0.2)
    assert device.builders.running == 0


def test_a_model_that_is_released_during_a_build_leaves_nothing_on_the_device(building, device, dense, run, gate):
    assert run(1400) == 0
    gate.clear()
    assert run(1500) == 0
    wait_until(lambda: gate.held)
    Engine(building).release(dense)
    wait_until(lambda: not any(each.cache.held for each in device.ops))


def test_general_plans_for_a_gpu_have_the_same_kernels_at_any_batch_size(device, dense):
    gpu = device.traits.model_copy(
        update={"type": "gpu", "compute_units": 132, "max_work_group_size": 1024, "local_memory_bytes": 49152}
    )

    def kernels(traits):
        specs = ({"x": TensorSpec(dtype="float32", shape=(batch, 64))} for batch in (2, 33, 1000, 100_000))
        plans = (dense.plan(each, {}, (), traits).cached_plan.plan for each in specs)
        return {tuple(launch.program for launch in plan.launches) for plan in plans}

    assert len(kernels(general.traits(gpu))) == 1 < len(kernels(gpu))


def test_another_job_between_two_batches_of_constants_loses_none(building, device, tmp_path, monkeypatch):
    """Each job has the worker evict, while the plan pins constants that are still to be made."""
    monkeypatch.setattr("schemas.cached_plan.BATCH_BYTES", 1)
    make_batch = device.plans._make_batch

    def interrupted(*arguments):
        is_made = make_batch(*arguments)
        device.evict()
        return is_made

    monkeypatch.setattr(device.plans, "_make_batch", interrupted)
    weights, inputs = uniform(2, w=(64, 64), v=(64, 64)), uniform(3, x=(5, 64))
    nodes = [node("MatMul", "x w", "p"), node("MatMul", "p v", "y")]
    (path := tmp_path / "two.onnx").write_bytes(
        model(nodes, {"x": ("float32", ["batch", 64])}, constants=weights).SerializeToString()
    )
    engine, loaded = Engine(building, general_first=True), Model(path)
    engine.warm(loaded)
    y = engine.infer(loaded, inputs, (), InferOptions()).outputs["y"]
    engine.release(loaded)
    np.testing.assert_allclose(y, inputs["x"] @ weights["w"] @ weights["v"], rtol=1e-3, atol=1e-3)
