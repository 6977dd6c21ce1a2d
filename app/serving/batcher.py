"""Dynamic batching: joins concurrent requests for one model along their first axis.

It has no thread. The request that opens a batch leads it: it waits for others, runs the batch, and splits the outputs.
"""

import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from app import budget, request_context
from app.models.model import Model
from app.request_context import RequestContext
from app.service.workload import Outcome
from app.serving.config import Batching
from app.serving.engine import Engine
from app.settings import Settings
from app.workers.pool import WaitQueue
from schemas.errors import Problem, Refusal
from schemas.options import InferOptions
from schemas.values import Array

_SERVER_FAULTS = ("overloaded", "not_ready")


@dataclass(frozen=True)
class Call:
    """One inference request's inputs, wanted outputs and options."""

    inputs: Mapping[str, Array]
    outputs: Sequence[str]
    options: InferOptions

    @property
    def rows(self) -> int:
        """The length of the inputs' first axis, or 0 if they differ."""
        extents = {array.shape[0] if array.ndim else 0 for array in self.inputs.values()}
        return extents.pop() if len(extents) == 1 else 0

    @property
    def kind(self) -> Hashable:
        """Equal for calls that can be joined."""
        tails = frozenset((name, array.shape[1:]) for name, array in self.inputs.items())
        return tails, frozenset(self.outputs), self.options.model_dump_json()


@dataclass(eq=False)
class Execution:
    """One run of a model, which the answers of a batch share."""

    rows: int
    # Whether the statistics have it.
    counted: bool = False


@dataclass(frozen=True)
class Answer:
    """A call's outcome, with the number of requests that shared its batch, and how long it waited for them."""

    outcome: Outcome
    execution: Execution
    batched_requests: int = 1
    delay_s: float = 0


@dataclass(eq=False)
class _Member:
    call: Call
    done: threading.Event = field(default_factory=threading.Event)
    answer: Answer | None = None
    joined_at: float = field(default_factory=time.monotonic)


@dataclass
class _Batch:
    kind: Hashable
    # It stands for all the members, and hangs up with the last of them.
    context: RequestContext
    members: list[_Member] = field(default_factory=list)
    closed: threading.Event = field(default_factory=threading.Event)
    problems: list[Problem] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(member.call.rows for member in self.members)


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
    """The dynamic batcher of one version of a model. Thread-safe."""

    def __init__(self, engine: Engine, model: Model, batching: Batching, settings: Settings) -> None:
        self._engine, self._model, self._batching = engine, model, batching
        self._outputs = {port.name for port in model.outputs}
        self._timeout_s = settings.timeout_s
        self._full_rows = min(max(batching.preferred_rows, default=batching.max_rows), batching.max_rows)
        self._lock = threading.Lock()
        self._open: dict[Hashable, _Batch] = {}
        self._slots = WaitQueue(range(settings.workers * max(engine.device_count, 1)))

    def infer(self, call: Call) -> Answer:
        """Runs a call, in a batch if it can. It must have passed the model's check."""
        # An inner tensor's first axis need not be the batch.
        plain = not call.options.describes_nodes and self._outputs.issuperset(call.outputs)
        batches = plain and 0 < call.rows < self._full_rows
        return (self._run_batched(call) if batches else None) or Answer(self._run(call), Execution(call.rows))

    def _run(self, call: Call) -> Outcome:
        return self._engine.infer(self._model, call.inputs, call.outputs, call.options)

    def _run_batched(self, call: Call) -> Answer | None:
        """Runs a call in a batch. None if it must run alone after all."""
        context, member = request_context.current(), _Member(call)
        batch, leads = self._join(member, context)
        with context.on_hang_up(lambda: self._leave(batch, member)):
            if leads:
                self._lead(batch, call.options.timeout_s or self._timeout_s)
            member.done.wait()
        context.require_caller()
        context.add_wait(batch.context.waited_s or 0)
        if batch.problems:
            raise Refusal(batch.problems)
        if member.answer and (run := batch.context.run):
            context.run = replace(run, kernel_ms=run.kernel_ms / member.answer.batched_requests)
        return member.answer

    def _join(self, member: _Member, context: RequestContext) -> tuple[_Batch, bool]:
        kind = member.call.kind
        with self._lock:
            if kind in self._open and self._open[kind].rows + member.call.rows > self._batching.max_rows:
                self._close(self._open[kind])
            if leads := kind not in self._open:
                self._open[kind] = _Batch(kind, RequestContext(context.request_id, context.patience_s))
            batch = self._open[kind]
            batch.members.append(member)
            if batch.rows >= self._full_rows:
                self._close(batch)
            return batch, leads

    def _leave(self, batch: _Batch, member: _Member) -> None:
        with self._lock:
            batch.members.remove(member)
            if not batch.members:
                self._close(batch)
                batch.context.hang_up()
        member.done.set()

    def _close(self, batch: _Batch) -> list[_Member]:
        """Stops a batch from taking more members, and returns them. The lock must be held."""
        if not batch.closed.is_set():
            del self._open[batch.kind]
            batch.closed.set()
        return list(batch.members)

    def _lead(self, batch: _Batch, timeout_s: float) -> None:
        """Waits for members, runs the batch and wakes them, even if the leader's own caller has hung up."""
        try:
            batch.closed.wait(min(self._batching.delay_us / 1e6, timeout_s))
            with batch.context:
                waited_until = time.monotonic()
                # It stays open while earlier batches have the workers, so that a busy model batches with no delay set.
                slot = self._slots.take()
                try:
                    with self._lock:
                        members = self._close(batch)
                    self._answer(members, waited_until)
                finally:
                    self._slots.give_back(slot)
        except Refusal as refusal:
            batch.problems = refusal.problems
        finally:
            with self._lock:
                for member in self._close(batch):
                    member.done.set()

    def _answer(self, members: Sequence[_Member], waited_until: float) -> None:
        calls = [member.call for member in members]
        shares = self._run_together(calls) if len(calls) > 1 else [self._run(call) for call in calls]
        execution = Execution(sum(call.rows for call in calls))
        for member, share in zip(members, shares, strict=False):
            member.answer = Answer(share, execution, len(calls), max(waited_until - member.joined_at, 0))

    def _run_together(self, calls: Sequence[Call]) -> list[Outcome]:
        """Runs the calls as one. Empty on an error or a finding: each must then run alone, to see whose it is."""
        first, bounds = calls[0], np.cumsum([call.rows for call in calls])
        try:
            budget.hold(sum(array.nbytes for call in calls for array in call.inputs.values()), "the batch")
            joined = {name: np.concatenate([call.inputs[name] for call in calls]) for name in first.inputs}
            outcome = self._run(replace(first, inputs=joined))
        except (Refusal, MemoryError) as error:
            if isinstance(error, Refusal) and error.code in _SERVER_FAULTS:
                raise
            return []
        if outcome.diagnostics.findings or not self._can_split(outcome.outputs, bounds[-1]):
            return []
        parts = {name: np.split(array, bounds[:-1]) for name, array in outcome.outputs.items()}
        return [
            replace(outcome, outputs={name: parts[name][position] for name in parts}) for position in range(len(calls))
        ]

    def _can_split(self, outputs: Mapping[str, Array], rows: int) -> bool:
        """Whether the batch is each output's first axis and no other. With unnamed axes, only a run shows that."""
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
