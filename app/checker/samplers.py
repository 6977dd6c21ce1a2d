"""A sampler's mode as one number, which is how `images.cl` knows it."""

from enum import IntEnum

from schemas.image import Sampler

NORMALIZED, LINEAR, ADDRESSING_SHIFT = 1, 2, 2


class Address(IntEnum):
    NONE = 0
    CLAMP_TO_EDGE = 1
    CLAMP = 2
    REPEAT = 3
    MIRRORED_REPEAT = 4


def mode(sampler: Sampler) -> int:
    addressing = Address[sampler.addressing.upper()] << ADDRESSING_SHIFT
    return addressing | NORMALIZED * sampler.normalized | LINEAR * (sampler.filter == "linear")
