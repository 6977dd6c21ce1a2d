"""Images and samplers as a kernel's arguments. Names are OpenCL's, in any case, with or without their prefix."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from schemas.base import Strict, reject
from schemas.tensor import TensorSpec, spell_shape

Order = Literal["r", "a", "intensity", "luminance", "rg", "ra", "rgba", "bgra", "argb"]
ChannelType = Literal[
    "snorm_int8",
    "snorm_int16",
    "unorm_int8",
    "unorm_int16",
    "signed_int8",
    "signed_int16",
    "signed_int32",
    "unsigned_int8",
    "unsigned_int16",
    "unsigned_int32",
    "half_float",
    "float",
]
Addressing = Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"]

# The axes of each type of image, in the order of its shape. The channels come after them.
IMAGE_AXES = {
    "image1d_t": ("width",),
    "image1d_buffer_t": ("width",),
    "image1d_array_t": ("layers", "width"),
    "image2d_t": ("height", "width"),
    "image2d_array_t": ("layers", "height", "width"),
    "image3d_t": ("depth", "height", "width"),
}

_CHANNELS = {"rg": 2, "ra": 2, "rgba": 4, "bgra": 4, "argb": 4}
_PREFIX = re.compile(r"^clk?_(address_|filter_)?")


def _plain(name: object) -> object:
    return _PREFIX.sub("", name.lower()) if isinstance(name, str) else name


Named = BeforeValidator(_plain)


class Image(Strict, frozen=True):
    """A format of pixels. The shape is [(layers or depth,) (height,) width, channels], by the parameter's type."""

    order: Annotated[Order, Named]
    type: Annotated[ChannelType, Named]

    @property
    def channels(self) -> int:
        return _CHANNELS.get(self.order, 1)

    @property
    def dtype(self) -> str:
        if self.type.endswith("float"):
            return "float32" if self.type == "float" else "float16"
        return ("u" if self.type.startswith("u") else "") + self.type.partition("_")[2]

    @property
    def pixel_bytes(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize

    def extent(self, kind: str, shape: Sequence[int]) -> dict[str, int] | None:
        """The length of each axis in a type of image, or None if the shape does not fit that."""
        axes, lengths = IMAGE_AXES[kind], list(shape[:-1])
        if kind == "image1d_buffer_t":
            # As in OpenCL, it is a buffer's elements in order.
            width, rest = divmod(math.prod(shape), self.channels)
            return None if rest else {"width": width}
        if "height" not in axes and len(lengths) == len(axes) + 1 and lengths[-2] == 1:
            del lengths[-2]
        fits = len(lengths) == len(axes) and shape[-1] == self.channels
        return dict(zip(axes, lengths, strict=True)) if fits else None

    def check(self, name: str, spec: TensorSpec, is_over_buffer: bool = False) -> None:
        """The shape of one that is over a buffer can be judged only with its parameter's type."""
        if spec.dtype != self.dtype:
            raise reject(f"{name} is an image of type {self.type}, which takes dtype {self.dtype}, not {spec.dtype}")
        if not spec.size or not (is_over_buffer or (len(spec.shape) in (2, 3, 4) and spec.shape[-1] == self.channels)):
            message = (
                f"{name} is an image of order {self.order}, so its shape must be "
                f"[(layers or depth,) (height,) width, {self.channels}] with no 0, not {spell_shape(spec.shape)}"
            )
            raise reject(message, "shape_mismatch")


class Sampler(Strict, frozen=True):
    normalized: bool = False
    addressing: Annotated[Addressing, Named] = "none"
    filter: Annotated[Literal["nearest", "linear"], Named] = "nearest"

    @model_validator(mode="after")
    def _defined(self) -> Self:
        if self.addressing.endswith("repeat") and not self.normalized:
            raise reject(f"OpenCL defines the addressing {self.addressing} only where normalized is true")
        return self
