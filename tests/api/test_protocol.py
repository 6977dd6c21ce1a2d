import copy
import gzip
import json
import zlib
from typing import get_args

import numpy as np
import pytest
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

from schemas.values import DType
from tests.api.samples import TABLE, echo, embedder, first_output, infer, put, scaler, triton_client, triton_inputs
from tests.server import refusal

X = np.array([[1, 2], [3, 4]], np.float32)
INPUT = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
BINARY = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
LENGTH = "Inference-Header-Content-Length"
INFER = "/v2/models/scale/infer"


@pytest.fixture(scope="module", autouse=True)
def models(client):
    put(client, "scale", scaler(2))
    put(client, "scale", scaler(3))
    put(client, "embed", embedder())
    put(client, "echo", echo(get_args(DType)))
    put(client, "anything", echo(["float32"], None))
    yield
    for name in ("scale", "embed", "echo", "anything"):
        client.delete(f"/v1/models/{name}")


@pytest.fixture
def triton(client):
    with triton_client(client) as opened:
        yield opened


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False, True]])
    if np.dtype(dtype).kind != "f":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max, 1]], dtype)
    return np.array([[np.finfo(dtype).max, np.finfo(dtype).tiny, 0.1], [np.nan, np.inf, -np.inf]], dtype)


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert {"binary_tensor_data", "model_repository"} <= set(triton.get_server_metadata()["extensions"])
    assert triton.is_model_ready("scale") and triton.is_model_ready("scale", "1")
    assert not triton.is_model_ready("scale", "3") and not triton.is_model_ready("absent")
    assert triton.get_model_metadata("scale", "1")["versions"] == ["1", "2"]
    assert triton.get_model_metadata("embed") == {
        "name": "embed",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}],
        "outputs": [{"name": "vectors", "datatype": "FP32", "shape": [-1, -1, 4]}],
    }
    config = triton.get_model_config("scale")
    assert (config["max_batch_size"], config["input"]) == (
        0,
        [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 2]}],
    )


@pytest.mark.parametrize(("version", "served", "factor"), [("", "2", 3), ("1", "1", 2), ("2", "2", 3)])
def test_the_highest_version_answers_unless_one_is_named(triton, version, served, factor):
    result = triton.infer("scale", triton_inputs(x=X), model_version=version, request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("y"), factor * X)
    reply = result.get_response()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("scale", served, "mine")


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize(("sent", "received"), [(None, None), ("gzip", "deflate"), ("deflate", "gzip")])
def test_every_datatype_comes_back_exactly(triton, binary_in, binary_out, sent, received):
    arrays = {dtype: extremes(dtype) for dtype in get_args(DType)}
    result = triton.infer(
        "echo",
        triton_inputs(binary_in, **arrays),
        outputs=[InferRequestedOutput(f"{name}_out", binary_out) for name in reversed(arrays)],
        request_compression_algorithm=sent,
        response_compression_algorithm=received,
    )
    assert [each["name"] for each in result.get_response()["outputs"]] == [f"{name}_out" for name in reversed(arrays)]
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}_out"), array, strict=True)
        assert ("data" in result.get_output(f"{name}_out")) != binary_out


def test_binary_and_json_tensors_mix_and_only_the_named_outputs_come(triton):
    arrays = {dtype: extremes(dtype) for dtype in get_args(DType)}
    inputs = [triton_inputs(position % 2, **{name: arrays[name]})[0] for position, name in enumerate(arrays)]
    wanted = {"int8": True, "uint64": False, "float64": True}
    result = triton.infer(
        "echo", inputs, outputs=[InferRequestedOutput(f"{name}_out", wanted[name]) for name in wanted]
    )
    assert len(result.get_response()["outputs"]) == 3
    for name in wanted:
        np.testing.assert_array_equal(result.as_numpy(f"{name}_out"), arrays[name])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
@pytest.mark.parametrize("binary", [True, False])
def test_scalars_and_empty_tensors_travel(triton, shape, binary):
    array = np.full(shape, 7, np.float32)
    outputs = [InferRequestedOutput("float32_out", binary)]
    result = triton.infer("anything", triton_inputs(binary, float32=array), outputs=outputs)
    np.testing.assert_array_equal(result.as_numpy("float32_out"), array, strict=True)


