"""Reads an ONNX file, and the tensors in it or beside it."""

import math
from pathlib import Path
from typing import cast, get_args

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from app import budget
from schemas.base import Content
from schemas.errors import Refusal
from schemas.values import Array, DType, addressable

DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): cast("DType", name) for name in get_args(DType)
}


def type_name(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    return DTYPES.get(element_type) or (
        onnx.TensorProto.DataType.Name(element_type).lower() if known else f"type {element_type}"
    )


def refuse(message: str) -> Refusal:
    return Refusal.of("invalid_request", message)


def content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise refuse(f"the model's file cannot be read: {error.strerror}") from None


def parse(serialised: Content) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(serialised)
    except DecodeError:
        raise refuse("the file is not an ONNX model, or is cut short") from None
    for present, what in (
        (model.HasField("graph"), "graph"),
        (model.ir_version, "IR version"),
        (model.opset_import, "opset"),
    ):
        if not present:
            raise refuse(f"the file is not an ONNX model, or is cut short: it has no {what}")
    return model


def array(tensor: onnx.TensorProto, folder: Path, raw_data: memoryview | None = None) -> Array:
    """A tensor's values. Its type must be among DTYPES. `raw_data` is given where it was set aside."""
    shape, dtype = list(tensor.dims), np.dtype(DTYPES[tensor.data_type])
    if min(shape, default=0) < 0 or not addressable(shape):
        raise refuse(f"the tensor {tensor.name!r} has the impossible shape {shape}")
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw_data = memoryview(_external(tensor, folder, math.prod(shape) * dtype.itemsize))
        elif raw_data is None or tensor.HasField("segment"):
            return numpy_helper.to_array(tensor)
        return np.frombuffer(raw_data, dtype).reshape(shape)
    except (ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise refuse(f"the tensor {tensor.name!r} is not a whole {dtype} {shape}: {error}") from None


def _external(tensor: onnx.TensorProto, folder: Path, nbytes: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    subject = f"the tensor {tensor.name!r} has its data in {location!r}"
    path: Path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise refuse(f"{subject}, which is outside the model's folder")
    try:
        if not path.is_file():
            advice = (
                "put it there or, for an upload, send both in a form: with curl, -X PUT -F f=@MODEL.onnx -F f=@DATA"
            )
            raise refuse(f"{subject}, which is not a file in the model's folder; {advice}")
        if int(entries.get("length", nbytes)) != nbytes or not 0 <= offset <= path.stat().st_size - nbytes:
            raise refuse(f"{subject}, which does not hold its {nbytes:,} bytes from byte {offset:,}")
        budget.hold(nbytes, "reading the model's external data")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(nbytes)
    except OSError as error:
        raise refuse(f"{subject}, which cannot be read: {error.strerror}") from None
