"""Shows that at ten times the usual size, a request's time and memory grow no faster than its job.

A tiny job's cost is the fixed cost, and a net figure is one without it. Run it as `python -m benchmarks.scaling`.
"""

import base64
import contextlib
import io
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import orjson
import psutil
import typer
from onnx import TensorProto, helper, numpy_helper

from benchmarks.endurance import _server
from schemas.values import Array

_GROWTH = 10
# Of net costs. Caches and the allocator's steps account for some excess. Anything quadratic gives up to 100.
_MOST_GROWTH = 2 * _GROWTH
# From half the large size to all of it, where memory that was free beforehand no longer hides any of the cost.
_MOST_DOUBLING = 2.2
# A cost below these is mostly noise, and is taken to be this much.
_LEAST_S, _LEAST_MB = 0.002, 4
_IDLE_SHARE = 0.05
# A quick job gets more turns, until they have taken this much of the processor's time.
_LEAST_TURNS_S = 20
_WIDTH = 128
_JSON_LENGTH = "Inference-Header-Content-Length"


def _answered(response: httpx.Response) -> httpx.Response:
    if response.status_code != 200:
        sys.exit(f"{response.url.path} answered {response.status_code}: {response.text[:500]}")
    return response


def _post(client: httpx.Client, path: str, body: dict[str, Any]) -> Any:
    content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    return orjson.loads(_answered(client.post(path, content=content)).content)


def _require(result: Any, expected: Any) -> None:
    if not np.array_equal(np.asarray(result, np.float32).reshape(-1), np.reshape(expected, -1)):
        sys.exit("a result is wrong")


def _random(size: int) -> Array:
    return np.random.default_rng(0).standard_normal(size, np.float32)


def _as_json(client: httpx.Client, size: int) -> None:
    x = _random(size)
    _require(_post(client, "/v1/ops/pow", {"x": {"data": x}, "exponent": 1})["outputs"]["dst"]["data"], x)


def _as_base64(client: httpx.Client, size: int) -> None:
    x = _random(size)
    body = {"x": {"shape": [size], "base64": base64.b64encode(x.data).decode()}, "exponent": 1, "returns": "base64"}
    _require(np.frombuffer(base64.b64decode(_post(client, "/v1/ops/pow", body)["outputs"]["dst"]["base64"]), "f4"), x)


def _as_npy(client: httpx.Client, size: int) -> None:
    np.save(stream := io.BytesIO(), x := _random(size))
    files = {"request": b'{"x": {"file": "x"}, "exponent": 1}', "x": stream.getvalue()}
    response = _answered(client.post("/v1/ops/pow", files=files, headers={"accept": "application/x-npz"}))
    _require(np.load(io.BytesIO(response.content))["dst"], x)


