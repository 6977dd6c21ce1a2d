"""A real server, driven by Triton's gRPC client."""

import json
import queue
import signal
import socket
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.api.samples import TABLE, echo, embedder, external_scaler, fill, scaler, serving_folder
from tests.server import PATIENCE_S, ROOT, fencepost, stopped_workers, wait_until

KEY, ADMIN_KEY = "a-key-that-is-long-enough", "an-admin-key-that-is-long-enough"
USER, ADMIN = ({"authorization": f"Bearer {key}"} for key in (KEY, ADMIN_KEY))
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
CONFIG = """
max_batch_size: 4 dynamic_batching { preferred_batch_size: [2] } version_policy { specific { versions: [1, 2] } }
input { name: "x" dims: [1, 2] reshape { shape: [2] } } output { name: "y" label_filename: "labels.txt" }
"""
INFER = "/inference.GRPCInferenceService/ModelInfer"
MOST_BYTES = 6 * 2**20
IDS = np.int64([[3, 9]])


def address_of(server):
    return server.printed.partition("gRPC:")[2].split()[0]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {"embed/1/model.onnx": embedder(), "echo/1/model.onnx": echo(DTYPES), "bytes/1/model.onnx": echo(["uint8"])}
    files |= {"scale/1/model.onnx": scaler(2), "scale/2/model.onnx": scaler(3), "scale/config.pbtxt": CONFIG}
    folder = fill(tmp_path_factory.mktemp("grpc"), files | {"scale/labels.txt": "left\nright"})
    settings = {"API_KEYS": KEY, "ADMIN_KEYS": ADMIN_KEY, "MAX_BODY_BYTES": MOST_BYTES, "MAX_REQUESTS": 2}
    variables = {f"FENCEPOST_{name}": value for name, value in settings.items()}
    with serving_folder(folder, "--grpc-port", "0", **variables) as started:
        started.client.headers.update(USER)
        wait_until(lambda: started.client.get("/v2/health/ready").is_success)
        yield started


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(address_of(server)) as connected:
        yield connected


@pytest.fixture
def send(server):
    """Sends a message as it is, and gives the reply's bytes."""
    with grpc.insecure_channel(address_of(server)) as channel:
        yield lambda content, method=INFER, **options: channel.unary_unary(method)(
            content, timeout=PATIENCE_S, **{"metadata": tuple(USER.items())} | options
        )


def inputs(**arrays):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def refused(status, call, *arguments, **options):
    """Asserts the status, and returns the message."""
    with pytest.raises((InferenceServerException, grpc.RpcError)) as caught:
        call(*arguments, **options)
    error = caught.value
    found, message = (
        (error.code(), error.details()) if isinstance(error, grpc.RpcError) else (error.status(), error.message())
    )
    assert str(found) == f"StatusCode.{status}", message
    return message


def test_the_probes_need_no_key(client, send):
    assert client.is_server_live()
    assert client.is_server_ready()
    # Field 1 is 1, which is SERVING.
    assert send(b"", "/grpc.health.v1.Health/Check", metadata=()) == b"\x08\x01"


def test_metadata_and_configuration_are_those_of_http(server, client):
    assert client.get_server_metadata(USER, as_json=True) == server.client.get("/v2").json()
    metadata = client.get_model_metadata("embed", headers=USER)
    assert (metadata.name, metadata.versions, metadata.platform) == ("embed", ["1"], "onnx_onnxv1")
    described = [(each.name, each.datatype, each.shape) for each in (*metadata.inputs, *metadata.outputs)]
    assert described == [("ids", "INT64", [-1, -1]), ("vectors", "FP32", [-1, -1, 4])]
    assert client.get_model_config("scale", "1", USER, as_json=True)["config"] == {
        "name": "scale",
        "platform": "onnx_onnxv1",
        "version_policy": {"specific": {"versions": ["1", "2"]}},
        "max_batch_size": 4,
        "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": ["1", "2"], "reshape": {"shape": ["2"]}}],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": ["2"], "label_filename": "labels.txt"}],
        "default_model_filename": "model.onnx",
        "dynamic_batching": {"preferred_batch_size": [2]},
    }
    assert client.get_model_config("embed", headers=USER).config.version_policy.HasField("all")
    assert [client.is_model_ready(*each, USER) for each in (("scale", "2"), ("scale", "3"), ("no", ""))] == [1, 0, 0]
    assert "did you mean 'embed'" in refused("NOT_FOUND", client.get_model_metadata, "embde", headers=USER)


