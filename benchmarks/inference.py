"""Models with `bounds` on, beside torch replayed as a CUDA graph at the same precision. Each result is verified first.

Fencepost's time is `device_ms`, from the start of its first kernel to the end of its last.
"""

import importlib.util
import multiprocessing
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from app.models.model import Model
from app.service.runs import Service
from app.serving.engine import Engine
from benchmarks import decoding, models, peers, serving, work
from benchmarks.rows import Row
from benchmarks.targets import speed
from schemas.options import InferOptions
from schemas.tensor import spec_of
from schemas.values import Array

# Of the output's largest magnitude, beside torch's float32. float16 and TF32 both round to 11 bits, in every layer.
_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "TF32": 2e-2}


@dataclass(frozen=True)
class _Case:
    name: str
    precision: str
    batch: int
    target: float | None

    @property
    def dtype(self) -> str:
        return "float16" if self.precision == "float16" else "float32"

    @property
    def title(self) -> str:
        if self.name == "resnet":
            return f"ResNet-50 {self.precision}, batch {self.batch}"
        return f"BERT-base {self.precision}, {self.batch}x128"


_CASES = [
    _Case(name, precision, batch, target)
    for name, small, large in (("resnet", 1.1, 1.0), ("bert", 1.0, 1.1))
    for precision, batch, target in (
        ("float16", 1, small),
        ("float16", 32, large),
        ("TF32", 32, 0.9),
        ("float32", 1, None),
        ("float32", 32, None),
    )
]


def _export(name: str, dtype: str, path: Path) -> None:
    from benchmarks import torch_models

    torch_models.export(name, dtype, path)


