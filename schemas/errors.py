"""Every refusal is a `Refusal`: one or more `Problem`s, whose first code decides the HTTP status."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, Field

from schemas.diagnostics import Kind

Code = Literal[
    "malformed_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "method_not_allowed",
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


def spell_loc(loc: Sequence[str | int]) -> str:
    """`("post_ops", 1, "arg")` as `post_ops[1].arg`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in loc).removeprefix(".")


class Problem(BaseModel):
    code: Code
    loc: Loc = Field((), description="The path to the field at fault.")
    message: str
    file: str | None = Field(None, description="With `build_failed`: `source`, or a header's name.")
    line: int | None = None
    column: int | None = None
    node: str | None = Field(None, description="In a graph: the node at fault.")

    def in_node(self, node: str, loc: Loc = ()) -> "Problem":
        """`loc` is the node's own path, where this one starts inside it."""
        return self.model_copy(
            update={"node": node, "loc": loc + self.loc, "message": f"node {node!r}: {self.message}"}
        )


class ErrorBody(BaseModel):
    error: str = Field(description="The first problem's message.")
    code: Code
    errors: list[Problem]


class Refusal(Exception):
    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems[0].message)
        self.problems = list(problems)

    @classmethod
    def of(cls, code: Code, message: str, loc: Loc = ()) -> Self:
        return cls([Problem(code=code, loc=loc, message=message)])

    @property
    def code(self) -> Code:
        return self.problems[0].code

    def body(self) -> ErrorBody:
        return ErrorBody(error=str(self), code=self.code, errors=self.problems)


class UnusableTensor(Refusal):
    """A body of the right form, one of whose tensors contradicts itself. `validate` answers it with 200."""
