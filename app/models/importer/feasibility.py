"""Finds the nodes that no request could run, whatever its shapes.

Each node is lowered alone, with the lengths that ONNX infers for its inputs' axes, and trial lengths for the others. A
node can run at no shape if every trial is refused, and either the words do not depend on the trial's lengths, or ONNX
too finds its shapes contradictory.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice

import onnx

from app.models.call import SEED, SEED_SPEC, Call, DeferredOp, Result, Value, checked
from app.models.importer.files import DTYPES
from app.models.importer.inspector import InspectionReport, TensorType
from app.models.importer.support import Unsupported
from app.models.network import OnnxNode
from app.models.operators import OPERATORS
from kernels.layer import Layer, Names
from schemas.errors import Problem, Refusal
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array

_LENGTHS = (32, *range(1, 32), 224, 4096)
_ALIKE = 3 / 4
_MOST_NAMED = 8
_SMALL = 64
# What an operator refuses does not depend on the device.
_DEVICE = DeviceTraits(
    type="cpu",
    compute_units=1,
    max_work_group_size=1024,
    max_work_item_sizes=(1024,) * 3,
    local_memory_bytes=2**16,
    global_memory_bytes=2**40,
    max_buffer_bytes=2**40,
    max_constant_bytes=2**16,
    address_bits=64,
)
Shapes = list[tuple[int, ...] | None]


def check(
    graph: onnx.GraphProto,
    nodes: Sequence[OnnxNode],
    constants: Mapping[str, Array],
    inferred: InspectionReport,
    unsupported: Unsupported,
) -> None:
    """Adds the first few such nodes to `unsupported`. Those that it names already, or that no output needs, pass."""
    needed = {each.name for each in graph.output}
    for proto in reversed(graph.node):
        if needed.intersection(proto.output):
            needed.update(filter(None, proto.input))
    candidates = [node for node in nodes if needed.intersection(node.outputs)]
    problems = _Trials(constants, inferred).problems(candidates, unsupported.places)
    unsupported.impossible += islice(problems, _MOST_NAMED)


class _Trials:
    def __init__(self, constants: Mapping[str, Array], inferred: InspectionReport) -> None:
        self._constants, self._types, self._contradictory = constants, inferred.types, inferred.contradicts_itself
        # A model's layers repeat the same few nodes.
        self._passed: dict[Hashable, Shapes] = {}

    def problems(self, nodes: Sequence[OnnxNode], skipped: set[str]) -> Iterator[Problem]:
        # Where ONNX's shape is not ours, as it may be after a pool, those that it infers from that are no evidence.
        doubted: set[str] = set()
        for node in nodes:
            operator = OPERATORS[node.op]
            if operator.runs_graphs or doubted.intersection(node.inputs):
                doubted.update(filter(None, node.outputs))
            elif node.name not in skipped and not operator.measures and self._is_described(node):
                if isinstance(outcome := self._outcome(node), Problem):
                    yield outcome
                elif not all(map(_agrees, map(self._types.get, node.outputs), outcome)):
                    doubted.update(filter(None, node.outputs))

    def _is_described(self, node: OnnxNode) -> bool:
        def is_known(position: int, name: str) -> bool:
            if position in OPERATORS[node.op].deciding or not (typed := self._types.get(name)):
                return False
            return typed.element_type in DTYPES and typed.shape is not None

        return all(not name or name in self._constants or is_known(at, name) for at, name in enumerate(node.inputs))

    def _key(self, node: OnnxNode) -> Hashable:
        def described(name: str) -> Hashable:
            if (array := self._constants.get(name)) is None:
                return self._types.get(name)
            return array.dtype, array.shape, array.tobytes() if array.size <= _SMALL else None

        return node.meaning, *map(described, node.inputs)

    def _outcome(self, node: OnnxNode) -> Problem | Shapes:
        """Why it cannot run, or else its results' shapes in a trial that passed, if one did."""
        if (key := self._key(node)) in self._passed:
            return self._passed[key]
        axes = {axis for name in node.inputs if name in self._types for axis in self._types[name].shape or ()}
        lengths = dict.fromkeys((*_LENGTHS, *filter(None, axes))) if None in axes else [1]
        onnx_refuses = self._contradictory and not any(name in self._types for name in node.outputs)
        problems: list[Problem] = []
        for length in lengths:
            try:
                self._passed[key] = self._lowered(node, length)
                return self._passed[key]
            except Refusal as refusal:
                problems.append(refusal.problems[0])
        # A length that happens to equal another may add a hint to the words.
        if onnx_refuses or problems.count(problems[0]) > len(problems) * _ALIKE:
            return problems[0]
        return self._passed.setdefault(key, [])

    def _value(self, name: str, length: int) -> Value:
        if (array := self._constants.get(name)) is not None:
            return Value(name, spec_of(array), array)
        typed = self._types[name]
        shape = tuple(length if axis is None else axis for axis in typed.shape or ())
        return Value(name, TensorSpec(dtype=DTYPES[typed.element_type], shape=shape), from_request=True)

    def _lowered(self, node: OnnxNode, length: int) -> Shapes:
        operands = [self._value(name, length) if name else None for name in node.inputs]
        call = Call(node, Layer(_DEVICE, {}, Names(())), operands, _placed, Value(SEED, SEED_SPEC))
        for each in filter(None, operands):
            call.fitting(each.spec.shape)
        results = OPERATORS[node.op].lower(call)
        return [_shape(node, each) for each in (results if isinstance(results, Sequence) else [results])]


def _placed(value: Value) -> Buffer:
    return Buffer.on_device(value.name, value.spec, "input")


def _shape(node: OnnxNode, result: Result | None) -> tuple[int, ...] | None:
    if isinstance(result, DeferredOp):
        own = checked(node, result)[1]["dst"].shape
        return own if result.shape is None else result.shape
    return None if result is None else result.shape


def _agrees(typed: TensorType | None, shape: tuple[int, ...] | None) -> bool:
    if typed is None or typed.shape is None or shape is None:
        return True
    return len(shape) == len(typed.shape) and all(a in (None, b) for a, b in zip(typed.shape, shape, strict=True))
