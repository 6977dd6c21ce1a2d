"""The plans of `gemm`, forward with `c` and the post-ops fused and backward, and of `gemm_reshape`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernels.common import chunks, copies, post_ops, tiles, tuning
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath, runs
from kernels.common.post_ops import Unfused
from kernels.common.sums import total
from kernels.common.tilings import Product, TensorTiling, Tiling
from kernels.gemm import vector
from kernels.layer import Given, Layer
from schemas.broadcast import common_shape
from schemas.gemm import Blocks, Gemm, GemmReshape
from schemas.plan import Buffer
from schemas.tensor import ceil_div


@dataclass(frozen=True)
class Operand:
    """A batch of matrices. Its lines are rows on the left of a product, and columns on the right."""

    buffer: Buffer
    k_last: bool

    @property
    def lines(self) -> int:
        return self.buffer.shape[-2 if self.k_last else -1]

    @property
    def k(self) -> int:
        return self.buffer.shape[-1 if self.k_last else -2]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.buffer.shape[:-2]

    @property
    def _must_turn(self) -> bool:
        """Tensor cores can transpose only halves."""
        return not self.k_last and self.buffer.dtype == "float32"

    @property
    def is_in_chunks(self) -> bool:
        return not self._must_turn and self.buffer.shape[-1] % chunks.length(self.buffer) == 0

    def in_chunks(self, layer: Layer) -> "Operand":
        """A copy as tensor cores take it, with zeros after its last axis."""
        if self._must_turn:
            return Operand(chunks.transposed(layer, self.buffer), k_last=True)
        return Operand(chunks.padded(layer, self.buffer), self.k_last)

    def beside(self, b: "Operand") -> "Operand":
        """If one matrix of b serves the whole batch, the batch's rows are those of one taller matrix."""
        if self.k_last and math.prod(b.batch) == 1:
            return Operand(self.buffer.shaped(math.prod(self.buffer.shape[:-1]), self.k), k_last=True)
        return self

    def macros(self, side: str) -> dict[str, object]:
        """For `fetch.cl`."""
        storage, whole = STORAGE[self.buffer.dtype], self.buffer.shape[-1] % 4 == 0
        return {f"{side}_T": storage, f"{side}_ALONG_K": self.k_last, f"WHOLE_{side}": whole}


def operands(body: Gemm, layer: Layer) -> tuple[Operand, Operand]:
    return Operand(layer["a"], not body.transpose_a), Operand(layer["b"], body.transpose_b)


def product_shape(a: Operand, b: Operand) -> tuple[int, ...]:
    return (*(common_shape(a.batch, b.batch) or ()), a.lines, b.lines)


def batch_table(layer: Layer, a: Operand, b: Operand, batch: Sequence[int], indices: IndexMath) -> Buffer:
    return layer.constant("batches", indices.layout([runs(a.batch, batch), runs(b.batch, batch)]))


def multiply(layer: Layer, a: Operand, b: Operand, epilogue: Epilogue) -> None:
    if not (dst := epilogue.dst).size:
        return
    a = a.beside(b)
    *batch, m, n = product_shape(a, b)
    is_one_product = math.prod(batch) == 1 and (a.k_last or m == 1)
    if is_one_product and vector.gains(layer.device, n, a.k) and vector.takes(layer.device, a.buffer, b.buffer, m):
        vector.multiply(layer, a.buffer, b.buffer, b.k_last, epilogue)
        return
    product = Product(math.prod(batch), m, n, a.k)
    if chunks.take(layer.device, a.buffer, b.buffer):
        repacked = sum(each.buffer.size for each in (a, b) if not each.is_in_chunks)
        product = replace(product, repacked=repacked, tf32=a.buffer.dtype == "float32")
    tiling = tuning.choose(layer.device, product)
    assert isinstance(tiling, Tiling)
    macros, buffers = dict[str, object](), dict[str, Buffer]()
    for side, operand in (("A", a), ("B", b)):
        is_copied = isinstance(tiling, TensorTiling) and (not operand.is_in_chunks or (tiling.tf32 and side == "B"))
        taken = operand.in_chunks(layer) if is_copied else operand
        buffers[side.lower()] = taken.buffer
        macros |= taken.macros(side)
        if isinstance(tiling, TensorTiling):
            macros |= {f"{side}_T": "uint4", f"ROUNDED_{side}": is_copied or not tiling.tf32}
    indices = IndexMath.reaching(dst.size, *(each.size for each in buffers.values()))
    given: dict[str, Given] = {**buffers, "batches": batch_table(layer, a, b, batch, indices)}
    kernel = Kernel("gemm/gemm.cl", "gemm", macros, indices, given, 0, n % 4 == 0, len(dst.shape) - 1)
    tiles.launch(layer, epilogue, kernel, product, tiling)


