"""Attention as one launch, which reads its operands in place and stores no scores. See `scores.cl`."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernels import sources
from kernels.common import chunks
from kernels.common.epilogue import STORAGE
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from kernels.movement.strided import Window, copy
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div

_WIDEST = 128
# So few queries leave a tile nearly empty. Past so many keys, that costs more than the launches that it saves.
FEW_QUERIES, _MANY_KEYS = 16, 128


@dataclass(frozen=True)
class Tile:
    """A work-group's queries, the keys that it takes at a time, and the width to which it pads each."""

    queries: int
    keys: int
    width: int
    # Whether it is for `tensor.cl`, and not `fused.cl`.
    in_warps: bool = False
    tf32: bool = False

    @property
    def items(self) -> int:
        return 2 * self.queries

    @property
    def local_bytes(self) -> int:
        if self.in_warps:
            return (self.queries + 2 * self.keys) * ((4 if self.tf32 else 2) * self.width + 16) + 8 * self.items
        return 4 * (self.queries * self.width + self.keys * (self.width + self.queries + 8)) + 16 * self.items


def choose(device: DeviceTraits, dtype: str, queries: int, keys: int, widths: Sequence[int]) -> Tile | None:
    """None where two products around a softmax must do, or do better. `widths` are those of q and of v."""
    if not min(queries, keys, *widths) or max(widths) > _WIDEST or (queries < FEW_QUERIES and keys > _MANY_KEYS):
        return None
    width = ceil_div(max(widths), 32) * 32
    tiles = [Tile(each, 32, width) for each in (64, 32, 16)]
    tf32 = dtype == "float32"
    if device.tensor_cores and (device.allows_tf32 or not tf32) and all(each % 8 == 0 for each in widths):
        tiles.insert(0, Tile(64, 32 if tf32 or width > 64 else 64, width, in_warps=True, tf32=tf32))
    most_items, most_bytes = device.max_work_group_size, device.local_memory_bytes
    return next((each for each in tiles if each.items <= most_items and each.local_bytes <= most_bytes), None)


class Zeroes(enum.IntEnum):
    """Which queries get weights of 0, where a softmax gives NaN."""

    NONE = 0
    # Those whose scores are all minus infinity.
    WITHOUT_KEYS = 1
    ALL = 2


@dataclass(frozen=True)
class FusedAttention:
    """The steps between attention's two products. Its masks broadcast to [batch, heads, queries, keys]."""

    scale: float
    zeroes: Zeroes
    # A score becomes `filler` where `keep` is not `kept`.
    keep: Buffer | None = None
    kept: bool = True
    filler: float = -math.inf
    addend: Buffer | None = None

    def launch(self, layer: Layer, tile: Tile, dst: Window, q: Window, k: Window, v: Window) -> None:
        """Each is [batch, heads, tokens, width]. A head of k and v may serve several of q. dst has dense rows."""
        (batch, heads, queries, width), (_, groups, keys, v_width) = q.shape, v.shape
        operands, unit = {"q": q, "k": k, "v": v}, chunks.length(q.buffer) if tile.in_warps else 1
        macros: dict[str, object] = {"ITEMS": tile.items, "TILE_Q": tile.queries, "TILE_K": tile.keys}
        if tile.in_warps:
            operands = {name: _in_chunks(layer, each) for name, each in operands.items()}
            path, kernel = "attention/tensor.cl", "attend_in_warps"
            macros |= {"NATIVE": layer.device.tensor_cores, "TF32": tile.tf32}
        else:
            path, kernel = "attention/fused.cl", "attend"
            macros |= {"T": STORAGE[q.buffer.dtype], "WHOLE": all(_is_aligned(each, 4) for each in (q, k, v, dst))}
        given: dict[str, Given] = {"heads": heads, "sharing": heads // groups, "queries": queries, "keys": keys}
        given |= {"width": width // unit, "v_width": v_width // unit, "scale": self.scale, "zeroes": int(self.zeroes)}
        given["starts"] = [*(each.start // unit for each in operands.values()), 0]
        given["dst_strides"] = [stride // (2 if tile.in_warps else 1) for stride in dst.strides]
        for name, each in operands.items():
            given |= {name: each.buffer, f"{name}_strides": [stride // unit for stride in each.strides]}

        masks = {name: each for name, each in (("keep", self.keep), ("addend", self.addend)) if each}
        windows = {name: Window.on(each).broadcast((batch, heads, queries, keys)) for name, each in masks.items()}
        given |= masks | {f"{name}_strides": each.strides for name, each in windows.items()}
        macros |= {"KEEP": "keep" in masks, "BY_QUERY": any(each.strides[2] for each in windows.values())}
        if self.keep:
            # As bits, since a plan is sent as JSON, which has no infinity.
            given |= {"kept": int(self.kept), "filler": int(np.float32(self.filler).view(np.uint32))}
        if self.addend:
            macros |= {"ADDEND_T": STORAGE[self.addend.dtype], "ROUNDS": self.addend.dtype == "float16"}
        indices = IndexMath.reaching(*(each.buffer.size for each in (dst, *operands.values(), *windows.values())))
        program = sources.program(path, {**macros, "WIDTH": tile.width, **indices.macros})
        items = batch * heads * ceil_div(queries, tile.queries) * tile.items
        layer.launch(program, kernel, items, given, {"dst": dst.buffer}, group=tile.items)


def _is_aligned(x: Window, count: int) -> bool:
    """Whether its last axis is made of aligned runs of so many elements."""
    return x.strides[3] == 1 and all(each % count == 0 for each in (x.start, x.shape[3], *x.strides[:3]))


def _in_chunks(layer: Layer, x: Window) -> Window:
    if _is_aligned(x, chunks.length(x.buffer)):
        return x
    copy(layer, dense := Window.on(layer.scratch("chunks", x.shape, x.buffer.dtype)), x)
    return dense
