"""Two replicas on one Ray node, on loopback, started with the files in docker/ray/."""

import contextlib
import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from app import cluster
from app.settings import Settings, is_loopback
from schemas.errors import Refusal
from tests.api.samples import put, scaler
from tests.deploy.load import CLIENTS, ask, client_of, free_port, kill_under_load, status_of
from tests.server import PATIENCE_S, ROOT, is_running, refusal, wait_until

QUIET = ROOT / "docker/ray/quiet"
HEAD = "POST /v1/ops/sum HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer user\r\nContent-Length: 2\r\n\r\n"


@dataclass(frozen=True)
class Node:
    process: psutil.Popen
    client: httpx.Client
    home: Path

    def replicas(self):
        found = []
        for process in self.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] if "ServeReplica" in " ".join(process.cmdline()) else []
        return found

    def logged(self, replica):
        return "".join(path.read_text() for path in self.home.glob(f"ray/session_latest/logs/worker-*-{replica.pid}.*"))


def _environment(home):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("FENCEPOST_", "RAY_"))}
    return inherited | {
        "HOME": home,
        "RAY_TMPDIR": home,
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        # Or else Ray kills replicas when other programs fill the machine.
        "RAY_memory_monitor_refresh_ms": "0",
        # Or else other programs starve them.
        "RAY_worker_niceness": "0",
        "RAY_agent_register_timeout_ms": str(PATIENCE_S * 1000),
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "FENCEPOST_CACHE_DIR": str(Settings().cache_dir),
        "FENCEPOST_MODELS": f"{home}/models",
        "FENCEPOST_API_KEYS": "user",
        "FENCEPOST_ADMIN_KEYS": "admin",
        "FENCEPOST_MAX_REQUESTS": str(CLIENTS),
        "FENCEPOST_MAX_BODY_BYTES": "10000",
        # As in the image. Nothing listens there: the guard must go by where Ray does.
        "FENCEPOST_HOST": "0.0.0.0",
    }


@pytest.fixture(scope="module")
def node():
    control, port = free_port(), free_port()
    config = yaml.safe_load((ROOT / "docker/ray/serve.yaml").read_text())
    config["http_options"]["port"] = port
    config["applications"][0]["args"]["device"] = "cpu"
    any_ports = [f"--{name}-port=0" for name in ("min-worker", "max-worker", "dashboard-agent-listen")]
    start = [QUIET, "ray", "start", "--head", "--block", "--include-dashboard=false", f"--port={control}", *any_ports]
    start += [f"--ray-client-server-port={free_port()}", "--num-cpus=2", "--num-gpus=0"]
    # Not pytest's folder, whose path is too long for a socket's.
    with tempfile.TemporaryDirectory() as home, client_of(port, headers={"Authorization": "Bearer admin"}) as client:
        Path(home, "serve.yaml").write_text(yaml.safe_dump(config))
        options = {"env": _environment(home), "cwd": home}
        node = Node(psutil.Popen([*start, "--object-store-memory=100000000"], **options), client, Path(home))
        try:
            wait_until(lambda: Path(home, "ray/ray_current_cluster").exists() or node.process.poll() is not None)
            assert node.process.poll() is None, "Ray did not start"
            run = [QUIET, "serve", "run", "--non-blocking", "--address", f"127.0.0.1:{control}", "serve.yaml"]
            subprocess.run(run, check=True, timeout=PATIENCE_S, **options)
            wait_until(lambda: status_of(client, "/v2/health/ready") == 200, pause_s=0.2)
            yield node
        finally:
            everyone = []
            with contextlib.suppress(psutil.NoSuchProcess):
                everyone = node.process.children(recursive=True)
                node.process.terminate()
            try:
                wait_until(lambda: not any(is_running(each.pid) for each in (node.process, *everyone)))
            finally:
                for each in (node.process, *everyone):
                    with contextlib.suppress(psutil.Error):
                        each.kill()
                node.process.wait()


def ask_until_both_have_answered(node, model, factor):
    """With no retries."""
    numbers = iter(range(1, 10**6, 2))

    def both_have():
        ask(marked, next(numbers), model, factor, send=lambda request: request())
        return sum(f'"for-{model}"' in node.logged(each) for each in node.replicas()) == 2

    with client_of(
        node.client.base_url.port, headers={**node.client.headers, "X-Request-ID": f"for-{model}"}
    ) as marked:
        wait_until(both_have, pause_s=0.2)


