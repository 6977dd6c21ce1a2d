import base64
import gzip
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from tritonclient.utils import InferenceServerException

from tests.api.samples import (
    TABLE,
    embedder,
    external_scaler,
    factor_of,
    fill,
    first_output,
    infer,
    listing,
    onnx_file,
    port,
    put,
    scaler,
    serving_folder,
    triton_client,
    wait_for_models,
)
from tests.audit import journal
from tests.server import children, fencepost, is_running, refusal, serving, wait_until

UNSUPPORTED = onnx_file(
    [helper.make_node("Det", ["x"], ["d"]), helper.make_node("DFT", ["d"], ["y"])],
    [port("x", [2, 2])],
    [port("y", [])],
)
ONES = np.ones((1, 2), np.float32)


@pytest.fixture(autouse=True)
def cleared(client, folder):
    """Also of its history, so that each test's versions start at 1."""
    yield
    (folder / "m/config.pbtxt").unlink(missing_ok=True)
    client.delete("/v1/models/m")
    (folder / ".versions.m").unlink(missing_ok=True)


@pytest.fixture
def triton(client):
    with triton_client(client) as opened:
        yield opened


def states(triton):
    return {each["version"]: each["state"] for each in triton.get_model_repository_index() if each["name"] == "m"}


def test_uploads_add_versions_in_tritons_layout(client, folder):
    assert put(client, "m", scaler(2))["version"] == 1
    assert put(client, "m", scaler(3), version=9)["versions"] == [1, 9]
    compressed = client.put("/v1/models/m", content=gzip.compress(scaler(4)), headers={"content-encoding": "gzip"})
    assert compressed.json()["version"] == 10
    assert listing(folder / "m") == ["1/model.onnx", "10/model.onnx", "9/model.onnx"]
    assert (folder / "m/10/model.onnx").read_bytes() == scaler(4)
    assert [factor_of(client, path) for path in ("m", "m/versions/1", "m/versions/9")] == [4, 2, 3]
    assert (
        "already" in refusal(client.put("/v1/models/m?version=9", content=scaler(5)), 422, "invalid_request")["error"]
    )


def test_a_model_is_described(client):
    put(client, "m", scaler(2, [None, 2]))
    put(client, "m", scaler(2))
    entry = client.get("/v1/models/m").json()
    assert entry == {
        "name": "m",
        "version": 2,
        "versions": [1, 2],
        "state": "READY",
        "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 2]}],
        "outputs": [{"name": "y", "dtype": "float32", "shape": ["batch", 2]}],
        "nodes": [{"node": "scale", "ops": ["Mul"]}],
    }
    assert client.get("/v1/models/m?version=1").json()["inputs"][0]["shape"] == [-1, 2]
    del entry["nodes"]
    assert entry in client.get("/v1/models").json()


def test_deleting_the_highest_version_rolls_back(client, folder):
    for factor in (2, 3, 4):
        put(client, "m", scaler(factor))
    assert client.delete("/v1/models/m?version=3").json() == {"name": "m", "deleted": [3]}
    assert factor_of(client, "m") == 3
    refusal(client.delete("/v1/models/m?version=3"), 404, "not_found")
    assert client.delete("/v1/models/m").json()["deleted"] == [1, 2]
    assert not (folder / "m").exists()
    for method in ("GET", "DELETE"):
        refusal(client.request(method, "/v1/models/m"), 404, "not_found")


@pytest.mark.parametrize("query", ["versoin=1", "version=", "version=0", "version=1.0", "version=1&version=1"])
def test_a_slip_in_the_query_deletes_nothing(client, query):
    put(client, "m", scaler(2))
    refusal(client.delete(f"/v1/models/m?{query}"), 422, "invalid_request")
    assert factor_of(client, "m") == 2


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (b"", "invalid_request", ["not an ONNX"]),
        (b"<html>Not found</html>", "invalid_request", ["not an ONNX"]),
        (scaler(3)[:-20], "invalid_request", ["cut short"]),
        (UNSUPPORTED, "unsupported_operator", ["Det", "DFT"]),
        (external_scaler("../../../m/1/model.onnx"), "invalid_request", ["outside"]),
        (external_scaler("weights.bin"), "invalid_request", ["weights.bin"]),
    ],
    ids=["empty", "not ONNX", "cut short", "unsupported", "data outside", "data missing"],
)
def test_a_refused_upload_leaves_the_old_model_serving(client, folder, content, code, words):
    put(client, "m", scaler(2))
    before = listing(folder)
    for name in ("m", "new"):
        message = refusal(client.put(f"/v1/models/{name}", content=content), 422, code)["error"]
        assert all(word in message for word in words) and str(folder) not in message
    assert listing(folder) == before
    assert factor_of(client, "m") == 2


