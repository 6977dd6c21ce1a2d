"""General plans, whose kernels do not depend on the sizes of their products, so that one build serves every shape."""

from functools import lru_cache, partial

from kernels.common import tuning
from kernels.common.tilings import Product, TensorTiling, Tiling, WarpgroupTiling
from schemas.plan import DeviceTraits

# Neither a small product nor a large one is very slow in a tile of this side.
_SIDE = 64


def _preference(tiling: Tiling) -> tuple[bool, bool, int]:
    """Tensor cores come first, since the specialised plan will want the weights in their layout."""
    distance = abs(tiling.tile_m - _SIDE) + abs(tiling.tile_n - _SIDE)
    return not isinstance(tiling, TensorTiling), isinstance(tiling, WarpgroupTiling), distance


def _tiling(device: DeviceTraits, product: Product) -> Tiling:
    whole = (each for each in tuning.candidates(device, product) if isinstance(each, Tiling) and each.parts == 1)
    return min(whole, key=_preference)


@lru_cache(maxsize=64)
def traits(device: DeviceTraits) -> DeviceTraits:
    """The traits under which a plan for this device is general."""
    return device.model_copy(update={"winners": partial(_tiling, device)})
