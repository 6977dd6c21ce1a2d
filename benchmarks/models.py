"""Whole models: their answers beside ONNX Runtime's, and their times beside tinygrad's on the same OpenCL device."""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from app.models.model import Model
from app.service.runs import Service
from benchmarks import networks
from schemas.diagnostics import Checks
from schemas.inference import InferOptions
from schemas.values import Array

_TOLERANCE = 1e-3
_LEVELS: tuple[Checks, ...] = ("off", "bounds")


def _error(who: str, result: Array, expected: Array) -> float:
    if not (error := float(np.abs(result - expected).max() / np.abs(expected).max())) <= _TOLERANCE:
        sys.exit(f"{who} is wrong: its error is {error} of the output's scale, and {_TOLERANCE} is allowed")
    return error


def _fencepost(
    service: Service, model: Model, inputs: Mapping[str, Array], checks: Checks, repeat: int
) -> tuple[Array, float, float]:
    """Its result, the time of its kernels, and that of a whole call, from an array to an array."""
    kernel_ms, call_ms = [], []
    for _ in range(repeat + 1):
        started = time.perf_counter()
        outcome = service.engine.infer(model, inputs, (), InferOptions(checks=checks))
        call_ms.append((time.perf_counter() - started) * 1000)
        kernel_ms.append(outcome.kernel_ms)
        if outcome.diagnostics.status != ("unchecked" if checks == "off" else "clean"):
            sys.exit(f"Fencepost is not clean: {outcome.diagnostics}")
    return outcome.outputs["y"], statistics.median(kernel_ms[1:]), statistics.median(call_ms[1:])


def _tinygrad(service: Service, folder: Path, x: Array, repeat: int) -> tuple[Array, float, float] | None:
    if importlib.util.find_spec("tinygrad") is None:
        return None
    np.save(folder / "x.npy", x)
    environment = {**os.environ, **service.devices.pick(None).info.environment, "DEV": "CL"}
    command = [sys.executable, "-m", "benchmarks.in_tinygrad", str(folder), str(repeat)]
    on_device, whole = map(
        float, subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
    )
    return np.load(folder / "y.npy"), on_device, whole


def _measure(
    service: Service,
    title: str,
    proto: onnx.ModelProto,
    batches: list[dict[str, Array]],
    repeat: int,
    peer: bool = False,
) -> None:
    import onnxruntime

    with tempfile.TemporaryDirectory() as name:
        (path := Path(name) / "model.onnx").write_bytes(proto.SerializeToString())
        model, session = Model(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for inputs in batches:
            print(f"\n{f'{title}, {list(next(iter(inputs.values())).shape)}':<36}device, ms  call, ms     error")
            (expected,) = session.run(None, inputs)
            rows = {f"Fencepost, {checks}": _fencepost(service, model, inputs, checks, repeat) for checks in _LEVELS}
            if peer and (measured := _tinygrad(service, path.parent, inputs["x"], repeat)):
                rows["tinygrad, OpenCL"] = measured
            elif peer:
                print("  tinygrad is not measured: it is not installed")
            _, kernels, call = rows["Fencepost, off"]
            for who, (result, device_ms, call_ms) in rows.items():
                error, ratios = _error(who, result, expected), f"{device_ms / kernels:.2f}x, {call_ms / call:.2f}x"
                print(f"  {who:<34}{device_ms:>10.2f}{call_ms:>10.2f}{error:>10.0e}  {ratios}", flush=True)
        service.engine.release(model)


def measure(service: Service, on_cpu: bool, repeat: int) -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        print("\nModels are not measured: ONNX Runtime, which judges their answers, is not installed")
        return
    generator, sizes = np.random.default_rng(0), [1] if on_cpu else [1, 32]
    images: list[dict[str, Array]] = [
        {"x": generator.standard_normal((size, 3, 224, 224), np.float32)} for size in sizes
    ]
    _measure(service, "ResNet-50", networks.resnet50(), images, repeat, peer=True)
    _measure(service, "MobileNetV2", networks.mobilenet_v2(), images, repeat)
    shapes = [(1, 17)] if on_cpu else [(1, 17), (1, 128), (32, 128)]
    texts = [
        {"ids": generator.integers(30522, size=shape), "mask": (generator.random(shape) < 0.9).astype(np.int64)}
        for shape in shapes
    ]
    _measure(service, "BERT", networks.bert(), texts, repeat)
