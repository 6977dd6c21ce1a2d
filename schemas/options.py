"""The options that every run takes."""

from typing import Literal

from pydantic import Field

from schemas.base import Strict
from schemas.diagnostics import Checks, Finding, Kind

Returns = Literal["data", "base64", "summary"]


class Ignore(Strict):
    """A known finding. A match is still listed, with severity `ignored`."""

    kind: Kind
    buffer: str | None = None
    line: int | None = Field(None, ge=1)
    reason: str = Field(min_length=1)

    def matches(self, finding: Finding) -> bool:
        lines = (None, finding.line, finding.other and finding.other.line)
        return self.kind == finding.kind and self.buffer in (None, finding.buffer) and self.line in lines


class RunOptions(Strict):
    checks: Checks = "bounds"
    returns: Returns = "data"
    repeat: int = Field(1, ge=1, description="Runs from the same inputs; `kernel_ms` is their median.")
    ignore: list[Ignore] = Field([])
    device: str | None = Field(None, description="`gpu`, `cpu`, an id from /v1/devices, or part of a name.")
    timeout_s: float | None = Field(None, gt=0, description="For all the runs together, without the build.")
