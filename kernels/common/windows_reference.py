"""What the references of both convolutions share."""

from collections.abc import Iterator

import numpy as np

from schemas.values import Array
from schemas.window import Windowed


def taps(body: Windowed, x: Array) -> Iterator[tuple[int, int, Array]]:
    """Each tap's row and column, and what it meets in x, as [N, C, OH, OW]."""
    rows, columns = body.axes
    x = x if body.layout == "nchw" else x.transpose(0, 3, 1, 2)
    for ky in range(rows.taps):
        for kx in range(columns.taps):
            down, across = (
                np.arange(axis.outputs) * axis.stride - axis.before + tap * axis.dilation
                for axis, tap in ((rows, ky), (columns, kx))
            )
            high, wide = (
                np.flatnonzero((at >= 0) & (at < axis.extent)) for at, axis in ((down, rows), (across, columns))
            )
            met = np.zeros((*x.shape[:2], rows.outputs, columns.outputs), x.dtype)
            met[:, :, high[:, None], wide] = x[:, :, down[high, None], across[wide]]
            yield ky, kx, met


def biased(body: Windowed, sums: Array) -> Array:
    """Takes [N, O, OH, OW], and gives the op's own layout."""
    if body.bias is not None:
        sums = sums + body.bias.array().astype(sums.dtype)[:, None, None]
    return sums if body.layout == "nchw" else sums.transpose(0, 2, 3, 1)
