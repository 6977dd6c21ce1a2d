"""Examines a model's inner tensors on the host: their statistics, and their distance from ONNX's reference."""

import contextlib
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from app import budget, request_context
from app.models import reference
from app.models.call import Value
from app.models.network import OnnxNode
from app.models.parts import Part
from app.models.planning import Watch
from app.service.replies import summarise
from app.service.verification import compare
from app.settings import Limits
from schemas.diagnostics import Finding
from schemas.errors import Refusal, enforce_limit
from schemas.inspection import ModelVerification, NodeStatistics, NodeVerification
from schemas.values import Array

# The reference's convolution copies its input once for each tap, and its other operators make a few copies.
_REFERENCE_GROWTH = 16


class Inspector(ABC):
    """What is shown a model's inner tensors, after each run of a part."""

    watch: Watch
    findings: Sequence[Finding] = ()

    @abstractmethod
    def examine(self, part: Part, watched: Sequence[Value], arrays: Mapping[str, Array]) -> None:
        """`arrays` has the watched tensors and, unless it watches every node, the part's inputs."""


class Statistics(Inspector):
    """The range of each node's results, and how many of their values are not finite."""

    watch = Watch.NODES

    def __init__(self) -> None:
        self._rows: dict[str, NodeStatistics] = {}

    def examine(self, part: Part, watched: Sequence[Value], arrays: Mapping[str, Array]) -> None:
        makers = {name: node for node in part.nodes for name in node.outputs}
        for value in watched:
            node, spec, found = makers[value.name], value.spec, summarise(arrays[value.name])
            row = NodeStatistics(
                node=node.name, op=node.op, tensor=value.name, dtype=spec.dtype, shape=spec.shape, non_finite=0
            )
            # A node that is repeated in several parts makes the same tensor in each.
            earlier = self._rows.get(value.name, row)
            row.non_finite = found.non_finite + (0 if node in part.repeated else earlier.non_finite)
            row.min = min((each for each in (earlier.min, found.min) if each is not None), default=None)
            row.max = max((each for each in (earlier.max, found.max) if each is not None), default=None)
            self._rows[value.name] = row

    def result(self) -> list[NodeStatistics]:
        return list(self._rows.values())


class _Stopped(BaseException):
    """Ends the reference, which may catch any ordinary exception."""


@contextlib.contextmanager
def _until(deadline: float) -> Iterator[None]:
    """Some of the reference's operators loop over their elements in Python, which nothing else could interrupt."""
    context, before = request_context.current(), sys.getprofile()

    def check(*_: object) -> None:
        if time.monotonic() > deadline or context.hung_up:
            raise _Stopped

    sys.setprofile(check)
    try:
        yield
    finally:
        sys.setprofile(before)


class Verifier(Inspector):
    """Gives ONNX's reference the very inputs that each stage had, so that one node's error is not blamed on another."""

    watch = Watch.STAGES

    def __init__(self, constants: Mapping[str, Array], limits: Limits, timeout_s: float, tf32: bool) -> None:
        self._tf32 = tf32
        self._constants, self._limits, self._timeout_s = constants, limits, timeout_s
        self._spent_s = 0.0
        self._rows: dict[str, NodeVerification] = {}

    def examine(self, part: Part, watched: Sequence[Value], arrays: Mapping[str, Array]) -> None:
        positions = {name: position for position, node in enumerate(part.nodes) for name in node.outputs if name}
        stages: dict[int, list[Value]] = {}
        for value in watched:
            # What the host knows, it has from the reference.
            if value.known is None:
                stages.setdefault(positions[value.name], []).append(value)
        for last, values in stages.items():
            members, inputs, pending = {last}, {}, list(part.nodes[last].inputs)
            while pending:
                if (name := pending.pop()) in arrays or name in self._constants:
                    inputs[name] = arrays[name] if name in arrays else self._constants[name]
                elif name and positions[name] not in members:
                    members.add(positions[name])
                    pending += part.nodes[positions[name]].inputs
            self._verify([part.nodes[each] for each in sorted(members)], inputs, values, arrays)

    def _verify(
        self, nodes: list[OnnxNode], inputs: Mapping[str, Array], values: list[Value], arrays: Mapping[str, Array]
    ) -> None:
        host, started = values[0].host or nodes[-1], time.monotonic()
        size = sum(each.nbytes for each in inputs.values()) + sum(value.spec.nbytes for value in values)
        what = f"the size in bytes of the tensors of node {host.name!r}, to verify,"
        enforce_limit("max_verify_bytes", self._limits.max_verify_bytes, size, what, ("parameters", "verify"))
        ops = [node.op for node in nodes]
        rows = [NodeVerification(node=host.name, ops=ops, tensor=value.name) for value in values]
        try:
            with (
                budget.borrow(_REFERENCE_GROWTH * size, "verifying"),
                _until(started + self._timeout_s - self._spent_s),
            ):
                self._compare(nodes, inputs, rows, arrays)
        except _Stopped:
            request_context.current().require_caller()
            message = (
                f"ONNX's reference had not finished after {self._timeout_s:g} s (timeout_s); verify a smaller input"
            )
            raise Refusal([host.problem("limit_exceeded", message)]) from None
        self._spent_s += time.monotonic() - started
        for row in rows:
            self._rows[row.tensor] = max(self._rows.get(row.tensor, row), row, key=_badness)

    def _compare(
        self, nodes: list[OnnxNode], inputs: Mapping[str, Array], rows: list[NodeVerification], got: Mapping[str, Array]
    ) -> None:
        references, reason = (
            reference.results(nodes, inputs) if any(got[row.tensor].size for row in rows) else (got, None)
        )
        for row in rows:
            result, expected = got[row.tensor], references.get(row.tensor)
            if expected is None or expected.shape != result.shape:
                row.reason = reason or "ONNX's reference gives a result of another shape"
                continue
            is_real = result.dtype.kind == "f"
            summary, finding = compare(repr(row.tensor), result, expected, exact=not is_real, tf32=self._tf32)
            if finding and (room := reference.room(nodes, inputs, row.tensor, expected)):
                summary, finding = compare(repr(row.tensor), result, expected, not is_real, room, self._tf32)
            row.passed, row.max_abs_error, row.tolerance = summary.passed, summary.max_abs_error, summary.tolerance
            if finding and not self.findings:
                finding.message, finding.buffer = f"{' + '.join(row.ops)}: {finding.message}", row.tensor
                finding.put_in_node(row.node, "forward", row.tensor)
                self.findings = [finding]

    def result(self) -> ModelVerification:
        rows = list(self._rows.values())
        node = self.findings[0].node if self.findings else None
        skipped = sum(row.passed is None for row in rows)
        passed = None if rows and skipped == len(rows) else not self.findings
        return ModelVerification(passed=passed, node=node, not_compared=skipped, nodes=rows)


def _badness(row: NodeVerification) -> tuple[bool, bool, float]:
    return row.passed is False, row.passed is None, float(row.max_abs_error or 0)
