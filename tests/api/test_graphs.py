import io
import json

import numpy as np
import pytest

from app.graph.request import EXAMPLE
from tests.graph.nodes import node
from tests.server import refusal


def test_gradients_come_beside_the_outputs(client):
    reply = client.post("/v1/graphs/run", json=EXAMPLE).json()
    assert reply["diagnostics"]["status"] == "clean"
    # h is [4, 6, 10, 12], and each weight's gradient is the sum of 2 * h times the inputs that it met.
    assert reply["outputs"]["y"] == {"dtype": "float32", "shape": [1, 1, 2, 2], "data": [16, 36, 100, 144]}
    assert reply["gradients"]["w"]["data"] == [168, 232, 360, 424]
    assert list(reply["timing"]["nodes"]) == ["c1", "sq"]
    assert sum(reply["timing"]["nodes"].values()) == pytest.approx(reply["timing"]["kernel_ms"], abs=1e-5)


def test_the_buffers_that_are_mapped_are_tensors_and_scratch_but_no_tables(client):
    body = {"nodes": [node("gemm", "y", a={"data": [[1]]}, b={"data": [[2]]})], "outputs": [], "checks": "full"}
    buffers = client.post("/v1/graphs/run", json=body).json()["diagnostics"]["buffers"]
    assert [each["name"] for each in buffers] == ["y/a", "y/b", "y"]


def test_any_name_stays_a_name_in_an_npz(client):
    names = ["../up", "gradients/x", "x", 'é"; \\']
    body = {
        "tensors": {name: {"data": [position]} for position, name in enumerate(names)},
        "nodes": [node("pow", "y", '*/ #error "', x="x", exponent=2)],
        "outputs": names,
        "backward": {"output_grads": {"y": {"data": [1]}}, "wrt": ["x"]},
    }
    archive = np.load(
        io.BytesIO(client.post("/v1/graphs/run", json=body, headers={"accept": "application/x-npz"}).content)
    )
    reply = json.loads(archive["reply.json"])
    assert [archive[reply["outputs"][name]["file"]].item() for name in names] == [0, 1, 2, 3]
    assert archive["gradients/x"].item() == 4
    assert [name for name in archive.files if "/" in name] == ["gradients/x"]


def test_a_graphs_tensors_may_be_files(client):
    stream = io.BytesIO()
    np.save(stream, np.array([1, 2, 3], np.float32))
    body = {"tensors": {"x": {"file": "f"}}, "nodes": [node("add", "y", a="x", b={"file": "f"})], "outputs": ["y"]}
    response = client.post("/v1/graphs/run", data={"request": json.dumps(body)}, files={"f": stream.getvalue()})
    assert response.json()["outputs"]["y"]["data"] == [2, 4, 6]


def test_a_server_with_no_device_validates_a_graph_but_does_not_run_it(deviceless):
    verdict = deviceless.post("/v1/graphs/validate", json=EXAMPLE).json()
    assert (verdict["valid"], verdict["planned_for"]) == (True, "a typical GPU")
    assert {launch["phase"] for launch in verdict["launches"]} == {"forward", "derivative", "gradient"}
    refusal(deviceless.post("/v1/graphs/run", json=EXAMPLE), 503, "no_device")


def test_a_rebound_name_is_a_422_that_names_the_node(client):
    body = EXAMPLE | {"nodes": [node("pow", "x", "sq", x="x", exponent=2)], "outputs": ["x"], "backward": None}
    response = client.post("/v1/graphs/run", json=body)
    refusal(response, 422, "tensor_rebound")
    assert response.json()["errors"][0]["node"] == "sq"
