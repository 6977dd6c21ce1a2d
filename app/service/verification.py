"""Compares results on the host: an op's with its NumPy reference, and a kernel's with its arguments' `expect`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernels.op import Op
from schemas.diagnostics import Finding, Value, WorstElement
from schemas.fill import PIECE
from schemas.kernel import Argument
from schemas.op import OpBody
from schemas.reply import Verification
from schemas.values import Array

# For each element of a piece: its copies in the widest floats, and masks.
_EXPECTING_BYTES, _COMPARING_BYTES = 128, 48
# Times the reference's largest magnitude.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "float64": 1e-6}
# rtol and atol: room for a different order of summation or a fused multiply-add, and little more.
_EXPECT_TOLERANCES = {"float16": (2e-3, 1e-4), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-13)}


def spell_value(value: float) -> Value:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def verify(
    op: Op[Any], body: OpBody, results: Mapping[str, Array], tf32: bool = False
) -> tuple[list[Verification], list[Finding]]:
    with np.errstate(all="ignore"):
        # An empty result's other axes may be far too long to walk.
        references = op.reference(body) if any(each.size for each in results.values()) else results
    compared = [
        compare(name, result, references[name], op.exact or result.dtype.kind != "f", tf32=tf32)
        for name, result in results.items()
    ]
    return [summary for summary, _ in compared], [finding for _, finding in compared if finding]


def worst(summaries: Sequence[Verification]) -> Verification | None:
    """A comparison that failed, or else the one that came nearest to its tolerance."""

    def rank(summary: Verification) -> tuple[bool, float]:
        return not summary.passed, float(summary.max_abs_error) / (summary.tolerance or 1)

    return max(summaries, key=rank, default=None)


def _pieces(result: Array, reference: Array) -> Iterator[tuple[int, Array, Array, Array]]:
    """Each piece's start, its results, its references, and those as the result's dtype would store them."""
    for start in range(0, result.size, PIECE):
        wanted = reference[start : start + PIECE]
        yield start, result[start : start + PIECE], wanted, wanted.astype(result.dtype)


@np.errstate(all="ignore")
def compare(
    name: str, result: Array, reference: Array, exact: bool, room: float = 0, tf32: bool = False
) -> tuple[Verification, Finding | None]:
    """`room` is added to the tolerance. TF32 has the precision of float16."""
    result, reference = result.reshape(-1), reference.reshape(-1)
    tolerance = float(room)
    if not exact:
        sizes = (
            np.abs(wanted[np.isfinite(stored)]).max(initial=0) for *_, wanted, stored in _pieces(result, reference)
        )
        tolerance += _TOLERANCES["float16" if tf32 and result.dtype == np.float32 else result.dtype.name] * float(
            max(sizes, default=0)
        )
    largest, count, index, largest_beyond = 0.0, 0, 0, -1.0
    for start, got, wanted, stored in _pieces(result, reference):
        # A reference that rounds to infinity in the result's dtype is met by that infinity.
        differs = (got != stored) & ~((got != got) & (stored != stored))
        error = np.nan_to_num(np.abs(got.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf)
        error[~differs & ~np.isfinite(stored)] = 0
        beyond = differs if exact and not room else differs & (error > tolerance)
        largest, count = max(largest, float(error.max())), count + int(beyond.sum())
        if (ranked := np.where(beyond, error, -1)).max() > largest_beyond:
            index, largest_beyond = start + int(ranked.argmax()), ranked.max()
    summary = Verification(
        passed=not count,
        max_abs_error=largest if math.isfinite(largest) else "Infinity",
        tolerance=tolerance,
    )
    if summary.passed:
        return summary, None
    worst = WorstElement(
        index=index, value=spell_value(result[index].item()), expected=spell_value(reference[index].item())
    )
    message = (
        f"{name} differs from the reference by more than {tolerance:.3g} "
        f"in {count} of {result.size} elements; "
        f"the worst is element {index}: {worst.value} in place of {worst.expected}"
    )
    return summary, Finding(kind="reference_mismatch", buffer=name, count=count, worst=worst, message=message)


def _tolerances(argument: Argument) -> tuple[float, float]:
    if argument.rtol is None and argument.atol is None:
        return _EXPECT_TOLERANCES.get(argument.dtype, (0, 0))
    return argument.rtol or 0, argument.atol or 0


def _excess(result: Array, expected: Array, rtol: float, atol: float) -> Array:
    """How far each element is beyond its tolerance; 0 or less where it is within."""
    # A double cannot hold every 64-bit integer, nor the difference of any two doubles.
    wide: Any = np.longdouble if 8 in (result.itemsize, expected.itemsize) else np.float64
    got, wanted = result.astype(wide), expected.astype(wide)
    with np.errstate(all="ignore"):
        excess: Array = np.abs(got - wanted) - (atol + rtol * np.abs(wanted))
        # The nearest value that the buffer can hold is as right as a kernel can be.
        nearest = expected.astype(result.dtype).astype(wide) if result.dtype.kind == "f" else wanted
    excess[np.isnan(excess)] = np.inf
    excess[(got == nearest) | (np.isnan(got) & np.isnan(wanted))] = 0
    return excess


def mismatch(argument: Argument, buffer: Array, kernel: str | None) -> Finding | None:
    assert argument.expect is not None
    view, expected = argument.view, argument.expect.array()
    viewed = view is not None and expected.shape in (tuple(view.shape), (math.prod(view.shape),))
    result = view.of(buffer) if view is not None and viewed else buffer
    rtol, atol = _tolerances(argument)
    count, index, largest = 0, 0, 0.0
    for start in range(0, result.size, PIECE):
        got, wanted = result.flat[start : start + PIECE], expected.flat[start : start + PIECE]
        if got.dtype == wanted.dtype and np.array_equal(got, wanted):
            continue
        excess = _excess(got, wanted, rtol, atol)
        count += int((excess > 0).sum())
        if excess.max() > largest:
            index, largest = start + int(excess.argmax()), excess.max()
    if not count:
        return None
    value, wanted = result.flat[index], expected.flat[index]
    # By way of its shortest text, so that a float32's 0.1 is not shown as 0.10000000149011612.
    shown = [spell_value(float(str(each)) if each.dtype.kind == "f" else int(each)) for each in (value, wanted)]
    position = f" {list(map(int, np.unravel_index(index, result.shape)))}" if result.ndim > 1 else ""
    beyond = f" by more than atol {atol:g} + rtol {rtol:g} x |expected|" if rtol or atol else ""
    subject = f"{argument.name}'s view" if viewed else argument.name
    message = (
        f"{subject} differs from expect{beyond} in {count} of {result.size} elements; "
        f"the worst is element {index}{position}: {shown[0]} in place of {shown[1]}"
    )
    worst = WorstElement(index=index, value=shown[0], expected=shown[1])
    return Finding(
        kind="reference_mismatch", kernel=kernel, buffer=argument.name, count=count, worst=worst, message=message
    )


def verifying_bytes(bodies: Iterable[OpBody]) -> int:
    """The bytes that it takes to compare ops with their references, one at a time."""

    def one(body: OpBody) -> int:
        results = list(body.infer()[0].values())
        comparing = _COMPARING_BYTES * min(max(spec.size for spec in results), PIECE)
        return body.bytes_to_verify(results) + comparing

    return max(map(one, bodies), default=0)


def expecting_bytes(arguments: Iterable[Argument]) -> int:
    expected = (each.expect for each in arguments if each.expect)
    return max(
        (each.spec.nbytes * bool(each.fill) + _EXPECTING_BYTES * min(each.spec.size, PIECE) for each in expected),
        default=0,
    )
