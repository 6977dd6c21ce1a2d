"""What a run found, and the rule that turns it into a status."""

from typing import Literal

from pydantic import BaseModel, Field

Checks = Literal["off", "bounds", "full"]
Status = Literal["clean", "faults", "incomplete", "waived", "unchecked"]
Kind = Literal[
    "out_of_bounds_read",
    "out_of_bounds_write",
    "misaligned_access",
    "write_to_input",
    "barrier_divergence",
    "index_out_of_range",
    "unwritten_output",
    "uninitialized_read",
    "data_race",
    "unwaited_copy",
    "oversized_buffer",
    "tensor_overwritten",
    "reference_mismatch",
]
Value = int | float | str


class WorkItem(BaseModel):
    global_id: list[int]
    local_id: list[int]
    group_id: list[int]


class WorstElement(BaseModel):
    index: int = Field(description="Flat, in row-major order.")
    value: Value
    expected: Value


class Finding(BaseModel):
    """One for each kind, place in the source and buffer, however often it happened."""

    kind: Kind
    severity: Literal["error", "warning", "ignored"] = "error"
    kernel: str | None = None
    buffer: str | None = None
    address_space: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    source_line: str | None = None
    count: int = Field(description="The exact number of accesses; a vector access is one.")
    first_index: int | None = None
    last_index: int | None = None
    buffer_elements: int | None = None
    dimension: int | None = Field(
        None,
        description="Where an index left a declared dimension but not its object: that dimension's extent.",
    )
    work_item: WorkItem | None = Field(None, description="The lowest one at fault.")
    positions: list[int] | None = Field(None, description="The first flat positions of bad gather indices.")
    values: list[int] | None = Field(None, description="The indices at `positions`.")
    worst: WorstElement | None = None
    message: str
    hint: str | None = None
    reason: str | None = Field(None, description="Why it is ignored.")


class NotChecked(BaseModel, frozen=True):
    reason: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None


class Diagnostics(BaseModel):
    status: Status
    checks: Checks
    findings: list[Finding]
    not_checked: list[NotChecked]
    buffers: list[dict[str, object]] = []


def status_of(checks: Checks, findings: list[Finding], not_checked: list[NotChecked], waived: bool) -> Status:
    if any(finding.severity == "error" for finding in findings):
        return "faults"
    if checks == "off":
        return "unchecked"
    if not_checked:
        return "incomplete"
    return "waived" if waived else "clean"
