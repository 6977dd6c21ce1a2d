"""Samples of an image at coordinates that are themselves a tensor: `grid.cl` and `regions.cl`."""

import math
from dataclasses import dataclass

from kernels.layer import Given, Layer
from kernels.math import value_macros
from kernels.movement.patterns import each_element
from schemas.plan import Buffer

# Each also by its name before opset 20.
TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
PADDINGS = ("zeros", "border", "reflection")


def sample_grid(layer: Layer, dst: Buffer, x: Buffer, grid: Buffer, mode: str, padding: str, aligned: bool) -> Buffer:
    given: dict[str, Given] = {"extents": (*x.shape[:1:-1], 1, 1, 1)[:4], "aligned": int(aligned), "x": x, "grid": grid}
    macros = value_macros(x.dtype, x=x, grid=grid)
    macros |= {"RANK": len(x.shape) - 2, "TAPS": TAPS[mode], padding.upper(): True}
    divisors = {"channels": x.shape[1], "points": math.prod(dst.shape[2:])}
    return each_element(layer, "sampling/grid.cl", "grid_sample", dst, divisors, given, **macros)


@dataclass(frozen=True)
class RegionPool:
    """RoiAlign's settings."""

    scale: float
    # The samples along each side of a bin, or 0 for about one to a pixel.
    ratio: int
    # Whether coordinates are moved back by half a pixel.
    shifted: bool
    maximum: bool

    def launch(self, layer: Layer, dst: Buffer, x: Buffer, regions: Buffer, images: Buffer) -> Buffer:
        batch, _, height, width = x.shape
        given: dict[str, Given] = {"batch": batch, "height": height, "width": width, "x": x, "regions": regions}
        given |= {"images": images, "scale": self.scale, "ratio": self.ratio, "shifted": int(self.shifted)}
        divisors = dict(zip(("channels", "rows", "columns"), dst.shape[1:], strict=True))
        macros = {"MAXIMUM": self.maximum, **value_macros(x.dtype, x=x, images=images)}
        return each_element(layer, "sampling/regions.cl", "align_regions", dst, divisors, given, **macros)
