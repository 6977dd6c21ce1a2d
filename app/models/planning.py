"""Plans one part of a model, for one device and one set of input shapes."""

import enum
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from cachetools import LRUCache

from app.graph import memory
from app.models import patterns, prepack
from app.models.call import SEED, Value
from app.models.lowering import DeviceAssertion, Lowering
from app.models.network import Network, Port
from app.models.parts import Part
from kernels.common import general
from schemas.cached_plan import CachedPlan
from schemas.errors import Refusal
from schemas.plan import Buffer, DeviceTraits, Plan
from schemas.tensor import TensorSpec
from schemas.values import Array

MOST_PLANS = 128
_MOST_DECIDING_BYTES = 2**23


class Watch(enum.Enum):
    """Which inner tensors the host is shown."""

    NONE = enum.auto()
    # Those that the usual plan has.
    STAGES = enum.auto()
    # Those of every node, for which nothing is fused.
    NODES = enum.auto()


@dataclass
class Planned:
    """A part that is compiled for one device and one set of input shapes."""

    cached_plan: CachedPlan
    outputs: dict[str, Buffer]
    # The outputs of which only the dtype and the shape are needed.
    described: dict[str, TensorSpec]
    # By the name of each stage: the operators that it stands for.
    fused: dict[str, list[str]]
    assertions: list[DeviceAssertion]
    # The inner tensors that the host is shown, in the order of their nodes.
    watched: list[Value]
    # Whether it has been found to be within the limits.
    fits: bool = False

    @cached_property
    def carried(self) -> list[Buffer]:
        return [each for each in self.cached_plan.plan.buffers if each.carried]


class Plans:
    """The two plans for one set of input shapes, each made when it is first asked for."""

    def __init__(self, made: Mapping[bool, Planned], make: Callable[[bool], Planned]) -> None:
        """Both go by whether the plan is general."""
        self._made, self._make = made, make

    @property
    def specialised_if_made(self) -> Planned | None:
        return self._made.get(False)

    def specialised(self) -> Planned:
        """With the tilings that suit these shapes."""
        return self._made.get(False) or self._make(False)

    def general(self) -> Planned:
        """With kernels that other shapes use too."""
        return self._made.get(True) or self._make(True)


def require_small(name: str, spec: TensorSpec, kind: str = "tensor") -> None:
    if spec.nbytes > _MOST_DECIDING_BYTES:
        message = f"the {kind} {name!r} decides a shape, and may have at most {_MOST_DECIDING_BYTES:,} bytes"
        raise Refusal.of("limit_exceeded", message, ("inputs",))


class PartPlanner:
    """Compiles one part, and keeps its most recently used plans. Thread-safe."""

    def __init__(self, part: Part, constants: Mapping[str, Array], identity: str) -> None:
        """`identity` tells the model's weights from those of any other."""
        self._part, self._identity = part, identity
        self._constants = {name: constants[name] for node in part.nodes for name in node.inputs if name in constants}
        self._groups: list[patterns.Group] | None = None
        self._plans: LRUCache[Hashable, dict[bool, Planned]] = LRUCache(MOST_PLANS)
        self._lock = threading.Lock()

    def plans(
        self,
        specs: Mapping[str, TensorSpec],
        values: Mapping[str, Array],
        device: DeviceTraits,
        on_device: Collection[str] = (),
        watch: Watch = Watch.NONE,
    ) -> Plans:
        """Only the `deciding` inputs need values. Those that are `on_device` were left there by an earlier part."""
        specs = {name: specs[name] for name in self._part.inputs}
        deciding = {name: values[name].copy() for name in specs if name in self._part.deciding}
        forms = tuple((spec.dtype, spec.shape, name in on_device) for name, spec in specs.items())
        key = (device, forms, tuple(each.tobytes() for each in deciding.values()), watch)

        def make(is_general: bool) -> Planned:
            traits = general.traits(device) if is_general else device
            planned = self._lower(specs, deciding, traits, on_device, watch)
            planned.cached_plan = replace(planned.cached_plan, is_general=is_general)
            with self._lock:
                self._plans[key] = made = self._plans.get(key, made_so_far)
                return made.setdefault(is_general, planned)

        with self._lock:
            made_so_far = self._plans.get(key, {})
        return Plans(made_so_far, make)

    def _lower(
        self,
        specs: Mapping[str, TensorSpec],
        deciding: Mapping[str, Array],
        device: DeviceTraits,
        on_device: Collection[str],
        watch: Watch,
    ) -> Planned:
        part, ports = self._part, [Port(name, spec.dtype, None) for name, spec in specs.items()]
        network = Network(part.nodes, self._constants, ports, [], part.deciding, contradicts_itself=False)
        if self._groups is None:
            self._groups = patterns.grouped(network, part.outputs)
        lowering = Lowering(network, device, fuses=watch is not Watch.NODES)
        groups = [patterns.Group((node,)) for node in part.nodes] if watch is Watch.NODES else self._groups
        outputs = lowering.run(groups, specs, deciding, [*part.returned, *part.carried], part.described)
        watched = [] if watch is Watch.NONE else lowering.results()
        examined = {buffer.name for assertion in lowering.assertions for buffer in assertion.evidence.values()}
        examined.update(value.buffer.name for value in watched if value.buffer)
        whole = lowering.schedule.plan({buffer.name for buffer in outputs.values()}, examined)
        weights = {name: f"{self._identity}.{constant}" for name, constant in lowering.weights.items()}
        plan, constants = prepack.split_constants(whole, {*specs, SEED} & whole.named.keys(), weights)
        made = (outputs[name] for name in part.carried)
        carried = {*on_device, *(buffer.name for buffer in made if buffer.role != "input" and buffer.size)}
        read = {outputs[name].name for name in part.returned} | examined.intersection(on_device)
        plan = memory.share(_with_carried(plan, carried, read))
        described = {name: lowering.spec(name) for name in part.described}
        return Planned(CachedPlan(plan, constants), outputs, described, lowering.fused, lowering.assertions, watched)


def _with_carried(plan: Plan, carried: Collection[str], read: Collection[str]) -> Plan:
    """Marks the buffers that outlast the job or come from an earlier one. The host gets those that it must `read`."""
    buffers = (
        each.but(memory=None, resident=f"carried.{each.name}", carried=True, returned=each.name in read)
        if each.name in carried
        else each
        for each in plan.buffers
    )
    return Plan(buffers=tuple(buffers), launches=plan.launches, stages=plan.stages)
