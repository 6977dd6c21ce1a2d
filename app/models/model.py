"""The compiler's entry point: an imported model, and its cache of plans."""

import threading
import uuid
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from cachetools import LRUCache

from app.graph import memory
from app.models import batchability, patterns, prepack
from app.models.call import SEED
from app.models.importer import reading
from app.models.lowering import DeviceAssertion, Lowering
from app.models.network import axis_conflicts, input_problems, unknown_names
from app.settings import Settings
from schemas.base import Content
from schemas.cached_plan import CachedPlan
from schemas.errors import Refusal
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import TensorSpec
from schemas.values import Array

MOST_PLANS = 128
_MOST_OUTPUT_LISTS = 8
_MOST_DECIDING_BYTES = 2**23


@dataclass
class Planned:
    """A model compiled for one device and one set of input shapes."""

    cached_plan: CachedPlan
    outputs: dict[str, Buffer]
    # By the name of each stage: the operators that it stands for.
    fused: dict[str, list[str]]
    assertions: list[DeviceAssertion]
    # Whether it has been found to be within the limits.
    fits: bool = False


class Model:
    """An imported ONNX model, which compiles and caches a plan for each set of input shapes. Thread-safe."""

    def __init__(
        self, path: Path, settings: Settings | None = None, content: Content | None = None, *, uploaded: bool = False
    ) -> None:
        """Raises a Refusal that names whatever is wrong or not supported."""
        self._network = network = reading.read(path, settings, content, uploaded=uploaded)
        self.inputs, self.outputs = network.inputs, network.outputs
        self.deciding = network.deciding & {port.name for port in self.inputs}
        self.contradicts_itself = network.contradicts_itself
        self.host_bytes = sum(array.nbytes for array in network.constants.values())
        self._identity = uuid.uuid4().hex
        self._grouped = lru_cache(_MOST_OUTPUT_LISTS)(partial(patterns.grouped, network))
        self._plans: LRUCache[Hashable, Planned] = LRUCache(MOST_PLANS)
        self._lock = threading.Lock()

    def check(self, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> None:
        if problems := input_problems(inputs, self.inputs) + unknown_names("output", outputs, self.outputs):
            raise Refusal(problems)
        for name in self.deciding:
            if inputs[name].nbytes > _MOST_DECIDING_BYTES:
                message = f"the input {name!r} decides a shape, and may have at most {_MOST_DECIDING_BYTES:,} bytes"
                raise Refusal.of("limit_exceeded", message, ("inputs",))

    def plan(
        self, specs: Mapping[str, TensorSpec], values: Mapping[str, Array], outputs: Sequence[str], device: DeviceTraits
    ) -> Planned:
        """The plan for inputs that have passed `check`. Only the `deciding` ones need values."""
        names = tuple(dict.fromkeys(outputs or (port.name for port in self.outputs)))
        deciding = {name: values[name].copy() for name in sorted(self.deciding)}
        shapes = tuple(specs[port.name].shape for port in self.inputs)
        key = (device, shapes, tuple(each.tobytes() for each in deciding.values()), names)
        with self._lock:
            if cached := self._plans.get(key):
                return cached
        try:
            planned = self._lower(specs, deciding, names, device)
        except Refusal as refusal:
            if refusal.code != "shape_mismatch" or not (causes := axis_conflicts(specs, self.inputs)):
                raise
            first, *rest = refusal.problems
            first = first.model_copy(update={"message": "; ".join([first.message, *causes])})
            raise Refusal([first, *rest]) from None
        with self._lock:
            return self._plans.setdefault(key, planned)

    def forget_plans(self) -> None:
        """Empties the cache. A device keeps the weights only while a plan that uses them exists."""
        with self._lock:
            self._plans.clear()

    def _lower(
        self,
        specs: Mapping[str, TensorSpec],
        deciding: Mapping[str, Array],
        names: tuple[str, ...],
        device: DeviceTraits,
    ) -> Planned:
        lowering = Lowering(self._network, device)
        outputs = lowering.run(self._grouped(names), specs, deciding, names)
        examined = {buffer.name for assertion in lowering.assertions for buffer in assertion.evidence.values()}
        whole = lowering.schedule.plan({buffer.name for buffer in outputs.values()}, examined)
        weights = {name: f"{self._identity}.{constant}" for name, constant in lowering.weights.items()}
        plan, constants = prepack.split_constants(whole, {*specs, SEED}, weights)
        return Planned(CachedPlan(memory.share(plan), constants), outputs, lowering.fused, lowering.assertions)

    def mixing(self) -> str | None:
        """Where the graph shows that the rows of a batch depend on each other."""
        return batchability.mixing(self._network)
