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

# Each with the products that a busy compute unit of an H100 makes with it in a nanosecond.
_RATES = {
    GpuTiling(tile_m=128, tile_n=128, tile_k=8, item_m=16, item_n=8): 170,
    GpuTiling(tile_m=128, tile_n=64, tile_k=8, item_m=8, item_n=8): 155,
    GpuTiling(tile_m=64, tile_n=128, tile_k=8, item_m=8, item_n=8): 132,
    GpuTiling(tile_m=64, tile_n=64, tile_k=16, item_m=8, item_n=4): 127,
    GpuTiling(tile_m=32, tile_n=32, tile_k=16, item_m=4, item_n=4): 75,
}
GPU = tuple(_RATES)
# A compute unit needs so many work-items to hide its waits, and with very few keeps this share of its rate.
_BUSY_ITEMS, _IDLE_SHARE = 256, 0.45


def choose(device: DeviceTraits, batches: int, m: int, n: int) -> Tiling:
    """A larger tile does more arithmetic for each byte, but may hang over the result, or leave units idle."""

    def time(tiling: GpuTiling) -> float:
        each_unit = ceil_div(batches * tiling.tiles(m, n), device.compute_units)
        share = min(1, _IDLE_SHARE + (1 - _IDLE_SHARE) * each_unit * tiling.items / _BUSY_ITEMS)
        return each_unit * tiling.tile_m * tiling.tile_n / (_RATES[tiling] * share)

    usable = [tiling for tiling in GPU if tiling.fits(device)]
    return CPU if device.type == "cpu" else min(usable, key=time, default=FRUGAL)
