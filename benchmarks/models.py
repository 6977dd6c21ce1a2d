"""Whole models: their answers beside ONNX Runtime's, and their times beside tinygrad's on the same OpenCL device."""

import contextlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from app.models.model import Model
from app.service.runs import Service
from app.serving.engine import Engine
from benchmarks import networks
from schemas.diagnostics import Checks
from schemas.options import InferOptions
from schemas.values import Array

_TOLERANCE = 1e-3
_LEVELS: tuple[Checks, ...] = ("off", "bounds")


def error(who: str, result: Array, expected: Array, tolerance: float = _TOLERANCE) -> float:
    if not (found := float(np.abs(result - expected).max() / np.abs(expected).max())) <= tolerance:
        sys.exit(f"{who} is wrong: its error is {found} of the output's scale, and {tolerance} is allowed")
    return found


def images(batch: int) -> dict[str, Array]:
    return {"x": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}


@dataclass(frozen=True)
class Timing:
    # From the start of the first kernel to the end of the last.
    device_ms: float
    # From an array to an array.
    call_ms: float
    error: float


class Trial:
    """A model, in Fencepost and in ONNX Runtime."""

    def __init__(self, service: Service, proto: onnx.ModelProto, folder: Path) -> None:
        import onnxruntime

        self.service, self.proto, self.folder = service, proto, folder
        (path := folder / "model.onnx").write_bytes(proto.SerializeToString())
        self.model, self._session = Model(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def expected(self, inputs: Mapping[str, Array]) -> Array:
        return np.asarray(self._session.run(None, inputs)[0])

    def run(self, inputs: Mapping[str, Array], expected: Array, checks: Checks, repeat: int) -> Timing:
        device_ms, call_ms = [], []
        for _ in range(repeat + 1):
            started = time.perf_counter()
            outcome = Engine(self.service).infer(self.model, inputs, (), InferOptions(checks=checks))
            call_ms.append((time.perf_counter() - started) * 1000)
            device_ms.append(outcome.device_ms)
            if outcome.diagnostics.status != ("unchecked" if checks == "off" else "clean"):
                sys.exit(f"Fencepost is not clean: {outcome.diagnostics}")
        found = error("Fencepost", outcome.outputs["y"], expected)
        return Timing(statistics.median(device_ms[1:]), statistics.median(call_ms[1:]), found)

    def in_tinygrad(self, x: Array, expected: Array, repeat: int) -> Timing:
        np.save(self.folder / "x.npy", x)
        environment = {**os.environ, **self.service.devices.pick(None).info.environment, "DEV": "CL"}
        command = [sys.executable, "-m", "benchmarks.in_tinygrad", str(self.folder), str(repeat)]
        on_device, whole = map(
            float, subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
        )
        return Timing(on_device, whole, error("tinygrad", np.load(self.folder / "y.npy"), expected))


@contextlib.contextmanager
def loaded(service: Service, proto: onnx.ModelProto) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as name:
        yield (trial := Trial(service, proto, Path(name)))
        Engine(service).release(trial.model)


def _measure(
    service: Service,
    title: str,
    proto: onnx.ModelProto,
    batches: list[dict[str, Array]],
    repeat: int,
    peer: bool = False,
) -> None:
    with loaded(service, proto) as trial:
        for inputs in batches:
            print(f"\n{f'{title}, {list(next(iter(inputs.values())).shape)}':<36}device, ms  call, ms     error")
            expected = trial.expected(inputs)
            rows = {f"Fencepost, {checks}": trial.run(inputs, expected, checks, repeat) for checks in _LEVELS}
            if peer and importlib.util.find_spec("tinygrad"):
                rows["tinygrad, OpenCL"] = trial.in_tinygrad(inputs["x"], expected, repeat)
            elif peer:
                print("  tinygrad is not measured: it is not installed")
            off = rows["Fencepost, off"]
            for who, row in rows.items():
                ratios = f"{row.device_ms / off.device_ms:.2f}x, {row.call_ms / off.call_ms:.2f}x"
                print(f"  {who:<34}{row.device_ms:>10.2f}{row.call_ms:>10.2f}{row.error:>10.0e}  {ratios}", flush=True)


def measure(service: Service, on_cpu: bool, repeat: int) -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        print("\nModels are not measured: ONNX Runtime, which judges their answers, is not installed")
        return
    generator, batches = np.random.default_rng(0), [images(size) for size in ([1] if on_cpu else [1, 32])]
    _measure(service, "ResNet-50", networks.resnet50(), batches, repeat, peer=True)
    _measure(service, "MobileNetV2", networks.mobilenet_v2(), batches, repeat)
    shapes = [(1, 17)] if on_cpu else [(1, 17), (1, 128), (32, 128)]
    texts = [
        {"ids": generator.integers(30522, size=shape), "mask": (generator.random(shape) < 0.9).astype(np.int64)}
        for shape in shapes
    ]
    _measure(service, "BERT", networks.bert(), texts, repeat)
