"""What a server's callers wait for: `python -m benchmarks.serving [--exports DIR]`.

Each model gets a new server with empty caches. Another caller sends a small warm request every few milliseconds
throughout, and its delay is its slowest request less its median before the upload. The general plan's answer is
compared with the specialised one's, which `inference.py` compares with torch's.
"""

import contextlib
import importlib.util
import io
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import onnx
import orjson
import typer

from app.settings import Settings
from benchmarks import models, networks, over_http, rows, serving_clients, watching
from benchmarks.rows import Row
from benchmarks.serving_clients import PATIENCE_S, Client, plain
from schemas.values import Array

_UPLOAD_MS, _FIRST_MS, _DELAY_MS, _SHARE = 5000, 500, 50, 0.7
_BATCH, _CALLERS, _BUSY_S, _IDLE_S, _SPECIALISED_WITHIN_S = 32, 4, 2, 0.5, 60
_TITLES = {"resnet": "ResNet-50", "bert": "BERT-base"}
_Times = list[tuple[float, float, float]]


def _inputs(metadata: Mapping[str, Any]) -> dict[str, Array]:
    """Images, or texts of 128 tokens with no padding."""
    generator, made = np.random.default_rng(0), dict[str, Array]()
    for port in metadata["inputs"]:
        shape = (_BATCH, *(128 if axis < 0 else axis for axis in port["shape"][1:]))
        if port["datatype"] == "FP32":
            made[port["name"]] = generator.standard_normal(shape, np.float32)
        else:
            made[port["name"]] = generator.integers(1, 1000 if port["name"] == "ids" else 2, shape)
    return made


def _limit(title: str, ms: float, most_ms: float, note: str) -> Row:
    return Row(title, "the target", ms / most_ms, 1, True, ms, most_ms, note)


@dataclass
class _Bench:
    server: watching.Server
    pool: ProcessPoolExecutor
    folder: Path

    def upload(self, name: str, content: bytes) -> dict[str, Any]:
        with httpx.Client(base_url=f"http://127.0.0.1:{self.server.port}", timeout=PATIENCE_S, trust_env=False) as http:
            # As a file, since httpx sends bytes in a time that grows with the square of their length.
            http.put(f"/v1/models/{name}", content=io.BytesIO(content)).raise_for_status()
            return dict(http.get(f"/v2/models/{name}").raise_for_status().json())

    @contextlib.contextmanager
    def calling(self, count: int, *request: Any, pauses: bool) -> Iterator[_Times]:
        """The callers have begun when the block starts, and their times are there when it ends."""
        until, times = self.folder / f"until-{time.monotonic_ns()}", _Times()
        (started := until.with_suffix(".started")).touch()
        caller = partial(serving_clients.repeat, until, pauses, *request)
        callers = [self.pool.submit(caller) for _ in range(count)]
        try:
            while started.stat().st_size < count and not any(each.done() for each in callers):
                time.sleep(0.01)
            yield times
        finally:
            until.touch()
        times += (each for ended in callers for each in ended.result())

    def print_log(self, since: float) -> None:
        for line in self.server.log.read_text().splitlines():
            if '"debug"' in line or '"warning"' in line:
                entry = orjson.loads(line)
                if (at := datetime.fromisoformat(entry["timestamp"]).timestamp() - since) > 0:
                    print(f"    {at:6.2f} s  {entry['event']}")

    def cold(self, title: str, content: bytes, explains: bool) -> tuple[list[Row], dict[str, Array], Array, float]:
        """Also gives the inputs, the specialised plan's answer, and its `device_ms`."""
        self.upload("relu", over_http.relu_model())
        x = np.ones(16, np.float32)
        with self.calling(1, plain, self.server.port, "relu", {"x": x}, x, pauses=True) as others:
            time.sleep(_IDLE_S)
            began = time.time()
            metadata = self.upload("model", content)
            uploaded, inputs = time.time(), _inputs(metadata)
            with plain(self.server.port, "model", inputs) as send:
                asked, (first, general), answered = time.time(), send(), time.time()
                while not orjson.loads((last := send())[0]["diagnostics"])["sites"]["proved"]:
                    if time.time() > answered + _SPECIALISED_WITHIN_S:
                        sys.exit(f"{title} got no specialised plan: {self.server.log.read_text()[-2000:]}")
                    # Its own runs would delay the other caller, as any request's do.
                    time.sleep(0.5)
                ready, device_ms = time.time(), statistics.median(send()[0]["device_ms"] for _ in range(9))
        if {first["diagnostics_status"], last[0]["diagnostics_status"]} != {"clean"}:
            sys.exit(f"Fencepost is not clean on {title}")
        models.error("Fencepost's general plan", general, last[1], 1e-3)
        usual = statistics.median(end - start for start, end, _ in others if end < began)

        def delay(during: str, since: float, until: float) -> Row:
            inside = sorted(((end - start - usual, start) for start, end, _ in others if end > since and start < until))
            note = ", ".join(f"{more * 1000:.0f} ms at {start - began:.2f} s" for more, start in inside[:-5:-1])
            return _limit(f"{title}: another caller's delay, {during}", inside[-1][0] * 1000, _DELAY_MS, note)

        if explains:
            self.print_log(began)
        parts = ", ".join(f"{key} {first[key]:.0f}" for key in ("total_ms", "build_ms", "device_ms"))
        note = f"{parts}; specialised {ready - answered:.1f} s later, with device_ms {device_ms:.1f}"
        measured = [
            _limit(f"{title}: upload, with cold caches", (uploaded - began) * 1000, _UPLOAD_MS, ""),
            _limit(f"{title}: first request at batch {_BATCH}", (answered - asked) * 1000, _FIRST_MS, note),
            delay("in the upload", began, uploaded),
            delay("in that request", asked, answered),
            delay("until specialised", answered, ready),
        ]
        return measured, inputs, last[1], device_ms

    def busy(self, title: str, client: Client, port: int, request: tuple[Any, ...], device_ms: float) -> Row:
        with self.calling(_CALLERS, client, port, "model", *request, pauses=False) as times:
            since = time.time()
            time.sleep(_BUSY_S)
            until = time.time()
        if not (inside := [each for each in times if since <= each[1] <= until]):
            return Row(title, "the device", None, note="not measured: no request ended in time")
        each_ms = (until - since) * 1000 / len(inside)
        waited = statistics.median(end - start for start, end, _ in inside) * 1000
        note = f"a caller waits {waited:.1f} ms, {statistics.median(each[2] for each in inside):.1f} in the server"
        target = _SHARE if client is serving_clients.triton_http else None
        return Row(title, "the device", device_ms / each_ms, target, ours_ms=each_ms, peer_ms=device_ms, note=note)

    def callers(self, title: str, inputs: Mapping[str, Array], expected: Array, device_ms: float) -> Iterator[Row]:
        found = re.search(r"(?i)grpc\b.*:(\d+)", self.server.log.read_text())
        assert found is not None
        for name, client, port in (
            ("Triton's client", serving_clients.triton_http, self.server.port),
            ("the same over gRPC", serving_clients.triton_grpc, int(found[1])),
            ("http.client", plain, self.server.port),
        ):
            work = f"{title}, batch {_BATCH}, four callers, {name}"
            if client is plain or importlib.util.find_spec("tritonclient"):
                yield self.busy(work, client, port, (inputs, expected), device_ms)
            else:
                yield Row(work, "the device", None, note="not measured: tritonclient is not installed")


