"""Compares a buffer with what its argument says to `expect`."""

import math
from typing import Any

import numpy as np

from app.service.verification import spell_value
from schemas.diagnostics import Finding, WorstElement
from schemas.kernel import Argument
from schemas.values import Array

# rtol and atol: room for a different order of summation or a fused multiply-add, and little more.
_TOLERANCES = {"float16": (2e-3, 1e-4), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-13)}
# Comparing in pieces bounds the memory that wider copies take.
_PIECE = 1 << 20


def _tolerances(argument: Argument) -> tuple[float, float]:
    if argument.rtol is None and argument.atol is None:
        return _TOLERANCES.get(argument.dtype, (0, 0))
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
    for start in range(0, result.size, _PIECE):
        got, wanted = result.flat[start : start + _PIECE], expected.flat[start : start + _PIECE]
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
