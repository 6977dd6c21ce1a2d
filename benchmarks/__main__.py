"""Prints a table for each piece of work. A result is checked before its time is counted."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.service.runs import Service
from app.settings import Settings
from app.workers.devices import Devices
from benchmarks import autograd, checker, endurance, inference, models, rows, targets

# `ops` is another name for `targets`.
Part = Literal["targets", "ops", "inference", "kernels", "builds", "gradients", "models", "memory"]


def _table(measured: Iterable[rows.Row], saved: Path | None) -> None:
    print(f"\n{rows.HEADING}")
    for row in measured:
        print(row, flush=True)
        if saved:
            rows.save(saved, [row])


def _measure(
    device: str | None,
    repeat: int,
    only: Part | None,
    saved: Path | None,
    inferences: Callable[[Service], Iterable[rows.Row]],
) -> None:
    settings = Settings() if device is None else Settings(device=device)
    with contextlib.closing(Devices(settings)) as devices:
        service, info = Service(devices, settings), devices.pick(None).info
        print(f"{info.name} ({info.platform}, {info.version})")
        if only in (None, "targets", "ops"):
            _table(targets.measure(service, repeat), saved)
        if only == "inference" or (only is None and info.type != "cpu"):
            _table(inferences(service), saved)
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


def main(
    device: Annotated[str | None, typer.Option(help="As for `fencepost serve`.")] = None,
    repeat: Annotated[int, typer.Option(help="Each time is the median of this many runs.", min=1)] = 15,
    only: Annotated[Part | None, typer.Option(help="Just one part.")] = None,
    json: Annotated[
        Path | None, typer.Option(help="Saves the targets' rows, beside its others.", dir_okay=False)
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draws the rows of --json as SVG. Measures nothing without --only.")
    ] = None,
    row: Annotated[
        list[str] | None, typer.Option(help="Of `inference`: only the rows that match this regular expression.")
    ] = None,
    exports: Annotated[
        Path | None, typer.Option(help="Of `inference`: keeps the exported models, for later runs.", file_okay=False)
    ] = None,
    launches: Annotated[bool, typer.Option(help="Of `inference`: also prints each launch's time.")] = False,
) -> None:
    if plot and not (json and (json.exists() or only in ("targets", "ops", "inference"))):
        raise typer.BadParameter("it needs --json, with saved rows or with --only targets", param_hint="--plot")
    if only or not plot:
        with tempfile.TemporaryDirectory() as scratch:
            folder = exports or Path(scratch)
            _measure(
                device,
                repeat,
                only,
                json,
                lambda service: inference.measure(service, repeat, folder, row or (), launches),
            )
    if plot and json:
        plot.write_text(rows.plot(rows.load(json)), "utf-8")


if __name__ == "__main__":
    typer.run(main)
