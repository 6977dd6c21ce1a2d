"""What is initialised in an allocation: which of its bytes, or of an image which of its pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schemas.values import Array


class Box(NamedTuple):
    """Some bytes of a buffer, or pixels of an image: the first, and the length and stride of each axis."""

    start: int
    lengths: tuple[int, ...]
    strides: tuple[int, ...] = (1,)

    @classmethod
    def of_rows(cls, origin: Sequence[int], region: Sequence[int], row_pitch: int, slice_pitch: int) -> "Box":
        """From OpenCL's terms, in which x comes first and a pitch of 0 means no padding."""
        row_pitch = row_pitch or region[0]
        strides = (slice_pitch or row_pitch * region[1], row_pitch, 1)
        return cls(sum(map(math.prod, zip(origin[::-1], strides, strict=True))), tuple(region[::-1]), strides)

    @property
    def size(self) -> int:
        return math.prod(self.lengths)

    @property
    def end(self) -> int:
        return self.start + 1 + sum((length - 1) * step for length, step in zip(*self[1:], strict=True))


class Contents:
    """What is initialised in one allocation, which a buffer shares with its sub-buffers."""

    def __init__(self, units: int, is_set: bool) -> None:
        self._units = units
        self._mask: bool | Array = is_set

    def _view(self, box: Box) -> Array:
        assert not isinstance(self._mask, bool)
        return np.ndarray(box.lengths, bool, self._mask, box.start, box.strides)

    def get(self, box: Box) -> bool | Array:
        """An array only where the units differ."""
        if isinstance(self._mask, bool):
            return self._mask
        view = self._view(box)
        if (count := np.count_nonzero(view)) == self._units:
            self._mask = True
        return view.copy() if 0 < count < view.size else bool(count)

    def set(self, box: Box, mask: bool | Array = True) -> None:
        if mask is self._mask:
            return
        if isinstance(mask, bool) and box.size == self._units:
            self._mask = mask
            return
        if isinstance(self._mask, bool):
            self._mask = np.ones(self._units, bool) if self._mask else np.zeros(self._units, bool)
        self._view(box)[...] = mask


class PixelsInBuffer(Contents):
    """What is initialised in an image over a buffer, kept as that buffer's bytes. A pixel is set if any of it is."""

    def __init__(self, buffer: Contents, place: Box) -> None:
        """`place` is in the buffer's allocation. Its axes are the rows, the pixels in a row, and a pixel's bytes."""
        super().__init__(math.prod(place.lengths[:-1]), is_set=True)
        self.buffer, self.place = buffer, place

    @property
    def has_split_pixels(self) -> bool:
        """Whether some pixel is set only in part."""
        mask = self.buffer.get(self.place)
        return not isinstance(mask, bool) and bool((mask != mask[..., :1]).any())

    def get(self, box: Box) -> bool | Array:
        mask = self.buffer.get(self.place)
        self._mask = mask if isinstance(mask, bool) else mask.any(axis=-1).ravel()
        return super().get(box)

    def set(self, box: Box, mask: bool | Array = True) -> None:
        if not (isinstance(mask, bool) and box.size == self._units):
            whole, pixel = (
                np.broadcast_to(self.buffer.get(self.place), self.place.lengths).copy(),
                self.place.lengths[-1],
            )
            strides = (*(stride * pixel for stride in box.strides), 1)
            np.ndarray((*box.lengths, pixel), bool, whole, box.start * pixel, strides)[...] = np.expand_dims(mask, -1)
            mask = whole
        self.buffer.set(self.place, mask)
