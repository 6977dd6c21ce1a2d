"""The request of `gemm` and its shape rules."""

from itertools import zip_longest

from pydantic import Field

from schemas import post_ops as post
from schemas.broadcast import conflicts
from schemas.errors import Loc, Problem
from schemas.op import OpRequest, require_floats
from schemas.tensor import Shape, Tensor, TensorSpec, spell_shape


def _mismatch(field: str, message: str) -> Problem:
    return Problem(code="shape_mismatch", loc=(field,), message=message)


class GemmRequest(OpRequest):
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

    def tensors(self) -> dict[Loc, Tensor]:
        operands: dict[Loc, Tensor] = {("a",): self.a, ("b",): self.b}
        if self.c is not None:
            operands["c",] = self.c
        return operands | post.arguments(self.post_ops)

    @property
    def k(self) -> int:
        return self.a.dims[-2 if self.transpose_a else -1]

    def infer(self) -> tuple[dict[str, TensorSpec], list[Problem]]:
        problems = require_floats(self.tensors())
        if not problems and self.a.dtype != self.b.dtype:
            message = f"b is {self.b.dtype} but a is {self.a.dtype}; give both the same dtype"
            problems.append(Problem(code="invalid_request", loc=("b", "dtype"), message=message))
        dst = self._infer_dst(problems)
        if dst is not None:
            problems += self._check_against(dst) + post.check_shapes(self.post_ops, dst, self.profile)
        problems += post.check_sequence(self.post_ops, self.profile)
        return ({} if dst is None else {"dst": TensorSpec(dtype=self.a.dtype, shape=dst)}), problems

    def _infer_dst(self, problems: list[Problem]) -> tuple[int, ...] | None:
        a, b = self.a.dims, self.b.dims
        if flat := [(name, dims) for name, dims in (("a", a), ("b", b)) if len(dims) < 2]:
            problems += [
                _mismatch(name, f"{name} has shape {spell_shape(dims)}, but a matrix needs at least 2 axes")
                for name, dims in flat
            ]
            return None
        m, columns = (a[-1], a[-2]) if self.transpose_a else a[-2:]
        rows, n = (b[-1], b[-2]) if self.transpose_b else b[-2:]
        if rows != columns:
            problems.append(_mismatch("b", self._inner_mismatch(m, columns, rows, n)))
        pairs = list(zip_longest(reversed(a[:-2]), reversed(b[:-2]), fillvalue=1))[::-1]
        if any(left != right and 1 not in (left, right) for left, right in pairs):
            message = f"the batch axes of b, {spell_shape(b[:-2])}, do not broadcast with a's, {spell_shape(a[:-2])}"
            problems.append(_mismatch("b", message))
            return None
        return (*(right if left == 1 else left for left, right in pairs), m, n)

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
            message = f"dst_shape is {spell_shape(self.dst_shape)} but a @ b has shape {spell_shape(dst)}"
            problems.append(_mismatch("dst_shape", message))
        if self.c is not None and (found := conflicts(self.c.dims, dst)):
            message = (
                f"c has shape {spell_shape(self.c.dims)}, which does not broadcast to dst {spell_shape(dst)} "
                f"along {found[0].place}"
            )
            problems.append(_mismatch("c", message))
        return problems