def _infer(client: httpx.Client, nodes: list[Any], weights: list[Any], x: Array, checks: str = "bounds") -> Array:
    """Uploads a model from `t0` to `y`, runs it with binary tensors, and deletes it."""
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in ("t0", "y"))
    graph = helper.make_graph(nodes, "scaled", next(ports), next(ports), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    _answered(client.put("/v1/models/scaled", content=model.SerializeToString()))
    tensor = {"name": "t0", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    parameters = {"binary_data_output": True, "checks": checks}
    text, length = orjson.dumps({"inputs": [tensor], "parameters": parameters}), _JSON_LENGTH
    response = client.post("/v2/models/scaled/infer", content=text + x.tobytes(), headers={length: str(len(text))})
    _answered(client.delete("/v1/models/scaled"))
    return np.frombuffer(_answered(response).content[int(response.headers[length]) :], np.float32)


def _as_binary(client: httpx.Client, size: int) -> None:
    x = _random(size)
    _require(_infer(client, [helper.make_node("Neg", ["t0"], ["y"])], [], x), -x)


def _source(client: httpx.Client, lines: int) -> None:
    """Five lines make a helper and its call. Its name is new each time, so that no cache has the build."""
    name, count = f"add_{secrets.token_hex(4)}", lines // 5
    helpers = "".join(
        f"float {name}{n}(global const float *x, int i, float sum) {{\n"
        f"    float term = x[AT(i + {n})];\n    return sum + term;\n}}\n"
        for n in range(count)
    )
    calls = "".join(f"    sum = {name}{n}(x, i, sum);\n" for n in range(count))
    source = (
        f"#define AT(i) ((i) % 64)\n{helpers}kernel void {name}(global const float *x, global float *y) {{\n"
        f"    int i = get_global_id(0);\n    float sum = 0;\n{calls}    y[i] = sum;\n}}\n"
    )
    args = [{"name": "x", "role": "input", "data": [1] * 64}, {"name": "y", "role": "output", "shape": [64]}]
    reply = _post(client, "/v1/kernels/run", {"source": source, "global_size": [64], "args": args})
    _require(reply["outputs"]["y"]["data"], np.full(64, count))


def _graph(client: httpx.Client, count: int, checks: str = "bounds") -> None:
    """A chain of products with the identity, forward and backward."""
    x, identity = np.round(_random(64)).reshape(8, 8), {"data": np.eye(8, dtype=np.int32)}
    nodes = [
        {"name": f"n{i}", "op": "gemm", "a": f"t{i}", "b": "w", "outputs": {"dst": f"t{i + 1}"}} for i in range(count)
    ]
    backward = {"output_grads": {f"t{count}": {"data": x}}, "wrt": ["t0", "w"]}
    body = {"tensors": {"t0": {"data": x}, "w": identity}, "nodes": nodes, "outputs": [], "backward": backward}
    _require(_post(client, "/v1/graphs/run", body | {"checks": checks})["gradients"]["t0"]["data"], x)


def _model(client: httpx.Client, count: int, checks: str = "bounds") -> None:
    """Each node has 64 KiB of weights of its own."""
    names = [*(f"t{i}" for i in range(count)), "y"]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(count)]
    weights = [numpy_helper.from_array(np.eye(_WIDTH, dtype=np.float32), f"w{i}") for i in range(count)]
    x = _random(_WIDTH).reshape(1, -1)
    _require(_infer(client, nodes, weights, x, checks), x)


@dataclass(frozen=True)
class _Job:
    send: Callable[[httpx.Client, int], None]
    unit: str
    tiny: int
    usual: int


_JOBS = {
    "json": _Job(_as_json, "floats", 1000, 2_000_000),
    "base64": _Job(_as_base64, "floats", 1000, 2_000_000),
    "npy": _Job(_as_npy, "floats", 1000, 2_000_000),
    "binary": _Job(_as_binary, "floats", 1000, 2_000_000),
    # The compiler's first 13 MB come out of what the tiny build freed, so a shorter source would seem to cost none.
    "source": _Job(_source, "lines", 5, 1000),
    "graph": _Job(_graph, "nodes", 3, 400),
    "model": _Job(_model, "nodes", 3, 300),
    "graph-full": _Job(partial(_graph, checks="full"), "nodes", 3, 400),
    "model-full": _Job(partial(_model, checks="full"), "nodes", 3, 300),
}


def _family(pid: int) -> list[psutil.Process]:
    server = psutil.Process(pid)
    return [server, *server.children(recursive=True)]


def _cpu_s(pid: int) -> float:
    """By each process's own clock, since /proc counts in steps as long as a small job. Ended children are added."""
    return float(sum(time.clock_gettime(~each.pid << 3 | 2) + sum(each.cpu_times()[2:4]) for each in _family(pid)))


def _peak_mb(pid: int) -> float:
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in _family(pid))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses if "VmHWM:" in status) / 1024


def _await_rest(pid: int) -> None:
    """New workers load their compilers unasked, which must count as a fixed cost and not as a job's."""
    before = 0.0
    while (now := _cpu_s(pid)) - before > _IDLE_SHARE:
        before = now
        time.sleep(1)


