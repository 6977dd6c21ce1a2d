"""Finds the files in which an ONNX model has its external data."""

import posixpath
from collections.abc import Iterator
from typing import Any

import onnx

from app.models.importer import files, inspection, weights
from app.settings import Settings
from schemas.base import Content


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Those in initialisers, attributes, subgraphs and functions alike."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type is not onnx.ValueInfoProto.DESCRIPTOR:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from [each] if isinstance(each, onnx.TensorProto) else _tensors(each)


def locations(content: Content, settings: Settings) -> set[str]:
    """Their normalised paths, relative to the model's file. Refuses what is not an ONNX model."""
    survived, _ = inspection.check(weights.set_aside(content)[0], settings, settings.max_model_nodes)
    return {
        posixpath.normpath(entry.value if isinstance(entry.value, str) else repr(entry.value))
        for tensor in _tensors(files.parse(survived))
        if tensor.data_location == onnx.TensorProto.EXTERNAL
        for entry in tensor.external_data
        if entry.key == "location"
    }
