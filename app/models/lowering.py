"""The lowering pass: turns a network into launches, for one set of input shapes."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from app.graph.schedule import OpenStage, Schedule
from app.models import fusion, in_place, layouts
from app.models.blame import ShapeRefusal
from app.models.call import SEED, SEED_SPEC, Call, DeferredOp, ReadFindings, Result, Value, checked
from app.models.folding import ConstantFolder
from app.models.network import Network, OnnxNode
from app.models.operators import OPERATORS
from app.models.patterns import Group
from app.models.views import View
from kernels.layer import Names
from kernels.movement.strided import Window, copy
from schemas.errors import Refusal
from schemas.plan import Buffer, DeviceTraits
from schemas.post_ops import port
from schemas.tensor import Tensor, TensorSpec, spec_of
from schemas.values import Array


@dataclass(frozen=True)
class DeviceAssertion:
    """A check that a node's kernels make, such as of an index. `read_findings` reads `evidence` after the run."""

    node: str
    read_findings: ReadFindings
    evidence: Mapping[str, Buffer]


class Lowering:
    """Lowers nodes in order into a schedule, and folds, fuses and rewrites patterns as it goes."""

    def __init__(self, network: Network, device: DeviceTraits, fuses: bool = True) -> None:
        self._network, self._fuses = network, fuses
        self.schedule = Schedule(device, Names(port.name for port in network.inputs))
        self._values = {name: Value(name, spec, network.constants[name]) for name, spec in network.specs.items()}
        self._seed = Value(SEED, SEED_SPEC, from_request=True)
        self._inputs = {self._seed}
        self._folding = ConstantFolder(network)
        self._bodies: dict[tuple[str, str], tuple[Any, dict[str, TensorSpec]]] = {}
        self._readers: Counter[str] = Counter()
        self._viewing: set[OnnxNode] = set()
        self._channels_last: set[str] = set()
        # By the name of each buffer that holds one of the model's own constants: that constant's.
        self.weights: dict[str, str] = {}
        # By the name of each stage: the operators that it stands for.
        self.fused: dict[str, list[str]] = {}
        self.assertions: list[DeviceAssertion] = []

    def run(
        self,
        groups: Sequence[Group],
        specs: Mapping[str, TensorSpec],
        deciding: Mapping[str, Array],
        outputs: Sequence[str],
        described: Sequence[str] = (),
        keeps_layouts: bool = False,
    ) -> dict[str, Buffer]:
        """Gives the buffer of each output. An input that a launch reads has a buffer of its own name.

        `spec` can then be asked of the `described` tensors. With `keeps_layouts`, none has its channels last.
        """
        self._values |= {name: Value(name, spec, deciding.get(name), from_request=True) for name, spec in specs.items()}
        self._inputs.update(self._values[name] for name in specs)
        self._readers.update([*outputs, *described])
        nodes = [node for group in groups for node in group.nodes]
        if self._fuses:
            self._viewing = in_place.leading_to_attention(groups)
        if self._fuses and not keeps_layouts:
            self._channels_last = layouts.channels_last(self._network, nodes, self._readers, self.schedule.device)
        for node in nodes:
            self._readers.update(() if OPERATORS[node.op].reads_only_shapes else node.inputs)
        try:
            for group in groups:
                self._lower_group(group)
        except Refusal:
            # The same refusal, with the shapes that the model's author knows.
            if self._channels_last:
                Lowering(self._network, self.schedule.device).run(groups, specs, deciding, outputs, described, True)
            raise
        return {name: self._place(self._values[name]) for name in outputs}

    def spec(self, name: str) -> TensorSpec:
        return self._values[name].spec

    def results(self) -> list[Value]:
        """After `run`: the nodes' results that the host knows or a buffer holds, in order."""
        varying, found = {value.name for value in self._inputs}, []
        for node in self._network.nodes:
            if varies := not varying.isdisjoint(node.inputs):
                varying.update(filter(None, node.outputs))
            for value in filter(None, map(self._values.get, () if node.is_measuring else node.outputs)):
                # Weights that a product unpacks for itself would be far larger as a tensor of their own.
                if value.deferred and varies and not self._fuses:
                    self._place(value)
                if value.buffer and value.name in self._channels_last:
                    found.append(self._with_channels_first(value))
                elif value.buffer or value.known is not None:
                    found.append(value)
        return found

    def _with_channels_first(self, value: Value) -> Value:
        spec = TensorSpec(dtype=value.spec.dtype, shape=layouts.ordered(value.spec.shape, layouts.TO_FIRST))
        view = View.of(value.spec.shape).permuted(layouts.TO_FIRST)
        first = Value(value.name, spec, base=value, view=view, host=value.host, nodes=value.nodes)
        self._place(first)
        return first

    def _lower_group(self, group: Group) -> None:
        """The largest match that holds becomes one node."""
        left = list(group.nodes)
        for match in group.matches:
            if not all(node in left for node in match.nodes):
                continue
            for node in left[: left.index(match.nodes[-1])]:
                if node not in match.nodes:
                    left.remove(node)
                    self._lower(node, (node,))
            if one := match.rewritten(self._values, self.schedule.device):
                self._readers.subtract(name for node in match.nodes for name in node.inputs)
                self._readers.update(one.inputs)
                self._lower(one, match.nodes)
                left = left[len(match.nodes) :]
        for node in left:
            self._lower(node, (node,))

    def _lower(self, node: OnnxNode, stands_for: tuple[OnnxNode, ...]) -> None:
        operands = [self._values[name] if name else None for name in node.inputs]
        try:
            self._lower_call(node, operands, stands_for)
        except Refusal as refusal:
            if refusal.code != "shape_mismatch":
                raise
            raise ShapeRefusal(refusal.problems, [each.spec.shape for each in operands if each]) from None

    def _lower_call(self, node: OnnxNode, operands: list[Value | None], stands_for: tuple[OnnxNode, ...]) -> None:
        if (recalled := self._folding.recall(node, operands)) is not None:
            self._values |= {value.name: value for value in recalled}
            return
        stage = self.schedule.open(node.name, (), "forward", {})
        call = Call(node, stage.layer, operands, self._place, self._seed)
        dtypes = [each.spec.dtype if each else None for each in operands]
        ranks = [len(each.spec.shape) if each else None for each in operands]
        for what in OPERATORS[node.op].unsupported(node, dtypes, ranks):
            raise call.refusal(f"not supported: {what}", "unsupported_operator")
        if (
            node in self._viewing
            and node.outputs[0] not in self._network.deciding
            and (views := in_place.as_views(call))
        ):
            self._values |= {value.name: value for value in views}
            return
        if node.op == "Attention":
            viewed = [each for each in operands[:3] if each and each.view]
            self._join_projections(viewed)
            stands_for = (*dict.fromkeys(earlier for each in viewed for earlier in each.nodes), *stands_for)
        call, host, nodes = layouts.adapted(call, self._channels_last), node, stands_for
        if fused := fusion.fuse(call, lambda value: self._fuses and self._readers[value.name] == 1):
            host, nodes = fused[0].host or node, (*fused[0].nodes, *stands_for)
            results = list[Result | None]([fused[1]])
        else:
            lowered = layouts.lower(call, self._channels_last)
            results = list(lowered) if isinstance(lowered, list | tuple) else [lowered]  # type: ignore[list-item]
        made = {name: each for name, each in zip(node.outputs, results, strict=False) if name and each is not None}
        values = [self._value(name, result, host, nodes) for name, result in made.items()]
        if not self._folding.fold(call, values):
            self._close(stage, stands_for, values)
            if call.read_findings:
                self.assertions.append(DeviceAssertion(node.name, call.read_findings, stage.layer.evidence))
        self._values |= {value.name: value for value in values}

    def _join_projections(self, views: Sequence[Value]) -> None:
        """Products of one input become one, if nothing else reads them."""
        kinds: dict[Hashable, list[Value]] = {}
        for value in views:
            names = [value.name, *(node.inputs[0] for node in value.nodes)]
            if all(self._readers[name] == 1 for name in names) and all(node.op != "Split" for node in value.nodes):
                kinds.setdefault(in_place.kind_of_projection(value), []).append(value)
        for kind, alike in kinds.items():
            if kind and len(alike) > 1 and (base := alike[0].base) and base.host:
                stage = self.schedule.open(base.host.name, (), "forward", {})
                self._close(stage, in_place.join(stage.layer, alike).nodes, [])

    def _value(self, name: str, result: Result, host: OnnxNode, nodes: tuple[OnnxNode, ...]) -> Value:
        if isinstance(result, Buffer):
            return Value(
                name, TensorSpec(dtype=result.dtype, shape=result.shape), buffer=result, host=host, nodes=nodes
            )
        if not isinstance(result, DeferredOp):
            return Value(name, spec_of(result), known=result)
        spec = self._checked(nodes[-1], result)[1]["dst"]
        shape = spec.shape if result.shape is None else result.shape
        return Value(name, TensorSpec(dtype=spec.dtype, shape=shape), deferred=result, host=host, nodes=nodes)

    def _checked(self, node: OnnxNode, deferred: DeferredOp) -> tuple[Any, dict[str, TensorSpec]]:
        """Validates a deferred op, with a cache, since a model's layers repeat the same few bodies."""
        if (key := (deferred.op.name, repr(deferred.described()))) not in self._bodies:
            self._bodies[key] = checked(node, deferred)
        return self._bodies[key]

    def _place(self, value: Value) -> Buffer:
        if value.buffer is None and value.deferred is not None:
            self._plan_deferred(value, value.deferred)
        if value.buffer is None and value.base and value.view:
            self._copy_view(value, value.view.window(self._place(value.base)))
        if value.buffer is None and value in self._inputs:
            dtype, shape = value.spec.dtype, value.spec.shape
            buffer = Buffer(name=value.name, dtype=dtype, shape=shape, role="input", loc=("inputs",))
            value.buffer = self.schedule.add(buffer)
        if value.buffer is None:
            assert value.known is not None
            value.buffer = self.schedule.add(
                Buffer.holding(self.schedule.names.claim(value.name), Tensor.of(value.known))
            )
            if value.name in self._network.constants:
                self.weights[value.buffer.name] = value.name
        return value.buffer

    def _copy_view(self, value: Value, window: Window) -> None:
        if window.is_whole or not value.spec.size:
            value.buffer = window.buffer.shaped(*value.spec.shape)
            return
        assert value.host is not None
        stage = self.schedule.open(value.host.name, (), "forward", {})
        value.buffer = stage.layer.scratch("result", value.spec.shape, value.spec.dtype)
        copy(stage.layer, Window.on(value.buffer.shaped(*window.shape)), window)
        self._close(stage, value.nodes, [value])

    def _plan_deferred(self, value: Value, deferred: DeferredOp) -> None:
        host = value.host
        assert host is not None
        body, specs = self._checked(host, deferred)
        arguments = {port(position): step["arg"] for position, step in enumerate(deferred.post_ops) if "arg" in step}
        stage = self.schedule.open(host.name, (), "forward", {**deferred.tensors, **arguments})
        stage.layer.tensors["dst"] = dst = stage.layer.scratch("result", specs["dst"].shape, specs["dst"].dtype)
        try:
            deferred.op.forward(body, stage.layer)
        except Refusal as refusal:
            raise Refusal([host.problem(each.code, each.message) for each in refusal.problems]) from None
        value.buffer, value.deferred = dst.shaped(*value.spec.shape), None
        if stage.layer.evidence:
            self.assertions.append(
                DeviceAssertion(host.name, partial(deferred.op.findings, body), stage.layer.evidence)
            )
        self._close(stage, value.nodes, [value])

    def _close(self, stage: OpenStage, nodes: Sequence[OnnxNode], results: Sequence[Value]) -> None:
        if not stage.layer.buffers:
            return
        names = {value.buffer.name: value.name for value in results if value.buffer}
        stage.layer.buffers[:] = (
            each.but(tensor=names[each.name]) if each.name in names else each for each in stage.layer.buffers
        )
        floats = [each.name for each in stage.layer.buffers if each.name in names and each.dtype.startswith("float")]
        self.schedule.close(stage, (), finite=floats)
        self.fused[stage.node] = [node.op for node in nodes]
