"""Products of floats and a matrix of weights that stays packed, in the layout of `panels.cl`."""

from dataclasses import dataclass

from kernels import sources
from kernels.common import tiles, tuning
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.common.tilings import Product, Tiling
from kernels.gemm.plan import Operand
from kernels.layer import Given, Layer
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div
from schemas.values import DType

_PANEL, _QUADS = 32, 8
# The longest run of k in `packed_rows.cl`, to which the words are padded, and the shortest.
_RUN, _SHORT_RUN = 32, 16
_MOST_ROWS, _BAND = 8, 4
_SLICES = (64, 32, 8, 4)
# For each compute unit: enough work-items to keep the memory busy.
_BUSY = 512
# With more runs ahead, the registers of three groups do not fit in a compute unit.
_WARPS, _AHEAD = 8, 3


@dataclass(frozen=True)
class Stored:
    """A matrix as a model stores it. `strides` count values, for a column and a row."""

    buffer: Buffer
    strides: tuple[int, int]
    # The width of a value, if several share a byte.
    bits: int | None = None


@dataclass(frozen=True)
class Packed:
    """The weights on the device."""

    words: Buffer
    scales: Buffer
    zeros: Buffer | float
    bits: int
    block: int

    @classmethod
    def of(
        cls,
        layer: Layer,
        extents: tuple[int, int],
        bits: int,
        block: int | None,
        codes: Stored,
        scales: Stored,
        zeros: Stored | float,
    ) -> "Packed":
        """Packs N columns of K codes. Scales and zero points have a row for each `block` of those, or only one."""
        (n, k), offset = extents, 2 ** (bits - 1) * (codes.buffer.dtype == "int8")
        padded = ceil_div(max(k, 1), _RUN) * _RUN
        block = padded if block is None or block >= k else block
        words = _panels(layer, "words", codes, extents, padded * bits // 32, "uint32", offset, bits)
        rows = (n, ceil_div(k, block))
        own_scales = _panels(layer, "scales", scales, rows, max(rows[1], 1), scales.buffer.dtype, 0)
        if not isinstance(zeros, Stored):
            return cls(words, own_scales, float(zeros + offset), bits, block)
        dtype = zeros.buffer.dtype if zeros.buffer.dtype in FLOAT_DTYPES else "uint8"
        return cls(words, own_scales, _panels(layer, "zeros", zeros, rows, max(rows[1], 1), dtype, offset), bits, block)


def _panels(
    layer: Layer, name: str, x: Stored, extents: tuple[int, int], rows: int, dtype: DType, offset: int, bits: int = 0
) -> Buffer:
    dst = layer.scratch(name, (ceil_div(extents[0], _PANEL), rows, _PANEL), dtype)
    macros: dict[str, object] = {"X_T": STORAGE[x.buffer.dtype]}
    macros |= {"DST_T": "uint", "BITS": bits} if bits else {"DST_T": STORAGE[dtype]}
    macros |= {"X_BITS": x.bits} if x.bits else {}
    # The padding's values are not read, but have an index.
    reach = (extents[0] + _PANEL) * x.strides[0] + (extents[1] + _RUN) * x.strides[1]
    program = sources.program("quantised/pack.cl", macros | IndexMath.reaching(dst.size, reach).macros)
    given: dict[str, Given] = {"size": dst.size, "rows": rows, "extents": extents, "strides": x.strides}
    layer.launch(program, "pack_panels", dst.size, {**given, "offset": float(offset), "x": x.buffer}, {"dst": dst})
    return dst


def multiply(layer: Layer, epilogue: Epilogue, *, a: Operand, weights: Packed) -> None:
    """`a` is one matrix."""
    dst, zeros = epilogue.dst, weights.zeros
    m, n, k, (panels, depth, _) = a.lines, dst.shape[-1], a.k, weights.words.shape
    indices = IndexMath.reaching(dst.size, a.buffer.size, weights.words.size, weights.scales.size, k)
    macros = {**a.macros("A"), "BITS": weights.bits, "SCALE_T": STORAGE[weights.scales.dtype]}
    macros |= {"ZERO_T": STORAGE[zeros.dtype]} if isinstance(zeros, Buffer) else {}
    given: dict[str, Given] = {"a": a.buffer, "words": weights.words, "scales": weights.scales, "zeros": zeros}
    given |= {"depth": depth, "blocks": weights.scales.shape[1], "block_size": indices.divisor(weights.block)}
    whole, last_axis = n % 4 == 0, len(dst.shape) - 1
    if m > _MOST_ROWS or not a.k_last or weights.block % _SHORT_RUN or layer.device.max_work_group_size < _QUADS:
        product = Product(1, m, n, k)
        tiling = tuning.choose(layer.device, product)
        assert isinstance(tiling, Tiling)
        kernel = Kernel("quantised/packed.cl", "packed_gemm", macros, indices, given, 0, whole, last_axis)
        tiles.launch(layer, epilogue, kernel, product, tiling)
        return
    is_aligned = k > 0 and k % _RUN == weights.block % _RUN == 0
    if is_aligned and (a.buffer.dtype, weights.bits) == ("float16", 4) and (count := warps(layer.device)):
        macros |= {"WARPS": count, "AHEAD": _AHEAD, "NATIVE": layer.device.tensor_cores}
        given, size = given | {"M": m, "N": n, "K": k}, 32 * count
        path = "quantised/packed_warps.cl"
        epilogue.launch(
            layer, Kernel(path, "packed_warps", macros, indices, given, panels * size, whole, last_axis, size)
        )
        return
    rows, run = 1 if m == 1 else _BAND, _SHORT_RUN if weights.block % _RUN else _RUN
    groups = panels * ceil_div(m, rows)
    size = _QUADS * slices(layer.device, groups, rows)
    macros |= {"ROWS": rows, "SLICES": size // _QUADS, "RUN": run, "RAGGED": k % run != 0}
    macros["WHOLE_ZEROS"] = not (isinstance(zeros, Buffer) and zeros.dtype in FLOAT_DTYPES)
    given |= {"M": m, "N": n, "K": k}
    epilogue.launch(
        layer,
        Kernel(
            "quantised/packed_rows.cl", "packed_rows", macros, indices, given, groups * size, whole, last_axis, size
        ),
    )


def warps(device: DeviceTraits) -> int:
    """How many warps of `packed_warps.cl` share a panel, or 0 if the device cannot run it."""
    return _WARPS if device.tensor_cores and device.max_work_group_size >= 32 * _WARPS else 0


def slices(device: DeviceTraits, groups: int, rows: int) -> int:
    """How many work-items of `packed_rows.cl` share a column. The most are only for a product of few groups."""
    if device.type == "cpu":
        return 1
    is_busy = groups * _QUADS * _SLICES[1] >= _BUSY * device.compute_units
    most = min(device.max_work_group_size, device.local_memory_bytes // (16 * rows)) // _QUADS
    return next((each for each in _SLICES[is_busy or rows > 1 :] if each <= most), 1)