class _Bench:
    def __init__(self, service: Service, repeat: int, folder: Path, by_launch: bool) -> None:
        self._service, self._repeat, self._folder, self._by_launch = service, repeat, folder, by_launch
        self._engine, self._device = Engine(service), service.devices.pick(None)
        self._exports: dict[Path, Future[None]] = {}
        self._loaded: dict[Path, Model] = {}

    def _path(self, case: _Case) -> Path:
        return self._folder / f"{case.name}-{case.dtype}.onnx"

    def start_export(self, case: _Case, pool: ProcessPoolExecutor) -> None:
        if not (path := self._path(case)).exists() and path not in self._exports:
            self._exports[path] = pool.submit(_export, case.name, case.dtype, path)

    def _model(self, path: Path) -> Model:
        """Only one is on the device at a time."""
        if path in self._exports:
            self._exports[path].result()
        if path not in self._loaded:
            self.release()
            self._loaded[path] = Model(path)
        return self._loaded[path]

    def release(self) -> None:
        while self._loaded:
            self._engine.release(self._loaded.popitem()[1])

    def _run(self, path: Path, inputs: Mapping[str, Array], **asked: Any) -> tuple[Mapping[str, Array], float]:
        """The outputs, and the median time."""
        model, options = self._model(path), InferOptions.model_validate({"checks": "bounds", **asked})
        times = []
        for _ in range(2 + self._repeat):
            outcome = self._engine.infer(model, inputs, (), options)
            if outcome.diagnostics.status != "clean":
                sys.exit(f"Fencepost is not clean on {path.name}: {outcome.diagnostics}")
            times.append(outcome.device_ms)
        if self._by_launch:
            self._print_launches(model, inputs, options)
        return outcome.outputs, statistics.median(times[2:])

    def _print_launches(self, model: Model, inputs: Mapping[str, Array], options: InferOptions) -> None:
        profiled = options.model_copy(update={"profile": True})
        runs = [self._engine.infer(model, inputs, (), profiled).profile or [] for _ in range(5)]
        specs = {name: spec_of(array) for name, array in inputs.items()}
        plan = model.plan(specs, {}, (), self._device.traits).cached_plan.plan
        kernels = {
            stage.node: " ".join(
                f"{each.kernel}[{each.range.most_groups}]" for each in plan.launches[stage.start : stage.stop]
            )
            for stage in plan.stages
        }
        alike: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for times in zip(*runs, strict=True):
            node, median = times[0].node, statistics.median(each.kernel_ms for each in times)
            alike[f"{kernels.get(node)}: {' '.join(dict.fromkeys(times[0].ops))}"].append((node, median))
        print(
            f"    {len(plan.launches)} launches. ms in all, kernel[work-groups]: operators, the first node, ms of each"
        )
        for key, nodes in alike.items():
            each = " ".join(f"{ms:.4f}" for _, ms in nodes[:6]) + f" ... ({len(nodes)})" * (len(nodes) > 6)
            print(f"    {sum(ms for _, ms in nodes):7.4f} {key}, {nodes[0][0]}, {each}")

    def network(self, case: _Case) -> Row:
        from benchmarks import torch_models

        module, tolerance = torch_models.module(case.name), _TOLERANCES[case.precision]
        inputs, is_tf32 = torch_models.inputs(case.name, case.dtype, case.batch), case.precision == "TF32"
        expected = peers.in_float32(module, list(inputs.values()))
        outputs, ours = self._run(self._path(case), inputs, **({"precision": "tf32"} if is_tf32 else {}))
        error = models.error("Fencepost", outputs["y"], expected, tolerance)

        def theirs(channels_last: bool) -> float:
            result, elapsed = peers.as_graph(
                self._device.info, module, list(inputs.values()), case.dtype, is_tf32, channels_last, self._repeat
            )
            models.error("torch", result, expected, tolerance)
            return elapsed

        layouts = (False, True) if case.name == "resnet" else (False,)
        return speed(
            case.title, ours, "CUDA graph", lambda: min(map(theirs, layouts)), case.target, f"error {error:.0e}"
        )

    def gemm(self, title: str) -> Row:
        task = work.gemm(4096, 4096, 4096, "float16")
        theirs = partial(peers.with_torch, self._device.info, task.in_torch, task.arrays, self._repeat)
        ours = task.time(self._service, "bounds", self._repeat)
        return speed(title, ours, "cuBLAS", lambda: task.checked("cuBLAS", theirs()), 0.85)

    def products(self, title: str, build: Callable[[], decoding.Products], target: float | None) -> Row:
        """The peer's time is that in which a copy moves as many bytes, counting those read and those written."""
        task, path = build(), self._folder / f"{build.__name__}.onnx"
        path.write_bytes(task.proto.SerializeToString())
        outputs, ours = self._run(path, {"x": task.x})
        models.error("Fencepost", np.stack(list(outputs.values())), task.expected, 2e-3)

        def theirs() -> float:
            return task.bytes_each / peers.copy_bytes_per_ms(self._device.info, self._repeat)

        return speed(title, ours / len(outputs), "a copy", theirs, target)


def measure(service: Service, repeat: int, folder: Path, wanted: Sequence[str], by_launch: bool) -> Iterator[Row]:
    """The rows whose titles match any of the `wanted` regular expressions, or all. Exports stay in the folder."""

    def is_wanted(title: str) -> bool:
        return not wanted or any(re.search(each, title, re.IGNORECASE) for each in wanted)

    folder.mkdir(parents=True, exist_ok=True)
    bench, cases = _Bench(service, repeat, folder, by_launch), [case for case in _CASES if is_wanted(case.title)]
    if importlib.util.find_spec("torch") is None:
        yield from (Row(case.title, "CUDA graph", None, note="not measured: torch is not installed") for case in cases)
        cases = []
    others: dict[str, Callable[[str], Row]] = {
        "GEMM float16, 4096^3, with bounds": bench.gemm,
        "1x4096 by 4096x11008, 4-bit weights": partial(bench.products, build=decoding.four_bits, target=0.6),
        "1x4096 by 4096x11008, float16 weights": partial(bench.products, build=decoding.halves, target=None),
    }
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for case in cases:
            bench.start_export(case, pool)
        yield from (row(title) for title, row in others.items() if is_wanted(title))
        yield from map(bench.network, cases)
    bench.release()
    yield from serving.measure(str(service.devices.pick(None).info.id), folder, is_wanted, explains=by_launch)
