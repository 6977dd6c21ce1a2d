"""Starts the user's program under a session, waits for it, and writes the report."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from app import files
from app.capture import environment
from app.capture.options import RunOptions
from app.cli.report.options import ReportOptions
from app.drivers import intel, pocl
from app.settings import Settings
from schemas.errors import Refusal

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextlib.contextmanager
def _forwarding_signals(child: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """The program decides what a signal means, and the report follows its end. Gives those that have come."""
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        # A terminal has sent it to the program already.
        if not (number in _FROM_KEYBOARD and _is_in_foreground()):
            child.send_signal(number)

    earlier = {number: signal.signal(number, forward) for number in _FORWARDED}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _prepare(settings: Settings, options: RunOptions, driver: str | None) -> None:
    """Whatever would fail at the end fails now."""
    if sys.platform != "linux":
        raise Refusal.of("invalid_request", "fencepost run works only on Linux")
    if driver == intel.NAME and not intel.is_fetched(settings.cache_dir):
        raise Refusal.of("no_device", f"Intel's runtime is not here; {intel.FETCH_ADVICE}")
    if driver == pocl.NAME and not pocl.is_fetched(settings.cache_dir):
        pocl.fetch(settings.cache_dir)
    try:
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise files.fault(Path(error.filename), f"cannot be written: {error.strerror}") from None


def run(
    command: Sequence[str],
    settings: Settings,
    options: RunOptions,
    driver: str | None,
    reporting: ReportOptions,
) -> int:
    """Gives the exit code, or raises a Refusal if the program could not be started."""
    baseline = reporting.prepare(command, "part of the command")
    _prepare(settings, options, driver)
    with environment.open_endpoint() as endpoint:
        try:
            variables = environment.variables(settings, endpoint, options.checks, command[0], driver)
        except OSError as error:
            cause = f"the cache folder {settings.cache_dir} (FENCEPOST_CACHE_DIR) cannot be written: {error.strerror}"
            raise Refusal.of("invalid_request", cause) from None
        try:
            child = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            advice = f"; for the file here, write ./{command[0]}" * (
                "/" not in command[0] and files.is_file(Path(command[0]))
            )
            raise Refusal.of("not_found", f"cannot run {command[0]}: {error.strerror}{advice}") from None
        with _forwarding_signals(child) as received:
            # Only now, so that the program starts while these are imported.
            gc.disable()
            from app.capture.session import Session
            from app.cli.run.report import Reporter

            # Modules and syntax trees are many objects that last, and collections would go over them again and again.
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            gc.enable()
            reporter = Reporter(command, options.checks, reporting, baseline)
            session = Session(endpoint, settings, options, command, reporter.show, reporter.warn)
            code = child.wait()
            # A signal that the program has survived does not also end the wait for its children.
            if not code:
                received.clear()
            session.close(lambda: bool(received))
        return reporter.finish(session.collector, code if code >= 0 else 128 - code)
