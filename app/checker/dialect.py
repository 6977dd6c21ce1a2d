"""The OpenCL C that one device speaks under one set of options."""

from dataclasses import dataclass, field

from app.checker.preprocessor.questions import Ask
from app.checker.quirks import Quirk
from schemas.build_options import Options


@dataclass(frozen=True)
class Dialect:
    """A standard, with a driver's flags, macros and quirks."""

    # That under which the driver builds. The source may have asked for another, and sees that one's version.
    standard: str
    flags: tuple[str, ...]
    address_bits: int
    # The driver's macros that the checker itself needs, such as its extensions, and what each expands to.
    macros: tuple[tuple[str, str], ...]
    quirks: Quirk = Quirk(0)  # noqa: RUF009
    # How to ask the driver about any other macro. None where there is no device.
    ask: Ask | None = field(default=None, compare=False, repr=False)
    # Whether the groups of one launch may differ in size.
    non_uniform_groups: bool = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"ask": None}

    @property
    def for_compiler(self) -> list[str]:
        return Options(self.standard, self.flags).for_compiler

    def defines(self, name: str) -> bool:
        return any(name == defined for defined, _ in self.macros)

    @property
    def generic_pointers(self) -> bool:
        return self.standard == "CL2.0" or self.defines("__opencl_c_generic_address_space")

    @property
    def wide_atomics(self) -> bool:
        return self.defines("cl_khr_int64_base_atomics") and self.defines("cl_khr_int64_extended_atomics")