def test_an_inference_has_its_outputs_diagnostics_and_line_in_the_log(server, client):
    parameters = {"checks": "full", "profile": True, "timeout_s": 100.0, "seed": 1}
    headers = USER | {"x-request-id": "traced"}
    result = client.infer("embed", inputs(ids=IDS), request_id="r", headers=headers, parameters=parameters, priority=1)
    assert np.array_equal(result.as_numpy("vectors"), TABLE[IDS])
    reply = result.get_response()
    assert (reply.model_name, reply.model_version, reply.id) == ("embed", "1", "r")
    assert reply.parameters["diagnostics_status"].string_param == "clean"
    assert json.loads(reply.parameters["diagnostics"].string_param)["checks"] == "full"
    assert [each["node"] for each in json.loads(reply.parameters["profile"].string_param)] == ["embed"]
    assert reply.parameters["batched_requests"].int64_param == 1
    assert reply.parameters["total_ms"].double_param > 0
    line = {"method": "gRPC", "route": INFER, "status": 200, "key": "api:1", "client": "127.0.0.1", "verdict": "clean"}
    wait_until(lambda: server.lines(request_id="traced"))
    assert server.lines(request_id="traced", model="embed", version=1, **line)
    assert server.metric("requests_total", method="gRPC", route=INFER, status="200") > 0


def test_an_inference_can_be_inspected_by_node(client):
    parameters = {"statistics": True, "verify": True}
    reply = client.infer("embed", inputs(ids=IDS), headers=USER, parameters=parameters).get_response().parameters
    (row,) = json.loads(reply["statistics"].string_param)
    assert (row["node"], row["min"], row["max"]) == ("embed", TABLE[IDS].min(), TABLE[IDS].max())
    assert json.loads(reply["verify"].string_param)["passed"]


def test_every_datatype_comes_back_whether_it_was_sent_raw_or_typed(client, send):
    def extremes(dtype):
        info = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype) if "float" in dtype else None
        return np.array([[info.min, info.max] if info else [False, True]], dtype)

    arrays = {dtype: extremes(dtype) for dtype in DTYPES}
    result = client.infer("echo", inputs(**arrays), headers=USER, compression_algorithm="gzip")
    for dtype, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{dtype}_out"), array, strict=True)
    typed = [
        ("embed", {"name": "ids", "datatype": "INT64", "contents": {"int64_contents": [3, 9]}}, TABLE[IDS]),
        ("bytes", {"name": "uint8", "datatype": "UINT8", "contents": {"uint_contents": [0, 255]}}, arrays["uint8"]),
    ]
    for model, tensor, expected in typed:
        request = service_pb2.ModelInferRequest(model_name=model, inputs=[tensor | {"shape": [1, 2]}])
        reply = service_pb2.ModelInferResponse.FromString(send(request.SerializeToString()))
        assert reply.raw_output_contents == [expected.tobytes()]


def test_classes_have_their_labels(client):
    outputs = [triton.InferRequestedOutput("y", class_count=1)]
    result = client.infer("scale", inputs(x=np.float32([[[1, 2]], [[4, 3]]])), "1", outputs, headers=USER)
    assert result.as_numpy("y").tolist() == [[b"4.000000:1:right"], [b"8.000000:0:left"]]


def test_a_bad_token_id_is_refused_or_reported_and_counted(server, client):
    def counts():
        (totals,) = client.get_inference_statistics("embed", headers=USER).model_stats
        return np.array([totals.inference_stats.success.count, totals.inference_stats.fail.count])

    before, bad = counts(), inputs(ids=np.int64([[3, 77]]))
    message = refused("INVALID_ARGUMENT", client.infer, "embed", bad, headers=USER)
    assert message.startswith("index_out_of_range: ")
    assert "'embed'" in message
    assert "77" in message
    reply = client.infer("embed", bad, headers=USER, parameters={"on_fault": "report"}).get_response()
    assert reply.parameters["diagnostics_status"].string_param == "faults"
    assert (counts() - before).tolist() == [1, 1]
    everything = client.get_inference_statistics(headers=USER).model_stats
    over_http = server.client.get("/v2/models/stats").json()["model_stats"]
    assert list(everything) == [service_pb2.ModelStatistics(**each) for each in over_http]


