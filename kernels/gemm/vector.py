"""The product of up to four rows of float16 with a large matrix, as in decoding: see `vector.cl`."""

from kernels.common import chunks
from kernels.common.epilogue import Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div

_MOST_ROWS, _MOST_ITEMS, _MOST_LOCAL_BYTES = 4, 256, 2**15
# With fewer columns there are too few work-groups, and with fewer terms most work-items have none.
_LEAST_COLUMNS, _LEAST_TERMS = 512, 512


def gains(device: DeviceTraits, n: int, k: int) -> bool:
    """Whether it is faster than a tiled product."""
    return device.type == "gpu" and n >= _LEAST_COLUMNS and k >= _LEAST_TERMS


def takes(device: DeviceTraits, a: Buffer, b: Buffer, m: int) -> bool:
    """Whether it can multiply these: a is [m, k], and b one matrix in either layout."""
    fits = device.max_work_group_size >= _MOST_ITEMS and device.local_memory_bytes >= _MOST_LOCAL_BYTES
    return fits and a.dtype == b.dtype == "float16" and m <= _MOST_ROWS and b.shape[-1] % chunks.length(b) == 0


def multiply(layer: Layer, a: Buffer, b: Buffer, along_k: bool, epilogue: Epilogue) -> None:
    n, k = b.shape[-2:] if along_k else b.shape[:-3:-1]
    items, across, columns = (_MOST_ITEMS // 2, 1, 4) if along_k else (_MOST_ITEMS, 4, 32)
    macros: dict[str, object] = {"ROWS": epilogue.dst.size // n, "B_ALONG_K": along_k, "ITEMS": items, "ACROSS": across}
    macros["A_T"] = "uint4" if along_k else "half"
    given: dict[str, Given] = {"N": n, "K": k, "a": a, "b": b}
    indices, last_axis = IndexMath.reaching(a.size, b.size, epilogue.dst.size), len(epilogue.dst.shape) - 1
    total = ceil_div(n, columns) * items
    epilogue.launch(
        layer, Kernel("gemm/vector.cl", "gemv", macros, indices, given, total, n % 4 == 0, last_axis, items)
    )
