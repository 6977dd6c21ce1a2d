"""What a run found, and the rule that turns it into a status."""

import hashlib
import json
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from schemas.proofs import SiteCounts

Checks = Literal["off", "bounds", "full"]
Status = Literal["clean", "faults", "incomplete", "waived", "unchecked"]
Kind = Literal[
    "out_of_bounds_read",
    "out_of_bounds_write",
    "misaligned_access",
    "write_to_input",
    "barrier_divergence",
    "undefined_operation",
    "aliasing_violation",
    "launch_dependent",
    "index_out_of_range",
    "unwritten_output",
    "uninitialized_read",
    "data_race",
    "unwaited_copy",
    "oversized_buffer",
    "tensor_overwritten",
    "reference_mismatch",
    "non_finite_output",
    "read_of_write_only",
    "mapped_buffer",
    "api_error",
    "uninitialized_host_read",
]
Operation = Literal["division_by_zero", "signed_overflow", "mul24", "float_to_int", "lane_id", "invalid_event"]
Phase = Literal["forward", "derivative", "gradient"]
Value = int | float | str
MOST_OTHERS = 16


def digest(*parts: object) -> str:
    """A fingerprint of strings, numbers and None, and of lists of them. Users store these, so it must never change."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


class WorkItem(BaseModel):
    global_id: list[int]
    local_id: list[int]
    group_id: list[int]


class WorstElement(BaseModel):
    index: int = Field(description="Flat, in row-major order.")
    value: Value
    expected: Value


class Physical(BaseModel, frozen=True):
    """Where a text stands in the request, if `#line` has given it another file or line."""

    file: str
    line: int


class Place(BaseModel):
    file: str
    line: int
    column: int
    source_line: str
    physical: Physical | None = None


class CallSite(Place):
    """One call of a function of the source."""

    function: str = Field(description="The function that is called here.")


class CallPath(BaseModel):
    """One way from the kernel to a site in a helper, and the faults that came by it."""

    path: list[CallSite] = Field(description="From the call in the kernel inwards.")
    count: int
    first_index: int | None = None
    last_index: int | None = None
    work_item: WorkItem | None = Field(None, description="The lowest one at fault.")
    fingerprint: str | None = Field(None, description="Like a finding's, of these calls.")


class MacroUse(BaseModel):
    """A macro, and the line of its definition that holds the access, or the use of the next macro."""

    name: str
    file: str
    line: int
    source_line: str
    physical: Physical | None = None
    fingerprints: list[str] = Field([], description="Like a finding's: one for each way to this line that had a fault.")


class AccessedAs(BaseModel):
    """A finding's indices in the type that was accessed, where the buffer is of bytes."""

    type: str
    first_index: int
    last_index: int
    buffer_elements: int


class OtherAccess(BaseModel):
    access: Literal["read", "write"]
    file: str
    line: int
    column: int
    source_line: str
    physical: Physical | None = None
    work_item: WorkItem | None = None
    fingerprint: str | None = Field(None, description="Like a finding's, of this place.")


class Finding(BaseModel):
    """One for each kind, place in the source and buffer, however often it happened."""

    kind: Kind
    severity: Literal["error", "warning", "ignored"] = "error"
    operation: Operation | None = Field(None, description="Of an `undefined_operation`: what was undefined.")
    node: str | None = Field(None, description="In a graph.")
    phase: Phase | None = None
    kernel: str | None = None
    buffer: str | None = None
    tensor: str | None = Field(
        None, description="In a graph: the tensor that `buffer`, a kernel's parameter, was given."
    )
    address_space: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    source_line: str | None = None
    physical: Physical | None = None
    count: int = Field(description="The exact number of accesses or operations; a vector access is one.")
    first_index: int | None = None
    last_index: int | None = None
    buffer_elements: int | None = None
    dimension: int | None = Field(
        None,
        description="Where an index left a declared dimension but not its object: that dimension's extent.",
    )
    work_item: WorkItem | None = Field(None, description="The lowest one at fault.")
    positions: list[int] | None = Field(None, description="The first flat positions of bad gather indices.")
    coordinates: list[list[int]] | None = Field(None, description="`positions`, along each axis of the indices.")
    values: dict[str, int] | list[int] | None = Field(
        None,
        description="For `work_item`, the integer variables that the index was made from. "
        "Of `index_out_of_range`, the indices at `positions`.",
    )
    accessed_as: AccessedAs | None = None
    calls: list[CallPath] | None = Field(None, description="Of a site in a helper: each path of calls with a fault.")
    macros: list[MacroUse] | None = Field(
        None, description="Those that the access was written through, outermost first."
    )
    worst: WorstElement | None = None
    ranges: list[tuple[int, int]] | None = Field(None, description="The first runs of unwritten elements, inclusive.")
    other: OtherAccess | None = Field(None, description="The access that this one races with, or aliases.")
    others: list[OtherAccess] | None = Field(None, description="Where it races with several: the first 16 more.")
    used_at: Place | None = Field(None, description="Of an uninitialised read: the place where its value mattered.")
    message: str
    hint: str | None = None
    reason: str | None = Field(None, description="Why it is ignored.")
    fingerprint: str | None = Field(
        None, description="Names the fault across moved lines, changed blanks and comments, and other sizes."
    )

    @model_validator(mode="after")
    def _has_fingerprint(self) -> Self:
        identity = self.kind, self.operation, self.node, self.phase, self.kernel, self.buffer
        self.fingerprint = self.fingerprint or digest(*identity)
        return self

    def refine(self, *identity: object) -> None:
        """Makes the fingerprint depend on more."""
        self.fingerprint = digest(self.fingerprint, *identity)

    def put_in_node(self, node: str, phase: Phase, tensor: str | None) -> None:
        self.node, self.phase, self.tensor = node, phase, tensor
        self.refine(node, phase)


class NotChecked(BaseModel, frozen=True):
    reason: str
    node: str | None = None
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    physical: Physical | None = None


class Overrun(BaseModel):
    access: Literal["read", "write"]
    first_index: int
    last_index: int


class BufferMap(BaseModel):
    """The buffer as a grid of cells, with its last axis across. A cell is 0 (none), 1 (some) or 2 (all elements)."""

    elements: tuple[int, int] = Field(description="The rows and columns of elements that the grid covers.")
    cell: tuple[int, int] = Field(description="The rows and columns of elements in a cell; the last may be smaller.")
    read: list[str] = Field(description="A string for each row of cells.")
    written: list[str]
    overruns: list[Overrun]


class Coverage(BaseModel):
    name: str
    elements: int
    read_elements: int
    written_elements: int
    shadow_bytes: int = Field(description="The device memory that it took to watch this buffer.")
    map: BufferMap


class Unreached(BaseModel, frozen=True):
    kernel: str
    file: str
    line: int
    physical: Physical | None = None


class Diagnostics(BaseModel):
    status: Status
    checks: Checks
    findings: list[Finding]
    not_checked: list[NotChecked]
    sites: SiteCounts | None = Field(None, description="The accesses in the source, summed over the launches.")
    buffers: list[Coverage] = []
    unreached: list[Unreached] | None = Field(None, description="With `full`: the lines whose accesses never ran.")


def status_of(checks: Checks, findings: Sequence[Finding], not_checked: Sequence[NotChecked], waived: bool) -> Status:
    if any(finding.severity == "error" for finding in findings):
        return "faults"
    if checks == "off":
        return "unchecked"
    if not_checked:
        return "incomplete"
    return "waived" if waived else "clean"
