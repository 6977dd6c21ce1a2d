import base64
import io
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.server import refusal

SPECIAL = [1.5, "NaN", "Infinity", -3.5, "-Infinity"]
OVERRUN = {
    "source": "kernel void k(global int *y) {\n    y[get_global_id(0)] += 1;\n}",
    "global_size": [5],
    "checks": "bounds",
    "args": [{"name": "y", "role": "inout", "dtype": "int32", "data": [10, 20, 30]}],
}


def post(client, path, body, **rest):
    response = client.post(path, json=body, **rest)
    assert response.status_code == 200, response.text
    return response


def echo(client, x, indices=None, **options):
    """Has the server give `x` back."""
    indices = list(range(len(x["data"]))) if indices is None else indices
    reply = post(client, "/v1/ops/gather", {"x": x, "indices": {"data": indices}, **options}).json()
    return reply["outputs"]["dst"]


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_a_reply_has_outputs_diagnostics_timing_and_device(client):
    body = '{"a": {"data": [[1, 2], [3, 4]]}, "b": {"data": [[5], [6]]}}'
    as_curl_sends_it = {"content-type": "application/x-www-form-urlencoded"}
    reply = client.post("/v1/ops/gemm", content=body, headers=as_curl_sends_it).json()
    assert reply["outputs"] == {"dst": {"dtype": "float32", "shape": [2, 1], "data": [17, 39]}}
    assert set(reply["diagnostics"].pop("sites")) == {"proved", "checked", "lifted"}
    assert reply["diagnostics"] == {
        "status": "clean",
        "checks": "bounds",
        "findings": [],
        "not_checked": [],
        "buffers": [],
    }
    assert set(reply["timing"]) == {"kernel_ms", "device_ms", "build_ms", "total_ms"}
    assert set(reply["device"]) == {"name", "type"}


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("float16", SPECIAL),
        ("float32", SPECIAL),
        ("float64", [*SPECIAL, 0.1, 5e-324]),
        ("uint64", [2**64 - 1, 0]),
        ("int64", [-(2**63)]),
        ("int8", [-128, 127]),
        ("bool", [True, False]),
    ],
)
def test_data_comes_back_as_it_was_sent(client, dtype, data):
    assert echo(client, {"dtype": dtype, "data": data}) == {
        "dtype": dtype,
        "shape": [len(data)],
        "data": data,
    }


def test_any_byte_but_zero_is_a_true_bool(client):
    body = OVERRUN | {
        "source": "kernel void k(global uchar *y) { y[get_global_id(0)] = get_global_id(0); }",
        "args": [{"name": "y", "role": "output", "dtype": "bool", "shape": [5]}],
    }
    assert post(client, "/v1/kernels/run", body).json()["outputs"]["y"]["data"] == [False] + [True] * 4


def test_base64_is_little_endian_bytes(client):
    dst = echo(client, {"dtype": "uint16", "data": [1, 515]}, returns="base64")
    assert dst == {"dtype": "uint16", "shape": [2], "base64": base64.b64encode(b"\1\0\3\2").decode()}


@pytest.mark.parametrize(
    ("dtype", "data", "summary"),
    [
        ("float16", SPECIAL, {"min": -3.5, "max": 1.5, "mean": -1, "non_finite": 3}),
        ("float32", ["NaN"], {"non_finite": 1}),
        ("float64", [1e308, 1e308], {"min": 1e308, "max": 1e308, "mean": 1e308, "non_finite": 0}),
        ("uint64", [2**64 - 1], {"min": 2**64 - 1, "max": 2**64 - 1, "mean": 2.0**64, "non_finite": 0}),
        ("bool", [True, False], {"min": 0, "max": 1, "mean": 0.5, "non_finite": 0}),
    ],
)
def test_a_summary_is_over_the_finite_values(client, dtype, data, summary):
    dst = echo(client, {"dtype": dtype, "data": data}, returns="summary")
    assert dst == {"dtype": dtype, "shape": [len(data)], "summary": summary}


def test_the_mean_of_the_largest_doubles_is_finite(client):
    largest = math.nextafter(math.inf, 0)
    dst = echo(client, {"dtype": "float64", "data": [largest] * 3}, returns="summary")
    assert dst["summary"]["mean"] == largest


@pytest.mark.parametrize(
    ("returns", "scalar", "empty"),
    [
        ("data", [2], []),
        ("base64", "AAAAQA==", ""),
        ("summary", {"min": 2, "max": 2, "mean": 2, "non_finite": 0}, {"non_finite": 0}),
    ],
)
def test_scalar_and_empty_outputs_take_every_form(client, returns, scalar, empty):
    x = {"data": [1, 2]}
    assert echo(client, x, 1, returns=returns) == {"dtype": "float32", "shape": [], returns: scalar}
    assert echo(client, x, [[], []], returns=returns) == {"dtype": "float32", "shape": [2, 0], returns: empty}


@pytest.mark.parametrize("indices", [[[2, 0], [1, 1]], 1, []])
def test_an_npz_holds_the_arrays_and_the_reply(client, indices):
    body = {"x": {"data": [5, 6, 7]}, "indices": {"data": indices}}
    response = post(client, "/v1/ops/gather", body, headers={"accept": "application/x-npz"})
    archive = np.load(io.BytesIO(response.content))
    assert response.headers["content-type"] == "application/x-npz"
    np.testing.assert_array_equal(archive["dst"], np.float32([5, 6, 7])[indices], strict=True)
    reply = json.loads(archive["reply.json"])
    assert (reply["diagnostics"]["status"], reply["outputs"]["dst"]["file"]) == ("clean", "dst.npy")


