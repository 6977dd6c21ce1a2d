"""Triton's statistics, classification and model_warmup, over HTTP."""

import codecs
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

from tests.api.samples import echo, embedder, factor_of, fill, infer, put, scaler, tensor, triton_client, triton_inputs
from tests.server import refusal, wait_until

ONES = np.ones((1, 2), np.float32)
LABELLED = 'max_batch_size: 8 output { name: "float32_out" label_filename: "labels.txt" }'
_names = (f"extended-{number}" for number in itertools.count())


@pytest.fixture
def name(client):
    yield (name := next(_names))
    client.delete(f"/v1/models/{name}")


@pytest.fixture
def classes(client, name):
    def classes(values, count):
        outputs = [{"name": f"{values.dtype}_out", "parameters": {"classification": count}}]
        body = {"inputs": [tensor(str(values.dtype), values)], "outputs": outputs}
        return client.post(f"/v2/models/{name}/infer", json=body)

    return classes


def test_statistics_count_each_versions_requests_rows_and_runs(client, folder, name):
    fill(folder / name, {"config.pbtxt": "max_batch_size: 8"})
    for _ in range(2):
        put(client, name, embedder())
    before = time.time() * 1000
    for ids, status in (([[1], [2], [3]], 200), ([[1]], 200), ([[4]], 200), ([[10]], 422), ([1], 422)):
        assert infer(client, name, ids=np.int64(ids)).status_code == status
    unused, used = triton_client(client).get_inference_statistics(name)["model_stats"]
    assert (unused["version"], unused["inference_count"], unused["last_inference"]) == ("1", 0, 0)
    assert (used["name"], used["version"], used["inference_count"], used["execution_count"]) == (name, "2", 5, 3)
    assert before - 1 <= used["last_inference"] <= time.time() * 1000
    durations = used["inference_stats"]
    assert [durations[each]["count"] for each in ("success", "fail", "queue", "compute_infer")] == [3, 2, 3, 3]
    assert 0 < durations["compute_infer"]["ns"] < durations["success"]["ns"]
    assert [(each["batch_size"], each["compute_infer"]["count"]) for each in used["batch_stats"]] == [(1, 2), (3, 1)]
    assert triton_client(client).get_inference_statistics(name, "2")["model_stats"] == [used]
    assert used in triton_client(client).get_inference_statistics()["model_stats"]
    refusal(client.get(f"/v2/models/{name}/versions/3/stats"), 404, "not_found")
    refusal(client.get("/v2/models/absent/stats"), 404, "not_found")


def test_a_batch_is_one_run(client, folder, name):
    config = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    fill(folder / name, {"config.pbtxt": config})
    put(client, name, scaler(2))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: factor_of(client, name), range(3))) == [2, 2, 2]
    (totals,) = client.get(f"/v2/models/{name}/stats").json()["model_stats"]
    assert (totals["inference_count"], totals["execution_count"]) == (3, 1)
    assert [(each["batch_size"], each["compute_infer"]["count"]) for each in totals["batch_stats"]] == [(3, 1)]
    assert totals["inference_stats"]["queue"]["ns"] > 0


def test_a_model_named_stats_keeps_its_metadata(client):
    put(client, "stats", scaler(2))
    reply = client.get("/v2/models/stats").json()
    client.delete("/v1/models/stats")
    assert reply["inputs"][0]["name"] == "x"
    assert "stats" in [each["name"] for each in reply["model_stats"]]


def test_the_log_and_the_metrics_name_only_models_that_exist(server, client, name):
    put(client, name, embedder())
    for ids in (1, 2, 10):
        infer(client, name, ids=np.int64([[ids]]))
    infer(client, "made-up", ids=np.int64([[1]]))
    client.delete("/v1/models/made-up")
    labels = {"model": name, "version": "1"}
    assert server.metric("model_requests_total", outcome="ok", **labels) == 2
    assert server.metric("model_requests_total", outcome="index_out_of_range", **labels) == 1
    assert server.metric("model_request_duration_seconds_count", **labels) == 3
    client.delete(f"/v1/models/{name}")
    wait_until(lambda: server.lines(method="DELETE", model=name))
    assert [line["status"] for line in server.lines(model=name, version=1)] == [200, 200, 200, 422]
    assert "made-up" not in server.log.read_text()
    assert all(each not in client.get("/metrics").text for each in (f'"{name}"', "made-up"))


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_each_rows_classes_with_their_labels(client, folder, name, binary):
    fill(folder / name, {"config.pbtxt": LABELLED, "labels.txt": "cat\ndog\ncafé: au lait\n"})
    assert "skipped_settings" not in put(client, name, echo(["float32"]))
    inputs = triton_inputs(float32=np.float32([[1, 5, 10.5, 4], [np.nan, -1, -1, 0.25]]))
    outputs = [triton.InferRequestedOutput("float32_out", binary, class_count=2)]
    found = triton_client(client).infer(name, inputs, outputs=outputs).as_numpy("float32_out")
    assert [[each.decode() if binary else each for each in row] for row in found] == [
        ["10.500000:2:café: au lait", "5.000000:1:dog"],
        ["0.250000:3", "-1.000000:1:dog"],
    ]
    assert client.get(f"/v2/models/{name}/config").json()["output"][0]["label_filename"] == "labels.txt"


