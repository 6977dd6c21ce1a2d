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

# Largest first: a larger tile does more arithmetic for each byte, if there are enough to fill the device.
GPU = (
    GpuTiling(tile_m=128, tile_n=128, tile_k=8, item_m=16, item_n=8),
    GpuTiling(tile_m=128, tile_n=64, tile_k=16, item_m=8, item_n=4),
    GpuTiling(tile_m=64, tile_n=64, tile_k=16, item_m=4, item_n=4),
    GpuTiling(tile_m=32, tile_n=32, tile_k=16, item_m=4, item_n=4),
)


# A compute unit needs about 256 work-items to hide its waits.
_BUSY_ITEMS = 230


def choose(device: DeviceTraits, batches: int, m: int, n: int) -> Tiling:
    usable = [tiling for tiling in GPU if tiling.fits(device)]
    if device.type == "cpu":
        return CPU
    if not usable:
        return FRUGAL
    for tiling in usable:
        tiles = tiling.tiles(m, n)
        mostly_inside = 2 * m * n > tiles * tiling.tile_m * tiling.tile_n
        if mostly_inside and batches * tiles * tiling.items >= _BUSY_ITEMS * device.compute_units:
            return tiling
    return usable[-1]
