"""The bytes of an argument that is passed by value: a scalar, a vector, or a struct that is given by its members."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic_core import PydanticCustomError

from app.checker.ast import Type
from schemas import values
from schemas.base import suggestion
from schemas.plan import ScalarArgument


class Mismatch(Exception):
    """An argument does not fit its parameter. The text goes on from the parameter's name."""


def interchangeable(one: str, other: str) -> bool:
    """Integers of one width are, and so are a half and the 16 bits that kernels keep one in."""
    left, right = np.dtype(one), np.dtype(other)
    return one == other or (
        left.itemsize == right.itemsize and ("f" not in (left.kind, right.kind) or left.itemsize == 2)
    )


@lru_cache(maxsize=4096)
def _integer(value: int, dtype: str) -> bytes | None:
    """Most of a large plan's arguments are the same few sizes. None if it does not fit."""
    with contextlib.suppress(PydanticCustomError):
        return values.from_json(value, dtype).tobytes()
    return None


def scalar(kind: Type, dtype: str, argument: ScalarArgument) -> bytes:
    is_plain = type(argument.value) is int and argument.dtype is None and kind.form == "integer"
    if is_plain and (known := _integer(argument.value, dtype)):
        return known
    if argument.dtype is not None and not interchangeable(dtype, argument.dtype):
        raise Mismatch(f"is {dtype}, but its argument is {argument.dtype}")
    try:
        given = values.from_json(argument.value, argument.dtype or dtype)
        if given.dtype.kind != "f" and np.dtype(dtype).kind != "f":
            values.cast_exactly(given, dtype)
    except PydanticCustomError as error:
        raise Mismatch(f"cannot take this value: {error.message()}") from None
    if given.shape != ((kind.length,) if kind.form == "vector" else ()):
        raise Mismatch(
            f"needs a list of {kind.length} values" if kind.form == "vector" else "needs one value, not a list"
        )
    return given.tobytes().ljust(kind.size, b"\0")  # A vector of 3 takes the room of 4.


def struct(kind: Type, members: Mapping[str, Any]) -> bytes:
    """Padding is zeros, and so is the rest of a union."""
    return _record(kind, members, "")


def _names(kind: Type) -> Iterator[str]:
    """As in C, those of an anonymous struct or union count as its owner's."""
    for name, member in zip(kind.member_names, kind.parts, strict=True):
        yield from [name] if name else _names(member)


def _record(kind: Type, given: Mapping[str, Any], path: str) -> bytes:
    names = list(_names(kind))
    for name in (name for name in given if name not in names):
        raise Mismatch(f"has no member {path + name!r}; {suggestion(name, names) if names else 'it has none'}")
    members = [
        (name, offset, member, {key: given[key] for key in ([name] if name else _names(member)) if key in given})
        for name, (offset, member) in zip(kind.member_names, kind.members, strict=True)
    ]
    if kind.is_union and len(members := [each for each in members if each[3]]) != 1:
        raise Mismatch(f"needs just one of {', '.join(path + name for name in names)}, which are a union")
    raw = bytearray(kind.size)
    for name, offset, member, own in members:
        if name and not own:
            raise Mismatch(f"needs a value for its member {path}{name} ({member.name})")
        raw[offset : offset + member.size] = (
            _member(member, own[name], path + name) if name else _record(member, own, path)
        )
    return bytes(raw)


def _member(kind: Type, given: Any, path: str) -> bytes:
    subject = f"has the member {path} ({kind.name}), which"
    if kind.form == "record":
        if not isinstance(given, dict):
            raise Mismatch(f"{subject} needs its own members by name")
        return _record(kind, given, f"{path}.")
    if kind.form == "array":
        if not isinstance(given, list) or len(given) != kind.length:
            raise Mismatch(f"{subject} needs a list of {kind.length} values")
        return b"".join(_member(kind.target, each, f"{path}[{index}]") for index, each in enumerate(given))
    if kind.dtype is None:
        raise Mismatch(f"{subject} a request cannot give")
    if not all(isinstance(lane, int | float | str) for lane in (given if isinstance(given, list) else [given])):
        raise Mismatch(f"{subject} needs {f'a list of {kind.length} numbers' if kind.length else 'a number'}")
    try:
        return scalar(kind, kind.dtype, ScalarArgument(value=given))
    except Mismatch as mismatch:
        raise Mismatch(f"{subject} {mismatch}") from None
