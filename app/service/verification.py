"""Compares a result with its reference."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernels.op import Op
from schemas.diagnostics import Finding, Value, WorstElement
from schemas.op import OpBody
from schemas.reply import Verification
from schemas.values import Array

# Times the reference's largest magnitude.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def spell_value(value: float) -> Value:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def verify(op: Op[Any], body: OpBody, results: Mapping[str, Array]) -> tuple[list[Verification], list[Finding]]:
    with np.errstate(all="ignore"):
        # An empty result's other axes may be far too long to walk.
        references = op.reference(body) if any(each.size for each in results.values()) else results
    compared = [
        compare(name, result, references[name], op.exact or result.dtype.kind != "f")
        for name, result in results.items()
    ]
    return [summary for summary, _ in compared], [finding for _, finding in compared if finding]


def worst(summaries: Sequence[Verification]) -> Verification | None:
    """One that failed, or else the one that came nearest to its tolerance."""

    def rank(summary: Verification) -> tuple[bool, float]:
        return not summary.passed, float(summary.max_abs_error) / (summary.tolerance or 1)

    return max(summaries, key=rank, default=None)


def compare(name: str, result: Array, reference: Array, exact: bool) -> tuple[Verification, Finding | None]:
    result, reference = result.reshape(-1), reference.reshape(-1)
    with np.errstate(all="ignore"):
        # A reference that rounds to infinity in the result's dtype is met by that infinity.
        stored = reference.astype(result.dtype)
        differs = (result != stored) & ~((result != result) & (stored != stored))
        error = np.nan_to_num(np.abs(result.astype(np.float64) - reference), nan=np.inf, posinf=np.inf)
    error[~differs & ~np.isfinite(stored)] = 0
    tolerance = 0.0
    if not exact:
        tolerance = _TOLERANCES[result.dtype.name] * float(np.abs(reference[np.isfinite(stored)]).max(initial=0))
    beyond = differs if exact else differs & (error > tolerance)
    largest = float(error.max(initial=0))
    summary = Verification(
        passed=not beyond.any(),
        max_abs_error=largest if math.isfinite(largest) else "Infinity",
        tolerance=tolerance,
    )
    if summary.passed:
        return summary, None
    index, count = int(np.where(beyond, error, -1).argmax()), int(beyond.sum())
    worst = WorstElement(
        index=index, value=spell_value(result[index].item()), expected=spell_value(reference[index].item())
    )
    message = (
        f"{name} differs from the reference by more than {tolerance:.3g} "
        f"in {count} of {result.size} elements; "
        f"the worst is element {index}: {worst.value} in place of {worst.expected}"
    )
    return summary, Finding(kind="reference_mismatch", buffer=name, count=count, worst=worst, message=message)
