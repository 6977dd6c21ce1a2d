"""The plan of `gemm`: one launch, with `c` and the post-ops fused."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from kernels import sources
from kernels.common import post_ops
from kernels.gemm import tuning
from kernels.plan import Buffer, DeviceTraits, Launch, Plan, bind
from schemas.broadcast import strides_against
from schemas.gemm import GemmRequest
from schemas.post_ops import Activation
from schemas.tensor import Tensor

_FIRST_POST_OP_SLOT = 3
# Indices run up to a tile past a tensor's end before they are guarded.
_NARROW_ELEMENTS = 2**30
_SHORT_ACTIVATIONS = (
    "identity",
    "relu",
    "bounded_relu",
    "lu_bounded_relu",
    "leaky_relu",
    "abs",
    "square",
    "linear",
)


def plan(request: GemmRequest, device: DeviceTraits) -> Plan:
    dst = Buffer.output("dst", request.infer()[0]["dst"])
    if not dst.size:
        return Plan(buffers=(dst,), launches=())
    *batch, m, n = dst.shape
    a, b = Buffer.holding("a", request.a, loc=("a",)), Buffer.holding("b", request.b, loc=("b",))
    c = [] if request.c is None else [Buffer.holding("c", request.c, loc=("c",))]
    fused = post_ops.fuse(request.post_ops, _FIRST_POST_OP_SLOT)
    wide = max(a.size, b.size, dst.size) >= _NARROW_ELEMENTS
    slots = [a.shape, b.shape, c[0].shape if c else (), *(buffer.shape for buffer in fused.buffers)]
    batch_rank, layout = _layout(batch, slots, wide)

    macros: dict[str, object] = {
        "T": post_ops.STORAGE[dst.dtype],
        "index_t": "long" if wide else "int",
        "TRANSPOSE_A": request.transpose_a,
        "TRANSPOSE_B": request.transpose_b,
        "BATCH_RANK": batch_rank,
        "SLOTS": len(slots),
        "WHOLE_DST": n % 4 == 0,
    }
    scalars = {"M": m, "N": n, "K": request.k, "alpha": request.alpha, **fused.scalars}
    if c:
        macros |= {"C_T": post_ops.STORAGE[c[0].dtype], "C_FORM": post_ops.operand_form(c[0])}
        scalars["beta"] = request.beta

    tiling = tuning.choose(device, math.prod(batch), m, n)
    macros |= {name.upper(): value for name, value in asdict(tiling).items()}
    path, items = "gemm/cpu.cl", 1
    if isinstance(tiling, tuning.GpuTiling):
        path, items = "gemm/gpu.cl", tiling.items
        macros |= {
            "WHOLE_A": a.shape[-1] % 4 == 0,
            "WHOLE_B": b.shape[-1] % 4 == 0,
            "UNROLL_EPILOGUE": n % 4 == 0 and _has_short_epilogue(request),
        }

    buffers = (a, b, *c, *fused.buffers, layout, dst)
    headers = {"gemm/common.cl": sources.read("gemm/common.cl"), post_ops.HEADER: fused.header}
    launch = Launch(
        program=sources.program(path, macros, headers),
        kernel="gemm",
        global_size=(math.prod(batch) * tiling.tiles(m, n) * items,),
        local_size=(items,),
        arguments=bind(*buffers, **scalars),
    )
    return Plan(buffers=buffers, launches=(launch,))


def _has_short_epilogue(request: GemmRequest) -> bool:
    activations = (step.function for step in request.post_ops if isinstance(step, Activation))
    return len(request.post_ops) <= 4 and all(function in _SHORT_ACTIVATIONS for function in activations)


def _layout(batch: Sequence[int], slots: Sequence[Sequence[int]], wide: bool) -> tuple[int, Buffer]:
    """The table that `gemm/common.cl` describes, and its number of batch axes."""
    axes = [axis for axis, extent in enumerate(batch) if extent != 1]
    table = [batch[axis] for axis in axes]
    for shape in slots:
        strides = strides_against(shape, len(batch) + 2)
        table += [*(strides[axis] for axis in axes), strides[-2]]
    return len(axes), Buffer.holding("layout", Tensor.of(np.array(table, np.int64 if wide else np.int32)))
