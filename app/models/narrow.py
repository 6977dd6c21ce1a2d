"""Weights of 4 and 2 bits, which only DequantizeLinear may read.

On the host each value has a byte, and the array's dtype notes its real width. A product packs them again.
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from app.models.importer import files
from app.models.importer.inspector import all_graphs
from schemas.values import Array, addressable

_TYPES: dict[int, tuple[int, str]] = {
    TensorProto.INT4: (4, "int8"),
    TensorProto.UINT4: (4, "uint8"),
    TensorProto.INT2: (2, "int8"),
    TensorProto.UINT2: (2, "uint8"),
}


def readable(main: onnx.GraphProto) -> set[str]:
    """The narrow initialisers that are nothing but the values or the zero points of a DequantizeLinear."""
    narrow, otherwise = set[str](), set[str]()
    for graph in all_graphs(main):
        narrow.update(each.name for each in graph.initializer if each.data_type in _TYPES)
        otherwise.update(each.name for each in graph.output)
        for node in graph.node:
            dequantises = node.op_type in ("DequantizeLinear", "com.microsoft.DequantizeLinear")
            otherwise.update(node.input[1:2] if dequantises else node.input)
    return narrow - otherwise - {""}


def array(tensor: TensorProto, folder: Path, raw_data: memoryview | None = None) -> Array:
    """As `files.array`, for a tensor that is `readable`."""
    (bits, dtype), shape = _TYPES[tensor.data_type], list(tensor.dims)
    if min(shape, default=0) < 0 or not addressable(shape):
        raise files.refuse(f"the tensor {tensor.name!r} has the impossible shape {shape}")
    size, as_bytes = math.prod(shape), TensorProto()
    as_bytes.CopyFrom(tensor)
    as_bytes.data_type, as_bytes.dims[:] = TensorProto.UINT8, [(size * bits + 7) // 8]
    packed = files.array(as_bytes, folder, raw_data)
    # Each value goes to the top of a byte, so that the shift back extends its sign.
    raised = np.stack([packed << shift for shift in range(8 - bits, -1, -bits)], axis=-1).view(dtype)
    raised >>= 8 - bits
    values: Array = raised.reshape(-1)[:size].reshape(shape).view(np.dtype(dtype, metadata={"bits": bits}))
    return values


def bits(values: Array) -> int:
    """How wide a constant's values are in the model's file."""
    noted = values.dtype.metadata
    return int(noted["bits"]) if noted and "bits" in noted else 8 * values.itemsize
