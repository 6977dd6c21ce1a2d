"""A model's inputs and outputs as callers see them: the ONNX file's, as its configuration narrows and reshapes them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from app.models.network import Port, input_problems, unknown_names
from app.serving.config import Config, Declared
from schemas.errors import Refusal
from schemas.options import InferOptions
from schemas.tensor import spec_of, spell_shape
from schemas.values import MAX_RANK, Array

Dims = tuple[int, ...]


@dataclass(frozen=True)
class Reshape:
    """A tensor's shape for callers and for the model. The axes that are -1 correspond in order."""

    outer: Dims
    inner: Dims


def _refuse(message: str) -> Refusal:
    return Refusal.of("invalid_request", f"its configuration does not fit the ONNX file: {message}")


def _runs(dims: Dims) -> list[int]:
    """The number of elements between one axis of any length and the next."""
    cuts = [position for position, axis in enumerate(dims) if axis == -1]
    return [math.prod(dims[start + 1 : stop]) for start, stop in zip([-1, *cuts], [*cuts, len(dims)], strict=True)]


def _reshape(name: str, array: Array, source: Dims, target: Dims) -> Array:
    if array.ndim != len(source) or any(own not in (-1, axis) for own, axis in zip(source, array.shape, strict=True)):
        message = f"{name!r} has shape {spell_shape(array.shape)}, but its reshape takes {spell_shape(source)}"
        raise Refusal.of("shape_mismatch", message)
    free = (axis for own, axis in zip(source, array.shape, strict=True) if own == -1)
    return array.reshape([next(free) if axis == -1 else axis for axis in target])


def _configured(kind: str, port: Port, declared: Declared, batched: bool) -> tuple[Port, Reshape | None]:
    subject = f"the {kind} {port.name!r}"
    if declared.dtype not in (None, port.dtype):
        raise _refuse(f"{subject} has a data_type of {declared.dtype}, but is {port}")
    if declared.dims is None:
        if declared.reshape is not None:
            raise _refuse(f"{subject} has a reshape, but no dims")
        return port, None
    outer, inner = declared.dims, declared.dims if declared.reshape is None else declared.reshape
    if _runs(outer) != _runs(inner) or max(len(outer), len(inner)) + batched > MAX_RANK:
        raise _refuse(f"{subject} has the dims {list(outer)}, which cannot be served in the shape {list(inner)}")
    # Triton has no scalars, and writes one as [1].
    if port.shape == () and set(inner) <= {1}:
        inner = ()
    # Where the rank is known, it shows whether the batch's axis was left out.
    if batched if port.shape is None else len(port.shape) == len(inner) + 1:
        outer, inner = (-1, *outer), (-1, *inner)
    own = (None,) * len(inner) if port.shape is None else port.shape
    if len(own) != len(inner) or any(
        isinstance(axis, int) and given not in (-1, axis) for axis, given in zip(own, inner, strict=True)
    ):
        setting = f"dims {list(declared.dims)}" if declared.reshape is None else f"reshape {list(declared.reshape)}"
        raise _refuse(f"{subject} has the {setting}, but is {port}")
    free = (axis for axis, given in zip(own, inner, strict=True) if given == -1)
    shape = tuple(next(free) if axis == -1 else axis for axis in outer)
    return replace(port, shape=shape), None if outer == inner else Reshape(outer, inner)


class Interface:
    """Converts between a caller's tensors and a model's. Raises a Refusal if the configuration does not fit."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port], config: Config) -> None:
        self._reshapes: dict[tuple[str, str], Reshape] = {}
        self.inputs = self._ports("input", inputs, config.inputs, config)
        self.outputs = self._ports("output", outputs, config.outputs, config)
        if config.outputs:
            listed = {port.name: port for port in self.outputs}
            self.outputs = [listed[each.name] for each in config.outputs]
        self._hides_outputs = len({port.name for port in self.outputs}) < len({port.name for port in outputs})
        self._plain = not config.inputs and not config.outputs
        ports = (*self.inputs, *self.outputs)
        has_batch_axis = all(port.shape and not isinstance(port.shape[0], int) for port in ports)
        # As in Triton, it is not 0 only where each tensor's first axis can be the batch.
        self.max_batch_size = config.max_batch_size if has_batch_axis else 0

    def _ports(self, kind: str, ports: Sequence[Port], declared: Sequence[Declared], config: Config) -> list[Port]:
        if problems := unknown_names(kind, (each.name for each in declared), ports):
            raise _refuse(problems[0].message)
        by_name = {port.name: port for port in ports}
        for each in declared:
            by_name[each.name], reshape = _configured(kind, by_name[each.name], each, config.max_batch_size > 0)
            if reshape:
                self._reshapes[kind, each.name] = reshape
        return list(by_name.values())

    def reshape(self, kind: str, name: str) -> Reshape | None:
        return self._reshapes.get((kind, name))

    def to_model(self, inputs: Mapping[str, Array], wanted: Sequence[str]) -> tuple[Mapping[str, Array], Sequence[str]]:
        """Converts a request's inputs, and names the outputs that it asks for: all, if it names none."""
        if self._plain:
            return inputs, wanted
        specs = {name: spec_of(array) for name, array in inputs.items()}
        if problems := input_problems(specs, self.inputs) + unknown_names("output", wanted, self.outputs):
            raise Refusal(problems)
        return self._reshaped("input", inputs), wanted or [port.name for port in self.outputs]

    def check_options(self, options: InferOptions) -> None:
        """The range of a small tensor is as good as its values, so statistics would show an output that is hidden."""
        if self._hides_outputs and (options.statistics or options.verify):
            asked = "statistics" if options.statistics else "verify"
            message = f"{asked} would show the outputs that the model's configuration does not list"
            raise Refusal.of("invalid_request", message, ("parameters", asked))

    def from_model(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._reshaped("output", outputs)

    def _reshaped(self, kind: str, given: Mapping[str, Array]) -> dict[str, Array]:
        arrays = dict(given)
        for name, array in given.items():
            if shapes := self.reshape(kind, name):
                source, target = (shapes.outer, shapes.inner) if kind == "input" else (shapes.inner, shapes.outer)
                arrays[name] = _reshape(name, array, source, target)
        return arrays
