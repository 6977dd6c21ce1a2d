"""Inner tensors, `statistics` and `verify`, through the protocol."""

import json

from tests.api.samples import fill
from tests.api.test_model_config import TWO_OUTPUTS
from tests.models.building import model, node
from tests.server import refusal

X = [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [4, -1]}]


def test_a_reply_has_an_inner_tensor_its_statistics_and_its_verification(client):
    proto = model([node("Mul", "x x", "squares", "square"), node("Div", "squares x", "y")], {"x": ("float32", [1, 2])})
    assert client.put("/v1/models/inspected", content=proto.SerializeToString()).status_code == 200
    request = {"inputs": X, "outputs": [{"name": "squares"}], "parameters": {"statistics": True, "verify": True}}
    reply = client.post("/v2/models/inspected/infer", json=request).json()
    client.delete("/v1/models/inspected")
    assert reply["outputs"][0]["data"] == [16, 1]
    named = {"node": "square", "op": "Mul", "tensor": "squares", "dtype": "float32", "shape": [1, 2]}
    assert json.loads(reply["parameters"]["statistics"]) == [named | {"min": 1, "max": 16, "non_finite": 0}]
    verification = json.loads(reply["parameters"]["verify"])
    assert (verification["passed"], [each["node"] for each in verification["nodes"]]) == (True, ["square"])


def test_statistics_do_not_show_an_output_that_the_configuration_hides(client, folder):
    fill(folder / "hiding", {"config.pbtxt": 'output [ { name: "y" } ]', "1/model.onnx": TWO_OUTPUTS})
    assert client.post("/v2/repository/models/hiding/load").status_code == 200
    response = client.post("/v2/models/hiding/infer", json={"inputs": X, "parameters": {"statistics": True}})
    client.delete("/v1/models/hiding")
    assert "configuration does not list" in refusal(response, 422, "invalid_request")["error"]