@contextlib.contextmanager
def first_reply_among(node, most):
    """Of requests whose bodies never come, so that each keeps its place.

    They come one by one: Ray routes a whole burst before it counts any of it against a replica's places.
    """
    with contextlib.ExitStack() as stack:
        address, connections = ("127.0.0.1", node.client.base_url.port), []
        while len(connections) < most and not select.select(connections, [], [], 0.02)[0]:
            connections.append(stack.enter_context(socket.create_connection(address)))
            connections[-1].sendall(HEAD.encode())
        yield select.select(connections, [], [], PATIENCE_S)[0][0].recv(4096).decode().lower()


def test_a_model_that_is_uploaded_once_is_served_by_both_replicas(node):
    put(node.client, "first", scaler(2))
    ask_until_both_have_answered(node, "first", 2)
    put(node.client, "first", scaler(3))
    for number in range(20):
        ask(node.client, number, "first", 3, send=lambda request: request())


def test_ray_listens_and_connects_only_on_loopback(node):
    addresses = set()
    for process in (node.process, *node.process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    assert addresses and all(is_loopback(each.removeprefix("::ffff:")) for each in addresses), addresses


def test_keys_guards_and_limits_hold(node):
    def get(**headers):
        return node.client.get("/v1/ops", headers=headers)

    refusal(get(Authorization="Bearer wrong"), 401, "unauthorized")
    assert get(Authorization="Bearer user").status_code == 200
    refusal(node.client.delete("/v1/models/m", headers={"Authorization": "Bearer user"}), 403, "forbidden")
    refusal(get(Origin="https://example.org"), 403, "forbidden")
    refusal(get(Host="example.org"), 403, "forbidden")
    for body in (b" " * 10_001, iter([b" " * 6000] * 2)):
        assert (
            "max_body_bytes" in refusal(node.client.post("/v1/ops/sum", content=body), 413, "limit_exceeded")["error"]
        )
    assert "<html" in node.client.get("/").text and "/v1/ops/sum" in node.client.get("/openapi.json").json()["paths"]


def test_our_queue_and_rays_are_bounded(node):
    with first_reply_among(node, 2 * CLIENTS + 1) as reply:
        assert reply.startswith("http/1.1 503") and "retry-after: " in reply and "application/json" in reply
    replicas = node.replicas()
    try:
        for replica in replicas:
            replica.suspend()
        with first_reply_among(node, 200) as reply:
            assert reply.startswith("http/1.1 503") and "retry-after: 1" in reply
    finally:
        for replica in replicas:
            replica.resume()


def test_no_answer_is_lost_when_a_replica_is_killed_and_its_successor_serves_the_same_models(node):
    wait_until(lambda: node.client.put("/v1/models/second", content=scaler(4)).status_code == 200)
    kill_under_load(node.client, node.replicas()[0].pid, "second", 4)
    ask_until_both_have_answered(node, "second", 4)


@pytest.mark.skipif(not os.environ.get("THOROUGH"), reason="Ray takes half a minute to give a replica up")
def test_a_replica_whose_workers_cannot_start_is_replaced(node):
    victim = node.replicas()[0]
    # What it starts inherits this, and cannot even load Python.
    victim.rlimit(psutil.RLIMIT_STACK, (2**14, 2**14))
    for worker in victim.children():
        worker.kill()
    wait_until(lambda: not is_running(victim.pid), pause_s=0.2)
    put(node.client, "third", scaler(5))
    ask_until_both_have_answered(node, "third", 5)


def test_a_replica_serves_beyond_loopback_only_with_a_key():
    with pytest.raises(Refusal, match="no API key"):
        cluster.replica_settings({"host": "127.0.0.1"}, "0.0.0.0", has_gpu=False)
    for given in ({"api_keys": ["key"]}, {"insecure_no_key": True}):
        assert cluster.replica_settings(given, "0.0.0.0", has_gpu=False).host == "0.0.0.0"


def test_a_replica_that_has_a_gpu_uses_nothing_else():
    assert cluster.replica_settings({"device": "cpu"}, "127.0.0.1", has_gpu=True).device == "gpu"
    assert cluster.Arguments().device == "gpu"
