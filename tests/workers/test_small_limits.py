"""A real device that is made to report the limits of a small one, which no driver that the tests can fetch has."""

import contextlib
import os

import numpy as np
import pytest

from app.models.model import Model
from app.service.runs import Service
from app.serving.engine import Engine
from app.settings import Settings
from app.workers.devices import Devices
from kernels.registry import OPS
from schemas.base import parse
from schemas.errors import Refusal
from schemas.kernel import KernelRequest
from schemas.options import InferOptions
from tests.api.samples import TABLE, embedder

SMALL_DEVICE = """
import sys
if "app.workers.main" in sys.orig_argv:
    from dataclasses import replace
    from app.checker.quirks import Quirk
    from app.runtime.backend import OpenCLBackend

    def opened(backend, *given, open_it=OpenCLBackend.__init__):
        open_it(backend, *given)
        limits = {"max_parameter_bytes": 256, "max_constant_arguments": 2, "local_memory_bytes": 1024}
        traits = backend.device.traits.model_copy(update=limits)
        quirks = backend.device.quirks & ~Quirk.UNDERSTATES_LIMITS
        backend.device = replace(backend.device, traits=traits, quirks=quirks)

    OpenCLBackend.__init__, OpenCLBackend.largest_group = opened, lambda backend, kernel: 24
"""
Y = {"name": "y", "role": "output", "dtype": "int32", "shape": [32]}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("site")).joinpath("sitecustomize.py").write_text(SMALL_DEVICE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        with contextlib.closing(Devices(settings := Settings(builders=0))) as devices:
            yield Service(devices, settings)


@pytest.fixture
def device(small, monkeypatch):
    """As it is before any kernel has been built."""
    monkeypatch.setattr(device := small.devices.pick(None), "traits", device.info.traits)
    return device


def run(service, source, *args, **rest):
    body = {"source": source, "args": [Y, *args], "global_size": [32], "local_size": [16], "checks": "bounds"}
    return service.run_kernel(parse(KernelRequest, body | rest))


def test_an_op_is_planned_again_for_the_groups_that_its_build_allows(small, device):
    body = {"a": {"dtype": "float32", "data": list(range(100))}, "b": {"dtype": "float32", "data": [1]}}
    outcome = small.run_op(OPS["add"], parse(OPS["add"].request, body))
    assert (outcome.diagnostics.status, outcome.outputs["dst"].tolist()) == ("clean", list(range(1, 101)))
    assert device.traits.max_work_group_size == 16


@pytest.mark.parametrize("warmed", [False, True])
def test_so_is_a_model(small, device, tmp_path, warmed):
    (path := tmp_path / "model.onnx").write_bytes(embedder())
    engine, model = Engine(small), Model(path)
    if warmed:
        engine.warm(model)
    outcome = engine.infer(model, {"ids": np.array([[3]])}, (), InferOptions())
    np.testing.assert_array_equal(*outcome.outputs.values(), TABLE[[[3]]])
    assert device.traits.max_work_group_size == 16


def test_a_callers_group_is_refused_with_the_size_that_its_build_allows(small, device):
    source = "kernel void k(global int *y) { y[get_global_id(0)] = 1; }"
    assert run(small, source).diagnostics.status == "clean"
    with pytest.raises(Refusal, match=r"has 32 work-items, .* k with the checks of bounds in groups of at most 24"):
        run(small, source, local_size=[32])
    assert device.traits is device.info.traits


def test_the_checkers_arguments_count_towards_the_devices_limit(small):
    source = "kernel void k(global int *y, long16 a, long8 b, long4 c) { y[get_global_id(0)] = a.s0 + b.s0 + c.s0; }"
    a, b, c = ({"name": name, "value": [1] * lanes} for name, lanes in (("a", 16), ("b", 8), ("c", 4)))
    # 8, padding to 128, and 128 + 64 + 32. Then the marks and their slot, the records and a zero, and y's size.
    with pytest.raises(Refusal, match=r"take 352 bytes and Fencepost's own 40 more, but the device allows 256"):
        run(small, source, a, b, c)
    source = source.replace("global int *y, long16 a, long8 b, long4 c", "long16 a, long8 b, long4 c, global int *y")
    with pytest.raises(Refusal, match=r"take 232 bytes and Fencepost's own 40 more"):
        run(small, source, a, b, c)
    assert run(small, source, a, b, c, checks="off").outputs["y"].tolist() == [3] * 32


def test_too_many_constant_pointers_are_refused(small):
    source = "kernel void k(global int *y, constant int *a, constant int *b, constant int *c) { *y = *a + *b + *c; }"
    with pytest.raises(Refusal, match="k takes 3 constant pointers, but the device allows 2"):
        run(small, source, *({"name": name, "role": "input", "dtype": "int32", "data": [1]} for name in "abc"))


def test_the_check_of_barriers_counts_towards_local_memory(small):
    source = """kernel void k(global int *y, global const int *n, local int *t) {
        t[get_local_id(0)] = 1;
        if (n[get_local_id(0)]) barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = t[0];
    }"""
    n = {"name": "n", "role": "input", "dtype": "int32", "data": [1] * 16}
    assert run(small, source, n, {"name": "t", "local_bytes": 1016}).diagnostics.status == "clean"
    with pytest.raises(Refusal, match=r"1,024 bytes of local memory, and the check of its barriers 8 more, .* 1,024"):
        run(small, source, n, {"name": "t", "local_bytes": 1024})