@pytest.mark.parametrize("filename", [None, "request.json"])
def test_a_form_carries_tensors_as_npy_files(client, filename):
    x, indices = np.arange(600_000, dtype=np.float32), np.array([599_999, 3])
    request = json.dumps({"x": {"file": "table"}, "indices": {"file": "rows"}})
    files = {"request": (filename, request), "table": npy(x), "rows": npy(indices)}
    assert client.post("/v1/ops/gather", files=files).json()["outputs"]["dst"]["data"] == [599_999, 3]


def test_a_callers_buffer_may_be_a_file(client):
    request = json.dumps(OVERRUN | {"args": [{"name": "y", "role": "inout", "file": "y"}]})
    files = {"request": (None, request), "y": npy(np.arange(5, dtype=np.int32))}
    assert client.post("/v1/kernels/run", files=files).json()["outputs"]["y"]["data"] == [1, 2, 3, 4, 5]


def test_a_missing_part_names_the_nearest(client):
    request = json.dumps({"x": {"file": "tabel"}, "indices": {"data": [0]}})
    response = client.post("/v1/ops/gather", files={"request": (None, request), "table": npy(np.ones(1))})
    assert "did you mean 'table'?" in refusal(response, 422, "invalid_request")["error"]


def test_repeats_give_the_results_and_counts_of_one_run(client):
    once, often = (post(client, "/v1/kernels/run", OVERRUN | {"repeat": n}).json() for n in (1, 4))
    assert once["outputs"]["y"]["data"] == often["outputs"]["y"]["data"] == [11, 21, 31]
    assert once["diagnostics"] == often["diagnostics"]
    assert once["diagnostics"]["status"] == "faults"
    assert {finding["count"] for finding in once["diagnostics"]["findings"]} == {2}


def test_an_ignored_finding_is_still_listed_and_waives_the_run(client):
    kinds = ("out_of_bounds_read", "out_of_bounds_write")
    ignore = [{"kind": kind, "buffer": "y", "line": 2, "reason": "padded"} for kind in kinds]
    diagnostics = post(client, "/v1/kernels/run", OVERRUN | {"ignore": ignore}).json()["diagnostics"]
    assert diagnostics["status"] == "waived"
    assert {(f["severity"], f["reason"]) for f in diagnostics["findings"]} == {("ignored", "padded")}


def test_a_request_may_name_its_device(client):
    (device,) = (device for device in client.get("/v1/devices").json() if device["default"])
    assert "environment" not in device
    body = {"x": {"data": [1]}, "indices": {"data": [0]}}
    for selector in (str(device["id"]), device["type"], device["name"].upper()):
        reply = post(client, "/v1/ops/gather", body | {"device": selector}).json()
        assert reply["device"] == {"name": device["name"], "type": device["type"]}
    response = client.post("/v1/ops/gather", json=body | {"device": "abacus"})
    assert device["name"] in refusal(response, 503, "no_device")["error"]


def test_a_kernel_past_its_timeout_is_422(client, cpu_only):
    source = "kernel void k(volatile global int *y) { while (y[0]) {} }"
    response = client.post("/v1/kernels/run", json=OVERRUN | {"source": source, "timeout_s": 0.5})
    assert "0.5 s" in refusal(response, 422, "kernel_timeout")["error"]


def test_requests_at_the_same_time_each_get_their_own_answer(client):
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: echo(client, {"data": [n]})["data"], range(32)))
    assert answers == [[n] for n in range(32)]


def test_validate_needs_neither_values_nor_a_device(deviceless):
    body = {"a": {"shape": [7, 2, 3]}, "b": {"shape": [3, 4]}}
    verdict = post(deviceless, "/v1/ops/gemm/validate", body).json()
    assert (verdict["valid"], verdict["findings"]) == (True, [])
    assert verdict["outputs"] == {"dst": {"dtype": "float32", "shape": [7, 2, 4]}}


@pytest.mark.parametrize(
    ("a", "status", "code"),
    [
        ({"shape": [2, 5]}, 422, "shape_mismatch"),
        ({"shape": [2, 3], "data": [1]}, 422, "shape_mismatch"),
        ({"data": [[1e39, 0, 0]]}, 422, "invalid_request"),
        ({"shape": [2**40, 2**40, 3]}, 413, "limit_exceeded"),
    ],
)
def test_validate_answers_200_with_the_errors_that_a_run_is_refused_for(deviceless, a, status, code):
    body = {"a": a, "b": {"shape": [3, 4]}}
    verdict = post(deviceless, "/v1/ops/gemm/validate", body).json()
    assert not verdict["valid"]
    assert verdict["errors"] == refusal(deviceless.post("/v1/ops/gemm", json=body), status, code)["errors"]


def test_validate_refuses_a_body_of_the_wrong_form(deviceless):
    refusal(deviceless.post("/v1/ops/gemm/validate", json={"a": 1}), 422, "invalid_request")
