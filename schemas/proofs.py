"""What range analysis says of a launch. A site is one access in the source, after macros have been expanded."""

from typing import Literal

from pydantic import BaseModel, Field


class SiteCounts(BaseModel, frozen=True):
    proved: int = Field(0, description="These cannot be at fault in this launch, and need no check.")
    checked: int = Field(0, description="The others, which are checked as the kernel runs.")
    lifted: int = Field(0, description="Those among `checked` that are checked once before their loop.")

    def __add__(self, other: "SiteCounts") -> "SiteCounts":
        return SiteCounts(
            proved=self.proved + other.proved, checked=self.checked + other.checked, lifted=self.lifted + other.lifted
        )


class SiteVerdict(BaseModel):
    verdict: Literal["proved", "lifted", "checked"]
    access: Literal["read", "write", "update"]
    address_space: Literal["private", "global", "local", "constant", "generic"]
    file: str
    line: int
    column: int
    source_line: str
    reason: str | None = Field(None, description="Why it is not proved. That does not make it a fault.")
    buffer: str | None = None
    first_index: int | None = Field(None, description="It reaches no element below this, and may not reach this.")
    last_index: int | None = None
