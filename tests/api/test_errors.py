import copy
import json
import socket

import pytest

from tests.graph.nodes import arg, kernel, node
from tests.server import refusal, wait_until

GEMM = {"a": {"data": [[1]]}, "b": {"data": [[1]]}}


@pytest.mark.parametrize(
    "path", ["/nothing", "/v1/ops/gemm/nothing", "/static/nothing.js", "/static/%00", "/%ff%00", "/v2/x"]
)
def test_an_unknown_path_is_404(deviceless, path):
    refusal(deviceless.get(path), 404, "not_found")


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize("path", ["/v1/ops/gem", "/v1/ops/gem/validate"])
def test_an_unknown_op_is_404_and_names_the_nearest(deviceless, method, path):
    assert "did you mean 'gemm'?" in refusal(deviceless.request(method, path), 404, "not_found")["error"]


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [("GET", "/v1/ops/gemm", "POST"), ("PUT", "/v1/kernels/run", "POST"), ("POST", "/v1/devices", "GET")],
)
def test_a_wrong_method_is_405_and_names_the_right_one(deviceless, method, path, allowed):
    response = deviceless.request(method, path)
    refusal(response, 405, "method_not_allowed")
    assert response.headers["allow"] == allowed


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"{", "not valid JSON"),
        (b'{"alpha": NaN}', "in quotes"),
        (b'{"alpha": -Infinity}', "in quotes"),
        (b'{"alpha": 1e999}', "not valid JSON"),
        (b'{"device": "\\ud800"}', "not valid JSON"),
        (b'{"device": "\xff"}', "not valid JSON"),
        (b"\0", "not valid JSON"),
    ],
)
@pytest.mark.parametrize("path", ["/v1/ops/gemm", "/v1/ops/gemm/validate"])
def test_a_body_that_is_not_json_is_400(deviceless, path, content, words):
    assert words in refusal(deviceless.post(path, content=content), 400, "malformed_request")["error"]


def part(name, content=b"{}", more=b""):
    return b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n' % (name, more, content)


END = b"--b--\r\n"


@pytest.mark.parametrize(
    ("parameters", "content"),
    [
        ("", part(b"request") + END),
        ("; boundary=b", b""),
        ("; boundary=b", b"not a form"),
        ("; boundary=b", part(b"request")[:30]),
        ("; boundary=b", b"--b\r\nno header\r\n\r\n{}\r\n" + END),
        ("; boundary=b", b"--b\r\nContent-Type: text/plain\r\n\r\n{}\r\n" + END),
        ("; boundary=b", part(b"x", more=b'; filename="x"') + END),
        ("; boundary=b", part(b"request") * 2 + END),
        ("; boundary=b", part(b"request") + part(b"x") + END),
        ("; boundary=b; charset=utf-7", part(b"request", b"+2AA-") + END),
        ("; boundary=b; charset=utf-7", part(b"+2AA-") + END),
        ("; boundary=b; charset=undefined", part(b"request", b"{") + END),
        ("; boundary=" + "b" * 1000, part(b"request") + END),
    ],
    ids=range(13),
)
def test_a_broken_form_is_400(deviceless, parameters, content):
    headers = {"content-type": f"multipart/form-data{parameters}"}
    refusal(deviceless.post("/v1/ops/gemm", content=content, headers=headers), 400, "malformed_request")


def test_a_compressed_body_is_400(deviceless):
    response = deviceless.post("/v1/ops/gemm", json=GEMM, headers={"content-encoding": "gzip"})
    assert "gzip" in refusal(response, 400, "malformed_request")["error"]


