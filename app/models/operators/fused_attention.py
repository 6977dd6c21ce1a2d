"""Lowers attention that a model writes out in several nodes, which a pattern has found."""

from dataclasses import dataclass, replace

from app.models.call import Call
from kernels.attention import fused
from kernels.attention.fused import FusedAttention, Zeroes
from kernels.movement.strided import Window
from schemas.plan import Buffer


@dataclass(frozen=True)
class WrittenOut:
    """What those nodes do. The one that replaces them has the inputs Q, K, V, an addend and a condition."""

    scale: float
    # Otherwise K is given as the first product takes it, with a column for each key.
    keys_are_rows: bool
    # A score becomes `filler` where the condition is not `kept`.
    kept: bool
    filler: float
    # Whether weights that are NaN become 0.
    is_guarded: bool
    # Whether the result is [batch, tokens, heads, width].
    by_token: bool

    def lower(self, call: Call) -> Buffer:
        q, k, v = (_with_four_axes(call.window(position)) for position in range(3))
        k = k if self.keys_are_rows else k.permuted((0, 1, 3, 2))
        k, v = (each.broadcast((*q.shape[:2], *each.shape[2:])) for each in (k, v))
        order, shape = (0, 2, 1, 3) if self.by_token else range(4), (*q.shape[:3], v.shape[3])
        dst = call.result([shape[axis] for axis in order])
        tile = fused.choose(call.layer.device, dst.dtype, q.shape[2], k.shape[2], (q.shape[3], v.shape[3]))
        assert tile is not None
        zeroes = Zeroes.ALL if self.is_guarded else Zeroes.NONE
        steps = FusedAttention(self.scale, zeroes, call.get(4), self.kept, self.filler, call.get(3))
        steps.launch(call.layer, tile, Window.on(dst).permuted(order), q, k, v)
        return dst.shaped(*dst.shape[-len(call.spec(0).shape) :])


def _with_four_axes(x: Window) -> Window:
    return x if len(x.shape) == 4 else replace(x, shape=(1, *x.shape), strides=(0, *x.strides))
