"""Runs a search, and shows its progress and results."""

import contextlib
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from app.cli.report.words import inert
from app.cli.tune.search import Ranking, Search, Trial
from app.cli.tune.work import Work
from app.settings import Settings
from app.workers.device import Device
from kernels.common.tilings import GpuTiling, Method, TensorTiling, Tiling
from schemas.errors import Refusal

_INTERRUPTED = 130
_LONGEST_CAUSE = 300


def tune(device: Device, settings: Settings, work: Work, seconds: float) -> int:
    """Gives the exit code."""
    console, file = Console(markup=False, highlight=False, emoji=False), device.info.tuning_file(settings)
    console.width = console.width if console.is_terminal else 1000
    search = Search(device, settings, work.tasks(settings, device.traits), file)
    console.print(inert(f"Device: {device.info.name} ({device.info.type}, {device.info.platform})"))
    if search.warning:
        print(inert(search.warning), file=sys.stderr)
    interrupted = False
    try:
        # A cache that cannot be written is better known before the search than after it.
        file.update({})
        _follow(console, search, seconds)
    except KeyboardInterrupt:
        interrupted = True
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        message = f"cannot write {file.path}: {error.strerror or error}; choose another folder with FENCEPOST_CACHE_DIR"
        raise Refusal.of("invalid_request", message) from None
    console.print(_table(search.rankings))
    if left := sum(len(each.waiting) for each in search.rankings):
        console.print(f"Stopped {'by Ctrl-C' if interrupted else 'by --seconds'}. Candidates not tried: {left}.")
    console.print(inert(f"Winners in {file.path}: {len(file.read()[0])}. A server uses them from its next start."))
    return _INTERRUPTED if interrupted else int(any(each.default in each.failures for each in search.rankings))


def _follow(console: Console, search: Search, seconds: float) -> None:
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    progress, started = Progress(*columns, console=console, transient=True), time.monotonic()
    bar = progress.add_task("", total=1)
    with progress if console.is_terminal else contextlib.nullcontext():
        for trial in search.trials():
            tried = sum(each.tried for each in search.rankings)
            total = sum(max(each.tried, 1) + len(each.waiting) for each in search.rankings)
            spent = (time.monotonic() - started) / seconds
            progress.update(bar, completed=max(tried / total, spent), description=trial.ranking.task.label)
            if news := _news(trial):
                console.print(f"[{tried}/{total}] {trial.ranking.task.label}: {spell(trial.method)} {news}")
            if spent >= 1:
                return


def _news(trial: Trial) -> str | None:
    ranking, method = trial.ranking, trial.method
    if cause := ranking.failures.get(method):
        skipped = "is the default, and the shape is skipped" if method == ranking.default else "is skipped"
        return f"{skipped}: {inert(' '.join(cause.split())[:_LONGEST_CAUSE])}"
    if method == ranking.default:
        return f"is the default, at {ranking.times[method]:.4g} ms"
    return f"wins, at {ranking.times[method]:.4g} ms ({ranking.gain:.2f}x)" if method == ranking.best else None


def spell(method: Method) -> str:
    if not isinstance(method, Tiling):
        return "Winograd"
    kind = {TensorTiling: "tensor-core tile", GpuTiling: "GPU tile"}.get(type(method), "tile")
    return f"{kind} {method.tile_m}x{method.tile_n}x{method.tile_k}" + f" in {method.parts} parts" * (method.parts > 1)


def _table(rankings: list[Ranking]) -> Table:
    table = Table("shape", "default ms", "best ms", "gain", "tried", "winner", box=None)
    for column in table.columns[1:5]:
        column.justify = "right"
    table.columns[0].overflow = "fold"
    for each in rankings:
        if each.times:
            figures = [f"{each.times[each.default]:.4g}", f"{each.times[each.best]:.4g}", f"{each.gain:.2f}x"]
            winner = "the default" if each.best == each.default else spell(each.best)
        else:
            figures, winner = ["-"] * 3, "the default failed" if each.failures else "not searched"
        tried = f"{each.tried}/{max(each.tried, 1) + len(each.waiting)}"
        table.add_row(*map(Text, (each.task.label, *figures, tried, winner)))
    return table
