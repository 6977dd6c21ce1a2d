"""Every refusal is a `Refusal`: one or more `Problem`s, whose first code decides the HTTP status."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from schemas.diagnostics import Kind

Code = Literal[
    "malformed_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "already_exists",
    "limit_exceeded",
    "invalid_request",
    "shape_mismatch",
    "post_op_widens_dst",
    "post_op_not_broadcastable",
    "unsupported_by_profile",
    "index_out_of_range",
    "tensor_rebound",
    "tensor_overwritten",
    "unsupported_operator",
    "build_failed",
    "argument_mismatch",
    "invalid_launch",
    "kernel_timeout",
    "kernel_crashed",
    "overloaded",
    "not_ready",
    "no_device",
    "no_server",
    "internal_error",
    # An inference that has a fault is refused with that finding's kind.
    Kind,
]
Loc = tuple[str | int, ...]
# A problem quotes the request, whose names may be of any length and whose faults of any number.
MOST_PROBLEMS = 1000
_LONGEST_MESSAGE = 8000
_LONGEST_KEY = 1000


def _shortened(text: str, most: int = _LONGEST_MESSAGE) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 3]} ... {text[-most // 2 + 3 :]}"


def _short_keys(loc: Loc) -> Loc:
    return tuple(_shortened(part, _LONGEST_KEY) if isinstance(part, str) else part for part in loc)


def spell_loc(loc: Sequence[str | int]) -> str:
    """`("post_ops", 1, "arg")` as `post_ops[1].arg`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in loc).removeprefix(".")


class Problem(BaseModel):
    code: Code
    loc: Annotated[Loc, AfterValidator(_short_keys)] = Field((), description="The path to the field at fault.")
    message: Annotated[str, AfterValidator(_shortened)]
    file: str | None = Field(None, description="With `build_failed`: `source`, or a header's name.")
    line: int | None = None
    column: int | None = None
    node: str | None = Field(None, description="In a graph: the node at fault.")

    def in_node(self, node: str, loc: Loc = ()) -> "Problem":
        """The same problem, attributed to a graph's node. `loc` is the node's own path."""
        return self.model_copy(
            update={"node": node, "loc": loc + self.loc, "message": f"node {node!r}: {self.message}"}
        )


class ErrorBody(BaseModel):
    error: str = Field(description="The first problem's message.")
    code: Code
    errors: list[Problem]


class Refusal(Exception):
    """The exception for any request that cannot be served, with the problems to report."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems[0].message)
        self.problems = list(problems[:MOST_PROBLEMS])

    @classmethod
    def of(cls, code: Code, message: str, loc: Loc = ()) -> Self:
        return cls([Problem(code=code, loc=loc, message=message)])

    @property
    def code(self) -> Code:
        return self.problems[0].code

    def body(self) -> ErrorBody:
        return ErrorBody(error=str(self), code=self.code, errors=self.problems)


class GroupTooLarge(Refusal):
    """A built-in kernel, as the driver has built it, runs only in smaller work-groups than were planned."""

    def __init__(self, problems: Sequence[Problem], most_items: int) -> None:
        super().__init__(problems)
        self.most_items = most_items


def beyond_limit(limit: str, allowed: float, what: str, loc: Loc = (), advice: str = "") -> Refusal:
    message = f"{what}, above the limit {limit} of {allowed:,} (FENCEPOST_{limit.upper()}){advice}"
    return Refusal.of("limit_exceeded", message, loc)


def enforce_limit(limit: str, allowed: float, value: float, what: str, loc: Loc = (), advice: str = "") -> None:
    """Raises `limit_exceeded` if `value` is above `allowed`. `limit` is the setting's name, for the message."""
    if value > allowed:
        raise beyond_limit(limit, allowed, f"{what} is {value:,}", loc, advice)


class UnusableTensor(Refusal):
    """A body of the right form, one of whose tensors contradicts itself. `validate` answers it with 200."""


@contextlib.contextmanager
def as_validation_result() -> Iterator[None]:
    """Makes a refusal that is raised before the body is parsed into one that `validate` reports with 200."""
    try:
        yield
    except Refusal as refusal:
        raise UnusableTensor(refusal.problems) from None
