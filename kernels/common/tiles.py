"""Launches a kernel that is built on `tiles.cl`."""

from dataclasses import replace

from kernels.common import tuning
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.tilings import GpuTiling, Product, TensorTiling, Tiling, WarpgroupTiling
from kernels.layer import Given, Layer
from schemas.tensor import ceil_div


def launch(layer: Layer, epilogue: Epilogue, kernel: Kernel, product: Product, tiling: Tiling) -> None:
    """Launches a tiled product. It fills in the kernel's `items` and `group`."""
    m, n, k, size = product.m, product.n, product.k, epilogue.dst.size
    share = tuning.share(layer.device, product, tiling)
    parts = ceil_div(k, share) or 1
    first, exact = epilogue, epilogue.exact_sums
    if parts > 1:
        sums = layer.scratch("parts", (parts, size), "int32" if exact else "float32")
        first = Epilogue(sums, epilogue.with_codes, exact)
    macros = {**kernel.macros, **tiling.macros}
    if isinstance(tiling, GpuTiling | TensorTiling):
        macros["UNROLL_EPILOGUE"] = (kernel.whole and first.is_short) * (1 + first.has_loads)
    if isinstance(tiling, TensorTiling):
        device = layer.device
        macros["NATIVE"] = (
            device.warpgroup_memory_bytes > 0 if isinstance(tiling, WarpgroupTiling) else device.tensor_cores
        )
    given: dict[str, Given] = {"M": m, "N": n, "K": k, "PARTS": parts, "SHARE": share, "PITCH": size, **kernel.given}
    items = product.batches * parts * tiling.tiles(m, n) * tiling.items
    first.launch(layer, replace(kernel, macros=macros, given=given, items=items, group=tiling.items))
    if parts > 1:
        given = {"size": size, "parts": parts, "sums": first.dst}
        macros = {"SUM_T": STORAGE[first.dst.dtype]}
        epilogue.launch(
            layer,
            Kernel("common/parts.cl", "add_parts", macros, kernel.indices, given, ceil_div(size, 4), size % 4 == 0),
        )
