"""A sampler's mode, and what an image's pixels are, each as the one number that `images.cl` knows."""

from enum import IntEnum

from app.checker.abi.shadow import PIXEL_BYTES
from schemas.image import Image, Sampler

NORMALIZED, LINEAR, ADDRESSING_SHIFT = 1, 2, 2
# By the end of the name of the built-in that may read or write them.
PIXELS_BY_SUFFIX = {"f": 0, "h": 0, "i": 1, "ui": 2}


class Address(IntEnum):
    """A sampler's addressing mode."""

    NONE = 0
    CLAMP_TO_EDGE = 1
    CLAMP = 2
    REPEAT = 3
    MIRRORED_REPEAT = 4


def mode(sampler: Sampler) -> int:
    addressing = Address[sampler.addressing.upper()] << ADDRESSING_SHIFT
    return addressing | NORMALIZED * sampler.normalized | LINEAR * (sampler.filter == "linear")


def pixels(image: Image, is_over_buffer: bool) -> int:
    """A byte each: its kind, its size, and its size in the shadow, which for an image over a buffer is the buffer's."""
    kind = PIXELS_BY_SUFFIX[{"signed": "i", "unsigned": "ui"}.get(image.type.partition("_")[0], "f")]
    return kind | image.pixel_bytes << 8 | (image.pixel_bytes if is_over_buffer else PIXEL_BYTES) << 16