def test_a_body_with_no_json_is_the_only_input(client):
    response = client.post(INFER, content=X.tobytes(), headers={LENGTH: "0"})
    assert response.content[int(response.headers[LENGTH]) :] == (3 * X).tobytes()
    refusal(client.post(INFER, content=b"12345", headers={LENGTH: "0"}), 422, "shape_mismatch")
    refusal(client.post("/v2/models/embed/infer", content=bytes(8), headers={LENGTH: "0"}), 422, "invalid_request")


@pytest.mark.parametrize(
    ("accepted", "coding"),
    [("gzip", "gzip"), ("Deflate;q=0.5, gzip;q=0", "deflate"), ("gzip, deflate", None), ("br", None), ("", None)],
)
def test_a_reply_is_compressed_where_one_coding_is_asked_for(client, accepted, coding):
    response = client.post(INFER, json={"inputs": [INPUT]}, headers={"accept-encoding": accepted})
    assert response.headers.get("content-encoding") == coding
    assert first_output(response).tolist() == [[3, 6]]


@pytest.mark.parametrize(("checks", "status"), [(None, "clean"), ("off", "unchecked"), ("full", "clean")])
def test_the_reply_has_diagnostics(triton, checks, status):
    result = triton.infer("scale", triton_inputs(x=X), parameters={"checks": checks} if checks else None)
    parameters = result.get_response()["parameters"]
    diagnostics = json.loads(parameters["diagnostics"])
    assert parameters["diagnostics_status"] == diagnostics["status"] == status
    assert diagnostics["checks"] == (checks or "bounds")
    assert "profile" not in parameters


def test_a_profile_has_each_node(triton):
    result = triton.infer("scale", triton_inputs(x=X), parameters={"profile": True})
    [node] = json.loads(result.get_response()["parameters"]["profile"])
    assert (node["node"], node["ops"]) == ("scale", ["Mul"]) and node["kernel_ms"] >= 0


@pytest.mark.parametrize("checks", ["off", "bounds"])
def test_a_token_outside_the_table_is_422_and_names_the_node(client, triton, checks):
    ids = np.array([[1, 10]])
    body = refusal(infer(client, "embed", {"checks": checks}, ids=ids), 422, "index_out_of_range")
    assert body["errors"][0]["node"] == "embed"
    with pytest.raises(InferenceServerException, match=r"\[422\] node 'embed'"):
        triton.infer("embed", triton_inputs(ids=ids), response_compression_algorithm="gzip")


def test_a_fault_can_be_reported_or_ignored(client):
    ids = np.array([[1, 10]])
    reported = infer(client, "embed", {"on_fault": "report"}, ids=ids)
    np.testing.assert_array_equal(first_output(reported)[0, 0], TABLE[1])
    [finding] = json.loads(reported.json()["parameters"]["diagnostics"])["findings"]
    assert (finding["kind"], finding["node"], finding["values"]) == ("index_out_of_range", "embed", [10])
    assert reported.json()["parameters"]["diagnostics_status"] == "faults"
    ignore = json.dumps([{"kind": "index_out_of_range", "reason": "padding"}])
    assert infer(client, "embed", {"ignore": ignore}, ids=ids).json()["parameters"]["diagnostics_status"] == "waived"


