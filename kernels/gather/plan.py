"""The plan of `gather`: a launch that copies, and one that reports the indices outside the axis."""

import math
from collections.abc import Mapping

import numpy as np

from kernels import sources
from kernels.plan import Buffer, DeviceTraits, Launch, Plan, bind, ceil_div
from schemas.diagnostics import Finding
from schemas.errors import Refusal
from schemas.gather import LISTED_INDICES, GatherRequest
from schemas.tensor import Tensor
from schemas.values import Array

_UNITS = {16: "uint4", 8: "uint2", 4: "uint", 2: "ushort", 1: "uchar"}
_INDEX_TYPES = {"int32": "int", "uint32": "uint", "int64": "long"}
_GROUP = 256
_UNROLL = 4
_NARROW_UNITS = 2**31


def plan(request: GatherRequest, device: DeviceTraits) -> Plan:
    dst = Buffer.output("dst", request.infer()[0]["dst"])
    x, indices = (
        Buffer.holding("x", request.x, loc=("x",)),
        Buffer.holding("indices", request.indices, loc=("indices",)),
    )
    report = Buffer.holding("report", Tensor.of(np.zeros(1 + LISTED_INDICES, np.uint32)), "inout")
    if indices.size >= 2**32:
        raise Refusal.of("limit_exceeded", f"gather takes fewer than 2^32 indices, not {indices.size}", ("indices",))

    row_bytes = math.prod(x.shape[request.position + 1 :]) * x.itemsize
    unit = next(width for width in _UNITS if row_bytes % width == 0)
    row_units = row_bytes // unit
    unroll = _UNROLL if row_units >= _UNROLL else 1
    group = min(_GROUP, device.max_work_group_size)
    # On a CPU a work-item's units are adjacent; on a GPU, neighbouring work-items' are.
    lanes = 1 if device.type == "cpu" else min(_GROUP, max(1, row_units // unroll))
    lane_bits = lanes.bit_length() - 1
    pieces = ceil_div(row_units, unroll << lane_bits)
    rows = math.prod(x.shape[: request.position]) * indices.size

    program = sources.program(
        "gather/gather.cl",
        {
            "unit_t": _UNITS[unit],
            "given_t": _INDEX_TYPES[indices.dtype],
            "index_t": "ulong" if max(x.nbytes // unit, dst.nbytes // unit, indices.size) >= _NARROW_UNITS else "uint",
            "UNROLL": unroll,
            "LISTED": LISTED_INDICES,
        },
    )
    bounds = {"lowest": request.lowest_index, "extent": request.extent, "count": indices.size}
    geometry = {"rows": rows, "row_units": row_units, "pieces": pieces, "lane_bits": lane_bits}
    work = (
        ("gather", rows * pieces << lane_bits, bind(x, indices, dst, **bounds, **geometry)),
        ("find_bad_indices", indices.size, bind(indices, report, **bounds)),
    )
    launches = tuple(
        Launch(
            program=program,
            kernel=kernel,
            global_size=(ceil_div(items, group) * group,),
            local_size=(group,),
            arguments=arguments,
        )
        for kernel, items, arguments in work
        if items
    )
    return Plan(buffers=(x, indices, dst, report), launches=launches)


def findings(request: GatherRequest, buffers: Mapping[str, Array]) -> list[Finding]:
    count = int(buffers["report"][0])
    positions = ~buffers["report"][1 : 1 + count]
    return [request.finding(count, positions, request.indices.array())] if count else []
