"""What the host adds to a run over HTTP, beside FastAPI routes that do nothing: `python -m benchmarks.over_http`.

The two servers take turns, with one client and one body, and each counts at its best turn, since a CPU is seldom
idle. A turn is one large request, or the median of several small ones.
"""

import contextlib
import io
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np
import orjson
import psutil
from onnx import TensorProto, helper

from benchmarks import rows, watching
from benchmarks.rows import Row
from schemas.values import Array

_PAYLOAD_BYTES = 2**26
# Large enough to take the same builds, which are then no part of the peak.
_WARMING_BYTES = 2**21
# By the peer: how many turns, and how many requests in each.
_TURNS = {"empty": (100, 21), "echo": (9, 1)}
_PATIENCE_S = 600
_OWN_MEMORY = re.compile(r"^Pss_(?:Anon|Shmem): +(\d+) kB", re.MULTILINE)


@dataclass(frozen=True)
class _Exchange:
    title: str
    path: str
    body: bytes
    headers: dict[str, str]
    expected: Array
    # The status and the values in a reply.
    read: Callable[[bytes], tuple[str, Array]]

    def check(self, reply: bytes) -> None:
        status, values = self.read(reply)
        if status != "clean" or not np.allclose(values, self.expected, rtol=0, atol=1e-5):
            sys.exit(f"Fencepost is wrong on {self.title}; its status is {status}")


_Post = Callable[[str, _Exchange], bytes]


def _gemm() -> _Exchange:
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 16, 16)).astype(np.float32)
    body = orjson.dumps({"a": {"data": a}, "b": {"data": b}, "checks": "bounds"}, option=orjson.OPT_SERIALIZE_NUMPY)

    def read(reply: bytes) -> tuple[str, Array]:
        parsed = orjson.loads(reply)
        return parsed["diagnostics"]["status"], np.reshape(parsed["outputs"]["dst"]["data"], (16, 16))

    return _Exchange("16x16 GEMM", "/v1/ops/gemm", body, {"Content-Type": "application/json"}, a @ b, read)


def relu_model() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def _through_model(x: Array) -> _Exchange:
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    head = orjson.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})

    def read(reply: bytes) -> tuple[str, Array]:
        status = orjson.loads(reply[: -x.nbytes])["parameters"]["diagnostics_status"]
        return status, np.frombuffer(reply[-x.nbytes :], x.dtype)

    headers = {"Inference-Header-Content-Length": str(len(head))}
    return _Exchange("a Relu model", "/v2/models/relu/infer", head + x.tobytes(), headers, x.clip(0), read)


def _through_op(x: Array) -> _Exchange:
    np.save(file := io.BytesIO(), x)
    parts = {"request": orjson.dumps({"x": {"file": "x"}, "function": "relu"}), "x": file.getvalue()}
    form = httpx.Request("POST", "/", files=parts)

    def read(reply: bytes) -> tuple[str, Array]:
        with np.load(io.BytesIO(reply)) as archive:
            return orjson.loads(archive["reply.json"])["diagnostics"]["status"], archive["dst"]

    headers = {"Content-Type": form.headers["Content-Type"], "Accept": "application/x-npz"}
    return _Exchange("an op, .npy to .npz", "/v1/ops/activation", form.read(), headers, x.clip(0), read)


@contextlib.contextmanager
def _httpx(port: int) -> Iterator[_Post]:
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE_S, trust_env=False) as client:
        yield lambda path, sent: client.post(path, content=sent.body, headers=sent.headers).raise_for_status().content


@contextlib.contextmanager
def _http_client(port: int) -> Iterator[_Post]:
    def post(path: str, sent: _Exchange) -> bytes:
        connection.request("POST", path, sent.body, sent.headers)
        reply = (response := connection.getresponse()).read()
        if response.status != 200:
            sys.exit(f"{path} answered {response.status}: {reply[:500]!r}")
        return reply

    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_S)) as connection:
        yield post


_CLIENTS = {"httpx": _httpx, "http.client": _http_client}


@contextlib.contextmanager
def _peer() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "benchmarks.echo", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], start_new_session=True) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


def _times_ms(post: Callable[[], bytes], count: int) -> Iterator[float]:
    for _ in range(count):
        started = time.perf_counter()
        post()
        yield (time.perf_counter() - started) * 1000


def _race(client: str, ports: tuple[int, int], exchange: _Exchange, peer: str) -> tuple[float, float]:
    ours, theirs, (turns, count) = list[float](), list[float](), _TURNS[peer]
    with _CLIENTS[client](ports[0]) as to_ours, _CLIENTS[client](ports[1]) as to_peer:
        exchange.check(to_ours(exchange.path, exchange))
        for _ in range(turns):
            ours.append(statistics.median(_times_ms(partial(to_ours, exchange.path, exchange), count)))
            theirs.append(statistics.median(_times_ms(partial(to_peer, f"/{peer}", exchange), count)))
        exchange.check(to_ours(exchange.path, exchange))
    return min(ours), min(theirs)


def _memory_bytes(processes: list[psutil.Process]) -> int:
    """A page that several of them share is divided among them. Files' pages are left out."""
    texts = (Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in processes)
    return 1024 * sum(int(size) for text in texts for size in _OWN_MEMORY.findall(text))


def _peak_bytes(processes: list[psutil.Process], post: _Post, exchange: _Exchange) -> int:
    """It is sampled without pause during several requests, the first of this size among them."""
    with ThreadPoolExecutor(1) as thread:
        posting, peak = thread.submit(list, _times_ms(partial(post, exchange.path, exchange), 5)), 0
        while not posting.done():
            peak = max(peak, _memory_bytes(processes))
        posting.result()
    return peak


def _timed(title: str, ports: tuple[int, int], exchange: _Exchange, peer: str) -> Iterator[Row]:
    for client in _CLIENTS:
        ours, theirs = _race(client, ports, exchange, peer)
        yield Row(f"{title}, {client}", f"{peer} route", ours / theirs, None, True, ours, theirs)


def _weighed(server: watching.Server, x: Array) -> Iterator[Row]:
    makers, processes = (_through_model, _through_op), [server.process, *server.workers()]
    with _httpx(server.port) as post:
        for exchange in (make(x[: _WARMING_BYTES // x.itemsize]) for make in makers):
            exchange.check(post(exchange.path, exchange))
        idle = _memory_bytes(processes)
        for exchange in (make(x) for make in makers):
            above = _peak_bytes(processes, post, exchange) - idle
            note = f"{above / 2**20:.0f} MiB above idle"
            yield Row(f"64 MB through {exchange.title}, memory", "payload", above / x.nbytes, 4, True, note=note)


def measure() -> Iterator[Row]:
    """On a CPU device."""
    x = np.random.default_rng(0).standard_normal(_PAYLOAD_BYTES // 4, np.float32)
    with tempfile.TemporaryDirectory() as folder, _peer() as peer, watching.serving(Path(folder)) as server:
        ports, address = (server.port, peer), f"http://127.0.0.1:{server.port}/v1/models/relu"
        yield from _timed("A warm 16x16 GEMM over HTTP, checked", ports, _gemm(), "empty")
        httpx.put(address, content=relu_model(), timeout=_PATIENCE_S, trust_env=False).raise_for_status()
        yield from _weighed(server, x)
        for exchange in (make(x) for make in (_through_model, _through_op)):
            yield from _timed(f"64 MB through {exchange.title}", ports, exchange, "echo")


if __name__ == "__main__":
    print(rows.HEADING)
    for row in measure():
        print(row, flush=True)