@pytest.mark.parametrize("headers", [None, {"authorization": "Bearer wrong"}, {"authorization": KEY}])
def test_a_wrong_key_gets_nothing(client, headers):
    calls = [client.get_server_metadata, client.get_inference_statistics, client.get_model_repository_index]
    for call in calls:
        assert "Bearer KEY" in refused("UNAUTHENTICATED", call, headers=headers)
    for call in (client.is_model_ready, client.get_model_config, client.load_model, client.unload_model):
        refused("UNAUTHENTICATED", call, "embed", headers=headers)
    refused("UNAUTHENTICATED", client.infer, "embed", inputs(ids=IDS), headers=headers)


def test_only_an_admin_loads_and_unloads(client):
    files = {"file:4/model.onnx": external_scaler("w"), "file:4/w": np.float32(7).tobytes()}
    assert "FENCEPOST_ADMIN_KEYS" in refused("PERMISSION_DENIED", client.load_model, "sent", USER, "{}", files)
    client.load_model("sent", ADMIN, "{}", files)
    assert client.infer("sent", inputs(x=np.float32([[1, 2]])), headers=USER).as_numpy("y").tolist() == [[7, 14]]
    assert "not an ONNX" in refused(
        "INVALID_ARGUMENT", client.load_model, "sent", ADMIN, "{}", {"file:5/model.onnx": b"x"}
    )
    refused("PERMISSION_DENIED", client.unload_model, "bytes", USER)
    client.unload_model("bytes", ADMIN)
    states = {
        (each.name, each.version): (each.state, each.reason) for each in client.get_model_repository_index(USER).models
    }
    assert (states["bytes", "1"], states["sent", "4"]) == (("UNAVAILABLE", "unloaded"), ("READY", ""))
    assert not client.is_model_ready("bytes", headers=USER)
    client.load_model("bytes", ADMIN)
    assert client.is_model_ready("bytes", headers=USER)


BYTES = {"name": "uint8", "datatype": "UINT8", "shape": [1, 2]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": [BYTES], "raw_input_contents": [b"abc"]}, "has 3 bytes"),
        ({"inputs": [BYTES], "raw_input_contents": [b"ab", b"cd"]}, "2 entries"),
        ({"inputs": [BYTES]}, "shape_mismatch"),
        ({"inputs": [BYTES | {"contents": {"uint_contents": [1, 256]}}]}, "256"),
        ({"inputs": [BYTES | {"contents": {"fp32_contents": [1, 2]}}]}, "contents.uint_contents"),
        ({"inputs": [BYTES | {"contents": {"uint_contents": [1]}}], "raw_input_contents": [b"ab"]}, "contents too"),
        ({"inputs": [BYTES | {"datatype": "BYTES"}]}, "datatype"),
        ({"inputs": [BYTES | {"shape": [-1, 2]}]}, "shape"),
        ({"inputs": [BYTES | {"name": "é" * 9000}], "raw_input_contents": [b"ab"]}, "éé"),
        ({"inputs": [BYTES] * 2, "raw_input_contents": [b"ab"] * 2}, "twice"),
        ({"parameters": {"check": {"string_param": "full"}}}, "did you mean 'checks'"),
        ({"inputs": [BYTES | {"parameters": {"shared_memory_region": {"string_param": "r"}}}]}, "extension"),
    ],
)
def test_a_bad_request_is_told_its_cause(send, fields, words):
    request = service_pb2.ModelInferRequest(model_name="bytes", **fields)
    assert words in refused("INVALID_ARGUMENT", send, request.SerializeToString())


def test_what_is_no_request_is_refused(client, send):
    for content in (b"\xff", b"\x0a\x05ab", b"\x0a\x01\xff"):
        assert refused("INVALID_ARGUMENT", send, content).startswith("malformed_request")
    refused("UNIMPLEMENTED", client.get_system_shared_memory_status, headers=USER)


