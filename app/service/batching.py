"""Joins concurrent requests for one model along their first axis.

There is no thread here. The caller who opens a batch waits for others, runs it, and hands each its rows.
"""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from app.models.config import Batching
from app.models.model import Model
from app.service.inference import Engine
from app.service.outcome import Outcome
from app.settings import Settings
from schemas.errors import Refusal
from schemas.inference import InferOptions
from schemas.values import Array


@dataclass(frozen=True)
class Call:
    inputs: Mapping[str, Array]
    outputs: Sequence[str]
    options: InferOptions

    @property
    def rows(self) -> int:
        """0 unless every input has the same number."""
        extents = {array.shape[0] if array.ndim else 0 for array in self.inputs.values()}
        return extents.pop() if len(extents) == 1 else 0

    @property
    def kind(self) -> Hashable:
        """Equal for calls that can be joined."""
        tails = frozenset((name, array.shape[1:]) for name, array in self.inputs.items())
        return tails, frozenset(self.outputs), self.options.model_dump_json()


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    batched_requests: int = 1


@dataclass
class _Batch:
    calls: list[Call] = field(default_factory=list)
    closed: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    shares: list[Outcome] | None = None

    @property
    def rows(self) -> int:
        return sum(call.rows for call in self.calls)


def obstacle(model: Model) -> str | None:
    """Why requests for this model cannot be joined, if they cannot."""
    if model.deciding:
        return f"the values of the input {min(model.deciding)!r} decide a shape"
    if not model.inputs:
        return "the model has no inputs"
    ports = [*model.inputs, *model.outputs]
    for port in ports:
        if not port.shape or isinstance(port.shape[0], int):
            return f"{port.name!r} has no dynamic first axis"
    names = sorted({axis for port in model.inputs for axis in (port.shape or ())[:1] if isinstance(axis, str)})
    if len(names) > 1:
        return f"the inputs' first axes differ: {', '.join(names)}"
    inner = {axis for port in model.inputs for axis in (port.shape or ())[1:] if isinstance(axis, str)}
    for port in ports:
        first, *rest = port.shape or ()
        if first in inner or set(names) & set(rest):
            return f"{port.name!r} has the batch on an axis other than its first"
    return model.mixing()


class Batcher:
    def __init__(self, engine: Engine, model: Model, batching: Batching, settings: Settings) -> None:
        self._engine, self._model, self._batching = engine, model, batching
        self._timeout_s = settings.timeout_s
        self._enough = min(max(batching.preferred_rows, default=batching.max_rows), batching.max_rows)
        self._lock = threading.Lock()
        self._open: dict[Hashable, _Batch] = {}
        self._turns = threading.Semaphore(settings.workers)

    def infer(self, call: Call) -> Answer:
        """The call must have passed the model's check."""
        # The times in a profile would be those of other callers' rows too.
        if 0 < call.rows < self._enough and not call.options.profile:
            batch, position = self._join(call)
            if position == 0:
                self._lead(batch)
            batch.done.wait()
            if batch.shares:
                return Answer(batch.shares[position], len(batch.calls))
        return Answer(self._run(call))

    def _run(self, call: Call) -> Outcome:
        return self._engine.infer(self._model, call.inputs, call.outputs, call.options)

    def _join(self, call: Call) -> tuple[_Batch, int]:
        kind = call.kind
        with self._lock:
            if kind in self._open and self._open[kind].rows + call.rows > self._batching.max_rows:
                self._open.pop(kind).closed.set()
            batch = self._open.setdefault(kind, _Batch())
            batch.calls.append(call)
            if batch.rows >= self._enough:
                self._open.pop(kind).closed.set()
            return batch, len(batch.calls) - 1

    def _lead(self, batch: _Batch) -> None:
        first = batch.calls[0]
        try:
            batch.closed.wait(min(self._batching.delay_us / 1e6, first.options.timeout_s or self._timeout_s))
            # It stays open while earlier batches have the workers, so that a busy model batches with no delay set.
            with self._turns:
                with self._lock:
                    if not batch.closed.is_set():
                        del self._open[first.kind]
                batch.shares = [self._run(first)] if len(batch.calls) == 1 else self._run_together(batch)
        finally:
            batch.done.set()

    def _run_together(self, batch: _Batch) -> list[Outcome] | None:
        """None where each caller must run alone, since it is not known whose the trouble is."""
        first = batch.calls[0]
        try:
            joined = {name: np.concatenate([call.inputs[name] for call in batch.calls]) for name in first.inputs}
            outcome = self._run(replace(first, inputs=joined))
        except (Refusal, MemoryError):
            return None
        if outcome.diagnostics.findings or not self._divides(outcome.outputs, batch.rows):
            return None
        bounds = np.cumsum([call.rows for call in batch.calls])[:-1]
        parts = {name: np.split(array, bounds) for name, array in outcome.outputs.items()}
        return [
            replace(outcome, outputs={name: parts[name][position] for name in parts})
            for position in range(len(batch.calls))
        ]

    def _divides(self, outputs: Mapping[str, Array], rows: int) -> bool:
        """A file need not name its outputs' axes, so whether the batch is first, and only first, shows only now."""
        known = {axis for port in self._model.inputs for axis in port.shape or () if axis is not None}
        for port in self._model.outputs:
            if port.name not in outputs:
                continue
            shape, declared = outputs[port.name].shape, port.shape or ()
            if len(shape) != len(declared) or shape[0] != rows:
                return False
            later = zip(declared[1:], shape[1:], strict=True)
            if any(extent == rows and not isinstance(axis, int) and axis not in known for axis, extent in later):
                return False
        return True
