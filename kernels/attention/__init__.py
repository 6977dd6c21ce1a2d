"""Scaled dot-product attention, as two products around a softmax, and rotary position embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernels.attention.fused import FusedAttention, Zeroes
from kernels.common.epilogue import Epilogue
from kernels.gemm.plan import Operand, multiply
from kernels.layer import Given, Layer
from kernels.math import compute, value_macros
from kernels.movement.patterns import each_element
from kernels.movement.strided import Window
from kernels.reduce.lines import LineInput, Lines
from kernels.reduce.reductions import exponentials
from schemas.broadcast import aligned
from schemas.plan import Buffer

_UNBOUNDED = 2**62


@dataclass(frozen=True)
class Mask:
    """Which keys each query attends to. See `bias.cl`."""

    # These broadcast to the scores, but may cover only the first keys.
    keep: Buffer | None = None
    addend: Buffer | None = None
    covered: int | None = None
    # For each row of the batch.
    ends: Buffer | None = None
    starts: Buffer | None = None
    # What the keys get that `keep`, `ends` or `starts` leaves out, in place of minus infinity.
    filter: float | None = None
    # How many keys before and after its own position a query sees.
    before: int | None = None
    after: int | None = None
    # The position of the first query. With None, the last is at the last key before `ends`.
    offset: int | None = 0

    def fused(self, layer: Layer, scale: float, scores: Sequence[int]) -> FusedAttention:
        """A mask that is one tensor is read as it is."""
        alone = Mask(keep=self.keep, addend=self.addend, covered=scores[3], offset=self.offset)
        if self == alone and (self.keep is None or self.keep.dtype == "bool"):
            return FusedAttention(scale, Zeroes.WITHOUT_KEYS, keep=self.keep, addend=self.addend)
        return FusedAttention(scale, Zeroes.WITHOUT_KEYS, addend=self.bias(layer, scores))

    def bias(self, layer: Layer, scores: Sequence[int]) -> Buffer | None:
        """What is added to scores of this shape, [batch, heads, queries, keys]."""
        tensors = {name: each for name in ("keep", "addend", "ends", "starts") if (each := getattr(self, name))}
        windowed, keys = (self.before, self.after) != (None, None), scores[3]
        if not tensors and not windowed:
            return None
        covered, varies = keys if self.covered is None else self.covered, [self.ends is not None, False, windowed, True]
        given: dict[str, Given] = {
            "covered": covered,
            "offset": -scores[2] if self.offset is None else self.offset,
            "reach": [_UNBOUNDED if each is None else each for each in (self.before, self.after)],
            "filter": self.filter or 0,
        }
        for name in tensors.keys() & {"keep", "addend"}:
            given[f"{name}_strides"] = Window.on(tensors[name]).broadcast(scores).strides
            varies = [so_far or own != 1 for so_far, own in zip(varies, aligned(tensors[name].shape, 4), strict=True)]
        dst = layer.scratch("bias", [extent if each else 1 for extent, each in zip(scores, varies, strict=True)])
        macros = value_macros("float32", **tensors)
        macros |= {"EXCLUDED": "-INFINITY" if self.filter is None else "filter", "ALIGNS": self.offset is None}
        divisors = dict(zip(("heads", "queries", "keys"), dst.shape[1:], strict=True))
        return each_element(layer, "attention/bias.cl", "attention_bias", dst, divisors, given | tensors, **macros)


@dataclass(frozen=True)
class Attention:
    """Attention of queries [batch, heads, queries, width]. Each head of the keys and values may serve several."""

    scale: float
    mask: Mask
    # 0 for none.
    softcap: float = 0
    # Whether q and k are each scaled, and they and the scores are rounded to their dtype, as in ONNX's definition.
    rounds_steps: bool = False

    def launch(self, layer: Layer, dst: Buffer, q: Buffer, k: Buffer, v: Buffer, shown: int | None = None) -> Buffer:
        """Returns the scores at the stage `shown`: 0 as multiplied, 1 capped, 2 masked, and otherwise the weights."""
        (batch, heads, queries, width), (_, groups, keys, _) = q.shape, k.shape
        shape, grouped = (batch, heads, queries, keys), (batch, groups, heads // groups * queries)
        product = Epilogue(layer.scratch("scores", (*grouped, keys), q.dtype if self.rounds_steps else "float32"))
        if self.rounds_steps:
            root = np.sqrt(abs(self.scale)).astype(q.dtype).item()
            q, k = _scaled(layer, q, root), _scaled(layer, k, math.copysign(root, self.scale))
        else:
            product.then("r * {scale}", {"scale": self.scale})
        multiply(layer, Operand(q.shaped(*grouped, width), True), Operand(k, True), product)
        raw = scores = product.dst.shaped(*shape)
        if self.softcap > 0:
            operands: dict[str, Buffer | float] = {"x": raw, "cap": self.softcap}
            scores = compute(layer, layer.scratch("capped", shape), "cap", "cap * tanh({x} / cap)", "float32", operands)
        bias, weights = self.mask.bias(layer, shape), layer.scratch("weights", shape, q.dtype)
        if weights.size:
            softmax = exponentials("softmax", scores.dtype)
            softmax = replace(softmax, macros={**softmax.macros, "ATTENDS": True})
            LineInput(scores, addend=bias).launch(layer, softmax, Lines.along(shape, 3), {}, {"dst": weights})
        mixed = Epilogue(dst.shaped(*grouped, v.shape[3]))
        multiply(layer, Operand(weights.shaped(*grouped, keys), True), Operand(v, False), mixed)
        if shown not in (0, 1, 2):
            return weights
        operands = {"x": scores if shown else raw, "bias": bias if bias and shown == 2 else 0.0}
        return compute(layer, layer.scratch("shown", shape, q.dtype), "add", "{x} + {bias}", "float32", operands)


def _scaled(layer: Layer, x: Buffer, by: float) -> Buffer:
    return compute(layer, layer.scratch("scaled", x.shape, x.dtype), "mul", "{x} * by", x.dtype, {"x": x, "by": by})


def rotate(layer: Layer, dst: Buffer, x: Buffer, cosines: Buffer, sines: Buffer, interleaved: bool) -> Buffer:
    """x has the five axes of `rotate.cl`."""
    batch, tokens, pairs = cosines.shape
    given: dict[str, Given] = {"pairs": pairs, "batch_stride": tokens * pairs * (batch > 1), "x": x}
    given |= {"interleaved": int(interleaved), "cosines": cosines, "sines": sines}
    divisors = dict(zip(("outer", "tokens", "inner", "width"), x.shape[1:], strict=True))
    return each_element(
        layer, "attention/rotate.cl", "rotate_pairs", dst, divisors, given, **value_macros(x.dtype, x=x)
    )