def test_a_message_may_pass_grpcs_usual_limit_but_not_the_servers(server, client, send):
    large = np.arange(5 * 2**20, dtype=np.uint32).astype(np.uint8).reshape(5, -1)
    assert np.array_equal(client.infer("bytes", inputs(uint8=large), headers=USER).as_numpy("uint8_out"), large)
    for compression in (None, "gzip"):
        too_large = inputs(uint8=np.zeros((1, MOST_BYTES), np.uint8))
        refused("RESOURCE_EXHAUSTED", client.infer, "bytes", too_large, headers=USER, compression_algorithm=compression)
    # Each of these is an empty input.
    assert "max_json_values" in refused("RESOURCE_EXHAUSTED", send, b"\x2a\x00" * 2**19)
    server.wait_for("memory_held_bytes", 0, by="requests")


def streamed(client, headers=USER):
    replies = queue.SimpleQueue()
    client.start_stream(lambda result, error: replies.put(error or result), headers=headers)
    return lambda: replies.get(timeout=PATIENCE_S)


def test_a_stream_answers_in_order_and_outlives_a_refusal(client):
    reply = streamed(client)
    for number in (1, 77, 2):
        client.async_stream_infer("embed", inputs(ids=np.int64([[number]])), request_id=str(number))
    first, error, last = reply(), reply(), reply()
    client.stop_stream()
    assert [first.get_response().id, last.get_response().id] == ["1", "2"]
    assert np.array_equal(last.as_numpy("vectors"), TABLE[[[2]]])
    assert error.message().startswith("index_out_of_range")
    assert streamed(client, None)().status() == "StatusCode.UNAUTHENTICATED"


def test_grpc_and_http_share_the_slots_and_a_cancelled_call_frees_its_own(server, client):
    client.infer("embed", inputs(ids=IDS), headers=USER)
    with stopped_workers(server):
        calls = [client.async_infer("embed", inputs(ids=IDS), lambda **_: None, headers=USER) for _ in range(2)]
        server.wait_for("requests_admitted", 2)
        assert "FENCEPOST_MAX_REQUESTS" in refused("UNAVAILABLE", client.infer, "embed", inputs(ids=IDS), headers=USER)
        assert server.client.get("/v1/models").json()["code"] == "overloaded"
        assert client.is_server_ready()
        assert client.is_model_ready("embed", headers=USER)
        for call in calls:
            call.cancel()
        server.wait_for("requests_admitted", 0)
    wait_until(lambda: len(server.lines(route=INFER, status=499, code="hung_up", model="embed")) == 2)
    assert not server.lines(level="error")


def test_a_server_that_stops_finishes_what_it_admitted(tmp_path):
    with (
        serving_folder(fill(tmp_path, {"embed/1/model.onnx": embedder()}), FENCEPOST_GRPC_PORT=0) as server,
        triton.InferenceServerClient(address_of(server)) as client,
    ):
        results, streams = queue.SimpleQueue(), streamed(client)
        client.async_stream_infer("embed", inputs(ids=IDS))
        assert np.array_equal(streams().as_numpy("vectors"), TABLE[IDS])
        with stopped_workers(server):
            client.async_infer("embed", inputs(ids=IDS), lambda result, error: results.put(error or result))
            server.wait_for("requests_admitted", 1)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not client.is_server_ready())
            assert client.is_server_live()
            assert "shutting down" in refused("UNAVAILABLE", client.infer, "embed", inputs(ids=IDS))
        assert np.array_equal(results.get(timeout=PATIENCE_S).as_numpy("vectors"), TABLE[IDS])
        assert "shutting down" in streams().message()
        assert server.process.wait(PATIENCE_S) == 0


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = str(taken.getsockname()[1])
        ended = fencepost("serve", "--port", "0", "--grpc-port", port, "--device", "none")
    assert ended.returncode == 2
    assert f"127.0.0.1:{port}" in ended.stderr
    assert "--grpc-port" in ended.stderr


def test_grpc_is_imported_only_when_asked_for_and_then_beside_tritons_own_messages():
    code = "import sys, app.server; assert 'grpc' not in sys.modules; import tritonclient.grpc, app.api.rpc.server"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
