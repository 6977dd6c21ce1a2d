"""The request that runs a caller's own kernel."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from schemas import values
from schemas.base import reject
from schemas.build_options import BuildOptions
from schemas.diagnostics import Checks
from schemas.options import RunOptions
from schemas.tensor import VALUE_SOURCES, Tensor

Role = Literal["input", "output", "inout"]
MAIN_FILE = "source"


def _header_name(name: str) -> str:
    parts = name.split("/")
    if name == MAIN_FILE or {"", ".", ".."} & set(parts) or re.search(r'["<>\\\x00-\x1f]', name):
        raise ValueError(f"{name!r} cannot name a header; use a relative path such as 'lib/helpers.h'")
    return name


class Argument(Tensor):
    """One of: a buffer (`role`), a scalar or vector (`value`), a struct (`base64`), or `local_bytes`."""

    name: str = Field(description="The kernel parameter's name.")
    role: Role | None = Field(None, description="An `output` starts as zeros; `inout` is given and returned.")
    value: Annotated[Any, WithJsonSchema({"type": ["number", "array", "string"], "items": {}})] = Field(
        None, description="A scalar, or a list for a vector. `dtype` may be left to the signature."
    )
    local_bytes: int | None = Field(None, ge=1, description="The size of a `__local` pointer's memory.")

    def _read(self, files: Mapping[str, bytes]) -> None:
        given = [key for key in type(self).model_fields if getattr(self, key) is not None]
        given = [key for key in given if key in self.model_fields_set and key != "name"]
        if self.role is not None:
            self._allow(given, "a buffer", "role", "dtype", "shape", *VALUE_SOURCES)
            super()._read(files)
            self._check_role([key for key in given if key in VALUE_SOURCES])
        elif self.local_bytes is not None:
            self._allow(given, "local memory", "local_bytes")
        elif self.value is not None:
            self._allow(given, "a scalar", "value", "dtype")
            lanes = self.value if isinstance(self.value, list) else [self.value]
            if not all(isinstance(lane, int | float | str) for lane in lanes):
                raise reject(f"{self.name}'s value must be a number, or a flat list of them for a vector")
        elif self.base64 is not None and given == ["base64"]:
            self.base64 = b64encode(values.decode_base64(self.base64)).decode()
        else:
            raise reject(
                f"{self.name} needs a role (input, output or inout) if it is a buffer, "
                "a value if it is a scalar, or local_bytes"
            )

    def _allow(self, given: list[str], kind: str, *keys: str) -> None:
        if extra := [key for key in given if key not in keys]:
            raise reject(f"{self.name} is {kind}, since it has {keys[0]}, and cannot also have {extra[0]}")

    def _check_role(self, sources: list[str]) -> None:
        if self.role == "output" and sources:
            raise reject(f"{self.name} is an output, which starts as zeros, but has {sources[0]}; use inout")
        if self.role != "output" and not self.has_values:
            raise reject(f"{self.name} is an {self.role} with no values; give data, base64, fill or file")


Range = Annotated[list[int], Field(min_length=1, max_length=3)]


class KernelRequest(RunOptions):
    """Runs one kernel of the caller's OpenCL C."""

    source: str
    kernel: str | None = Field(None, description="Optional where the source has one kernel.")
    options: BuildOptions = Field([], description="Build options, such as `-DTILE=16`.")
    headers: dict[Annotated[str, AfterValidator(_header_name)], str] = Field(
        {}, description="By name: all that `#include` can reach."
    )
    global_size: Range
    local_size: Range | None = Field(None, description="By default the driver chooses.")
    global_offset: Range | None = None
    args: list[Argument] = Field([], description="Matched to the kernel's parameters by name.")
    checks: Checks = "full"

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        for name, count in Counter(argument.name for argument in self.args).items():
            if count > 1:
                raise reject(f"args has {count} arguments named {name!r}", "argument_mismatch")
        return self
