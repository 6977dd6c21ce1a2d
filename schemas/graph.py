"""The parts of a graph's request. `app.graph.request` puts them together with the ops of the registry."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from schemas.base import Content, Many, Strict, reject
from schemas.gather import Indices
from schemas.kernel import Argument, KernelLaunch
from schemas.op import OpBody
from schemas.post_ops import Activation, Add, Mul, PostOp, Prelu
from schemas.tensor import Tensor, TensorSpec


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError(f"the name {name!r} has a character that cannot be printed")
    return name


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]


class Reference(Indices):
    """An op's input that is given by name. It stands for that tensor once the graph has been wired."""

    _name: str

    @classmethod
    def to(cls, name: str) -> "Reference":
        reference = cls.model_construct()
        reference._name = name
        return reference

    @property
    def name(self) -> str:
        return self._name

    def _read(self, files: Mapping[str, Content]) -> None:
        pass

    def become(self, tensor: Tensor | TensorSpec) -> None:
        self.dtype, self.shape = tensor.dtype, list(tensor.shape or ())
        self.fill, self._given = (tensor.fill, tensor._given) if isinstance(tensor, Tensor) else (None, None)


def _refer(value: Any) -> Any:
    if not isinstance(value, str | dict | Tensor):
        raise ValueError("Input should be the name of a tensor, or a tensor")
    return Reference.to(value) if isinstance(value, str) else value


NamedTensor = Annotated[Tensor, BeforeValidator(_refer, json_schema_input_type=str | Tensor)]
NamedIndices = Annotated[Indices, BeforeValidator(_refer, json_schema_input_type=str | Indices)]


class NamedAdd(Add):
    arg: NamedTensor


class NamedMul(Mul):
    arg: NamedTensor


class NamedPrelu(Prelu):
    arg: NamedTensor


_IN_A_NODE: list[tuple[Any, Any]] = [
    (Tensor, NamedTensor),
    (Tensor | None, NamedTensor | None),
    (Indices, NamedIndices),
    (list[PostOp], list[Annotated[Activation | NamedAdd | NamedMul | NamedPrelu, Field(discriminator="op")]]),
]


class Node(Strict):
    """The fields that every node of a graph has."""

    name: Name = Field(description="Findings and errors carry it.")
    op: str
    in_place: bool = Field(False, description="Lets an output be a tensor that exists, and overwrites that.")


class OpNode(Node, OpBody):
    """A node that runs a built-in op."""

    outputs: Many[dict[str, Name]] = Field(
        min_length=1, description='The tensor that each result goes to: {"dst": NAME}.'
    )


def node_model(title: str, op: str, body: type[OpBody]) -> type[OpNode]:
    """The op's body, with its tensors given by name or in place."""
    fields: dict[str, Any] = {
        name: (named, field)
        for name, field in body.model_fields.items()
        for plain, named in _IN_A_NODE
        if field.annotation == plain
    }
    bases: Any = (body, OpNode)
    tag: Any = Literal[op]
    return cast("type[OpNode]", create_model(title, __base__=bases, __doc__=body.__doc__, op=(tag, ...), **fields))


class NodeArgument(Argument):
    """As a kernel's argument, and a buffer may be a tensor of the graph."""

    tensor: Name | None = Field(None, description="With a `role`. A new tensor also needs its `shape`.")

    @property
    def is_over_buffer(self) -> bool:
        return self.tensor is not None or super().is_over_buffer

    def _read(self, files: Mapping[str, Content]) -> None:
        if self.tensor is None:
            super()._read(files)
            return
        layout = self._layout
        self._allow("a tensor of the graph", "tensor", "role", "dtype", "shape", layout, "expect", "rtol", "atol")
        if self.role is None:
            raise reject(f"{self.name} needs a role: input, output, inout or scratch")


class KernelNode(Node, KernelLaunch):
    """One launch of the caller's OpenCL C."""

    op: Literal["kernel"]
    args: Many[list[NodeArgument]] = Field([], description="Matched to the kernel's parameters by name.")  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _share_no_tensor(cls, body: Any) -> Any:
        arguments = body.get("args") if isinstance(body, dict) else None
        listed = [each for each in arguments if isinstance(each, dict)] if isinstance(arguments, list) else []
        shared = {name for each in listed if isinstance(name := each.get("same_as"), str)}
        for owner in listed:
            if owner.get("tensor") and isinstance(owner.get("name"), str) and owner["name"] in shared:
                message = f"{owner.get('name')} is a tensor of the graph; in place of same_as, name that tensor again"
                raise reject(message, "argument_mismatch")
        return body


class Backward(Strict):
    output_grads: Many[dict[Name, Tensor]] = Field(
        min_length=1, description="The loss's gradient at each of these tensors."
    )
    wrt: Many[list[Name]] = Field(min_length=1, description="The tensors whose gradients are returned.")
