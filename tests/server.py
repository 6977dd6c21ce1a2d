"""Starts the real command in a process of its own, and watches processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[1]
# Only so that a broken test ends; nothing is judged by how long it takes.
PATIENCE_S = 180
_COMMAND = [
    sys.executable,
    "-c",
    "from tests.audit import journal; journal.keep(); from app.cli.main import main; main()",
]
_INHERITED_SETTINGS = ("FENCEPOST_DEVICE", "FENCEPOST_CACHE_DIR", "FENCEPOST_FETCH_POCL", "FENCEPOST_BUILDERS")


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
    log: Path

    def lines(self, **fields):
        """Those of the log that have these values."""
        whole = self.log.read_text().split("\n")[:-1]
        lines = (json.loads(line) for line in whole if line.startswith("{"))
        return [line for line in lines if fields.items() <= line.items()]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.client.get("/metrics").raise_for_status().text)
        samples = [each for family in families for each in family.samples if each.name == f"fencepost_{name}"]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def wait_for(self, name, value, **labels):
        wait_until(lambda: self.metric(name, **labels) == value, pause_s=0.1)

    def connect(self, sent=b""):
        caller = socket.create_connection((self.client.base_url.host, self.client.base_url.port), PATIENCE_S)
        caller.sendall(sent)
        return caller

    def start_post(self, path, body, only=None):
        """Sends a request, or `only` so many bytes of its body. Closing what is returned hangs up."""
        connection = HTTPConnection(self.client.base_url.host, self.client.base_url.port, timeout=PATIENCE_S)
        content = json.dumps(body).encode()
        connection.request("POST", path, content[:only], {**self.client.headers, "content-length": str(len(content))})
        return connection


def reply_to(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


@contextlib.contextmanager
def serving(*arguments, through=(), **variables):
    """`through` is a command that ends by executing the one that follows it."""
    # A file, since a pipe that nothing drains would fill with the access log and stop the server.
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            [*through, *_COMMAND, "serve", "--port", "0", *arguments],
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
                yield Server(process, client, printed, Path(log.name))
        finally:
            process.kill()
            process.wait()
            print(Path(log.name).read_text(errors="replace")[-20_000:])


@contextlib.contextmanager
def serving_here(app):
    """In a thread, for a test that looks inside. Gives a client."""
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, access_log=False, ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        wait_until(lambda: server.started or not thread.is_alive())
        address = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
        with httpx.Client(base_url=address, timeout=PATIENCE_S, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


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


def peak_bytes(pid):
    """Of resident memory, since the last call."""
    peak = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak


def children(pid):
    everyone = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal())
    return [child for child in everyone if _status(child)[1:2] == [str(pid)] and is_running(child)]


@contextlib.contextmanager
def stopped_workers(server):
    """A job that is sent to one stays there for as long as the test likes."""
    workers = children(server.process.pid)
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield workers
    finally:
        for pid in filter(is_running, workers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
