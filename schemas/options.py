"""The options that every run takes."""

from typing import Literal

from pydantic import Field

from schemas.base import Many, Strict
from schemas.diagnostics import MOST_OTHERS, Checks, Finding, Kind, OtherAccess

Returns = Literal["data", "base64", "summary"]
Precision = Literal["exact", "tf32"]
PRECISION = "`tf32` lets float32 products use tensor cores, which round each factor to 10 bits of its fraction."


class Ignore(Strict):
    """A known finding. A match is still listed, with severity `ignored`."""

    kind: Kind
    node: str | None = Field(None, description="In a graph.")
    buffer: str | None = Field(None, description="In a graph, a parameter's name or a tensor's.")
    file: str | None = Field(None, description="`source`, or a header's name.")
    line: int | None = Field(None, ge=1)
    reason: str = Field(min_length=1, max_length=10_000)

    def covers(self, finding: Finding, place: Finding | OtherAccess) -> bool:
        names = self.kind == finding.kind and self.buffer in (None, finding.buffer, finding.tensor)
        return (
            names
            and self.node in (None, finding.node)
            and self.file in (None, place.file)
            and self.line in (None, place.line)
        )


def ignoring(rules: list[Ignore], finding: Finding) -> Ignore | None:
    """A race is ignored by its own line, or by all the lines that it races with."""

    def first(place: Finding | OtherAccess) -> Ignore | None:
        return next((rule for rule in rules if rule.covers(finding, place)), None)

    others = finding.others or []
    if (own := first(finding)) or finding.other is None or len(others) == MOST_OTHERS:
        return own
    return first(finding.other) if all(map(first, others)) else None


class RunOptions(Strict):
    """The fields that the requests for ops, kernels, graphs and models share."""

    checks: Checks = "bounds"
    returns: Returns = "data"
    repeat: int = Field(1, ge=1, description="Runs from the same inputs; `kernel_ms` is their median.")
    ignore: Many[list[Ignore]] = Field([])
    device: str | None = Field(None, description="`gpu`, `cpu`, an id from /v1/devices, or part of a name.")
    timeout_s: float | None = Field(None, gt=0, description="For all the runs together, without the build.")

    @property
    def allows_tf32(self) -> bool:
        return False


class OpOptions(RunOptions):
    """Those of a run of Fencepost's own kernels: an op, a graph or a model."""

    precision: Precision = Field("exact", description=PRECISION)

    @property
    def allows_tf32(self) -> bool:
        return self.precision == "tf32"


class InferOptions(OpOptions):
    """The options of one inference."""

    profile: bool = Field(False, description="Give each node's time.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="Of the random operators. By default, a new one.")
    statistics: bool = Field(False, description="Give each node's minimum, maximum and count of non-finite values.")
    verify: bool = Field(False, description="Compare each node with ONNX's reference.")

    @property
    def describes_nodes(self) -> bool:
        """Whether the reply says something of each node, which in a batch would be of other callers' rows too."""
        return self.profile or self.statistics or self.verify
