"""The definition of a built-in op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, cast

from pydantic import Field, create_model

from kernels.layer import Layer, Names
from schemas.diagnostics import Finding
from schemas.op import OpBody, OpRequest, port
from schemas.plan import Buffer, DeviceTraits, Plan
from schemas.values import Array

Body = TypeVar("Body", bound=OpBody)


@dataclass(frozen=True, kw_only=True)
class Planner(Generic[Body]):
    """What a model's node needs of an op: its body's schema, and the planner of its forward pass."""

    name: str
    body: type[Body]
    forward: Callable[[Body, Layer], None]
    # Findings that the op's own kernels report, from its layer's `evidence` after the run.
    findings: Callable[[Body, Mapping[str, Array]], list[Finding]] = lambda body, evidence: []


@dataclass(frozen=True, kw_only=True)
class Op(Planner[Body]):
    """A built-in op that a request can name, with its backward planner and its NumPy reference."""

    reference: Callable[[Body], dict[str, Array]]
    example: dict[str, Any]
    # It is given the layers of both phases: `derivative`, and then `gradient`.
    backward: Callable[[Body, Layer, Layer], None] | None = None
    # The ports whose gradients the phase `gradient` makes. `derivative` makes the others.
    weights: tuple[str, ...] = ()
    # For each output, the inputs that its kernels may overwrite as they go.
    in_place: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Whether results must equal the reference, as a copy's do, and not merely come close.
    exact: bool = False
    # The flat indices of those inputs that are read only in part.
    reads: Callable[[Body], Mapping[str, range]] = lambda body: {}

    @property
    def title(self) -> str:
        return "".join(word.capitalize() for word in self.name.split("_"))

    @cached_property
    def request(self) -> type[OpRequest]:
        bases: Any = (self.body, OpRequest)
        tag: Any = Literal[self.name]
        op = (tag, Field(self.name, description="Optional. It lets a saved request say which op it is for."))
        model = create_model(f"{self.title}Request", __base__=bases, __doc__=self.body.__doc__, op=op)
        return cast("type[OpRequest]", model)

    def plan(self, body: Body, device: DeviceTraits) -> tuple[Plan, Layer]:
        """Plans the op on its own, outside a graph."""
        tensors = {port(loc): Buffer.holding(port(loc), tensor, loc=loc) for loc, tensor in body.tensors().items()}
        tensors |= {name: Buffer.output(name, spec) for name, spec in body.infer()[0].items()}
        layer = Layer(device, dict(tensors), Names(tensors))
        self.forward(body, layer)
        return Plan(buffers=(*tensors.values(), *layer.buffers), launches=tuple(layer.launches)), layer