@contextlib.contextmanager
def _cold_server(device: str | None, pool: ProcessPoolExecutor) -> Iterator[_Bench]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "models")).mkdir()
        (cache := Path(scratch, "cache")).mkdir()
        # A driver that was fetched is kept, and its builds are not.
        for each in Settings().cache_dir.glob("*"):
            if each.name not in ("drivers", "tuning"):
                (cache / each.name).symlink_to(each)
        variables = {**os.environ, "FENCEPOST_CACHE_DIR": str(cache), "FENCEPOST_LOG_FORMAT": "json"}
        flags = ["--verbose", "--grpc-port", "0", *(["--device", device] if device else [])]
        with watching.serving(folder, variables=variables, flags=flags) as server:
            yield _Bench(server, pool, Path(scratch))


def _content(name: str, exports: Path | None) -> bytes:
    if exports and (path := exports / f"{name}-float32.onnx").exists():
        return path.read_bytes()
    print(f"    There is no export of {_TITLES[name]}, so it comes from benchmarks/networks.py")
    proto: onnx.ModelProto = networks.resnet50() if name == "resnet" else networks.bert()
    return bytes(proto.SerializeToString())


def measure(
    device: str | None, exports: Path | None, is_wanted: Callable[[str], bool] = bool, explains: bool = False
) -> Iterator[Row]:
    """`exports` has the float32 models of `inference.py`. With `explains`, it prints where the server's time went."""
    with ProcessPoolExecutor(_CALLERS, multiprocessing.get_context("spawn")) as pool:
        for name, title in _TITLES.items():
            if is_wanted(f"{title}, served"):
                content = _content(name, exports)
                with _cold_server(device, pool) as bench:
                    measured, inputs, expected, device_ms = bench.cold(title, content, explains)
                    yield from measured
                    yield from bench.callers(title, inputs, expected, device_ms) if name == "resnet" else ()


def main(
    device: Annotated[str | None, typer.Option(help="As for `fencepost serve`.")] = None,
    exports: Annotated[Path | None, typer.Option(help="As for `python -m benchmarks`.")] = None,
    row: Annotated[str, typer.Option(help="Only the models that match this regular expression.")] = "",
) -> None:
    print(rows.HEADING)
    for each in measure(device, exports, lambda title: bool(re.search(row, title, re.IGNORECASE)), explains=True):
        print(each, flush=True)


if __name__ == "__main__":
    typer.run(main)
