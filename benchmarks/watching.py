"""The soak's server, and what is measured of it from outside."""

import contextlib
import itertools
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

Sample = dict[str, float]
OLDEST, LARGEST = "oldest worker, MiB", "largest worker, MiB"
# How much each may rise and still be called flat.
SLACK = {"server, MiB": 8, OLDEST: 8, LARGEST: 32, "processes": 1, "descriptors": 8, "threads": 8}


@dataclass(frozen=True)
class Server:
    """A server process that a benchmark has started."""

    process: psutil.Popen
    port: int
    log: Path

    def workers(self) -> list[psutil.Process]:
        """The oldest first."""
        workers = (each for each in self.process.children() if "app.workers.main" in each.cmdline())
        return sorted(workers, key=psutil.Process.create_time)

    def stop(self) -> list[str]:
        """Returns what is wrong with how it ended, or with what it logged."""
        workers = self.process.children()
        self.process.terminate()
        failures = [f"the server exited with {status}"] if (status := self.process.wait(120)) else []
        failures += [f"worker {each.pid} outlived the server" for each in psutil.wait_procs(workers, 10)[1]]
        with self.log.open() as lines:
            return failures + [f"the server logged {line}" for line in lines if '"level": "error"' in line]


@contextlib.contextmanager
def serving(
    models: Path,
    through: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    flags: Sequence[str] = ("--device", "cpu"),
) -> Iterator[Server]:
    """By default on a CPU device: a GPU must be spared endless kernels and wild writes.

    `through` is a command that ends by executing the one that follows it.
    """
    options = ["--host", "127.0.0.1", "--port", "0", "--models", str(models), *flags]
    with (log := models / "log").open("w") as output:
        command = [*through, sys.executable, "-c", "from app.cli.main import main; main()", "serve", *options]
        # In a session of its own, as a service is, so that it does not share one slice of the processors with its load.
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=variables, start_new_session=True)
    try:
        while not (port := re.search(r":(\d+)/docs\n", log.read_text())):
            if process.poll() is not None:
                sys.exit(f"the server did not start: {log.read_text()}")
            time.sleep(0.1)
        yield Server(process, int(port[1]), log)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def sample(server: Server) -> Sample:
    """Not the workers' sum, whose peak depends on how many happen to have the compiler loaded at one moment."""
    process = server.process
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            own, *workers = (each.memory_info().rss / 2**20 for each in (process, *server.workers()))
            break
        if process.poll() is not None:
            sys.exit(f"the server has gone: {server.log.read_text()[-2000:]}")
    counts = len(process.children()), process.num_fds(), process.num_threads()
    return dict(zip(SLACK, (own, next(iter(workers), 0), max(workers, default=0), *counts), strict=True))


def probe(port: int, seconds: float) -> list[float]:
    """Each time, in ms, includes a new connection, as an orchestrator's does."""
    times, end = list[float](), time.monotonic() + seconds
    probes = itertools.cycle([("live", {200}), ("ready", {200, 503})])
    while (started := time.monotonic()) < end:
        name, allowed = next(probes)
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", f"/v2/health/{name}")
            response = connection.getresponse()
            body = response.read()
        times.append((time.monotonic() - started) * 1000)
        if response.status not in allowed:
            raise RuntimeError(f"the probe {name} got {response.status}: {body!r}")
        time.sleep(0.05)
    return times
