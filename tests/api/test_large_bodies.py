"""An inference's large body, which is read from the socket straight into shared memory."""

import json
import socket

import numpy as np
import pytest

from tests.models.building import model, node
from tests.server import serving

SIZE = 2**19 + 1


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        negate = model([node("Neg", "x", "y")], {"x": ("float32", ["n"])})
        running.client.put("/v1/models/negate", content=negate.SerializeToString()).raise_for_status()
        yield running


def request(seed, headers=""):
    """Its head, its body and the answer's bytes."""
    x = np.random.default_rng(seed).standard_normal(SIZE, np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": [SIZE], "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    lengths = f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(text) + x.nbytes}\r\n"
    head = f"POST /v2/models/negate/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}{headers}\r\n"
    return head.encode(), text + x.tobytes(), (-x).tobytes()


def reply(stream):
    status, *lines = iter(stream.readline, b"\r\n")
    headers = dict(line.lower().split(b": ", 1) for line in lines)
    return int(status.split()[1]), stream.read(int(headers.get(b"content-length", 0)))


def assert_answers(stream, expected):
    status, content = reply(stream)
    assert status == 200 and content.endswith(expected)


def test_a_connection_goes_on_after_large_bodies_even_if_the_next_request_follows_at_once(server):
    with server.connect() as caller, caller.makefile("rb") as stream:
        for seed in range(3):
            head, body, expected = request(seed)
            caller.sendall(head + body + b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert_answers(stream, expected)
            assert reply(stream)[0] == 200


@pytest.mark.parametrize("header", ["Expect: 100-continue\r\n", "Connection: close\r\n"])
def test_a_large_body_may_wait_to_be_asked_for_or_be_the_last(server, header):
    head, body, expected = request(3, header)
    with server.connect(head) as caller, caller.makefile("rb") as stream:
        assert "Expect" not in header or reply(stream)[0] == 100
        caller.sendall(body)
        assert_answers(stream, expected)


def test_a_caller_who_leaves_in_the_middle_frees_its_slot_and_harms_no_other(server):
    (head, body, _), (other_head, other_body, expected) = request(4), request(5)
    with server.connect(head + body[:-1]) as leaving, server.connect(other_head + other_body[:-9]) as staying:
        server.wait_for("requests_admitted", 2)
        leaving.shutdown(socket.SHUT_RDWR)
        server.wait_for("requests_admitted", 1)
        staying.sendall(other_body[-9:])
        with staying.makefile("rb") as stream:
            assert_answers(stream, expected)
    server.wait_for("memory_held_bytes", 0, by="requests")
    assert not server.lines(level="error")
