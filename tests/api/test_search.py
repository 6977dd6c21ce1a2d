"""A search over HTTP: whole, or as lines that tell of its progress."""

import base64
import io
import json

import numpy as np
import pytest

from tests.search.test_kernels import N, X, Y, request
from tests.server import wait_until

PATH = "/v1/kernels/search"
LINES = {"Accept": "application/x-ndjson"}
FAULTY = request("y[i] = x[i + (n > 4)];")


def test_a_failures_request_runs_it(client):
    reply = client.post(PATH, json=FAULTY).json()

    (failure,) = reply["failures"]
    assert (reply["status"], reply["launches"], failure["values"], failure["rule"]) == (
        "faults",
        24,
        {"n": 5},
        "n >= 5",
    )
    assert client.post("/v1/kernels/run", json=failure["request"]).json()["diagnostics"]["findings"] == [
        failure["finding"]
    ]


def test_lines_give_the_progress_and_then_the_same_reply(client):
    response = client.post(PATH, json=FAULTY, headers=LINES)

    *earlier, last = map(json.loads, response.text.splitlines())
    assert response.headers["content-type"] == LINES["Accept"]
    assert earlier[0]["progress"].items() >= {"launches": 0, "points": 24, "values": {"n": 1}}.items()
    assert last == {"reply": client.post(PATH, json=FAULTY).json()}


def test_a_refusal_keeps_its_status_until_the_first_line_and_is_then_the_last_line(client):
    early = client.post(PATH, json=request(global_size=["m"]), headers=LINES)
    late = client.post(PATH, json=request(global_size=["8 * (3 - n)"]), headers=LINES)

    assert (early.status_code, early.json()["errors"][0]["loc"]) == (422, ["global_size", 0])
    assert (late.status_code, json.loads(late.text.splitlines()[-1])["error"]["code"]) == (200, "invalid_launch")


def test_hanging_up_stops_the_search(server):
    endless = request(last=100_000, max_launches=100_000)
    with server.client.stream("POST", PATH, json=endless, headers=LINES | {"X-Request-ID": "endless"}) as response:
        assert "progress" in next(response.iter_lines())

    wait_until(lambda: server.lines(request_id="endless"))
    assert server.client.post(PATH, json=request(last=1)).json()["status"] == "clean"


@pytest.mark.parametrize("key", ["data", "base64"])
def test_long_values_come_back_whole(client, key):
    values = np.arange(40_000, dtype=np.float32).reshape(100, 200, 2)
    given = {"data": values.tolist(), "base64": base64.b64encode(values).decode()}[key]
    x = {"name": "x", "role": "input", "shape": [100, 200, 2], key: given}

    reply = client.post(PATH, json=request("y[i] = x[i + 39998];", 3, args=[x, Y, N])).json()

    assert reply["failures"][0]["request"]["args"] == [x, Y | {"shape": [3]}, N | {"value": 3}]


def test_every_point_may_use_a_file(client):
    np.save(file := io.BytesIO(), np.zeros(4, np.float32))
    body = request(last=6, args=[{"name": "x", "role": "input", "file": "x.npy"}, Y, N])

    reply = client.post(PATH, files={"request": json.dumps(body).encode(), "x.npy": file.getvalue()}).json()

    assert reply["failures"][0]["values"] == {"n": 5}


def test_a_signature_takes_the_options_of_the_first_point(client):
    body = {"source": "kernel void k(float4 a, JOIN(int, N) b) {}", "vary": {"n": [8, 2]}}
    options = ["-DN={n}", "-DJOIN(a,b)=PASTE(a,b)", "-DPASTE(a,b)=a##b"]

    reply = client.post("/v1/kernels/signature", json=body | {"options": options}).json()

    assert [each["lanes"] for each in reply["kernels"][0]["parameters"]] == [4, 2]


def test_a_search_that_is_posted_as_a_run_is_told_where_to_go(client):
    assert PATH in client.post("/v1/kernels/run", json=request(args=[X])).json()["error"]


@pytest.mark.parametrize("step", [0, -1])
def test_a_step_must_be_positive(client, step):
    response = client.post(PATH, json=request(vary={"n": {"min": 1, "max": 5, "step": step}}))
    assert (response.status_code, response.json()["errors"][0]["loc"][-1]) == (422, "step")