@contextlib.contextmanager
def _rested(job: _Job, device: str | None) -> Iterator[tuple[int, httpx.Client]]:
    with _server(device) as (pid, client):
        job.send(client, job.tiny)
        _await_rest(pid)
        yield pid, client


def _seconds(job: _Job, device: str | None, repeat: int) -> Array:
    """A row for each turn: one job's time, tiny, usual and large. Each turn has all three, to meet the same noise."""
    counts = {job.tiny: _GROWTH, job.usual: _GROWTH, _GROWTH * job.usual: 1}
    with _rested(job, device) as (pid, client):

        def mean_s(size: int) -> float:
            before = _cpu_s(pid)
            for _ in range(counts[size]):
                job.send(client, size)
            return (_cpu_s(pid) - before) / counts[size]

        for size in counts:
            job.send(client, size)
        turns, enough_s = list[list[float]](), _cpu_s(pid) + _LEAST_TURNS_S
        while len(turns) < repeat or _cpu_s(pid) < enough_s:
            turns.append([mean_s(size) for size in counts])
    return np.array(turns)


def _growth(turns: Array) -> tuple[float, float]:
    """Of the whole time, with its standard error."""
    _, usual, large = turns.T
    growth = large.sum() / usual.sum()
    return growth, (large - growth * usual).std(ddof=1) / np.sqrt(len(turns)) / usual.mean()


def _megabytes(job: _Job, size: int, device: str | None) -> float:
    """In a server of its own, which holds nothing of another size's job. The caches on disk must be filled."""
    with _rested(job, device) as (pid, client):
        job.send(client, job.tiny)
        fixed = _peak_mb(pid)
        job.send(client, size)
        return _peak_mb(pid) - fixed


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(_JOBS)}.")] = None,
    device: Annotated[str | None, typer.Option(help="As for `fencepost serve`.")] = None,
    repeat: Annotated[int, typer.Option(help="Each time is the mean of at least this many turns.", min=3)] = 5,
) -> None:
    if unknown := set(only or ()) - set(_JOBS):
        raise typer.BadParameter(f"there is no job named {unknown.pop()!r}")
    # On a busy machine the largest source may need longer than a server allows by default.
    os.environ.setdefault("FENCEPOST_BUILD_TIMEOUT_S", "600")
    failed = []
    titles = ("CPU s", "at 10x", "growth", "error", "net", "net MB", "at 5x", "at 10x", "growth", "from 5x")
    print(f"{'job':<11}{'usual size':>18}", *(f"{title:>8}" for title in titles))
    for name in only or _JOBS:
        job = _JOBS[name]
        turns = _seconds(job, device, repeat)
        (fixed_s, usual_s, large_s), (growth, error) = turns.mean(axis=0), _growth(turns)
        usual_mb, half_mb, large_mb = (_megabytes(job, job.usual * n, device) for n in (1, _GROWTH // 2, _GROWTH))
        slower, larger = (large_s - fixed_s) / max(usual_s - fixed_s, _LEAST_S), large_mb / max(usual_mb, _LEAST_MB)
        doubling = large_mb / max(half_mb, _LEAST_MB)
        print(
            f"{name:<11}{f'{job.usual:,} {job.unit}':>18}{usual_s:>9.3f}{large_s:>9.2f}{growth:>8.1f}x{error:>9.1f}"
            f"{slower:>8.1f}x{usual_mb:>9.0f}{half_mb:>9.0f}{large_mb:>9.0f}{larger:>8.1f}x{doubling:>8.2f}x",
            flush=True,
        )
        if growth - 2 * error > _GROWTH or max(slower, larger) > _MOST_GROWTH or doubling > _MOST_DOUBLING:
            failed.append(name)
    if failed:
        sys.exit(f"the cost grows faster than the job: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
