"""Tile shapes, as data, and the choice among them. The kernels' headers say what each number means."""

from dataclasses import dataclass

from kernels.plan import DeviceTraits
from schemas.tensor import ceil_div


@dataclass(frozen=True)
class Tiling:
    tile_m: int
    tile_n: int
    tile_k: int

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.tile_m) * ceil_div(n, self.tile_n)


@dataclass(frozen=True)
class GpuTiling(Tiling):
    item_m: int
    item_n: int
    lanes_m: int = 4
    band: int = 8

    @property
    def items(self) -> int:
        return (self.tile_m // self.item_m) * (self.tile_n // self.item_n)

    def fits(self, device: DeviceTraits) -> bool:
        local_bytes = 2 * self.tile_k * (self.tile_m + self.tile_n + 8) * 4
        return self.items <= device.max_work_group_size and local_bytes <= device.local_memory_bytes


CPU = Tiling(tile_m=132, tile_n=128, tile_k=128)
# The same kernel for a device whose groups are too small for the other. A GPU reserves a work-item's
# private arrays for every work-item that it can hold, so they must be small.
FRUGAL = Tiling(tile_m=12, tile_n=16, tile_k=16)

# Each with the products that a busy compute unit of an H100 makes with it in a nanosecond: of matrices, and of patches.
_RATES = {
    GpuTiling(tile_m=128, tile_n=128, tile_k=8, item_m=16, item_n=8): (175, 125),
    GpuTiling(tile_m=128, tile_n=64, tile_k=8, item_m=8, item_n=8): (155, 155),
    GpuTiling(tile_m=64, tile_n=128, tile_k=8, item_m=8, item_n=8): (135, 132),
    GpuTiling(tile_m=64, tile_n=64, tile_k=16, item_m=8, item_n=4): (127, 127),
    GpuTiling(tile_m=32, tile_n=32, tile_k=16, item_m=4, item_n=4): (65, 65),
}
GPU = tuple(_RATES)
# A compute unit needs so many work-items to hide its waits, and with very few keeps this share of its rate.
_BUSY_ITEMS, _IDLE_SHARE = 256, 0.45
# What a tile's start and end cost in steps of k. Then in nanoseconds: a launch, and storing and fetching one part.
_TILE_STEPS, _LAUNCH_NS, _PART_NS = 32, 3000, 0.003
# No part of a sum is shorter. Cutting is for results too small to fill the device, so all the parts stay small.
LEAST_SHARES = {"cpu": 1024, "gpu": 64}
_COUNTS, _MOST_PART_ELEMENTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256), 2**24


@dataclass(frozen=True)
class Product:
    batches: int
    m: int
    n: int
    k: int
    of_patches: bool = False

    @property
    def size(self) -> int:
        return self.batches * self.m * self.n


def _shares(device: DeviceTraits, product: Product, tiling: Tiling) -> list[int]:
    """The lengths into which the sums may be cut, longest first."""
    least = LEAST_SHARES["cpu" if device.type == "cpu" else "gpu"]
    most = min(product.k // least, _MOST_PART_ELEMENTS // product.size)
    counts = [1, *(count for count in _COUNTS if count <= most)]
    return [ceil_div(max(product.k, 1), count * tiling.tile_k) * tiling.tile_k for count in counts]


def _time(device: DeviceTraits, product: Product, tiling: Tiling, share: int) -> float:
    """A larger tile does more arithmetic for each byte, but may hang over the result, or leave units idle."""
    parts = ceil_div(product.k, share) or 1
    each_unit = ceil_div(product.batches * parts * tiling.tiles(product.m, product.n), device.compute_units)
    if not isinstance(tiling, GpuTiling):
        return each_unit * (share + _TILE_STEPS)
    busy = min(1, _IDLE_SHARE + (1 - _IDLE_SHARE) * each_unit * tiling.items / _BUSY_ITEMS)
    adding = _LAUNCH_NS + parts * product.size * _PART_NS if parts > 1 else 0
    return (
        each_unit * tiling.tile_m * tiling.tile_n * (share + _TILE_STEPS) / (_RATES[tiling][product.of_patches] * busy)
        + adding
    )


def share(device: DeviceTraits, product: Product, tiling: Tiling) -> int:
    """How much of each sum one work-group makes."""
    return min(_shares(device, product, tiling), key=lambda length: _time(device, product, tiling, length))


def choose(device: DeviceTraits, product: Product) -> Tiling:
    if device.type == "cpu":
        return CPU
    usable: list[Tiling] = [tiling for tiling in GPU if tiling.fits(device)]
    return min(usable, key=lambda each: _time(device, product, each, share(device, product, each)), default=FRUGAL)
