"""Values that the server generates, so that a large input costs a few bytes to send."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, WithJsonSchema

from schemas.base import Strict, reject
from schemas.values import Array, from_json, integer_range

Number = Annotated[Any, WithJsonSchema({"type": "number"})]

# Values are made in 64 bits and then cast; making them in pieces bounds the memory that this takes.
_PIECE = 1 << 20


class Arange(Strict):
    """0, 1, 2 and so on."""

    kind: Literal["arange"]

    def check(self, dtype: str, size: int) -> None:
        limit = float(np.finfo(dtype).max) if np.dtype(dtype).kind == "f" else integer_range(dtype)[1]
        if size - 1 > limit:
            raise reject(f"fill arange would reach {size - 1}, which {dtype} cannot hold")

    def write(self, flat: Array) -> None:
        for start in range(0, flat.size, _PIECE):
            flat[start : start + _PIECE] = np.arange(start, min(start + _PIECE, flat.size))


class Constant(Strict):
    kind: Literal["constant"]
    value: Annotated[Any, WithJsonSchema({"type": ["number", "boolean", "string"]})]

    def check(self, dtype: str, size: int) -> None:
        if from_json(self.value, dtype).ndim:
            raise reject("fill.value is one number, not a list")

    def write(self, flat: Array) -> None:
        flat[:] = from_json(self.value, flat.dtype.name)


class Random(Strict):
    """NumPy's `default_rng(seed)`: `uniform` for floats, `integers` otherwise, then cast."""

    kind: Literal["random"]
    seed: int = Field(0, ge=0)
    low: Number = Field(None, description="By default -1 for floats and 0 for integers.")
    high: Number = Field(None, description="Excluded. By default 1 for floats and 100 for integers.")

    def _bounds(self, dtype: str) -> tuple[Any, Any]:
        low, high = (-1, 1) if np.dtype(dtype).kind == "f" else (0, 100)
        return low if self.low is None else self.low, high if self.high is None else self.high

    def check(self, dtype: str, size: int) -> None:
        low, high = self._bounds(dtype)
        if not {type(low), type(high)} <= {int, float}:
            raise reject("fill.low and fill.high must be numbers")
        floating = np.dtype(dtype).kind == "f"
        if not floating and (low % 1 or high % 1):
            raise reject(f"fill.low and fill.high must be whole numbers for {dtype}, not {low} and {high}")
        if low > high or (low == high and not floating):
            raise reject(f"fill random has nothing to draw from: low is {low} and high is {high}")
        if not math.isfinite(high - low):
            raise reject(f"fill random cannot span {low} to {high}")
        for bound in (low, high if floating else high - 1):
            from_json(bound, "int64" if dtype == "bool" else dtype)

    def write(self, flat: Array) -> None:
        generator = np.random.default_rng(self.seed)
        low, high = self._bounds(flat.dtype.name)
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE]
            if flat.dtype.kind == "f":
                # Adding 0.0 turns -0.0, which NumPy takes to lie below 0, into 0.0.
                piece[:] = generator.uniform(low, high + 0.0, piece.size)
            else:
                wide = np.uint64 if high > 2**63 else np.int64
                piece[:] = generator.integers(int(low), int(high), piece.size, dtype=wide)


Fill = Annotated[Arange | Constant | Random, Field(discriminator="kind")]
