"""Products whose operands are 8-bit codes: of matrices (`integers.cl`), and convolutions."""

import math
from collections.abc import Mapping
from dataclasses import replace

from kernels.common import tiles, tuning, windows
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.common.tilings import Product, Tiling
from kernels.conv2d import plan as conv2d
from kernels.conv2d import product as tiled
from kernels.depthwise.plan import MOST_EXACT_TAPS, window
from kernels.gemm.plan import Operand, batch_table, product_shape
from kernels.layer import Given, Layer
from schemas.conv2d import Conv2d
from schemas.plan import Buffer
from schemas.tensor import ceil_div


def multiply(layer: Layer, epilogue: Epilogue, *, a: Operand, b: Operand, zeros: tuple[Buffer, Buffer]) -> None:
    """An operand has one zero point, or one for each line of each of its matrices."""
    a, dst = a.beside(b), epilogue.dst
    *batch, m, n = product_shape(a, b)
    product = Product(math.prod(batch), m, n, a.k)
    tiling = tuning.choose(layer.device, product)
    assert isinstance(tiling, Tiling)
    macros = {**a.macros("A"), **b.macros("B"), "A_BY_LINE": zeros[0].size > 1, "B_BY_LINE": zeros[1].size > 1}
    indices = IndexMath.reaching(dst.size, a.buffer.size, b.buffer.size)
    given: dict[str, Given] = {"a": a.buffer, "a_zeros": zeros[0], "b": b.buffer, "b_zeros": zeros[1]}
    given["batches"] = batch_table(layer, a, b, batch, indices)
    kernel = Kernel("quantised/integers.cl", "integer_gemm", macros, indices, given, 0, n % 4 == 0, len(dst.shape) - 1)
    tiles.launch(layer, epilogue, kernel, product, tiling)


def convolve(
    layer: Layer, epilogue: Epilogue, *, body: Conv2d, x: Buffer, weights: Buffer, zero_points: Mapping[str, Buffer]
) -> None:
    """The weights have codes, and x has them or floats. `zero_points` are named as in `conv2d.cl`."""
    rows, columns = body.axes
    if not conv2d.is_depthwise(body) or rows.taps * columns.taps > MOST_EXACT_TAPS:
        tiled.convolve(layer, replace(conv2d.convolution(body, x, weights), zero_points=zero_points), epilogue)
        return
    filters, quads = weights.shape[0], ceil_div(columns.outputs, 4)
    multiplier, items = filters // body.channels, x.shape[0] * filters * rows.outputs * quads
    indices = IndexMath.reaching(windows.reach(body) * multiplier * 4, weights.size)
    divisors = {"quads": quads, "rows": rows.outputs, "filters": filters, "multiplier": multiplier}
    given: dict[str, Given] = {name: indices.divisor(number) for name, number in divisors.items()}
    given |= {"size": items, "columns": columns.outputs, "extent": x.shape[2:], **window(body)}
    given |= {"x": x, "weights": weights, **zero_points}
    macros = {"X_T": STORAGE[x.dtype], "W_T": STORAGE[weights.dtype], "WEIGHT_ZEROS": "weight_zeros" in zero_points}
    whole = columns.outputs % 4 == 0
    epilogue.launch(
        layer, Kernel("quantised/depthwise.cl", "quantised_depthwise", macros, indices, given, items, whole, 1)
    )
