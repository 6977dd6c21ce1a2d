"""A baseline's file, and what a report says of it."""

from typing import Literal

from pydantic import BaseModel, Field

from schemas.base import Strict
from schemas.diagnostics import NotChecked


class KnownEntry(Strict):
    """A finding or a `not_checked` entry that fails no build. It has no line or count, so that it seldom changes."""

    fingerprint: str = Field(min_length=1)
    kind: str
    severity: Literal["error", "warning"] = Field("error", description="A warning's entry covers no error.")
    file: str | None = None
    also_in: list[str] = Field([], description="Further files that have the same kernel and fault.")
    node: str | None = None
    kernel: str | None = None
    buffer: str | None = None
    source_line: str | None = None
    message: str | None = Field(None, description="Of a `not_checked` entry: its `reason`.")
    ways: list[str] = Field([], description="The fingerprints of the calls, macros and other accesses at fault.")
    seen_in: list[str] = Field([], description="The request files and programs that had it.")
    reason: str | None = Field(None, description="Why it is tolerated. The user writes this, and an update keeps it.")


class BaselineFile(Strict):
    fencepost_baseline: Literal[1]
    entries: list[KnownEntry]


class BaselineReport(BaseModel):
    """How a baseline compares with what was found."""

    file: str
    stale: list[KnownEntry] = Field(description="The entries that no longer match.")
    not_looked_for: list[KnownEntry] = Field(description="Those of files, programs or checks that did not run.")
    added: int | None = Field(None, description="With `--update-baseline`, which also removes the stale ones.")


class Gap(NotChecked, frozen=True):
    """A `not_checked` entry, as a command reports it."""

    severity: Literal["ignored"] | None = Field(None, description="Present if it is in the baseline.")
    fingerprint: str | None = None