def _multiply_blocks(layer: Layer, a: Operand, b: Operand, lhs: Blocks, rhs: Blocks, epilogue: Epilogue) -> None:
    *batch, m, n = product_shape(a, b)
    items = math.prod(batch) * ceil_div(m, lhs.lines) * ceil_div(n, rhs.lines)
    given: dict[str, Given] = {"size": items, "M": m, "N": n, "steps": ceil_div(a.k, lhs.depth)}
    sizes = [epilogue.dst.size]
    for side, operand, blocks in (("lhs", a, lhs), ("rhs", b, rhs)):
        rows, columns = blocks.packed_shape(operand.lines, operand.k)
        packed = layer.scratch(f"packed_{side}", (*operand.batch, rows, columns), operand.buffer.dtype)
        given[side] = copies.pack(layer, packed, operand.buffer, blocks, operand.k_last)
        given[f"{side}_packing"] = (blocks.stacked, blocks.block_stride, blocks.row_stride, rows)
        sizes += [packed.size, blocks.stacked * blocks.lines * blocks.depth]
    indices = IndexMath.reaching(*sizes)
    given["batches"] = batch_table(layer, a, b, batch, indices)
    macros = {"T": STORAGE[a.buffer.dtype], "M0": lhs.lines, "N0": rhs.lines, "K0": lhs.depth, "ALONG_K": lhs.along_k}
    whole, last_axis = n % 4 == 0 and rhs.lines % 4 == 0, len(epilogue.dst.shape) - 1
    epilogue.launch(layer, Kernel("gemm/blocks.cl", "gemm_reshaped", macros, indices, given, items, whole, last_axis))


def scaled(dst: Buffer, alpha: float) -> Epilogue:
    return Epilogue(dst).then("r * alpha", {"alpha": alpha})


def before_post_ops(body: Gemm, layer: Layer, dst: Buffer) -> Epilogue:
    epilogue, c = scaled(dst, body.alpha), layer.get("c")
    return epilogue if c is None else epilogue.then("r + beta * {c}", {"c": c, "beta": body.beta})


def forward(body: Gemm, layer: Layer) -> None:
    epilogue = post_ops.fuse(before_post_ops(body, layer, layer["dst"]), layer, body.post_ops)
    if body.lhs_info and body.rhs_info and layer["a"].size and layer["b"].size:
        _multiply_blocks(layer, *operands(body, layer), body.lhs_info.blocks, body.rhs_info.blocks, epilogue)
    else:
        multiply(layer, *operands(body, layer), epilogue)


def reshape(body: GemmReshape, layer: Layer) -> None:
    info = body.lhs_info or body.rhs_info
    assert info is not None
    copies.pack(layer, layer["dst"], layer["x"], info.blocks, k_last=info is body.lhs_info)


def backward(body: Gemm, derivative: Layer, gradient: Layer) -> None:
    a, b = operands(body, derivative)
    d_a, d_b, d_c = derivative.get("d_a"), gradient.get("d_b"), gradient.get("d_c")

    def recompute(dst: Buffer) -> None:
        multiply(derivative, a, b, before_post_ops(body, derivative, dst))

    g = Unfused(derivative, body.post_ops, recompute).backward(wanted=any((d_a, d_b, d_c)))
    if d_c:
        total(gradient, d_c, g, scale=body.beta)
    g = g.shaped(*product_shape(a, b))
    if d_a:
        _gradient(derivative, Operand(d_a, a.k_last), Operand(g, k_last=True), b, body.alpha)
    if d_b and math.prod(b.batch) == 1 and a.k_last:
        # One matrix serves the whole batch, whose rows are then those of one taller matrix.
        rows = math.prod(g.shape[:-1])
        g, a = g.shaped(rows, b.lines), Operand(a.buffer.shaped(rows, a.k), k_last=True)
    if d_b:
        _gradient(gradient, Operand(d_b, b.k_last), Operand(g, k_last=False), a, body.alpha)


def _gradient(layer: Layer, wanted: Operand, g: Operand, other: Operand, alpha: float) -> None:
    """`g` has the lines of `wanted`, and the product sums over those of `other`."""
    other = Operand(other.buffer, not other.k_last)
    left, right = (g, other) if wanted.k_last else (other, g)
    if math.prod(shape := product_shape(left, right)) == wanted.buffer.size:
        multiply(layer, left, right, scaled(wanted.buffer.shaped(*shape), alpha))
        return
    for_each_matrix = layer.scratch("d_batch", shape)
    multiply(layer, left, right, scaled(for_each_matrix, alpha))
    total(layer, wanted.buffer, for_each_matrix)
