"""Declares a contrib operator to `onnx`: its inputs, outputs and attributes, and the types of its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceContext

DOMAIN = "com.microsoft"
INT, INTS, FLOAT = OpSchema.AttrType.INT, OpSchema.AttrType.INTS, OpSchema.AttrType.FLOAT
_TENSORS = [f"tensor({name.lower()})" for name, number in onnx.TensorProto.DataType.items() if number]

# An axis is None where its length is not known.
Shape = Sequence[int | None]


@dataclass(frozen=True)
class Typed:
    """What is known of a tensor before a request. Its element type is 0 where that is not."""

    element_type: int = 0
    shape: Shape | None = None

    def shaped(self, shape: Shape | None) -> "Typed":
        return Typed(self.element_type, shape)

    def axis(self, position: int) -> int | None:
        known = self.shape is not None and -len(self.shape) <= position < len(self.shape)
        return self.shape[position] if self.shape and known else None


# From every input that the operator can have, None where it is left out, and the attributes: its outputs in order.
Inference = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Typed]]


def declare(
    name: str, inputs: str, outputs: str, required: Mapping[str, OpSchema.AttrType] = {}, **optional: Any
) -> Callable[[Inference], Inference]:
    """Registers an operator, and the function that infers its outputs.

    Inputs and outputs are names separated by spaces, with `?` after one that may be left out, and `*` after a last one
    that repeats. An `optional` attribute is given by its default, or by its type if it has none. Dtypes are for the
    table of operators to check.
    """

    def register(infer: Inference) -> Inference:
        attributes = [OpSchema.Attribute(key, kind) for key, kind in required.items()] + [
            OpSchema.Attribute(key, each, required=False)
            if isinstance(each, OpSchema.AttrType)
            else OpSchema.Attribute(key, onnx.helper.make_attribute(key, each))
            for key, each in optional.items()
        ]
        schema = OpSchema(
            name,
            "",
            1,
            inputs=list(map(_parameter, inputs.split())),
            outputs=list(map(_parameter, outputs.split())),
            type_constraints=[(f"T_{each}", _TENSORS, "") for each in f"{inputs} {outputs}".split()],
            attributes=attributes,
        )
        defaults = {key: None if isinstance(each, OpSchema.AttrType) else each for key, each in optional.items()}
        known = dict.fromkeys(required) | defaults
        schema.set_type_and_shape_inference_function(lambda context: _infer(context, infer, inputs.split(), known))
        onnx.defs.register_schema(schema)
        return infer

    return register


def _parameter(name: str) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = {"?": options.Optional, "*": options.Variadic}.get(name[-1], options.Single)
    return OpSchema.FormalParameter(name.rstrip("?*"), f"T_{name}", param_option=option, is_homogeneous=False)


def _typed(proto: onnx.TypeProto | None) -> Typed:
    tensor = (proto or onnx.TypeProto()).tensor_type
    axes = [axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None for axis in tensor.shape.dim]
    return Typed(tensor.elem_type, axes if tensor.HasField("shape") else None)


def _infer(context: InferenceContext, infer: Inference, names: Sequence[str], defaults: Mapping[str, Any]) -> None:
    inputs = [
        _typed(context.get_input_type(at)) if context.has_input(at) else None if name.endswith("?") else Typed()
        for at, name in enumerate([*names, *[names[-1]] * (context.get_num_inputs() - len(names))])
    ]
    given = {key: context.get_attribute(key) for key in defaults}
    attributes = {key: onnx.helper.get_attribute_value(each) if each else defaults[key] for key, each in given.items()}
    for position, result in enumerate(infer(inputs, attributes)[: context.get_num_outputs()]):
        if result.element_type:
            context.set_output_type(position, onnx.helper.make_tensor_type_proto(result.element_type, result.shape))
