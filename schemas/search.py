"""The request that searches a kernel's sizes for a fault, its progress, and its reply."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, PrivateAttr, Tag, ValidationInfo, model_validator

from schemas.base import Content, Many, Strict, suggestion
from schemas.diagnostics import Checks, Finding, NotChecked
from schemas.errors import ErrorBody, Problem
from schemas.kernel import FILE_KEYS, KernelRequest
from schemas.reply import DeviceLabel

# The media type of a reply that comes as lines of `SearchEvent`.
NDJSON = "application/x-ndjson"
MOST_NAMES = 16
MOST_LAUNCHES = 100_000

Integer = Annotated[int, Field(ge=-(2**63), lt=2**64)]
SearchStatus = Literal["clean", "no_fault_found", "faults", "incomplete"]
# A point of the search: a value for each name in `vary`, in that order.
Values = dict[str, int]


def spell_point(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


class Interval(Strict):
    """The integers from `min` to `max`, both included."""

    min: Integer
    max: Integer
    step: int = Field(1, ge=1, lt=2**64, description="Counted from `min`.")

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"the range is empty, since min ({self.min}) is above max ({self.max})")
        if (self.max - self.min) // self.step >= 2**62:
            raise ValueError(f"the range from {self.min} to {self.max} has more than 2^62 values; give a step")
        return self


Choices = Annotated[
    Annotated[Interval, Tag("range")] | Annotated[Many[list[Integer]], Tag("list")],
    Discriminator(
        lambda given: {dict: "range", list: "list"}.get(type(given)),
        custom_error_type="choices",
        custom_error_message='Input should be a list of integers, or a range such as {"min": 1, "max": 64}',
    ),
]


class SearchRequest(Strict):
    """Runs a kernel at many sizes, and gives the smallest at which each fault shows.

    Its other keys are those of `/v1/kernels/run`, in which any integer may be an expression of the names in `vary`.
    """

    model_config = ConfigDict(extra="allow")

    vary: dict[str, Choices] = Field(
        min_length=1, max_length=MOST_NAMES, description="The values of each name. Points compare in this order."
    )
    let: dict[str, str | Integer] = Field({}, max_length=256, description="More names, each made from earlier ones.")
    where: list[str] = Field([], max_length=256, description="Conditions that a point must meet.")
    max_launches: int = Field(500, ge=1, le=MOST_LAUNCHES, description="For finding faults and for shrinking them.")
    max_proofs: int = Field(
        16_000, ge=0, le=10 * MOST_LAUNCHES, description="The points that proofs may settle, under `bounds`."
    )
    search_timeout_s: float | None = Field(
        None, gt=0, description="For the whole search. By default the server's `max_timeout_s`."
    )
    device: str | None = Field(None, description="`gpu`, `cpu`, an id from /v1/devices, or part of a name.")

    _files: Mapping[str, Content] = PrivateAttr({})

    @model_validator(mode="before")
    @classmethod
    def _name_nearest_keys(cls, body: Any) -> Any:
        known = [*cls.model_fields, *KernelRequest.model_fields]
        for key in body if isinstance(body, dict) else ():
            # A point's own request explains the keys that only a file may have.
            if key not in known and key not in FILE_KEYS:
                raise ValueError(f"{key}: unknown key; {suggestion(key, known)}")
        return body

    @model_validator(mode="after")
    def _keep_files(self, info: ValidationInfo) -> Self:
        self._files = {} if info.context is None else info.context
        return self

    @property
    def files(self) -> Mapping[str, Content]:
        return self._files

    @property
    def launch(self) -> dict[str, Any]:
        """The body of a kernel's request, with its expressions."""
        return (self.model_extra or {}) | ({} if self.device is None else {"device": self.device})


# What a search's request has beyond a run's.
SEARCH_KEYS = tuple(key for key in SearchRequest.model_fields if key not in KernelRequest.model_fields)


class Failure(BaseModel):
    """One site's finding, at the smallest point that was seen to have it."""

    finding: Finding
    values: Values
    request: dict[str, Any] = Field(description="The body of `/v1/kernels/run` for that point.")
    rule: str | None = Field(None, description="A condition that holds at the points with this finding, and no other.")
    points: int = Field(description="How many of the points that ran had it.")
    smallest: bool = Field(description="Whether every smaller point was covered, and not only those nearby.")


class InvalidPoint(BaseModel):
    values: Values
    errors: list[Problem]


class SearchCounts(BaseModel):
    launches: int
    proved: int = Field(description="The points that proofs settled, with no launch.")
    covered: int = Field(description="The points that were launched or proved.")
    points: int | None = Field(None, description="All that meet `where`. Absent if they are too many to count.")


class SearchReply(SearchCounts):
    status: SearchStatus
    checks: Checks
    failures: list[Failure] = Field(description="The errors, one for each site.")
    warnings: list[Failure] = Field([], description="Likewise, but not shrunk.")
    ignored: list[Failure] = Field([], description="What `ignore` matched. Not shrunk.")
    not_checked: list[NotChecked] = Field([], description="What went unchecked at some point, or cut the search short.")
    invalid: list[InvalidPoint] = Field([], description="Points that could not run, met after the first failure.")
    device: DeviceLabel


class SearchProgress(SearchCounts):
    """How far a search has come."""

    stage: Literal["searching", "shrinking", "explaining"]
    max_launches: int
    values: Values = Field(description="The point that is being tried.")
    found: int = Field(description="The number of failures so far.")
    failures: list[Failure] | None = Field(None, description="Those failures, if they have changed. With no `rule`.")


class SearchEvent(BaseModel):
    """One line of a streamed reply. It has one field, and only the last line has no `progress`."""

    progress: SearchProgress | None = None
    reply: SearchReply | None = None
    error: ErrorBody | None = None
