"""Starts the real command in a process of its own, and watches processes."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
# Only so that a broken test ends; nothing is judged by how long it takes.
PATIENCE_S = 180
_COMMAND = [sys.executable, "-c", "from tests.audit import journal; journal.keep(); from app.cli import main; main()"]
_INHERITED_SETTINGS = ("FENCEPOST_DEVICE", "FENCEPOST_CACHE_DIR", "FENCEPOST_FETCH_POCL")


def _environment(variables, scratch):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FENCEPOST_") or name in _INHERITED_SETTINGS
    }
    # Never the user's own folder of models.
    inherited["FENCEPOST_MODELS"] = str(Path(scratch, "models"))
    return inherited | {name: str(value) for name, value in variables.items()}


def fencepost(*arguments, **variables):
    """Runs a command that is expected to end by itself."""
    with tempfile.TemporaryDirectory() as scratch:
        return subprocess.run(
            [*_COMMAND, *arguments],
            cwd=ROOT,
            env=_environment(variables, scratch),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    client: httpx.Client
    printed: str


@contextlib.contextmanager
def serving(*arguments, **variables):
    # A file, since a pipe that nothing drains would fill with the access log and stop the server.
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            [*_COMMAND, "serve", "--port", "0", *arguments],
            cwd=ROOT,
            env=_environment(variables, scratch),
            stdout=log,
            stderr=log,
        )
        try:
            wait_until(lambda: "/docs\n" in Path(log.name).read_text() or process.poll() is not None)
            printed = Path(log.name).read_text()
            assert process.poll() is None, printed
            port = printed.partition("/docs\n")[0].rpartition(":")[2]
            address = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=address, timeout=PATIENCE_S, trust_env=False) as client:
                yield Server(process, client, printed)
        finally:
            process.kill()
            process.wait()
            print(Path(log.name).read_text(errors="replace")[-20_000:])


def wait_until(condition, pause_s=0.02):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)


def refusal(response, status, code):
    """Asserts the one error body, and returns it."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    body = response.json()
    assert set(body) == {"error", "code", "errors"}
    assert body["code"] == body["errors"][0]["code"] == code, body
    assert body["error"] == body["errors"][0]["message"] != ""
    assert all(isinstance(problem["loc"], list) for problem in body["errors"])
    return body


def _status(pid):
    """The fields of /proc/PID/stat from the state on, or none once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def is_running(pid):
    """A process whose first thread is a zombie cannot be reaped until its other threads have gone."""
    status = _status(pid)
    return bool(status) and (status[0] != "Z" or int(status[17]) > 1)


def children(pid):
    everyone = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal())
    return [child for child in everyone if _status(child)[1:2] == [str(pid)] and is_running(child)]
