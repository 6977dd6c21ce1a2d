"""Which bytes of a type hold values. A mask has a 1 for each such byte, and is empty where they all do."""

import numpy as np

from app.checker.syntax import Type
from schemas.values import Array


def of_object(kind: Type) -> bytes:
    """The bytes that some member lies in. It repeats along a buffer, unless the type ends in an open array."""
    if kind.members and kind.members[-1][1].form == "array" and not kind.members[-1][1].length:
        return b""
    return _pack(_valued(kind, in_every_member=False))


def of_copy(kind: Type) -> bytes:
    """The bytes that a copy of the whole needs. Of a union, those are the ones that all its members have."""
    return _pack(_valued(kind, in_every_member=True))


def _pack(mask: Array) -> bytes:
    return b"" if mask.all() else mask.tobytes()


def _valued(kind: Type, in_every_member: bool) -> Array:
    if kind.form == "array":
        return np.tile(_valued(kind.target, in_every_member), kind.length)
    if kind.form == "vector":
        return np.arange(kind.size) < kind.length * kind.target.size
    if not kind.members:
        return np.ones(kind.size, bool)
    holders = np.zeros(kind.size, np.int32)
    for offset, member in kind.members:
        holders[offset : offset + member.size] += _valued(member, in_every_member)
    return holders >= (len(kind.members) if kind.is_union and in_every_member else 1)
