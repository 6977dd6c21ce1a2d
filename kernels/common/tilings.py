"""Matrix products, and the tilings that compute them. The kernels' headers say what each number means."""

from dataclasses import asdict, dataclass, field

from schemas.plan import DeviceTraits
from schemas.tensor import ceil_div


@dataclass(frozen=True)
class Product:
    """The sizes of a batched matrix product: a GEMM's, or a convolution's implicit one."""

    batches: int
    m: int
    n: int
    k: int
    of_patches: bool = False
    # If tensor cores may take the operands' dtype: how many elements must be copied before they can read them.
    repacked: int | None = None
    # What Winograd's transform would turn it into, where that applies.
    transformed: "Product | None" = None
    # They are float32, which tensor cores would round.
    tf32: bool = False

    @property
    def size(self) -> int:
        return self.batches * self.m * self.n


@dataclass(frozen=True)
class Tiling:
    """A tile's shape, for `tiles_cpu.cl` and as the base of the other tilings."""

    tile_m: int
    tile_n: int
    tile_k: int
    # Each sum is cut into at most so many, which another launch adds up. It takes no new build.
    parts: int = field(default=1, kw_only=True)

    @property
    def items(self) -> int:
        return 1

    @property
    def local_bytes(self) -> int:
        return 0

    @property
    def macros(self) -> dict[str, object]:
        return {name.upper(): value for name, value in asdict(self).items() if name != "parts"}

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.tile_m) * ceil_div(n, self.tile_n)

    def fits(self, device: DeviceTraits) -> bool:
        return self.items <= device.max_work_group_size and self.local_bytes <= device.local_memory_bytes


@dataclass(frozen=True)
class WideTiling(Tiling):
    """A tiling for `tiles_cpu.cl`, where a vector register holds 16 floats."""

    @property
    def macros(self) -> dict[str, object]:
        return {**super().macros, "LONG_VECTORS": 1}


@dataclass(frozen=True)
class GpuTiling(Tiling):
    """A tiling for `tiles_gpu.cl`."""

    item_m: int
    item_n: int
    lanes_m: int = 4
    slices: int = 1
    band: int = 8

    @property
    def items(self) -> int:
        return (self.tile_m // self.item_m) * (self.tile_n // self.item_n) * self.slices

    @property
    def local_bytes(self) -> int:
        sums = self.tile_m * self.tile_n * self.slices if self.slices > 1 else 0
        return 4 * max(2 * self.tile_k * (self.tile_m + self.tile_n + 8), sums)


@dataclass(frozen=True)
class TensorTiling(Tiling):
    """A tiling for tensor cores, in `tiles_tensor.cl`."""

    warp_m: int
    warp_n: int
    stages: int
    band: int = 8
    tf32: bool = False

    @property
    def items(self) -> int:
        return (self.tile_m // self.warp_m) * (self.tile_n // self.warp_n) * 32

    @property
    def local_bytes(self) -> int:
        operands = (4 if self.tf32 else 2) * self.stages * self.tile_k * (self.tile_m + self.tile_n)
        return max(operands, 2 * self.items * (self.warp_n + 8))


@dataclass(frozen=True)
class WarpgroupTiling(TensorTiling):
    """A tiling for Hopper's warpgroups, in `tiles_warpgroup.cl`."""

    pending: int = 1

    @classmethod
    def of(cls, tile_m: int, tile_n: int, stages: int, pending: int, tf32: bool = False) -> "WarpgroupTiling":
        return cls(tile_m, tile_n, 32 if tf32 else 64, warp_m=16, warp_n=64, stages=stages, tf32=tf32, pending=pending)

    @property
    def items(self) -> int:
        return 2 * self.tile_m

    @property
    def local_bytes(self) -> int:
        return max(super().local_bytes, 2 * self.items * (self.warp_n + 8) * (self.tile_n // self.warp_n))

    def fits(self, device: DeviceTraits) -> bool:
        room = max(device.warpgroup_memory_bytes, device.local_memory_bytes)
        return self.items <= device.max_work_group_size and self.local_bytes <= room


@dataclass(frozen=True)
class Winograd:
    """Winograd's method for a convolution. Its `transformed` product has a tiling of its own."""


Method = Tiling | Winograd
