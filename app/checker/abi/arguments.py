"""The hidden arguments that follow a kernel's own: as the rewriter declares them, and as a launch gives them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from app.checker.abi.records import MARK_WORDS
from app.checker.ast import Function
from app.checker.options import CheckOptions
from schemas.diagnostics import Checks

# The least level of checks that has each, and its declaration.
_PARAMETERS: tuple[tuple[Checks, str], ...] = (
    ("off", "__global uint *__fp_marks"),
    ("off", "const uint __fp_slot"),
    ("bounds", "__global uint *__fp_records"),
    # Always 0, which the compiler must not know.
    ("bounds", "const uint __fp_zero"),
    ("full", "__global ulong *__fp_layouts"),
    ("full", "__global ulong *__fp_cells"),
    ("full", "__global ulong *__fp_rows"),
)
_LEVELS: tuple[Checks, ...] = ("off", "bounds", "full")
_COUNTS = {level: sum(least in _LEVELS[: rank + 1] for least, _ in _PARAMETERS) for rank, level in enumerate(_LEVELS)}


def size_name(position: int) -> str:
    """The hidden parameter that has the size of the kernel's own at `position`: a pointer, an image or a sampler."""
    return f"__fp_size{position}"


def declarations(kernel: Function, options: CheckOptions) -> list[str]:
    """For a pointer past the start of its buffer, the size has a second lane: how far past."""
    sizes = (
        f"const ulong{'2' * (each.name in options.inner_pointers)} {size_name(position)}"
        for position, each in enumerate(kernel.parameters)
        if each.type.has_origin and options.checks != "off"
    )
    return [*(text for _, text in _PARAMETERS[: _COUNTS[options.checks]]), *sizes]


@dataclass(frozen=True)
class Hidden:
    """The device memory behind the hidden arguments. A pass leaves out what its build does not touch."""

    marks: object
    # The launch's row in `marks`.
    slot: int
    records: object = None
    layouts: object = None
    cells: object = None
    rows: object = None
    # Those of the screening build, which come last.
    screen: Sequence[object] = ()

    def arguments(self, checks: Checks, sizes: Sequence[tuple[int, ...]]) -> list[object]:
        slot, zero = struct.pack("I", self.slot * MARK_WORDS), bytes(4)
        given = [self.marks, slot, self.records, zero, self.layouts, self.cells, self.rows][: _COUNTS[checks]]
        packed = (struct.pack(f"{len(lanes)}Q", *lanes) for lanes in sizes)
        return given if checks == "off" else [*given, *packed, *self.screen]
