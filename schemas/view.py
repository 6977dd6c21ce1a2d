"""Parts of a buffer: the real tensor inside a padded buffer or an arena, and a sub-buffer."""

import math

import numpy as np
from pydantic import Field

from schemas.base import Many, Strict, reject
from schemas.tensor import Shape, dense_strides, spell_shape
from schemas.values import Array


class View(Strict):
    """In elements of the buffer's dtype."""

    offset: int = Field(0, ge=0)
    shape: Shape
    strides: Many[list[int]] | None = Field(None, description="By default those of a dense, row-major tensor.")

    @property
    def steps(self) -> list[int]:
        return dense_strides(self.shape) if self.strides is None else self.strides

    def check(self, name: str, elements: int) -> None:
        if len(self.steps) != len(self.shape):
            message = f"{name}'s view has {len(self.shape)} axes but {len(self.steps)} strides"
            raise reject(message, "shape_mismatch")
        reaches = [(extent - 1) * step for extent, step in zip(self.shape, self.steps, strict=True)]
        lowest = self.offset + sum(reach for reach in reaches if reach < 0)
        highest = self.offset + sum(reach for reach in reaches if reach > 0)
        if 0 not in self.shape and (lowest < 0 or highest >= elements):
            message = f"{name}'s view reaches elements {lowest} to {highest}, but the buffer has {elements}"
            raise reject(message, "shape_mismatch")
        # Axes of stride 0 aside, this bounds the work of walking the view.
        if math.prod(extent for extent, step in zip(self.shape, self.steps, strict=True) if step) > 16 * elements:
            message = f"{name}'s view {spell_shape(self.shape)} overlaps itself more than 16 times over"
            raise reject(message, "shape_mismatch")

    def mask(self, elements: int) -> Array:
        """Whether each element of the buffer is in the view."""
        inside = np.zeros(elements, bool)
        self.of(inside, broadcast=False)[...] = True
        return inside

    def of(self, buffer: Array, broadcast: bool = True) -> Array:
        """Shares the buffer's memory. Without `broadcast`, an axis of stride 0 has one element."""
        if 0 in self.shape:
            return np.empty(self.shape if broadcast else 0, buffer.dtype)
        shape = [extent if step or broadcast else 1 for extent, step in zip(self.shape, self.steps, strict=True)]
        strides = [step * buffer.itemsize if extent > 1 else 0 for extent, step in zip(shape, self.steps, strict=True)]
        return np.lib.stride_tricks.as_strided(buffer.reshape(-1)[self.offset :], shape, strides)


class SubBuffer(Strict, frozen=True):
    """In elements of the buffer's dtype. The parameter points to its first, and may reach no others."""

    offset: int = Field(0, ge=0)
    size: int = Field(ge=1)

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def as_view(self) -> View:
        return View(offset=self.offset, shape=[self.size])

    def check(self, name: str, elements: int) -> None:
        if self.end > elements:
            message = f"{name}'s sub_buffer has elements {self.offset} to {self.end - 1}, but the buffer has {elements}"
            raise reject(message, "shape_mismatch")
