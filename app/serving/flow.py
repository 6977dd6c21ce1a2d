"""Follows a model's steps for one inference: its parts in order, the branch that an If takes, and a Loop's body."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from app import request_context
from app.models.model import CompiledGraph, Model
from app.models.network import OnnxNode, Subgraph, needed_for
from app.models.operators import OPERATORS
from app.models.parts import Part
from app.serving.execution import Held, PartRunner
from schemas.errors import Code, Refusal
from schemas.tensor import TensorSpec
from schemas.values import MAX_RANK

# Exporters write `while` as a trip count of 2^63 - 1. No time-out allows a thousandth of this many iterations.
_NEVER_REACHED = 2**40
# How many tensors one plan joins, so that loops of any length share a few plans.
_JOINED = 32


def _refusal(node: OnnxNode, message: str, code: Code = "shape_mismatch") -> Refusal:
    return Refusal([node.problem(code, message)])


def _keeps_its_condition(body: Subgraph) -> bool:
    """Whether a body that has once said to go on always will."""
    nodes = needed_for(body.nodes, body.outputs[:1])
    read = {body.outputs[0], *(name for node in nodes for name in node.inputs)}
    drawn = any(node.graphs or OPERATORS[node.op].random for node in nodes)
    return not drawn and read.isdisjoint((body.inputs[0], *body.inputs[2:]))


class _Stack:
    """The values of a Loop's scan output, along a new first axis. They are joined as they come, so few are held."""

    def __init__(self, loop: OnnxNode, name: str, join: Callable[[OnnxNode, Sequence[Held]], Held]) -> None:
        self._loop, self._name, self._join = loop, name, join
        self._first: TensorSpec | None = None
        # Each tensor of a level is a full level below it, joined. So the highest level has the earliest rows.
        self._levels: list[list[Held]] = []

    def add(self, tensor: Held, iteration: int) -> None:
        self._first = self._first or tensor.spec
        if tensor.spec != self._first:
            shapes = f"{self._first} at first, but {tensor.spec} in iteration {iteration}"
            raise _refusal(self._loop, f"its scan output {self._name!r} is {shapes}")
        if len(tensor.spec.shape) >= MAX_RANK:
            raise _refusal(self._loop, f"its scan output {self._name!r} has too many axes", "limit_exceeded")
        rows = tensor.shaped((1, *tensor.spec.shape))
        for level in self._levels:
            level.append(rows)
            if len(level) < _JOINED:
                return
            rows = self._join(self._loop, level)
            level.clear()
        self._levels.append([rows])

    def whole(self) -> Held:
        joined: list[Held] = []
        for level in filter(None, self._levels):
            joined = [self._join(self._loop, [*level, *joined])]
        if joined:
            return joined[0]
        if (spec := self._loop.graphs["body"].empty_stacks.get(self._name)) is None:
            message = f"it did not run, and its body declares no dtype for {self._name!r}"
            raise _refusal(self._loop, message, "invalid_request")
        return Held.of(np.empty(spec.shape, spec.dtype))


class Flow:
    """The interpreter of one inference's steps. It computes nothing: it only chooses what the device runs next."""

    def __init__(self, model: Model, runner: PartRunner) -> None:
        self._model, self._runner = model, runner
        self._started = self._clock()

    def _clock(self) -> float:
        """Seconds, which stand still during builds and waits, since those have limits of their own."""
        waited_s = request_context.current().waited_s or 0
        return time.monotonic() - waited_s - self._runner.total.build_ms / 1000

    def run(self, graph: CompiledGraph, given: Mapping[str, Held], watched: bool = True) -> list[Held]:
        tensors, program = dict(given), graph.program
        for position, step in enumerate(program.steps):
            if isinstance(step, Part):
                tensors |= self._runner.run(step, graph.planners[step], tensors, watched)
            else:
                inputs = [self._find(name, tensors) if name else None for name in step.inputs]
                results = (self._branch if step.op == "If" else self._loop)(step, inputs, tensors)
                tensors |= zip(step.outputs, results, strict=True)
            for name in program.expiring.get(position, ()):
                tensors.pop(name, None)
        return [self._find(name, tensors) for name in program.outputs]

    def _find(self, name: str, tensors: Mapping[str, Held]) -> Held:
        return tensors.get(name) or Held.of(self._model.constants[name])

    def _number(self, node: OnnxNode, tensor: Held, what: str, dtype: str) -> int:
        if tensor.spec.size != 1 or tensor.spec.dtype != dtype:
            raise _refusal(node, f"its {what} must be one {dtype}, but is {tensor.spec}")
        return int(self._runner.array(tensor).item())

    def _branch(self, node: OnnxNode, inputs: Sequence[Held | None], outer: Mapping[str, Held]) -> list[Held]:
        assert inputs[0] is not None
        branch = node.graphs["then_branch" if self._number(node, inputs[0], "condition", "bool") else "else_branch"]
        return self.run(self._model.compiled_subgraph(branch, 0), {name: outer[name] for name in branch.captures})

    def _loop(self, node: OnnxNode, inputs: Sequence[Held | None], outer: Mapping[str, Held]) -> list[Held]:
        body, runner = node.graphs["body"], self._runner
        trips, condition, *initial = inputs[: len(body.inputs)]
        if len(state := [each for each in initial if each]) < len(initial):
            raise _refusal(node, "one of the tensors that it carries has no first value", "invalid_request")
        most = self._number(node, trips, "trip count", "int64") if trips else _NEVER_REACHED
        condition = Held(condition.spec, runner.array(condition)) if condition else Held.of(np.array(True))
        compiled = self._model.compiled_subgraph(body, 1)
        captured = {name: runner.stored(outer[name]) for name in body.captures}
        stacks = [_Stack(node, name, self._join) for name in body.outputs[1 + len(state) :]]
        done = 0
        while done < most and self._number(node, condition, "condition", "bool"):
            request_context.current().require_caller()
            if done == 1 and most >= _NEVER_REACHED and _keeps_its_condition(body):
                message = "it would never end: its condition cannot become false, and no trip count stops it"
                raise _refusal(node, message, "invalid_request")
            if self._clock() - self._started > runner.timeout_s:
                message = f"it had not ended after {runner.timeout_s:g} s (timeout_s) and {done:,} iterations"
                raise _refusal(node, message, "kernel_timeout")
            runner.iteration += 1
            given = dict(zip(body.inputs, (Held.of(np.array(done, np.int64)), condition, *state), strict=True))
            results = self.run(compiled, captured | given)
            condition, state, done = results[0], results[1 : 1 + len(state)], done + 1
            for stack, tensor in zip(stacks, results[1 + len(state) :], strict=True):
                stack.add(tensor, done - 1)
        return [*state, *(stack.whole() for stack in stacks)]

    def _join(self, loop: OnnxNode, tensors: Sequence[Held]) -> Held:
        graph = self._model.joining(loop, len(tensors))
        given = dict(zip(graph.inputs, tensors, strict=True))
        return self.run(self._model.compiled_subgraph(graph, 0), given, watched=False)[0]
