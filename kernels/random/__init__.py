"""Tensors of random numbers, in `random.cl`."""

import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from kernels.layer import Given, Layer
from kernels.math import value_macros, working
from kernels.movement.patterns import each_element
from kernels.reduce.lines import LineInput, Lines
from kernels.reduce.reductions import exponentials, running_sum
from schemas.plan import Buffer


@dataclass(frozen=True)
class Stream:
    """One node's random numbers."""

    # The run's: see `random.cl`.
    seed: Buffer
    # Streams of different names are independent.
    name: str
    # Used where the request gives no seed.
    own_seed: float | None = None

    def uniform(self, layer: Layer, dst: Buffer, low: float, high: float) -> Buffer:
        return self._draw(layer, dst, "UNIFORM", {"a": low, "b": high})

    def normal(self, layer: Layer, dst: Buffer, mean: float, deviation: float) -> Buffer:
        return self._draw(layer, dst, "NORMAL", {"a": mean, "b": deviation})

    def bernoulli(self, layer: Layer, dst: Buffer, probabilities: Buffer) -> Buffer:
        return self._draw(layer, dst, "BERNOULLI", {}, probabilities)

    def multinomial(self, layer: Layer, dst: Buffer, logits: Buffer) -> Buffer:
        """Each row of dst is drawn by the softmax of that row of the logits."""
        lines, dtype = Lines.along(logits.shape, 1), working(logits.dtype)
        weights, sums = (layer.scratch(name, logits.shape, dtype) for name in ("weights", "sums"))
        LineInput(logits).launch(layer, exponentials("softmax", dtype), lines, {}, {"dst": weights})
        running_sum(layer, sums, weights, lines, exclusive=False, reverse=False)
        return self._draw(layer, dst, "MULTINOMIAL", {"columns": lines.extent}, sums, draws=dst.shape[1])

    def _draw(
        self, layer: Layer, dst: Buffer, form: str, given: Mapping[str, Given], x: Buffer | None = None, **divisors: int
    ) -> Buffer:
        (bits,), tensors = struct.unpack("I", struct.pack("f", self.own_seed or 0)), {"x": x} if x else {}
        stream = (zlib.crc32(self.name.encode()), int(self.own_seed is not None), bits, 0)
        given = {"seed": self.seed, "stream": stream, **given, **tensors}
        macros = {form: True, **value_macros((x or dst).dtype, dst=dst, **tensors)}
        return each_element(layer, "random/random.cl", "draw", dst, divisors, given, **macros)
