"""Images and samplers as a kernel's arguments. Names are OpenCL's, in any case, with or without their prefix."""

import re
from typing import Annotated, Literal, Self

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

_CHANNELS = {"rg": 2, "ra": 2, "rgba": 4, "bgra": 4, "argb": 4}
_PREFIX = re.compile(r"^clk?_(address_|filter_)?")


def _plain(name: object) -> object:
    return _PREFIX.sub("", name.lower()) if isinstance(name, str) else name


Named = BeforeValidator(_plain)


class Image(Strict, frozen=True):
    """The buffer's shape is [(depth,) height, width, channels]."""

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

    def check(self, name: str, spec: TensorSpec) -> None:
        if spec.dtype != self.dtype:
            raise reject(f"{name} is an image of type {self.type}, which takes dtype {self.dtype}, not {spec.dtype}")
        if len(spec.shape) not in (3, 4) or spec.shape[-1] != self.channels or not spec.size:
            message = (
                f"{name} is an image of order {self.order}, so its shape must be "
                f"[(depth,) height, width, {self.channels}] with no 0, not {spell_shape(spec.shape)}"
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
