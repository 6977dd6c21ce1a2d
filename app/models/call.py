"""The interface between the lowering pass and each operator: values in, buffers or deferred ops out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.models.network import OnnxNode
from app.models.views import View
from kernels.layer import Layer
from kernels.movement.strided import Window
from kernels.op import Planner
from schemas.base import parse
from schemas.diagnostics import Finding
from schemas.errors import Code, Refusal
from schemas.op import OpBody
from schemas.plan import Buffer
from schemas.tensor import Tensor, TensorSpec, spell_shape
from schemas.values import MAX_RANK, Array, DType, addressable

# The input that every plan with a random operator has.
SEED, SEED_SPEC = "<seed>", TensorSpec(dtype="uint64", shape=(3,))


@dataclass(frozen=True)
class DeferredOp:
    """A built-in op that is planned only once it is known which later nodes fuse into it."""

    op: Planner[Any]
    # The body's fields, but for those that are tensors.
    fields: Mapping[str, Any]
    tensors: Mapping[str, Buffer]
    # The shape of the model's tensor, where it differs from the op's result.
    shape: tuple[int, ...] | None = None
    # Each is a post-op's body, whose `arg` is a buffer.
    post_ops: tuple[Mapping[str, Any], ...] = ()

    def described(self) -> dict[str, Any]:
        """The op's body, with each tensor's dtype and shape."""
        steps = {"post_ops": list(map(_described, self.post_ops))} if self.post_ops else {}
        return {**self.fields, **_described(self.tensors), **steps}


def checked(node: OnnxNode, deferred: DeferredOp) -> tuple[Any, dict[str, TensorSpec]]:
    """Validates a deferred op by its own rules, and returns its body and its results' specs."""
    try:
        body: OpBody = parse(deferred.op.body, deferred.described())
    except Refusal as refusal:
        problems = refusal.problems
    else:
        specs, problems = body.infer()
    if problems:
        raise Refusal([node.problem(each.code, each.message) for each in problems])
    return body, specs


def _described(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: {"dtype": each.dtype, "shape": list(each.shape)} if isinstance(each, Buffer) else each
        for key, each in fields.items()
    }


@dataclass(eq=False)
class Value:
    """A tensor of the model, for one set of input shapes."""

    name: str
    spec: TensorSpec
    known: Array | None = None
    # Whether `known` comes from the values of a request, and not from its shapes or the model alone.
    from_request: bool = False
    buffer: Buffer | None = None
    deferred: DeferredOp | None = None
    # Until it is copied to a buffer of its own: the value that has its elements, and where.
    base: "Value | None" = None
    view: View | None = None
    # The node that its stage is named after, and all those that it stands for.
    host: OnnxNode | None = None
    nodes: tuple[OnnxNode, ...] = ()

    def scalar(self, beside: TensorSpec, of_any_dtype: bool = False) -> float | None:
        """Its value, if it is a constant that changes neither the dtype nor the shape of the tensor `beside` it."""
        if self.known is None or self.from_request or self.known.size != 1 or self.known.ndim > len(beside.shape):
            return None
        return float(self.known.item()) if of_any_dtype or self.spec.dtype == beside.dtype else None


# A buffer may also be an input's, in another shape. An array is a result of shape arithmetic.
Result = Buffer | Array | DeferredOp
# Turns the buffers that a layer's kernels reported in, its `evidence`, into findings.
ReadFindings = Callable[[Mapping[str, Array]], list[Finding]]


@dataclass
class Call:
    """The context in which one node is lowered: its inputs by position, and the layer that takes its launches."""

    node: OnnxNode
    layer: Layer
    operands: Sequence[Value | None]
    _place: Callable[[Value], Buffer] = field(repr=False)
    _seed: Value = field(repr=False)
    # Set by an operator whose kernels hold a device assertion.
    read_findings: ReadFindings | None = None

    @property
    def version(self) -> int:
        return self.node.version

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value. `default` is for one that has none in ONNX's schema."""
        return self.node.attributes.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def wants(self, position: int) -> bool:
        """Whether the node has this output."""
        return position < len(self.node.outputs) and self.node.outputs[position] != ""

    def operand(self, position: int) -> Value:
        if position >= len(self.operands) or (value := self.operands[position]) is None:
            raise self.refusal(f"its input {position} is missing", "invalid_request")
        return value

    def __getitem__(self, position: int) -> Buffer:
        return self._place(self.operand(position))

    def window(self, position: int) -> Window:
        """An input where it lies, for a kernel that takes any strides."""
        value = self.operand(position)
        if value.base and value.view and value.view.is_strided:
            return value.view.window(self._place(value.base))
        return Window.on(self[position])

    def get(self, position: int) -> Buffer | None:
        return self[position] if self.has(position) else None

    def buffers(self) -> list[Buffer]:
        return [self[position] for position in range(len(self.operands))]

    def spec(self, position: int) -> TensorSpec:
        return self.operand(position).spec

    def values(self, position: int) -> Array:
        """The values of an input that the operator declares as `deciding`."""
        if (known := self.operand(position).known) is None:
            raise self.refusal(f"its input {position} decides a shape, but only a run can give it", "invalid_request")
        return known

    def constant(self, position: int) -> Array | None:
        """The values of any input, if they are the same in every request."""
        value = self.operand(position)
        return None if value.from_request else value.known

    def ints(self, position: int, attribute: str = "") -> list[int] | None:
        """Integers from a `deciding` input, or from the attribute that older versions have in its place."""
        if not self.has(position):
            return list(self.node.attributes[attribute]) if attribute in self.node.attributes else None
        values = self.values(position)
        if values.dtype.kind not in "iu" or values.size > max(2 * MAX_RANK, len(self.node.outputs)):
            raise self.refusal(f"its input {position} must be a few integers, but is {self.spec(position)}")
        return [int(each) for each in values.reshape(-1)]

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.refusal(f"the axis {axis} is outside a tensor of {rank} axes")
        return axis % rank

    def axes(self, listed: Sequence[int], rank: int) -> list[int]:
        axes = [self.axis(axis, rank) for axis in listed]
        if len(set(axes)) < len(axes):
            raise self.refusal(f"the axes {list(listed)} name one twice")
        return axes

    def require_one_dtype(self, *positions: int) -> None:
        if len(dtypes := dict.fromkeys(self.spec(position).dtype for position in positions)) > 1:
            raise self.refusal(f"its inputs are {' and '.join(dtypes)}, but must be of one dtype", "invalid_request")

    def fitting(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Refuses a shape that no result can have."""
        shape = [int(extent) for extent in shape]
        if min(shape, default=0) < 0:
            raise self.refusal(f"its result would have the shape {spell_shape(shape)}")
        if len(shape) > MAX_RANK or not addressable(shape):
            raise self.refusal(
                f"its result of shape {spell_shape(shape)} has too many axes or elements", "limit_exceeded"
            )
        return tuple(shape)

    def result(self, shape: Sequence[int], dtype: DType | None = None) -> Buffer:
        """A new buffer, by default of the first input's dtype, which the node's launches must write whole."""
        return self.layer.scratch("result", self.fitting(shape), dtype or self.spec(0).dtype)

    def table(self, name: str, array: Array) -> Buffer:
        """A constant that follows from shapes and attributes."""
        return self.layer.constant(name, Tensor.of(array))

    def seed(self) -> Buffer:
        """Three uint64, new in each run: the seed, 1 if the request gave it, and a number for the loops' iteration."""
        return self._place(self._seed)

    def refusal(self, message: str, code: Code = "shape_mismatch") -> Refusal:
        return Refusal([self.node.problem(code, message)])