@pytest.mark.parametrize(
    "name", ["", "%2e%2e", "..%2fm", "a/b", ".m", "-m", "a%20b", "a%00", "a%09", "%C3%A9", "a" * 129]
)
def test_a_name_must_be_plain(client, name):
    for method in ("PUT", "GET", "DELETE"):
        response = client.request(method, f"/v1/models/{name}", content=scaler(2))
        assert "plain name" in refusal(response, 422, "invalid_request")["error"]


def test_a_form_and_a_wrong_method_are_told_the_right_way(client):
    assert (
        "-F"
        in refusal(client.put("/v1/models/m", data={"a": "b"}, files={"f": b""}), 400, "malformed_request")["error"]
    )
    assert "PUT" in refusal(client.post("/v1/models/m"), 405, "method_not_allowed")["error"]


def test_uploads_at_once_get_a_version_each_and_inferences_meanwhile_a_whole_model(client):
    put(client, "m", scaler(1))
    with ThreadPoolExecutor(8) as pool:
        uploads = {factor: pool.submit(put, client, "m", scaler(factor)) for factor in range(2, 6)}
        replies = [each.json() for each in pool.map(lambda _: infer(client, "m", x=ONES), range(20))]
    factors = {1: 1} | {upload.result()["version"]: factor for factor, upload in uploads.items()}
    assert sorted(factors) == [1, 2, 3, 4, 5]
    assert all(reply["outputs"][0]["data"][0] == factors[int(reply["model_version"])] for reply in replies)


def test_load_and_unload_follow_the_folder(client, folder, triton):
    fill(folder, {"m/1/model.onnx": external_scaler("weights.bin"), "m/1/weights.bin": np.float32(5).tobytes()})
    assert states(triton) == {"1": "UNAVAILABLE"} and not triton.is_model_ready("m")
    triton.load_model("m")
    assert states(triton) == {"1": "READY"} and factor_of(client, "m") == 5
    triton.unload_model("m")
    assert states(triton) == {"1": "UNAVAILABLE"}
    assert "unloaded" in refusal(infer(client, "m", x=ONES), 404, "not_found")["error"]
    assert "m" not in [each["name"] for each in client.post("/v2/repository/index", json={"ready": True}).json()]
    fill(folder, {"m/1/model.onnx": scaler(6)})
    triton.load_model("m")
    assert factor_of(client, "m") == 6
    for action in (triton.load_model, triton.unload_model):
        with pytest.raises(InferenceServerException, match="404"):
            action("absent")


@pytest.mark.parametrize("broken", ["m/1/model.onnx", "m/2/model.onnx", "m/config.pbtxt"])
def test_a_load_that_fails_leaves_the_old_model_serving(client, folder, triton, broken):
    put(client, "m", scaler(2))
    fill(folder, {broken: "{ broken"})
    with pytest.raises(InferenceServerException, match="422"):
        triton.load_model("m")
    assert factor_of(client, "m") == 2


def test_a_load_may_bring_its_own_files_and_config_which_are_not_kept(client, folder, triton):
    config = json.dumps({"backend": "onnxruntime", "max_batch_size": 8, "dynamic_batching": {}})
    files = {"file:3/model.onnx": external_scaler("w"), "file:3/w": np.float32(7).tobytes()}
    triton.load_model("m", config=config, files=files)
    assert factor_of(client, "m/versions/3") == 7
    assert triton.get_model_config("m")["max_batch_size"] == 8
    assert not (folder / "m").exists()
    for key in ("file:3/../../w", "file:../w", "file:3/", "file:3/model.onnx"):
        with pytest.raises(InferenceServerException, match="422"):
            triton.load_model("m", config=config, files={key: b"junk"})
    assert factor_of(client, "m") == 7


