"""A first request for a kernel, made from its signature alone."""

import base64
import json
import math
import re
from typing import Any

import numpy as np

from schemas.errors import Refusal
from schemas.image import IMAGE_AXES
from schemas.signature import Parameter, Signature

Body = dict[str, Any]

# 64 work-items, by the number of dimensions. Sizes all take this one value, so that most products of them fit.
_SIDES = {1: 64, 2: 8, 3: 4}
_STARTS_AT_ZERO = re.compile(r"offset|(?:^|_)(?:off|start|first|begin|base|pad|padding)(?:_|$)", re.IGNORECASE)
_STEPS_BY_ONE = re.compile(r"(?:^|_)(?:inc[a-z]?|dilation)(?:_|$)", re.IGNORECASE)
_CHANNEL_TYPES = {"float32": "float", "float16": "half_float", "int32": "signed_int32", "uint32": "unsigned_int32"}


def launch(signature: Signature) -> Body:
    """One work-group, and arguments to suit it. Raises a Refusal for a parameter that no request can give."""
    required = signature.required_local_size
    axes = max([signature.dimensions, *(axis for axis, size in enumerate(required or (), 1) if size > 1)])
    size = list(required[:axes]) if required else [_SIDES[axes]] * axes
    arguments = [{"name": each.name, **_argument(signature, each, size)} for each in signature.parameters]
    return {"kernel": signature.name, "global_size": size, "local_size": size, "args": arguments}


def _argument(signature: Signature, parameter: Parameter, size: list[int]) -> Body:
    side = max(size)
    match parameter.kind:
        case "buffer":
            return _buffer(parameter, [side] * len(size))
        case "local":
            return {"local_bytes": math.prod(size) * (parameter.size or 4)}
        case "scalar":
            return {"value": _value(parameter, side)}
        case "vector":
            return {"value": [_value(parameter, side)] * parameter.lanes}
        case "struct":
            return {"base64": base64.b64encode(bytes(parameter.size)).decode()}
        case "sampler":
            return {"sampler": {"normalized": False, "addressing": "clamp_to_edge", "filter": "nearest"}}
        case "image" if parameter.type in IMAGE_AXES:
            return _image(parameter, [side] * len(IMAGE_AXES[parameter.type]))
    message = f"{signature.name}'s parameter {parameter.name} is of type {parameter.type}, which no request can give"
    raise Refusal.of("argument_mismatch", message)


def _value(parameter: Parameter, side: int) -> float:
    dtype = np.dtype(parameter.dtype)
    if dtype.kind == "f":
        return 1.0
    if _STARTS_AT_ZERO.search(parameter.name):
        return 0
    return 1 if dtype.itemsize == 1 or _STEPS_BY_ONE.search(parameter.name) else side


def _fill(dtype: str, side: int) -> Body:
    """Random values. Integers stay small, since they may be indices."""
    bounds = {} if np.dtype(dtype).kind == "f" else {"low": 0, "high": min(side, 100)}
    return {"kind": "random", "seed": 0, **bounds}


def _buffer(parameter: Parameter, shape: list[int]) -> Body:
    """A buffer argument. It is `inout` unless const, since a signature does not say what is read or written."""
    role = "input" if parameter.const else "inout"
    raw = parameter.dtype in (None, "bool")
    dtype = "uint8" if raw else str(parameter.dtype)
    each = (parameter.size or 4) // np.dtype(dtype).itemsize
    fill = {"kind": "constant", "value": 0} if raw else _fill(dtype, shape[0])
    return {"role": role, "dtype": dtype, "shape": shape + [each] * (each > 1), "fill": fill}


def _image(parameter: Parameter, shape: list[int]) -> Body:
    dtype = parameter.dtype or "float32"
    image = {"order": "rgba", "type": _CHANNEL_TYPES[dtype]}
    role = "input" if parameter.access == "read_only" else "inout"
    return {"role": role, "image": image, "dtype": dtype, "shape": [*shape, 4], "fill": _fill(dtype, shape[0])}


def spell(value: Any, indent: str = "") -> str:
    """JSON for a person to edit: a line for each key of a request or case, and for each argument."""
    inner = indent + "  "
    if isinstance(value, dict) and ("args" in value or "cases" in value):
        members = [f"{inner}{json.dumps(key)}: {spell(member, inner)}" for key, member in value.items()]
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + spell(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value)
