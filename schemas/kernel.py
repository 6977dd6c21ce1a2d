"""The request that runs a caller's own kernel."""

import math
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, ValidationInfo, WithJsonSchema, model_validator

from schemas import values
from schemas.base import Content, Many, Strict, reject, suggestion
from schemas.build_options import BuildOptions
from schemas.diagnostics import Checks
from schemas.image import Image, Sampler
from schemas.options import RunOptions
from schemas.tensor import VALUE_SOURCES, Tensor, TensorSpec, spell_shape
from schemas.values import nested_shape
from schemas.view import SubBuffer, View

Role = Literal["input", "output", "inout", "scratch"]
MAIN_FILE = "source"
_LARGEST_STRUCT = 2**20
# What `fencepost check` resolves in a request file before it sends anything.
FILE_KEYS = ("source_file", "include_dirs", "cases")


def _header_name(name: str) -> str:
    parts = name.split("/")
    if name == MAIN_FILE or {"", ".", ".."} & set(parts) or re.search(r'["<>\\\x00-\x1f]', name):
        raise ValueError(f"{name!r} cannot name a header; use a relative path such as 'lib/helpers.h'")
    return name


class Argument(Tensor):
    """A buffer or image (`role`), a `value`, a struct's bytes (`base64`), or one of the other kinds."""

    needs_values: ClassVar[bool] = True

    name: str = Field(description="The kernel parameter's name.")
    role: Role | None = Field(
        None,
        description="An `output` starts as zeros and must be written whole. `inout` is given and returned. "
        "`scratch` counts as unwritten too, whatever it holds, and may be written in part.",
    )
    value: Annotated[Any, WithJsonSchema({"type": ["number", "array", "string", "object"], "items": {}})] = Field(
        None, description="A scalar, a vector's list, or a struct's members. `dtype` may be left to the signature."
    )
    local_bytes: int | None = Field(None, ge=1, description="The size of a `__local` pointer's memory.")
    same_as: str | None = Field(None, description="Another argument's buffer, by default with its role and view.")
    null: Literal[True] | None = Field(None, description="A null pointer.")
    sampler: Sampler | None = None
    image: Image | None = Field(None, description="Passes the buffer as an image.")
    view: View | None = Field(None, description="The real tensor inside a padded buffer.")
    sub_buffer: SubBuffer | None = Field(None, description="Passes only this part of the buffer.")
    unwritten: Many[list[Annotated[list[int], Field(min_length=2, max_length=2)]]] | None = Field(
        None, description="Of an `input` or `inout`: runs of elements, first and last, that count as never written."
    )
    expect: Tensor | None = Field(None, description="What the buffer, or its view, must hold afterwards.")
    rtol: float | None = Field(None, ge=0, description="For `expect`, times the expected value.")
    atol: float | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _expect_own_dtype(cls, body: Any, info: ValidationInfo) -> Any:
        """An expected tensor has the buffer's dtype and shape unless it says otherwise."""
        expect = body.get("expect") if isinstance(body, dict) else None
        if not isinstance(expect, dict) or "file" in expect:
            return body
        own, files = body, info.context or {}
        if isinstance(file := body.get("file"), str) and file in files:
            array = values.from_npy(files[file], file)
            own = {"dtype": array.dtype.name, "shape": list(array.shape)} | body
        elif "shape" not in body and body.get("data") is not None and "data" not in expect:
            own = {"shape": nested_shape(body["data"])} | body
        inherited = {"dtype": own["dtype"]} if "dtype" in own else {}
        holder = body["view"] if isinstance(body.get("view"), dict) else own
        if "data" not in expect and "shape" in holder:
            inherited["shape"] = holder["shape"]
        return body | {"expect": inherited | expect}

    @property
    def _keys(self) -> list[str]:
        """Those that the caller gave, other than the name."""
        return [key for key, value in self if value is not None and key in self.model_fields_set and key != "name"]

    @property
    def _layout(self) -> str:
        """The key that says how the parameter sees its buffer. It may have only one."""
        return "image" if self.image else "sub_buffer" if self.sub_buffer else "view"

    @property
    def is_over_buffer(self) -> bool:
        """Of an image: whether its pixels are in a buffer that is described elsewhere."""
        return self.same_as is not None

    def _read(self, files: Mapping[str, Content]) -> None:
        given = self._keys
        if self.same_as is not None:
            self._allow("another argument's buffer", "same_as", "role", self._layout, "expect", "rtol", "atol")
        elif self.null:
            self._allow("a null pointer", "null")
        elif self.sampler is not None:
            self._allow("a sampler", "sampler")
        elif self.role is not None:
            kind, layout = "a buffer" if self.image is None else "an image", self._layout
            self._allow(kind, "role", "dtype", "shape", *VALUE_SOURCES, layout, "unwritten", "expect", "rtol", "atol")
            super()._read(files)
            self._check_role([key for key in given if key in VALUE_SOURCES])
            self._check_layout()
            self._check_expect()
        elif self.local_bytes is not None:
            self._allow("local memory", "local_bytes")
        elif isinstance(self.value, dict):
            self._allow("a struct", "value")
        elif self.value is not None:
            self._allow("a scalar", "value", "dtype")
            lanes = self.value if isinstance(self.value, list) else [self.value]
            if not all(isinstance(lane, int | float | str) for lane in lanes):
                raise reject(
                    f"{self.name}'s value must be a number, a vector's flat list, or a struct's members by name"
                )
        elif self.base64 is not None and given == ["base64"]:
            if len(raw := values.decode_base64(self.base64)) > _LARGEST_STRUCT:
                raise reject(f"{self.name} is a struct of {len(raw):,} bytes; a buffer needs a role")
            self.base64 = b64encode(raw).decode()
        else:
            raise reject(
                f"{self.name} needs a role (input, output or inout) if it is a buffer, "
                "a value if it is a scalar, or one of local_bytes, same_as, null and sampler"
            )

    def share(self, owner: "Argument") -> None:
        self.role = self.role or owner.role
        self.view = self.view or (owner.view if self._layout == "view" else None)
        if owner.image is not None and (self.view or self.sub_buffer):
            raise reject(f"{self.name} is the same as the image {owner.name}, and an image has no {self._layout}")
        if owner.image is not None and self.image not in (None, owner.image):
            raise reject(f"{self.name} is the same as the image {owner.name}, and cannot have another format")
        if owner.image is not None:
            self.image = None
        self.adopt(owner.spec)

    def adopt(self, spec: TensorSpec) -> None:
        """For an argument whose buffer is described elsewhere."""
        self.dtype, self.shape = spec.dtype, list(spec.shape)
        self._check_layout()
        self._check_expect()

    def _allow(self, kind: str, *keys: str) -> None:
        if extra := [key for key in self._keys if key not in keys]:
            raise reject(f"{self.name} is {kind}, since it has {keys[0]}, and cannot also have {extra[0]}")

    def _check_role(self, sources: list[str]) -> None:
        if self.role == "output" and sources:
            raise reject(f"{self.name} is an output, which starts as zeros, but has {sources[0]}; use inout")
        if self.role in ("input", "inout") and self.needs_values and not self.has_values:
            raise reject(f"{self.name} is an {self.role} with no values; give data, base64, fill or file")
        if self.unwritten and self.role not in ("input", "inout"):
            raise reject(f"{self.name} has unwritten, but its role, {self.role}, already says that of all of it")
        end, size = 0, self.spec.size if self.unwritten else 0
        for first, last in self.unwritten or ():
            if not end <= first <= last < size:
                message = f"{self.name}'s unwritten has [{first}, {last}], but its runs must be in order and apart"
                raise reject(f"{message}, and lie within its {size:,} elements")
            end = last + 1

    def _check_layout(self) -> None:
        if self.image is not None:
            self.image.check(self.name, self.spec, self.is_over_buffer)
        if self.sub_buffer is not None:
            self.sub_buffer.check(self.name, self.spec.size)
        if self.view is not None:
            self.view.check(self.name, self.spec.size)

    def _check_expect(self) -> None:
        if self.expect is None:
            if self.rtol is not None or self.atol is not None:
                raise reject(f"{self.name} has a tolerance but no expect")
            return
        if not self.expect.has_values:
            raise reject(f"{self.name}'s expect has no values; give data, base64, fill or file")
        shapes = [self.dims] if self.view is None else [tuple(self.view.shape), self.dims]
        flat = [(math.prod(shape),) for shape in shapes]
        if self.expect.dims not in (*shapes, *flat):
            holder = "the buffer" if self.view is None else "its view"
            message = (
                f"{self.name}'s expect has shape {spell_shape(self.expect.dims)}, "
                f"but {holder} has {spell_shape(shapes[0])}"
            )
            raise reject(message, "shape_mismatch")


