"""Launches a kernel that is built on `tiles.cl`."""

from dataclasses import asdict, replace

from kernels.common import tuning
from kernels.common.epilogue import Epilogue, Kernel
from kernels.layer import Layer


def launch(layer: Layer, epilogue: Epilogue, kernel: Kernel, m: int, n: int) -> None:
    """The kernel's `items` is the number of products in the batch."""
    tiling = tuning.choose(layer.device, kernel.items, m, n)
    macros = {**kernel.macros, **{name.upper(): value for name, value in asdict(tiling).items()}}
    group = 1
    if isinstance(tiling, tuning.GpuTiling):
        group, macros["UNROLL_EPILOGUE"] = tiling.items, kernel.whole and epilogue.is_short
    items, given = kernel.items * tiling.tiles(m, n) * group, {"M": m, "N": n, **kernel.given}
    epilogue.launch(layer, replace(kernel, macros=macros, given=given, items=items, group=group))
