"""Traces a NaN or an infinity in a model's outputs back to the node that made it, or the input that held it.

It follows tensors, not elements. As each stage ends, each kind of non-finite value in its results takes the origin of
that kind among the tensors that the stage read, or else of an infinity there. With neither, the stage is the origin.
A value that reaches no output, such as the minus infinity of an attention mask, is no finding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from schemas.diagnostics import Finding
from schemas.plan import Buffer, Plan, Stage, buffer_names
from schemas.values import Array

Value = Literal["NaN", "infinity", "minus infinity"]
_TESTS: dict[Value, Callable[[Array], Array]] = {
    "NaN": np.isnan,
    "infinity": np.isposinf,
    "minus infinity": np.isneginf,
}
# What can give rise to each, the likeliest first.
_CAUSES: dict[Value, tuple[Value, ...]] = {
    "NaN": ("NaN", "infinity", "minus infinity"),
    "infinity": ("infinity", "minus infinity"),
    "minus infinity": ("minus infinity", "infinity"),
}


@dataclass(frozen=True)
class _Origin:
    """The first tensor that held a kind of value, and where in it."""

    value: Value
    buffer: Buffer
    # None for a request's input.
    stage: Stage | None
    count: int
    first: int
    last: int
    from_constant: bool = False

    @property
    def is_mask(self) -> bool:
        """The model put it there on purpose, so it does not explain a value of another kind."""
        return self.from_constant and self.value == "minus infinity"

    def finding(self, output: Buffer) -> Finding:
        buffer, stage = self.buffer, self.stage
        where = f"in {self.count} of its {buffer.size} elements, from element {self.first}"
        if stage is None:
            start = f"the input {buffer.label!r}, which holds {self.value} {where}"
        else:
            start = f"node {stage.node!r}, whose result {buffer.label!r} has {self.value} {where}"
            start += "; so has a constant that the node reads" * self.from_constant
        return Finding(
            kind="non_finite_output",
            severity="warning",
            node=stage.node if stage else None,
            phase=stage.phase if stage else None,
            buffer=buffer.name,
            tensor=buffer.label,
            count=self.count,
            first_index=self.first,
            last_index=self.last,
            buffer_elements=buffer.size,
            message=f"the output {output.label!r} is not finite, and that starts at {start}",
        )


def _present(values: Array) -> dict[Value, Array]:
    """The positions of each kind."""
    if np.isfinite(values).all():
        return {}
    return {value: positions for value, test in _TESTS.items() if (positions := np.flatnonzero(test(values))).size}


def _origin(value: Value, buffer: Buffer, stage: Stage | None, positions: Array, from_constant: bool) -> _Origin:
    return _Origin(value, buffer, stage, positions.size, int(positions[0]), int(positions[-1]), from_constant)


class NonFiniteTrace:
    """The origins of the non-finite values in one job's tensors. `read` copies a buffer from the device."""

    def __init__(self, plan: Plan, read: Callable[[Buffer], Array]) -> None:
        self._plan, self._read = plan, read
        self._origins: dict[str, dict[Value, _Origin]] = {}
        self._findings: dict[tuple[str, Value], Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def examine(self, stage: Stage, buffer: Buffer) -> None:
        """One of the stage's results, as soon as the stage has ended."""
        self._origins[buffer.name] = origins = {}
        if not (present := _present(self._read(buffer))):
            return
        upstream, constants = self._sources(stage)
        for value, positions in present.items():
            origins[value] = _origin(value, buffer, stage, positions, value in constants)
            for cause in _CAUSES[value]:
                if inherited := [each for each in upstream[cause] if cause == value or not each.is_mask]:
                    origins[value] = inherited[0]
                if inherited or cause in constants:
                    break
        if buffer.returned:
            origin = next(iter(origins.values()))
            self._findings.setdefault((origin.buffer.name, origin.value), origin.finding(buffer))

    def _sources(self, stage: Stage) -> tuple[dict[Value, list[_Origin]], set[Value]]:
        """The origins of each kind in what the stage read, and the kinds in its constants."""
        upstream: dict[Value, list[_Origin]] = {value: [] for value in _TESTS}
        constants = set[Value]()
        for name in dict.fromkeys(buffer_names(self._plan.launches[stage.start : stage.stop])):
            buffer = self._plan.named[name]
            is_constant = buffer.resident is not None and not buffer.carried
            if name in stage.makes or not buffer.size or not buffer.dtype.startswith("float"):
                continue
            # Inputs and constants last for the whole job, so they are read only once they are suspected.
            if buffer.role == "input" and name not in self._origins:
                self._origins[name] = {
                    value: _origin(value, buffer, None, positions, is_constant)
                    for value, positions in _present(self._read(buffer)).items()
                }
            for value, origin in self._origins.get(name, {}).items():
                if is_constant:
                    constants.add(value)
                else:
                    upstream[value].append(origin)
        return upstream, constants