@pytest.mark.parametrize(
    ("shape", "values", "expected"),
    [
        ((1, 3), np.uint8([[0, 255, 7]]), ["255:1", "7:2", "0:0"]),
        (("n", 2), np.int64([[-(2**63), 2**63 - 1]]), [[f"{2**63 - 1}:1", f"{-(2**63)}:0"]]),
        (("n",), np.array([False, True]), ["1:1", "0:0"]),
        (("n", 2), np.zeros((0, 2), np.float32), np.zeros((0, 2))),
    ],
)
def test_without_a_configuration_a_dynamic_first_axis_is_the_batch(client, name, classes, shape, values, expected):
    put(client, name, echo([str(values.dtype)], shape))
    (output,) = classes(values, 5).json()["outputs"]
    assert (output["datatype"], tuple(output["shape"])) == ("BYTES", np.shape(expected))
    assert output["data"] == np.ravel(expected).tolist()


def test_labels_follow_their_file_however_it_was_saved(client, folder, name, classes):
    fill(folder / name, {"config.pbtxt": LABELLED})
    (skipped,) = put(client, name, echo(["float32"]))["skipped_settings"]
    assert "'labels.txt' is not a file" in skipped
    assert "'labels.txt' is not a file" in refusal(classes(ONES, 2), 422, "invalid_request")["error"]
    text = "thé\r\ncafé"
    for saved in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16"), text.encode("cp1252")):
        fill(folder / name, {"labels.txt": saved})
        assert classes(ONES, 2).json()["outputs"][0]["data"] == ["1.000000:0:thé", "1.000000:1:café"]


def test_labels_come_only_from_the_models_folder(client, folder, name, classes):
    fill(folder, {f"{name}/config.pbtxt": LABELLED.replace("labels.txt", f"../.{name}.txt"), f".{name}.txt": "private"})
    put(client, name, echo(["float32"]))
    assert "outside" in refusal(classes(ONES, 1), 422, "invalid_request")["error"]


def sample(settings, rows=2):
    return f'model_warmup {{ name: "s" batch_size: {rows} inputs {{ key: "ids" value {{ {settings} }} }} }}'


def test_good_samples_pass_and_are_not_counted_as_requests(server, client, folder, name):
    config = "max_batch_size: 4 " + sample('data_type: TYPE_INT64 dims: [2] input_data_file: "ids"')
    fill(folder / name, {"config.pbtxt": config + sample("dims: [3] random_data: true"), "warmup/ids": bytes(16)})
    runs = server.metric("runs_total")
    assert "skipped_settings" not in put(client, name, embedder())
    assert client.get(f"/v2/models/{name}/stats").json()["model_stats"][0]["execution_count"] == 0
    assert server.metric("runs_total") == runs


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (sample('dims: [2] input_data_file: "bad"'), "77"),
        (sample('dims: [3] input_data_file: "bad"'), "takes 24 bytes, but its file has 16"),
        (sample('dims: [2] input_data_file: "absent"'), "'warmup/absent' is not a file"),
        (sample('dims: [2] input_data_file: "../../other"'), "outside"),
        (sample("dims: [-1] zero_data: true"), "needs a length"),
        (sample("dims: [2]"), "needs zero_data"),
        (sample("data_type: TYPE_FP32 dims: [2] zero_data: true"), "int64"),
        (sample("dims: [4000000000000] zero_data: true"), "max_tensor_bytes"),
        (sample("data_type: TYPE_LONG"), "cannot be read"),
        (sample("dims: [2] zero_data: true").replace("ids", "idz"), "did you mean 'ids'"),
    ],
)
def test_a_sample_that_fails_is_named_and_the_model_serves(client, folder, name, config, words):
    fill(folder / name, {"config.pbtxt": config, "warmup/bad": np.int64([1, 77]).tobytes()})
    (skipped,) = put(client, name, embedder())["skipped_settings"]
    assert skipped.startswith("model_warmup")
    assert words in skipped
    assert infer(client, name, ids=np.int64([[1]])).status_code == 200
