"""Tile shapes with their measured costs, as data. `candidates` lists the ways to make a product, and `choose` picks."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from kernels.common.tilings import (
    GpuTiling,
    Method,
    Product,
    TensorTiling,
    Tiling,
    WarpgroupTiling,
    WideTiling,
    Winograd,
)
from schemas.plan import DeviceTraits
from schemas.tensor import ceil_div


@dataclass(frozen=True)
class Cost:
    """A tile's cost in nanoseconds, fitted to an H100's or an H200's times. `edge` is what its start and end take."""

    # What a work-group adds to the time of a busy compute unit.
    step: float
    edge: float
    # What it takes by itself, with no other to hide its waits.
    lone_step: float
    lone_edge: float
    # How many times as long a step takes if it gathers patches.
    gathering: float


CPU = Tiling(tile_m=132, tile_n=128, tile_k=128)
# It packs each operand less often, but is one more build, which only so many multiplications repay.
LARGE_CPU, _LEAST_LARGE = Tiling(tile_m=516, tile_n=512, tile_k=128), 2**29
# The same kernel for a device whose groups are too small for the other. A GPU reserves a work-item's
# private arrays for every work-item that it can hold, so they must be small.
FRUGAL = Tiling(tile_m=12, tile_n=16, tile_k=16)
_COSTS: dict[Tiling, Cost] = {
    TensorTiling(128, 128, 32, warp_m=64, warp_n=64, stages=3): Cost(292, 3330, 148, 8390, 1.08),
    TensorTiling(128, 64, 32, warp_m=64, warp_n=32, stages=4): Cost(174, 1660, 124, 6500, 1.17),
    TensorTiling(64, 64, 64, warp_m=32, warp_n=32, stages=3): Cost(213, 880, 142, 6090, 1.16),
    TensorTiling(16, 64, 64, warp_m=16, warp_n=32, stages=4): Cost(102, 369, 148, 5780, 1.14),
    TensorTiling(32, 32, 64, warp_m=16, warp_n=16, stages=4): Cost(109, 400, 66, 5830, 1),
    TensorTiling(128, 128, 16, warp_m=64, warp_n=64, stages=3, tf32=True): Cost(327, 3250, 143, 8470, 1.14),
    TensorTiling(128, 64, 16, warp_m=64, warp_n=32, stages=4, tf32=True): Cost(208, 1780, 106, 7680, 1.24),
    TensorTiling(32, 32, 32, warp_m=16, warp_n=16, stages=4, tf32=True): Cost(103, 434, 78, 7430, 1.26),
    WarpgroupTiling.of(128, 256, stages=4, pending=1): Cost(620, 6060, 129, 8200, 1.18),
    WarpgroupTiling.of(128, 192, stages=4, pending=1): Cost(551, 4720, 157, 6400, 1.18),
    WarpgroupTiling.of(128, 128, stages=3, pending=0): Cost(366, 3130, 177, 6560, 1.14),
    WarpgroupTiling.of(64, 64, stages=4, pending=1): Cost(159, 818, 128, 5920, 1.21),
    WarpgroupTiling.of(128, 256, stages=4, pending=1, tf32=True): Cost(795, 6540, 101, 7880, 1.14),
    WarpgroupTiling.of(128, 192, stages=4, pending=1, tf32=True): Cost(716, 4900, 90, 8970, 1.07),
    WarpgroupTiling.of(128, 128, stages=3, pending=0, tf32=True): Cost(514, 3260, 339, 8530, 1),
    WarpgroupTiling.of(64, 64, stages=4, pending=1, tf32=True): Cost(238, 1110, 228, 6050, 1.08),
    GpuTiling(128, 128, 8, item_m=16, item_n=8, lanes_m=8): Cost(690, 6000, 1200, 7560, 1.3),
    GpuTiling(128, 64, 8, item_m=8, item_n=8): Cost(389, 1200, 375, 6210, 1.1),
    GpuTiling(64, 128, 8, item_m=8, item_n=8): Cost(408, 1300, 379, 5340, 1.15),
    GpuTiling(64, 64, 16, item_m=8, item_n=4): Cost(475, 733, 584, 5330, 1.03),
    GpuTiling(16, 128, 16, item_m=4, item_n=4): Cost(367, 321, 641, 4730, 1.28),
    GpuTiling(32, 32, 64, item_m=4, item_n=4, slices=4): Cost(677, 670, 762, 4630, 1.25),
    GpuTiling(16, 32, 64, item_m=4, item_n=4, slices=8): Cost(442, 505, 477, 4710, 1.23),
    GpuTiling(32, 4, 64, item_m=4, item_n=4, lanes_m=8, slices=16): Cost(287, 163, 365, 4700, 1),
    GpuTiling(16, 16, 16, item_m=4, item_n=4, slices=2): Cost(54, 98, 461, 4390, 1.2),
    GpuTiling(32, 32, 16, item_m=4, item_n=4): Cost(169, 167, 595, 4270, 1.15),
}
GPU = tuple(each for each in _COSTS if isinstance(each, GpuTiling))
TENSOR = tuple(each for each in _COSTS if isinstance(each, TensorTiling))