@pytest.mark.parametrize("content_type", ["application/json", "multipart/form-data; boundary=b"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_beyond_the_limit_is_413_with_or_without_a_length(deviceless, chunked, content_type):
    content = part(b"x", b" " * 10_001, b'; filename="x"') + END
    response = deviceless.post(
        "/v1/ops/gemm",
        content=iter([content]) if chunked else content,
        headers={"content-type": content_type},
    )
    assert "FENCEPOST_MAX_BODY_BYTES" in refusal(response, 413, "limit_exceeded")["error"]


@pytest.mark.parametrize(
    ("path", "body", "setting"),
    [
        ("/v1/ops/gemm", GEMM | {"repeat": 1001}, "MAX_REPEAT"),
        ("/v1/ops/gemm", GEMM | {"timeout_s": 601}, "MAX_TIMEOUT_S"),
        ("/v1/ops/gemm", GEMM | {"a": {"shape": [2**40, 1], "fill": {"kind": "random"}}}, "MAX_TENSOR_BYTES"),
        ("/v1/kernels/run", {"source": " " * 101, "global_size": [1]}, "MAX_SOURCE_BYTES"),
    ],
)
def test_a_limit_is_413_and_names_its_setting(deviceless, path, body, setting):
    assert f"FENCEPOST_{setting}" in refusal(deviceless.post(path, json=body), 413, "limit_exceeded")["error"]


def test_a_wrong_shape_is_422_with_its_place(deviceless):
    body = GEMM | {"post_ops": [{"op": "add", "arg": {"data": [1, 2]}}]}
    error = refusal(deviceless.post("/v1/ops/gemm", json=body), 422, "post_op_widens_dst")
    assert error["errors"][0]["loc"] == ["post_ops", 0, "arg"]


def test_a_kernel_that_does_not_compile_is_422_on_its_line(client):
    body = {"source": "kernel void k() {\n    missing = 1;\n}", "global_size": [1]}
    error = refusal(client.post("/v1/kernels/run", json=body), 422, "build_failed")
    assert "missing" in error["error"]
    assert (error["errors"][0]["file"], error["errors"][0]["line"]) == ("source", 2)


def test_with_no_device_a_run_is_503_and_the_server_is_live_but_not_ready(deviceless):
    refusal(deviceless.post("/v1/ops/gemm", json=GEMM), 503, "no_device")
    refusal(deviceless.get("/v2/health/ready"), 503, "no_device")
    assert deviceless.get("/v2/health/live").status_code == 200


def test_a_full_server_is_503_until_a_client_leaves(deviceless):
    def validate():
        return deviceless.post("/v1/ops/gemm/validate", json=GEMM)

    with socket.create_connection((deviceless.base_url.host, deviceless.base_url.port)) as slow:
        head = "POST /v1/ops/gemm HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue"
        slow.sendall(f"{head}\r\n\r\n".encode())
        assert b"100 Continue" in slow.recv(100)
        response = validate()
        refusal(response, 503, "overloaded")
        assert response.headers["retry-after"].isdecimal()
        for method, path in (("PUT", "/v1/models/m"), ("GET", "/v1/models"), ("POST", "/v2/models/m/infer")):
            refusal(deviceless.request(method, path), 503, "overloaded")
    wait_until(lambda: validate().status_code == 200)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


ODD = [
    *(None, True, -1, 0, 1.5, -0.0, 1e308, 2**63, 2**64 - 1, 10**40, -(10**40)),
    *("", "\0", "NaN", "\u00a0", "é" * 5000, [], [None], [[], 1], [2**64 - 1], {}, {"": {}}, nested(300)),
]
OPTIONS = {
    "checks": "bounds",
    "returns": "summary",
    "repeat": 1,
    "ignore": [{"kind": "data_race", "buffer": "x", "line": 1, "reason": "known"}],
    "device": "",
}
RANDOM = {"dtype": "float32", "shape": [1, 1], "fill": {"kind": "random", "seed": 1, "low": 0, "high": 1}}
WHOLE_GEMM = {
    "a": RANDOM,
    "b": {"shape": [1, 1], "base64": "AAAAAA=="},
    "c": {"shape": [1], "fill": {"kind": "constant", "value": 1}},
    "alpha": 1,
    "verify": True,
    "dst_shape": [1, 1],
    "profile": "acl",
    "timeout_s": 60,
    "post_ops": [{"op": "activation", "function": "elu", "a": 1}, {"op": "add", "arg": {"data": [1]}}],
}
WHOLE_GATHER = {"x": RANDOM, "indices": {"data": [0]}, "axis": 0, "verify": True, **OPTIONS}
WHOLE_KERNEL = {
    "source": "typedef struct { int i; } S; kernel void k(global float *x, local int *t, int2 n, S s) {}",
    "kernel": "k",
    "options": ["-DA"],
    "headers": {"a.h": ""},
    "global_size": [1],
    "local_size": [1],
    "global_offset": [0],
    "args": [
        {"name": "x", "role": "inout", "data": [1]},
        {"name": "t", "local_bytes": 4},
        {"name": "n", "dtype": "int32", "value": [1, 2]},
        {"name": "s", "base64": "AAAA\u00a0AA=="},
    ],
}
WINDOW = {"stride": [1, 2], "dilation": 1, "padding": [1, 1, 0, 0], "layout": "nchw"}
BLOCKS = {"lhs_info": {"m0": 2, "k0": 2, "v0": 1}, "rhs_info": {"n0": 2, "k0": 2, "h0": 1, "transpose": True}}
WHOLE_GRAPH = {
    "tensors": {"x": {"shape": [1, 2, 3, 3]}, "w": {"shape": [2, 2, 2, 2]}, "v": {"shape": [2]}},
    "nodes": [
        node("conv2d", "a", x="x", weights="w", bias="v", groups=1, **WINDOW),
        node("depthwise_conv2d", "b", x="a", weights={"shape": [2, 1, 1]}, depth_multiplier=1),
        node("batch_norm", "c", x="b", gamma="v", beta="v", mean="v", var="v", axis=1, training=True),
        node("gemm", "d", a="c", b="w", depth_output_gemm3d=3, **BLOCKS),
        node("sum", "y", x="d", axes=[0, 1, 2, 3]),
        node("weight_swizzle", "s", weights="w", factor=3),
        kernel("k", "", 1, arg("p", "s", "inout", view={"shape": [2]}), in_place=True),
    ],
    "outputs": ["y"],
    "backward": {"output_grads": {"y": {"shape": [2]}}, "wrt": ["x", "w", "v"]},
}


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replaced(value, path, odd):
    if not path:
        return odd
    changed = copy.copy(value)
    changed[path[0]] = replaced(value[path[0]], path[1:], odd)
    return changed


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/ops/gather/validate", WHOLE_GATHER),
        ("/v1/ops/gemm", WHOLE_GEMM),
        ("/v1/ops/gather", WHOLE_GATHER),
        ("/v1/kernels/run", WHOLE_KERNEL),
        ("/v1/graphs/validate", WHOLE_GRAPH),
    ],
)
def test_no_odd_value_in_any_place_is_a_server_error(client, path, body):
    assert client.post(path, json=body).status_code == 200
    failures = []
    for place in places(body):
        for odd in ODD:
            response = client.post(path, content=json.dumps(replaced(body, place, odd)))
            if response.status_code == 200:
                continue
            code = response.json()["code"]
            if code in ("internal_error", "kernel_crashed") or "crashed" in response.text:
                failures.append((place, repr(odd)[:30], response.text[:200]))
            refusal(response, response.status_code, code)
    assert failures == []
