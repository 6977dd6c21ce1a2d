"""A request leaves no cycle behind. One keeps its tensors, and then holds up the probes while it is collected."""

import contextlib
import gc
from collections import Counter
from types import FrameType

import numpy as np
import pytest
from onnx import helper

from app.main import create_app
from app.settings import Settings
from tests.api.samples import embedder, fill, infer, onnx_file, port, put
from tests.operations.samples import KERNEL, OP
from tests.server import refusal, serving_here


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def client(service, folder, own_loggers):
    with serving_here(create_app(Settings(models=folder), service.devices)) as started:
        yield started


def _name(thing):
    if isinstance(thing, FrameType):
        return f"{thing.f_globals.get('__name__')}.{thing.f_code.co_name}"
    return f"{type(thing).__module__}.{type(thing).__name__}"


@contextlib.contextmanager
def no_garbage(client):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        # The last request has wholly ended once the next is answered.
        client.get("/v2/health/live")
        gc.collect()
        names = Counter(name for name in map(_name, gc.garbage) if name.startswith(("app.", "kernels.", "schemas.")))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not names


def graph_examples(client):
    content = client.get("/openapi.json").json()["paths"]["/v1/graphs/run"]["post"]["requestBody"]["content"]
    return [each["value"] for each in content["application/json"]["examples"].values()]


@pytest.mark.parametrize("route", ["run", "validate"])
def test_graphs(client, route):
    bodies = graph_examples(client)
    with no_garbage(client):
        assert {client.post(f"/v1/graphs/{route}", json=body).status_code for body in bodies} == {200}


def test_an_op_and_a_kernel_with_a_fault(client):
    with no_garbage(client):
        assert client.post(OP[0], json=OP[1]).status_code == 200
        reply = client.post(KERNEL[0], json=KERNEL[1] | {"source": KERNEL[1]["source"].replace("[0]", "[1]")})
        assert reply.json()["diagnostics"]["status"] == "faults"


def test_a_model_from_its_upload_to_its_removal(client):
    with no_garbage(client):
        put(client, "m", embedder())
        assert infer(client, "m", ids=np.array([[1, 2]])).status_code == 200
        assert infer(client, "m", ids=np.array([[1, 99]])).status_code == 422
        assert client.delete("/v1/models/m").status_code == 200


def test_a_model_that_cannot_be_batched(client, folder):
    fill(folder, {"mixes/config.pbtxt": "max_batch_size: 4 dynamic_batching {}"})
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    with no_garbage(client):
        entry = put(client, "mixes", onnx_file([node], [port("x", ["n", 2])], [port("y", ["n", 2])]))
        assert "works along the batch axis" in entry["not_batched"]
        assert client.delete("/v1/models/mixes").status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        (OP[0], {"content": "{"}, 400, "malformed_request"),
        (OP[0], {"json": OP[1] | {"x": {"data": ["five"]}}}, 422, "invalid_request"),
        ("/v1/ops/gemm", {"json": {"a": {"data": [[1, 2]]}, "b": {"data": [[1, 2]]}}}, 422, "shape_mismatch"),
        (KERNEL[0], {"json": KERNEL[1] | {"options": ["-I/"]}}, 422, "invalid_request"),
        (KERNEL[0], {"json": KERNEL[1] | {"source": "kernel void k("}}, 422, "build_failed"),
        ("/v2/models/absent/infer", {"json": {"inputs": []}}, 404, "not_found"),
    ],
    ids=["syntax", "schema", "shape", "validator", "build", "model"],
)
def test_a_refusal(client, path, body, status, code):
    with no_garbage(client):
        refusal(client.post(path, **body), status, code)
