"""Counts and times the inference requests of one version of a model, for the statistics routes and the metrics."""

import bisect
import threading
import time
from collections import Counter
from dataclasses import dataclass

from app.serving.batcher import Answer
from schemas.serving_statistics import BatchDurations, ComputeDurations, Duration, VersionStatistics

# The upper bounds of every histogram's buckets.
SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
# A request may have any number of rows.
_MOST_BATCH_SIZES = 1024


@dataclass(frozen=True)
class Times:
    """Where a request's time went, in seconds."""

    total: float
    decoding: float
    waiting: float
    encoding: float


def _add(duration: Duration, seconds: float, count: int = 1) -> None:
    duration.count += count
    duration.ns += round(seconds * 1e9)


def _add_compute(durations: ComputeDurations, times: Times, device_s: float, count: int) -> None:
    _add(durations.compute_input, times.decoding, count)
    _add(durations.compute_infer, device_s * count, count)
    _add(durations.compute_output, times.encoding, count)


class Statistics:
    """The totals since a version was loaded. Thread-safe. Without a batch axis, each request is one row."""

    def __init__(self, has_batch_axis: bool) -> None:
        self._has_batch_axis = has_batch_axis
        self._lock = threading.Lock()
        self._totals = VersionStatistics(name="", version="")
        self._batches: dict[int, BatchDurations] = {}
        self._outcomes = Counter(ok=0)
        self._buckets = [0] * (len(SECONDS) + 1)

    def count_success(self, rows: int, answer: Answer, times: Times) -> None:
        execution, device_s = answer.execution, answer.outcome.device_ms / 1000
        rows, size = (rows, execution.rows) if self._has_batch_axis else (1, 1)
        with self._lock:
            totals, durations = self._totals, self._totals.inference_stats
            self._count("ok", durations.success, times.total)
            _add(durations.queue, times.waiting + answer.delay_s)
            _add_compute(durations, times, device_s, 1)
            runs, execution.counted = int(not execution.counted), True
            totals.inference_count += rows
            totals.execution_count += runs
            if size not in self._batches and len(self._batches) < _MOST_BATCH_SIZES:
                self._batches[size] = BatchDurations(batch_size=size)
            if batch := self._batches.get(size):
                _add_compute(batch, times, device_s, runs)

    def count_failure(self, code: str, seconds: float) -> None:
        with self._lock:
            self._count(code, self._totals.inference_stats.fail, seconds)

    def _count(self, outcome: str, duration: Duration, seconds: float) -> None:
        _add(duration, seconds)
        self._outcomes[outcome] += 1
        self._buckets[bisect.bisect_left(SECONDS, seconds)] += 1
        self._totals.last_inference = time.time_ns() // 10**6

    def report(self, name: str, number: int) -> VersionStatistics:
        with self._lock:
            batches = [self._batches[size].model_copy(deep=True) for size in sorted(self._batches)]
            changes = {"name": name, "version": str(number), "batch_stats": batches}
            return self._totals.model_copy(update=changes, deep=True)

    def outcomes(self) -> dict[str, int]:
        """The number of requests, by `ok` or the code of their refusal."""
        with self._lock:
            return dict(self._outcomes)

    def buckets(self) -> list[int]:
        """The number of requests in each bucket of SECONDS, and last in none."""
        with self._lock:
            return list(self._buckets)
