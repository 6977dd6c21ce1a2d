"""Matrix product with fused post-ops."""

from kernels.gemm.plan import plan
from kernels.gemm.reference import reference
from kernels.op import Op
from schemas.gemm import GemmRequest

GEMM = Op(
    name="gemm",
    request=GemmRequest,
    plan=plan,
    reference=reference,
    example={
        "a": {"data": [[1, 2], [3, 4]]},
        "b": {"data": [[5, 6], [7, 8]]},
        "post_ops": [{"op": "add", "arg": {"data": [-20, -20]}}, {"op": "activation", "function": "relu"}],
    },
)
