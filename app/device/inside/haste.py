"""Which builds give up some of a kernel's speed for a verdict that comes sooner, and how each driver is told."""

import math

from app.checker import builtins
from app.checker.prepare import Prepared
from app.checker.syntax import Kind, Unit
from app.device.inside.driver import Driver
from kernels.plan import Launch

_SMALL_RANGE = 2**14
# NVIDIA's assembler optimises in a time that grows with the square of the number of accesses.
_MANY_ACCESSES, _TOO_MANY_ACCESSES = 64, 512


def threshold(driver: Driver, launch: Launch) -> int | None:
    """Under `full`, the number of accesses from which this launch's build is hurried, if any."""
    if launch.program.trusted or any(option in ("-O1", "-O2", "-O3") for option in launch.program.options):
        return None
    is_small = math.prod(launch.global_size) <= _SMALL_RANGE
    if driver.is_nvidia:
        return _MANY_ACCESSES if is_small else _TOO_MANY_ACCESSES
    return 0 if driver.is_pocl and is_small else None


def options(driver: Driver, prepared: Prepared, accesses: int | None) -> list[str]:
    """Those that hurry the build, or none. `accesses` is the threshold."""
    if accesses is None or prepared.instrumented is None or len(prepared.instrumented.table.sites) < accesses:
        return []
    if driver.is_nvidia:
        return ["-cl-nv-opt-level=0"]
    return [] if _needs_optimiser(prepared.unit) else ["-cl-opt-disable"]


def _needs_optimiser(unit: Unit) -> bool:
    """Without it, PoCL 7.1 gets sub-groups wrong, and can leave get_global_id and its like undefined in a helper."""
    if any("sub_group" in name or name.startswith("work_group_") for name in unit.built_ins):
        return True
    nodes = (node for function in unit.reached if function is not unit.kernel for node in function.body.walk())
    names = {node.word for node in nodes if node.kind is Kind.CALL and node.function is None}
    return any(name.startswith(("get_", "printf")) or builtins.is_collective(name) for name in names)
