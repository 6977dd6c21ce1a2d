"""A tensor's shape, and its values if they follow from shapes, at three sizes of batch."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx

from app.models.network import OnnxNode
from app.models.operators import OPERATORS
from schemas.values import Array

BATCHES = (5, 7)
_MOST_EVALUATED, _MOST_DECIDING = 2**12, 2**20


@dataclass(frozen=True)
class Sample:
    """A tensor at one batch size."""

    element_type: int
    shape: tuple[int, ...]
    known: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "Sample":
        return cls(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)


@dataclass(frozen=True)
class Sampled:
    """A tensor in a batch of one row, and in those of `BATCHES`."""

    one: Sample
    few: Sample
    many: Sample
    # How many times its axis runs through the batch: s, once [s, batch] has been reshaped to [s * batch].
    repeats: int = 1

    @property
    def axes(self) -> list[int]:
        pairs = zip(self.few.shape, self.many.shape, strict=True)
        return [axis for axis, (few, many) in enumerate(pairs) if few != many]

    @property
    def per_row(self) -> int:
        return self.few.shape[self.axes[0]] // BATCHES[0]

    @property
    def depends_on_batch_size(self) -> bool:
        """Whether its values tell the size of the batch, or a row's place in it."""
        one, few, many = self.one.known, self.few.known, self.many.known
        if few is None or many is None or few is many:
            return False
        first = few[tuple(slice(1 if axis in self.axes else None) for axis in range(few.ndim))]
        values = (each for each in (one, few, many) if each is not None)
        return not all(np.array_equal(np.broadcast_to(first, each.shape), each, equal_nan=True) for each in values)

    @property
    def keeps_its_axes(self) -> bool:
        """Whether at one row only the axes that carry the batch change their length."""
        one, few = self.one.shape, self.few.shape
        return len(one) == len(few) and all(one[at] == few[at] for at in range(len(few)) if at not in self.axes)


def inferred(node: OnnxNode, given: dict[str, Sample], decides: bool) -> dict[str, Sample]:
    if node.op in ("Shape", "Size"):
        shape = given[node.inputs[0]].shape[node.attributes.get("start") : node.attributes.get("end")]
        return {node.outputs[0]: Sample.of(np.array(shape if node.op == "Shape" else math.prod(shape), np.int64))}
    operator, most = OPERATORS[node.op], _MOST_DECIDING if decides else _MOST_EVALUATED
    known = {name: each.known for name, each in given.items() if each.known is not None and each.known.size <= most}
    types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op, node.version),
        node.proto,
        {name: onnx.helper.make_tensor_type_proto(each.element_type, each.shape) for name, each in given.items()},
        {name: onnx.numpy_helper.from_array(array, name) for name, array in known.items()},
        opset_imports=[onnx.helper.make_opsetid("", node.version)],
    )
    results = {}
    for name in filter(None, node.outputs):
        tensor = types[name].tensor_type
        if not tensor.HasField("shape") or not all(axis.HasField("dim_value") for axis in tensor.shape.dim):
            raise ValueError(f"the shape of {name!r} is not known")
        results[name] = Sample(tensor.elem_type, tuple(axis.dim_value for axis in tensor.shape.dim))
    # ONNX does not check this, and an exporter may have fixed a length that the inputs declare as dynamic.
    if node.op == "Reshape" and math.prod(results[node.outputs[0]].shape) != math.prod(given[node.inputs[0]].shape):
        raise ValueError("the sizes differ")
    for name in (node.inputs[position] for position in operator.typing):
        known.setdefault(name, np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(given[name].element_type)))
    if operator.folds and len(known) == len(given) and all(math.prod(x.shape) <= most for x in results.values()):
        if not any(math.prod(each.shape) for each in results.values()):
            # On its way to an empty result, the reference may make a huge one.
            dtype = onnx.helper.tensor_dtype_to_np_dtype
            return {name: Sample.of(np.empty(each.shape, dtype(each.element_type))) for name, each in results.items()}
        arrays = node.evaluate(known)
        return {name: replace(each, known=arrays[name].reshape(each.shape)) for name, each in results.items()}
    return results
