"""The compiler's entry point: an imported model, and its caches of programs and plans."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import onnx

from app.models import batchability, blame, parts
from app.models.importer import reading
from app.models.network import Network, OnnxNode, Subgraph, input_problems, unknown_outputs
from app.models.parts import Part, Program
from app.models.planning import PartPlanner, Planned, Plans, require_small
from app.settings import Settings
from schemas.base import Content
from schemas.errors import Refusal
from schemas.plan import DeviceTraits
from schemas.tensor import TensorSpec
from schemas.values import Array

_MOST_OUTPUT_LISTS = 16


@dataclass(frozen=True)
class CompiledGraph:
    """A graph's steps, and the plans of its parts."""

    program: Program
    planners: Mapping[Part, PartPlanner]


def _compile(network: Network, identity: str, graph: Subgraph, for_host: int) -> CompiledGraph:
    given = [*graph.inputs, *graph.captures]
    program = parts.cut(graph.nodes, given, network.constants, graph.outputs, graph.outputs[:for_host])
    steps = (step for step in program.steps if isinstance(step, Part))
    return CompiledGraph(program, {part: PartPlanner(part, network.constants, identity) for part in steps})


def _compile_model(network: Network, identity: str, outputs: tuple[str, ...]) -> CompiledGraph:
    graph = Subgraph(network.nodes, tuple(port.name for port in network.inputs), outputs)
    return _compile(network, identity, graph, len(outputs))


def _joining(loop: OnnxNode, count: int) -> Subgraph:
    inputs, joined = tuple(f"{loop.name}/<{position}>" for position in range(count)), (f"{loop.name}/<joined>",)
    proto = onnx.helper.make_node("Concat", inputs, joined, axis=0)
    return Subgraph([OnnxNode(loop.name, "Concat", 13, inputs, joined, {"axis": 0}, proto)], inputs, joined)


class Model:
    """An imported ONNX model, which compiles and caches a plan for each set of input shapes. Thread-safe."""

    def __init__(
        self, path: Path, settings: Settings | None = None, content: Content | None = None, *, uploaded: bool = False
    ) -> None:
        """Raises a Refusal that names whatever is wrong or not supported."""
        self._network = network = reading.read(path, settings, content, uploaded=uploaded)
        self.inputs, self.outputs, self.constants = network.inputs, network.outputs, network.constants
        self.deciding = network.deciding & {port.name for port in self.inputs}
        self.contradicts_itself = network.contradicts_itself
        self.host_bytes = sum(array.nbytes for array in network.constants.values())
        identity = uuid.uuid4().hex
        self._compiled = lru_cache(_MOST_OUTPUT_LISTS)(partial(_compile_model, network, identity))
        self._subgraphs = cache(partial(_compile, network, identity))
        # For a Loop: a subgraph that joins so many of its iterations' results along their first axis.
        self.joining = cache(_joining)

    def check(self, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> None:
        if problems := input_problems(inputs, self.inputs) + unknown_outputs(outputs, self._network):
            raise Refusal(problems)
        for name in self.deciding:
            require_small(name, inputs[name], "input")

    def compiled(self, outputs: Sequence[str] = ()) -> CompiledGraph:
        """What makes these tensors, which by default are the model's outputs."""
        return self._compiled(tuple(dict.fromkeys(outputs or (port.name for port in self.outputs))))

    def compiled_subgraph(self, graph: Subgraph, for_host: int) -> CompiledGraph:
        """The host reads the first `for_host` of its outputs, and the rest stay on the device."""
        return self._subgraphs(graph, for_host)

    def plan(
        self, specs: Mapping[str, TensorSpec], values: Mapping[str, Array], outputs: Sequence[str], device: DeviceTraits
    ) -> Planned:
        """The plan of the first part, which is all of most models. Only the `deciding` inputs need values."""
        graph = self.compiled(outputs)
        try:
            return graph.planners[graph.program.first].plans(specs, values, device).specialised()
        except Refusal as refusal:
            raise self.explained(refusal, specs) from None

    def plans(self, specs: Mapping[str, TensorSpec], device: DeviceTraits) -> Plans:
        """Those of the first part, for the usual outputs of a model that has no `deciding` input."""
        graph = self.compiled()
        return graph.planners[graph.program.first].plans(specs, {}, device)

    def explained(self, refusal: Refusal, specs: Mapping[str, TensorSpec]) -> Refusal:
        """Adds to a node's refusal of its shapes which of the request's inputs led to them."""
        return blame.explained(refusal, self._network, specs)

    def forget_plans(self) -> None:
        """Empties the caches. A device keeps the weights only while a plan that uses them exists."""
        self._compiled.cache_clear()
        self._subgraphs.cache_clear()

    def mixing(self) -> str | None:
        """Where the graph shows that the rows of a batch depend on each other."""
        return batchability.mixing(self._network)
