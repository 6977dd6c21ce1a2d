"""Prints a table for each piece of work. A result is checked before its time is counted."""

import contextlib
import sys
from typing import Annotated, Literal

import numpy as np
import typer

from app.device.pool import Devices
from app.service.runs import Service
from app.settings import Settings
from benchmarks import autograd, checker, endurance, models, work
from benchmarks.peers import Absent, Measured
from kernels.registry import OPS
from schemas.base import parse


def _checked(name: str, task: work.Work, measured: Measured) -> float:
    result, elapsed = measured
    if not (error := np.abs(result - task.expected).max()) <= task.tolerance:
        sys.exit(f"{name} is wrong on {task.title}: its error is {error}, and {task.tolerance} is allowed")
    return elapsed


def _fencepost(service: Service, task: work.Work, checks: str, repeat: int) -> float:
    op = OPS[task.op]
    outcome = service.run_op(op, parse(op.request, {**task.body, "checks": checks, "repeat": repeat}))
    if outcome.diagnostics.status != ("unchecked" if checks == "off" else "clean"):
        sys.exit(f"Fencepost is not clean on {task.title}: {outcome.diagnostics}")
    return _checked("Fencepost", task, (outcome.outputs["dst"], outcome.kernel_ms))


def _report(service: Service, task: work.Work, repeat: int) -> None:
    def row(name: str, elapsed: float, remark: str) -> None:
        print(f"  {name:<22}{elapsed:>10.3f} ms{task.amount / elapsed:>10,.0f} {task.unit:<8}{remark}", flush=True)

    print(f"\n{task.title}")
    off, bounds = (_fencepost(service, task, checks, repeat) for checks in ("off", "bounds"))
    row("Fencepost, checks off", off, "")
    row("Fencepost, bounds", bounds, f"costs {bounds / off:.2f}x")
    for name, measure in task.peers.items():
        try:
            elapsed = _checked(name, task, measure())
            row(name, elapsed, f"Fencepost is {elapsed / off:.2f}x as fast")
        except Absent as reason:
            print(f"  {name:<22}not measured: {reason}")


def main(
    device: Annotated[str | None, typer.Option(help="As for `fencepost serve`.")] = None,
    repeat: Annotated[int, typer.Option(help="Each time is the median of this many runs.", min=1)] = 15,
    only: Annotated[
        Literal["ops", "kernels", "builds", "gradients", "models", "memory"] | None, typer.Option(help="Just one part.")
    ] = None,
) -> None:
    settings = Settings() if device is None else Settings(device=device)
    with contextlib.closing(Devices(settings)) as devices:
        service, info = Service(devices, settings), devices.pick(None).info
        print(f"{info.name} ({info.platform}, {info.version})")
        side = 1024 if info.type == "cpu" else 4096
        if only in (None, "ops"):
            _report(service, work.gemm(info, side, side, side, repeat), repeat)
            _report(service, work.gather(info, 65536, 1024, repeat), repeat)
            _report(service, work.conv2d(info, 32, 128, 28, repeat), repeat)
            _report(service, work.depthwise(info, 32, 144, 56, repeat), repeat)
        if only in (None, "gradients"):
            autograd.compare(service)
        if only in (None, "models"):
            models.measure(service, info.type == "cpu", repeat)
        if only in (None, "memory"):
            endurance.measure(device)
        if only in (None, "kernels"):
            checker.kernels(service, info.type == "cpu", repeat)
            checker.flood(service)
        if only in (None, "builds"):
            checker.first_check(service, device)


if __name__ == "__main__":
    typer.run(main)
