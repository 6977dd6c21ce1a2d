"""The NumPy reference of `gemm`, in float64."""

import numpy as np

from kernels.common.post_ops_reference import against, apply_post_ops
from schemas.gemm import GemmRequest
from schemas.values import Array


def reference(request: GemmRequest) -> dict[str, Array]:
    if not (spec := request.infer()[0]["dst"]).size:  # Its other axes may be far too long to walk.
        return {"dst": np.empty(spec.shape)}
    a, b = request.a.array().astype(np.float64), request.b.array().astype(np.float64)
    with np.errstate(all="ignore"):
        dst = request.alpha * ((a.mT if request.transpose_a else a) @ (b.mT if request.transpose_b else b))
        if request.c is not None:
            dst += request.beta * against(request.c, dst)
        return {"dst": apply_post_ops(dst, request.post_ops)}
