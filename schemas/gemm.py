"""The bodies of `gemm` and `gemm_reshape`, and their shape rules."""

from pydantic import Field

from schemas import post_ops as post
from schemas.blocks import LhsInfo, RhsInfo, check_pair
from schemas.broadcast import common_shape, conflicts
from schemas.errors import Problem
from schemas.op import Inference, OpBody, invalid, mismatch, require_floats, require_one_dtype
from schemas.tensor import Shape, Tensor, TensorSpec, spell_shape


def _require_matrices(**operands: Tensor) -> list[Problem]:
    return [
        mismatch(f"{name} has shape {spell_shape(tensor.dims)}, but a matrix needs at least 2 axes", name)
        for name, tensor in operands.items()
        if len(tensor.dims) < 2
    ]


class Gemm(OpBody):
    """`dst = post_ops(alpha * a @ b + beta * c)`, in float32 or float16. Batch axes broadcast."""

    a: Tensor = Field(description="[..., M, K], or [..., K, M] with `transpose_a`.")
    b: Tensor = Field(description="[..., K, N], or [..., N, K] with `transpose_b`.")
    c: Tensor | None = Field(None, description="Broadcasts to `dst`.")
    alpha: post.Float32 = 1
    beta: post.Float32 = 1
    transpose_a: bool = False
    transpose_b: bool = False
    post_ops: post.PostOps = Field([])
    dst_shape: Shape | None = Field(None, description="If given, it must equal the inferred shape.")
    profile: post.Profile = Field("full", description="`acl` also refuses what ACL's reshaped GEMM would.")
    lhs_info: LhsInfo | None = Field(None, description="With `rhs_info`: pack both, and multiply block by block.")
    rhs_info: RhsInfo | None = None
    depth_output_gemm3d: int = Field(0, ge=0, description="D views the M rows as planes: `dst` is [..., D, M/D, N].")

    def infer(self) -> Inference:
        problems = require_floats(self.tensors()) or require_one_dtype("b", self.b, "a", self.a)
        dst = self._infer_dst(problems)
        if dst is not None:
            problems += self._check_against(dst) + post.check_shapes(self.post_ops, dst, self.profile)
        problems += post.check_sequence(self.post_ops, self.profile) + check_pair(self.lhs_info, self.rhs_info)
        return ({} if dst is None else {"dst": TensorSpec(dtype=self.a.dtype, shape=dst)}), problems

    def _infer_dst(self, problems: list[Problem]) -> tuple[int, ...] | None:
        a, b, depth = self.a.dims, self.b.dims, self.depth_output_gemm3d
        if flat := _require_matrices(a=self.a, b=self.b):
            problems += flat
            return None
        m, columns = (a[-1], a[-2]) if self.transpose_a else a[-2:]
        rows, n = (b[-1], b[-2]) if self.transpose_b else b[-2:]
        if rows != columns:
            problems.append(mismatch(self._inner_mismatch(m, columns, rows, n), "b"))
        if (batch := common_shape(a[:-2], b[:-2])) is None:
            message = f"the batch axes of b, {spell_shape(b[:-2])}, do not broadcast with a's, {spell_shape(a[:-2])}"
            problems.append(mismatch(message, "b"))
        if depth and m % depth:
            message = f"depth_output_gemm3d is {depth}, which does not divide the {m} rows of a @ b"
            problems.append(mismatch(message, "depth_output_gemm3d"))
            return None
        return None if batch is None else (*batch, *((depth, m // depth) if depth else (m,)), n)

    def _inner_mismatch(self, m: int, columns: int, rows: int, n: int) -> str:
        a, b = ("a transposed" if self.transpose_a else "a"), ("b transposed" if self.transpose_b else "b")
        message = f"{b} has {rows} rows but {a} has {columns} columns"
        for fits, flag in ((n == columns, "transpose_b"), (m == rows, "transpose_a")):
            if fits:
                return f"{message}; did you mean {'to leave out ' if getattr(self, flag) else ''}{flag}?"
        return message

    def _check_against(self, dst: tuple[int, ...]) -> list[Problem]:
        problems = []
        if self.dst_shape is not None and tuple(self.dst_shape) != dst:
            product = "a @ b with depth_output_gemm3d" if self.depth_output_gemm3d else "a @ b"
            message = f"dst_shape is {spell_shape(self.dst_shape)} but {product} has shape {spell_shape(dst)}"
            problems.append(mismatch(message, "dst_shape"))
        if self.c is not None and (found := conflicts(self.c.dims, dst)):
            message = (
                f"c has shape {spell_shape(self.c.dims)}, which does not broadcast to dst {spell_shape(dst)} "
                f"along {found[0].place}"
            )
            problems.append(mismatch(message, "c"))
        return problems


class GemmReshape(OpBody):
    """Packs one operand of the reshaped GEMM into zero-padded blocks. Any dtype."""

    x: Tensor = Field(description="[..., M, K] with `lhs_info`, or [..., K, N] with `rhs_info`.")
    lhs_info: LhsInfo | None = None
    rhs_info: RhsInfo | None = None

    def infer(self) -> Inference:
        info, problems = self.lhs_info or self.rhs_info, _require_matrices(x=self.x)
        if info is None or (self.lhs_info and self.rhs_info):
            message = f"give one of lhs_info and rhs_info, not {'neither' if info is None else 'both'}"
            return {}, [*problems, invalid(message, "lhs_info" if info is None else "rhs_info")]
        if problems := problems + info.check():
            return {}, problems
        *batch, rows, columns = self.x.dims
        packed = info.blocks.packed_shape(*((rows, columns) if self.lhs_info else (columns, rows)))
        return {"dst": TensorSpec(dtype=self.x.dtype, shape=(*batch, *packed))}, []