# In nanoseconds: one more launch, with the gap before it, and a pass's time for each byte.
_LAUNCH_NS, _BYTE_NS = 6000, 0.0004
# What the host takes to make a launch. Tensor cores finish a small product sooner, so there that is the cost.
_HOST_LAUNCH_NS = 10_000
# What a CPU takes, in multiplications, to start and end one sum, and to pack one element.
_CPU_EDGE, _CPU_PACKING = 32, 30
# No part of a sum is shorter. Cutting is for results too small to fill the device, so all the parts stay small.
_LEAST_SHARES = {"cpu": 1024, "gpu": 32}
_PARTS, _MOST_PART_ELEMENTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256), 2**24
# For a copy of an operand or a result, which is not worth a request's running out of room.
_MOST_SCRATCH_BYTES = 2**28


def share(device: DeviceTraits, product: Product, tiling: Tiling) -> int:
    """How much of each sum one work-group makes."""
    return ceil_div(max(product.k, 1), tiling.parts * tiling.tile_k) * tiling.tile_k


def for_cpu(device: DeviceTraits, tiling: Tiling) -> Tiling:
    """The same tile, in the device's own vectors."""
    return WideTiling(tiling.tile_m, tiling.tile_n, tiling.tile_k) if device.vector_floats >= 16 else tiling


def candidates(device: DeviceTraits, product: Product) -> list[Method]:
    """The methods that give the right result on this device."""
    on_cpu, room = device.type == "cpu", min(_MOST_SCRATCH_BYTES, device.max_buffer_bytes)
    shapes: list[Tiling] = [for_cpu(device, CPU)] if on_cpu else [each for each in GPU if each.fits(device)] or [FRUGAL]
    if on_cpu and product.size * product.k >= _LEAST_LARGE:
        shapes.append(for_cpu(device, LARGE_CPU))
    if device.tensor_cores and product.k and product.repacked is not None and 2 * product.repacked <= room:
        usable = (each for each in TENSOR if device.warpgroup_memory_bytes or not isinstance(each, WarpgroupTiling))
        shapes += [each for each in usable if each.tf32 == product.tf32 and each.fits(device)]
    most = min(product.k // _LEAST_SHARES["cpu" if on_cpu else "gpu"], _MOST_PART_ELEMENTS // product.size)
    found: list[Method] = [*shapes, *(replace(each, parts=n) for each in shapes for n in _PARTS if n <= most)]
    if (inner := product.transformed) and shapes[0] in GPU and 4 * _largest(inner) <= room:
        found.append(Winograd())
    return found


def ranked(device: DeviceTraits, product: Product, methods: list[Method] | None = None) -> list[Method]:
    """The methods, by default the candidates, in order of estimated time."""
    return sorted(methods or candidates(device, product), key=lambda method: _time(device, product, method))


@lru_cache(maxsize=4096)
def choose(device: DeviceTraits, product: Product) -> Method:
    return (device.winners and device.winners(product)) or ranked(device, product)[0]


def _largest(product: Product) -> int:
    """The elements of the largest of its three tensors."""
    return product.batches * max(product.m * product.k, product.k * product.n, product.m * product.n)


def _time(device: DeviceTraits, product: Product, method: Method) -> float:
    """A larger tile does more arithmetic for each byte, but may hang over the result, or leave units idle."""
    if isinstance(method, Winograd):
        inner = product.transformed
        assert inner is not None
        # Each pass moves a transformed tensor, and the one of a quarter of its size that it stands for.
        moved = 5 * inner.batches * inner.n * (inner.k + inner.m)
        return 2 * _LAUNCH_NS + moved * _BYTE_NS + _time(device, inner, ranked(device, inner)[0])
    length = share(device, product, method)
    parts, steps = ceil_div(product.k, length) or 1, length // method.tile_k
    each_unit = ceil_div(product.batches * parts * method.tiles(product.m, product.n), device.compute_units)
    if (cost := _COSTS.get(replace(method, parts=1))) is None:
        rows, columns = min(method.tile_m, product.m), min(method.tile_n, product.n)
        return each_unit * (length + _CPU_EDGE) * (rows * columns + _CPU_PACKING * (rows + columns))
    slowed = steps * (cost.gathering if product.of_patches else 1)
    time = math.hypot(each_unit * (slowed * cost.step + cost.edge), slowed * cost.lone_step + cost.lone_edge)
    if parts > 1:
        launch = _HOST_LAUNCH_NS if isinstance(method, TensorTiling) else _LAUNCH_NS
        time += launch + 4 * parts * product.size * _BYTE_NS
    if isinstance(method, TensorTiling) and product.repacked:
        time += _LAUNCH_NS + 4 * product.repacked * _BYTE_NS
    return time
