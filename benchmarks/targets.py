"""Each target for speed, beside its peer in the same run and on the same device. Every result is verified first.

Fencepost's time is `device_ms`, from the start of its first kernel to the end of its last, with the data on the device.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from app.service.runs import Service
from benchmarks import checker, in_torch, models, networks, over_http, peers, work
from benchmarks.callers import six
from benchmarks.peers import Absent
from benchmarks.rows import Row
from benchmarks.work import Work

# As (M, N, K).
_TEN_SHAPES = [
    (1024, 1024, 1024),
    (2047, 2049, 1023),
    (333, 777, 555),
    (1, 4096, 4096),  # A language model makes one token,
    (16, 11008, 4096),  # or sixteen.
    (4096, 1, 4096),  # A matrix times a vector.
    (128, 3072, 768),  # BERT's feed-forward layers, for one text
    (4096, 768, 3072),  # and for 32.
    (100000, 64, 147),  # A table of features, projected.
    (256, 256, 65536),  # A covariance.
]
_CPU_ROUNDS = 7
# After a product, OpenBLAS's threads keep their cores busy for about a tenth of a second.
_SPINNING_S = 0.3


def speed(
    title: str, ours_ms: float, peer: str, measure: Callable[[], float], target: float | None, note: str = ""
) -> Row:
    try:
        peer_ms = measure()
    except Absent as reason:
        return Row(title, peer, None, target, ours_ms=ours_ms, note=f"not measured: {reason}")
    return Row(title, peer, peer_ms / ours_ms, target, ours_ms=ours_ms, peer_ms=peer_ms, note=note)


def _cost(title: str, off_ms: float, bounds_ms: float) -> Row:
    return Row(f"bounds, {title}", "checks off", bounds_ms / off_ms, at_most=True, ours_ms=bounds_ms, peer_ms=off_ms)


def _summary(title: str, rows: Sequence[Row], mean: float, worst: float | None) -> Iterator[Row]:
    ratios, peer, at_most = [row.ratio for row in rows if row.ratio], rows[0].peer, rows[0].at_most
    if len(ratios) < len(rows):
        yield Row(title, peer, None, mean, at_most, note="not measured, since some of its rows were not")
        return
    yield Row(f"{title}, geometric mean", peer, statistics.geometric_mean(ratios), mean, at_most)
    yield Row(f"{title}, worst", peer, max(ratios) if at_most else min(ratios), worst, at_most)


class _Bench:
    def __init__(self, service: Service, repeat: int) -> None:
        self.service, self.repeat, self.device = service, repeat, service.devices.pick(None).info
        self.costs: list[Row] = []

    def op(self, task: Work, peer: str, target: float) -> Row:
        off, bounds = (task.time(self.service, checks, self.repeat) for checks in ("off", "bounds"))
        self.costs.append(_cost(task.title, off, bounds))
        theirs = partial(peers.with_torch, self.device, task.in_torch, task.arrays, self.repeat)
        return speed(task.title, off, peer, lambda: task.checked(peer, theirs()), target)

    def shape(self, task: Work) -> Row:
        theirs = partial(peers.clblast_gemm, self.device, task.arrays[0], task.arrays[1], self.repeat)
        ours = task.time(self.service, "off", self.repeat)
        return speed(task.title, ours, "CLBlast", lambda: task.checked("CLBlast", theirs()), None)

    def network(self, title: str, trial: models.Trial, batch: int, target: float, with_bounds: bool) -> Row:
        title, inputs = f"{title} float32, batch {batch}", models.images(batch)
        expected = trial.expected(inputs)
        off = trial.run(inputs, expected, "off", self.repeat).device_ms
        if with_bounds:
            self.costs.append(_cost(title, off, trial.run(inputs, expected, "bounds", self.repeat).device_ms))

        def theirs() -> float:
            result, elapsed = peers.with_torch(self.device, in_torch.network(trial.proto), [inputs["x"]], self.repeat)
            models.error("torch", result, expected)
            return elapsed

        return speed(title, off, "torch", theirs, target)

    def networks(self) -> Iterator[Row]:
        for title, build, targets in (
            ("ResNet-50", networks.resnet50, {1: 1.5, 32: 0.9}),
            ("MobileNetV2", networks.mobilenet_v2, {1: 3, 32: 1.5}),
        ):
            if importlib.util.find_spec("onnxruntime") is None:
                yield Row(title, "torch", None, note="not measured: ONNX Runtime, which judges it, is not installed")
                continue
            with models.loaded(self.service, build()) as trial:
                for batch, target in targets.items():
                    yield self.network(title, trial, batch, target, with_bounds=build is networks.resnet50)


def on_gpu(service: Service, repeat: int) -> Iterator[Row]:
    bench = _Bench(service, repeat)
    yield bench.op(work.gemm(4096, 4096, 4096), "cuBLAS", 0.92)
    shapes = [bench.shape(work.gemm(*each)) for each in _TEN_SHAPES]
    yield from [*_summary("GEMM float32, ten shapes", shapes, 1.5, 1.0), *shapes]
    yield bench.op(work.gemm(4096, 4096, 4096, "float16"), "cuBLAS", 0.5)
    yield bench.op(work.fused_gemm(8192, 4096, 256, "float32"), "torch", 1.4)
    yield bench.op(work.fused_gemm(8192, 4096, 256, "float16"), "torch", 1.7)
    yield bench.op(work.convolution(32, 128, 28), "cuDNN", 0.8)
    yield bench.op(work.convolution(32, 144, 56, depthwise=True), "torch", 2.5)
    yield bench.op(work.gather(65536, 1024), "torch", 1.0)
    yield from bench.networks()
    yield from [*_summary("bounds, ops and ResNet-50", bench.costs, 1.10, 1.25), *bench.costs]
    costs = [
        _cost(task.kernel, *(checker.run(service, task, checks, repeat).device_ms for checks in ("off", "bounds")))
        for task in six(2**26, 8192, 1024)
    ]
    yield from [*_summary("bounds, six callers' kernels", costs, 1.25, None), *costs]


def on_cpu(service: Service, repeat: int) -> Iterator[Row]:
    """A CPU is seldom idle, so the two take turns, and each counts at its best."""
    task = work.gemm(1024, 1024, 1024)
    a, b = task.arrays
    rounds = []
    for _ in range(_CPU_ROUNDS):
        time.sleep(_SPINNING_S)
        plain, checked = (task.time(service, checks, repeat) for checks in ("off", "bounds"))
        rounds.append((plain, checked, task.checked("NumPy", peers.numpy_gemm(a, b, repeat))))
    ours, bounds, theirs = map(min, zip(*rounds, strict=True))
    title = f"{task.title}, on the CPU"
    yield speed(title, ours, "NumPy", lambda: theirs, None, f"each is the best of {_CPU_ROUNDS} medians")
    yield _cost(title, ours, bounds)
    yield from over_http.measure()


def measure(service: Service, repeat: int) -> Iterator[Row]:
    return (on_cpu if service.devices.pick(None).info.type == "cpu" else on_gpu)(service, repeat)
