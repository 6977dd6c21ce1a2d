"""Finds a model's products, each as the op that the model would run, with what is fused into it."""

from collections.abc import Mapping
from pathlib import Path

from app.cli.tune.tasks import OPS, Task, tasks_of
from app.models import parts, patterns
from app.models.call import DeferredOp, Value
from app.models.importer import reading
from app.models.lowering import Lowering
from app.models.network import Network, Port, input_problems, unknown_names
from app.settings import Settings
from kernels.op import Op
from schemas.base import parse
from schemas.errors import Refusal
from schemas.plan import DeviceTraits
from schemas.tensor import TensorSpec


class _Listing(Lowering):
    def __init__(self, network: Network, device: DeviceTraits) -> None:
        super().__init__(network, device)
        self.met: list[DeferredOp] = []

    def _plan_deferred(self, value: Value, deferred: DeferredOp) -> None:
        super()._plan_deferred(value, deferred)
        if deferred.op.name in OPS:
            self.met.append(deferred)


def tasks(path: Path, shapes: Mapping[str, tuple[int, ...]], settings: Settings, device: DeviceTraits) -> list[Task]:
    """A model's tasks, the largest first."""
    network = reading.read(path, settings)
    if deciding := sorted(network.deciding & {port.name for port in network.inputs}):
        message = f"the values of its input {deciding[0]!r} decide a shape, so name its products with --gemm and --conv"
        raise Refusal.of("invalid_request", message)
    given, results = [port.name for port in network.inputs], [port.name for port in network.outputs]
    if len(parts.cut(network.nodes, given, network.constants, results, results).steps) > 1:
        message = "its shapes depend on what it computes, so name its products with --gemm and --conv"
        raise Refusal.of("invalid_request", message)
    if problems := unknown_names("input", shapes, network.inputs):
        raise Refusal(problems)
    specs = {port.name: _spec(port, shapes) for port in network.inputs}
    if problems := input_problems(specs, network.inputs):
        raise Refusal(problems)
    listing, outputs = _Listing(network, device), tuple(port.name for port in network.outputs)
    listing.run(patterns.grouped(network, outputs), specs, {}, outputs)
    varying = set(specs)
    for launch in listing.schedule.launches:
        if any(each.buffer in varying for each in launch.buffers.values()):
            varying |= {each.buffer for each in launch.buffers.values() if not each.read_only}
    found = []
    for deferred in {repr(each.described()): each for each in listing.met}.values():
        constants = [port for port, buffer in deferred.tensors.items() if buffer.name not in varying]
        if isinstance(deferred.op, Op) and len(constants) < len(deferred.tensors):
            found += tasks_of(deferred.op, parse(deferred.op.body, deferred.described()), settings, device, constants)
    return sorted(found, key=lambda task: -task.product.size * task.product.k)


def _spec(port: Port, shapes: Mapping[str, tuple[int, ...]]) -> TensorSpec:
    fixed = tuple(axis for axis in port.shape or () if isinstance(axis, int))
    if port.name not in shapes and fixed != port.shape:
        message = f"its input {port.name!r} is {port}; give the shape to tune for with --input {port.name}=SHAPE"
        raise Refusal.of("invalid_request", message)
    return TensorSpec(dtype=port.dtype, shape=shapes.get(port.name, fixed))