Range = Annotated[list[int], Field(min_length=1, max_length=3)]


class KernelSource(Strict):
    """A caller's OpenCL C, with its headers and build options."""

    source: str
    kernel: str | None = Field(None, description="Optional where the source has one kernel.")
    options: BuildOptions = Field([], description="Build options, such as `-DTILE=16`: a list, or one string.")
    headers: Many[dict[Annotated[str, Field(max_length=4096), AfterValidator(_header_name)], str]] = Field(
        {}, description="By name: all that `#include` can reach."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _open_no_path(cls, body: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(body, dict) and (keys := [key for key in FILE_KEYS if key in body]):
            raise ValueError(
                f"only `fencepost check` reads {' and '.join(keys)}, since a server never opens a caller's path; "
                "run `fencepost check FILE --server URL`, or send one case with its source and headers as text"
            )
        return handler(body)


class KernelLaunch(KernelSource):
    """A caller's kernel, with its NDRange and arguments."""

    global_size: Range
    local_size: Range | None = Field(None, description="By default the driver chooses.")
    global_offset: Range | None = None
    sub_group_size: int | None = Field(
        None, ge=1, le=2**16, description="Where the device lets us choose. There the default is 32, or the nearest."
    )
    args: Many[list[Argument]] = Field([], description="Matched to the kernel's parameters by name.")

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        for name, count in Counter(argument.name for argument in self.args).items():
            if count > 1:
                raise reject(f"args has {count} arguments named {name!r}", "argument_mismatch")
        return self

    @model_validator(mode="before")
    @classmethod
    def _expect_shared_dtype(cls, body: Any) -> Any:
        """What an alias expects has the dtype of the buffer that it shares, unless it says otherwise."""
        arguments = body.get("args") if isinstance(body, dict) else None
        if not isinstance(arguments, list) or not all(isinstance(each, dict) for each in arguments):
            return body

        dtypes = {
            each["name"]: each["dtype"] for each in arguments if "dtype" in each and type(each.get("name")) is str
        }

        def typed(alias: dict[str, Any]) -> dict[str, Any]:
            owner, expect = alias.get("same_as"), alias.get("expect")
            if not (isinstance(owner, str) and owner in dtypes and isinstance(expect, dict)) or "file" in expect:
                return alias
            return alias | {"expect": {"dtype": dtypes[owner]} | expect}

        return body | {"args": [typed(each) for each in arguments]}

    @model_validator(mode="after")
    def _share_buffers(self) -> Self:
        owners = {each.name: each for each in self.args if each.role and each.same_as is None}
        for argument in self.args:
            if argument.same_as is None:
                continue
            if argument.same_as not in owners:
                advice = suggestion(argument.same_as, owners) if owners else "there is none"
                message = f"{argument.name} is the same as {argument.same_as!r}, which is not a buffer; {advice}"
                raise reject(message, "argument_mismatch")
            argument.share(owners[argument.same_as])
        return self

    @model_validator(mode="after")
    def _expected_buffers_are_read_back(self) -> Self:
        written = {each.same_as or each.name for each in self.args if each.role not in (None, "input")}
        for each in self.args:
            if each.expect is not None and (each.same_as or each.name) not in written:
                raise reject(f"{each.name} has expect, but an input is never read back; make it inout")
        return self


class KernelRequest(RunOptions, KernelLaunch):
    """Runs one kernel of the caller's OpenCL C."""

    checks: Checks = "full"


class ArgumentOutline(Argument):
    needs_values = False


class KernelOutline(KernelRequest):
    """Says which accesses are proved safe, and runs nothing. The body of a run, with the buffers' values optional."""

    args: Many[list[ArgumentOutline]] = Field([], description="Matched by name.")  # type: ignore[assignment]