def test_a_broken_model_does_not_stop_the_others(tmp_path):
    files = {
        "a-junk/1/model.onnx": "junk",
        "b-config/1/model.onnx": scaler(2),
        "b-config/config.pbtxt": "max_batch_size: many",
        "c-empty/1/notes.txt": "",
        "d-good/1/model.onnx": scaler(2),
        "d-good/2/model.onnx": UNSUPPORTED,
        "d-good/old/model.onnx": scaler(3),
        ".hidden/1/model.onnx": scaler(2),
        "README": "",
    }
    with serving_folder(fill(tmp_path, files), "--device", "none") as server:
        index = server.client.post("/v2/repository/index").json()
        assert server.client.get("/v1/models/d-good").json()["version"] == 2
        assert "Det" in refusal(server.client.get("/v2/models/d-good/versions/2"), 404, "not_found")["error"]
        refusal(infer(server.client, "d-good/versions/1", x=ONES), 503, "no_device")
        refusal(server.client.put("/v1/models/README", content=scaler(2)), 422, "invalid_request")
    expected = [("a-junk", "not an ONNX"), ("b-config", "config.pbtxt"), ("c-empty", "model.onnx")]
    for entry, (name, words) in zip(index, [*expected, ("d-good", ""), ("d-good", "Det")], strict=True):
        assert (entry["name"], entry["state"]) == (name, "UNAVAILABLE" if words else "READY")
        assert words in entry["reason"]


def test_the_server_is_ready_only_once_it_has_tried_every_model_and_again_after_a_worker_dies(tmp_path):
    def weights_sent():
        with Path(os.environ[journal.VARIABLE]).open() as file:
            return sum(bool(job.new_residents) for _, job, _ in journal.entries(file))

    ids, before = np.array([[1, 2]]), weights_sent()
    # Reading a pipe waits for its writer, which holds the loading for as long as the test likes.
    os.mkfifo(fill(tmp_path, {"m/1/model.onnx": embedder()}) / "m/config.pbtxt")
    with serving(FENCEPOST_MODELS=tmp_path) as server:
        client = server.client
        for response in (client.get("/v2/health/ready"), client.get("/v2/models/m/ready"), infer(client, "m", ids=ids)):
            refusal(response, 503, "not_ready")
        assert client.get("/v2/health/live").status_code == 200
        (tmp_path / "m/config.pbtxt").write_text("")
        wait_for_models(client)
        assert client.get("/v2/health/ready").json()["ready"]
        assert weights_sent() == before + 1

        workers = children(server.process.pid)
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, workers)))
        # Any job finds the worker dead.
        assert client.post("/v1/ops/sum", json={"x": {"shape": [0]}, "checks": "off"}).status_code == 200
        wait_for_models(client)
        assert weights_sent() == before + 2
        np.testing.assert_array_equal(first_output(infer(client, "m", ids=ids)), TABLE[ids])
        assert weights_sent() == before + 2


def test_a_folder_that_is_a_file_stops_the_server(tmp_path):
    result = fencepost("serve", "--port", "0", "--models", str(fill(tmp_path, {"file": ""}) / "file"))
    assert result.returncode == 2 and "--models" in result.stderr


def test_the_folder_is_not_changed_while_other_files_stand_in_for_it(client, folder):
    load = "/v2/repository/models/shadowed/load"
    files = {"parameters": {"config": "{}", "file:1/model.onnx": base64.b64encode(scaler(3)).decode()}}
    put(client, "shadowed", scaler(2))
    assert client.post(load, json=files).status_code == 200
    for response in (
        client.delete("/v1/models/shadowed?version=1"),
        client.delete("/v1/models/shadowed"),
        client.put("/v1/models/shadowed", content=scaler(4)),
    ):
        assert load in refusal(response, 422, "invalid_request")["error"]
    assert listing(folder / "shadowed") == ["1/model.onnx"]
    assert client.post(load).status_code == 200
    assert client.delete("/v1/models/shadowed?version=1").status_code == 200
    assert client.post(load, json=files).status_code == 200
    response = client.put("/v1/models/shadowed", content=scaler(4))
    assert "shadowed/unload" in refusal(response, 422, "invalid_request")["error"]
    assert client.delete("/v1/models/shadowed").status_code == 200
