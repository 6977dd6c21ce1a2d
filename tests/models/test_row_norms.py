"""The normalisation that a GPU uses for contiguous lines."""

from itertools import product

import numpy as np
import pytest

from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels.reduce import lines
from schemas.tensor import spec_of
from tests.models.building import model, node
from tests.models.single import assert_same, cases, normal

NODES = {
    "residual": [node("Add", "x z", "sum"), node("LayerNormalization", "sum w b", "y")],
    "rms": [node("RMSNormalization", "x w", "y")],
}


def built(name, dtype, extent):
    """The first line has a mean that is far larger than its deviation."""
    inputs = {"x": normal(3, 5, extent, dtype=dtype), "z": normal(5, extent, dtype=dtype, seed=1)}
    inputs["x"][0, 0], inputs["z"][0] = inputs["x"][0, 0] + 1000, 0
    constants = {"w": normal(extent, dtype=dtype, seed=2), "b": normal(extent, dtype=dtype, seed=3)}
    return model(NODES[name], inputs, {"y": dtype}, constants, opset=23), inputs, constants


EVERY = product(NODES, ("float16", "float32"), (64, 200, 768, 1028, 4096))


@pytest.mark.parametrize(("name", "dtype", "extent"), cases([("residual", "float32", 200)], EVERY))
def test_it_gives_numpys_result(load, infer, monkeypatch, name, dtype, extent):
    monkeypatch.setattr(lines, "group_size", lambda device: 128)
    proto, inputs, constants = built(name, dtype, extent)
    x, bias = inputs["x"].astype("float64"), 0
    if name == "residual":
        x, bias = x + inputs["z"], constants["b"]
        x -= x.mean(-1, keepdims=True)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * constants["w"] + bias
    outcome = infer(load(proto), inputs, checks="full")
    assert outcome.diagnostics.status == "clean", outcome.diagnostics
    assert_same(outcome.outputs["y"], expected.astype(dtype), floor=1)


def test_it_is_one_launch_whose_accesses_are_proved(load, service):
    proto, inputs, _ = built("residual", "float16", 776)
    specs = {name: spec_of(each) for name, each in inputs.items()}
    plan = load(proto).plan(specs, {}, (), ROOMY_GPU.traits).cached_plan.plan
    assert [launch.kernel for launch in plan.launches] == ["normalise_rows"]
    assert service.devices.static_analysis.prove(Prove(plan=plan, device=ROOMY_GPU.traits)).sites.checked == 0