def test_what_other_clients_add_is_passed_over(client, triton):
    triton.infer("scale", triton_inputs(x=X), priority=1, timeout=5, sequence_id=7, parameters={"trace": "a"})
    given = INPUT | {"parameters": {"content_type": "np"}}
    body = {"id": None, "model_name": "scale", "parameters": None, "inputs": [given], "outputs": None}
    assert first_output(client.post(INFER, json=body)).tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"inputs": [INPUT | {"name": "X"}]}, "invalid_request", "did you mean 'x'"),
        ({"inputs": [INPUT | {"datatype": "INT32"}]}, "invalid_request", "takes float32"),
        ({"inputs": [INPUT | {"datatype": "BYTES"}]}, "invalid_request", "FP32"),
        ({"inputs": [INPUT | {"shape": [2, 1]}]}, "shape_mismatch", "[batch,2]"),
        ({"inputs": [INPUT | {"shape": [2, 2]}]}, "shape_mismatch", "has 2 values"),
        ({"inputs": [INPUT | {"data": [[1], [2]]}]}, "shape_mismatch", "has shape [2,1]"),
        ({"inputs": [INPUT | {"data": [1, 1e39]}]}, "invalid_request", "cannot hold"),
        ({"inputs": [INPUT | {"data": None}]}, "invalid_request", "needs either"),
        ({"inputs": [INPUT | {"parameters": {"shared_memory_region": "r"}}]}, "invalid_request", "extension"),
        ({"inputs": [INPUT, INPUT]}, "invalid_request", "twice"),
        ({"inputs": []}, "invalid_request", "'x'"),
        ({"outputs": [{"name": "Y"}]}, "invalid_request", "did you mean 'y'"),
        ({"outputs": [{"name": "y", "parameters": {"classification": -2}}]}, "invalid_request", "classification"),
        ({"output": []}, "invalid_request", "did you mean 'outputs'"),
        ({"parameters": {"check": "full"}}, "invalid_request", "did you mean 'checks'"),
        ({"parameters": {"checks": "all"}}, "invalid_request", "'full'"),
        ({"parameters": {"ignore": "[{}]"}}, "invalid_request", "kind"),
    ],
)
def test_a_wrong_request_is_told_what_was_expected(client, change, code, words):
    assert words in refusal(client.post(INFER, json={"inputs": [INPUT]} | change), 422, code)["error"]


@pytest.mark.parametrize("path", ["scales", "scale/versions/3", "scale/versions/01", "scale/versions/x", "%00"])
def test_an_unknown_model_or_version_is_404(client, path):
    refusal(client.post(f"/v2/models/{path}/infer", json={"inputs": [INPUT]}), 404, "not_found")
    refusal(client.get(f"/v2/models/{path}"), 404, "not_found")


@pytest.mark.parametrize(
    ("tail", "length"), [(7, "{}"), (9, "{}"), (8, None), (0, None), (8, "-1"), (8, "9999"), (8, "5"), (8, "9" * 5000)]
)
def test_bytes_that_do_not_add_up_are_400(client, tail, length):
    text = json.dumps({"inputs": [BINARY]}).encode()
    headers = {LENGTH: length.format(len(text))} if length else {}
    refusal(client.post(INFER, content=text + bytes(tail), headers=headers), 400, "malformed_request")


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_must_be_whole_and_within_the_limit(deviceless, coding, compress):
    def post(content, coding=coding):
        return deviceless.post("/v2/repository/index", content=content, headers={"content-encoding": coding})

    assert post(compress(b"{}".ljust(10_000))).status_code == 200
    assert "max_body_bytes" in refusal(post(compress(b"{}".ljust(10_001))), 413, "limit_exceeded")["error"]
    refusal(post(compress(bytes(5_000_000))), 413, "limit_exceeded")
    for broken in (compress(b"{}")[:-3], compress(b"{}") + b"more", b"{}"):
        refusal(post(broken), 400, "malformed_request")
    refusal(post(b"{}", "br"), 400, "malformed_request")


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


ODD = [None, True, -1, 0, 2**63, 2**70, 1.5, float("nan"), "", "\0", "{}", "é" * 300, [], [[], [1]], {}, {"": None}]
PARAMETERS = {"checks": "bounds", "on_fault": "error", "profile": False, "ignore": "[]", "repeat": 1, "device": None}
WHOLE = {
    INFER: {
        "id": "a",
        "parameters": PARAMETERS | {"timeout_s": 60, "binary_data_output": False},
        "inputs": [INPUT | {"parameters": {"binary_data_size": None}}],
        "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
    },
    "/v2/repository/index": {"ready": True},
    "/v2/repository/models/absent/load": {"parameters": {"config": "{}", "file:1/model.onnx": "AAAA"}},
    "/v2/repository/models/absent/unload": {"parameters": {"unload_dependents": False}},
}


@pytest.mark.parametrize("route", WHOLE)
def test_no_odd_value_gives_a_500(client, route):
    for *parents, last in places(WHOLE[route], ("body",)):
        for odd in ODD:
            part = whole = {"body": copy.deepcopy(WHOLE[route])}
            for key in parents:
                part = part[key]
            part[last] = odd
            response = client.post(route, content=json.dumps(whole["body"]))
            assert response.status_code != 500, whole
            if response.status_code != 200:
                refusal(response, response.status_code, response.json()["code"])
    client.delete("/v1/models/absent")
