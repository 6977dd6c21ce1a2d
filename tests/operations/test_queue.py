"""One server with four places. The last test stops it."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.api.samples import TABLE, embedder, fill, first_output, infer, serving_folder, tensor
from tests.operations.samples import ENDLESS, KERNEL, OP, post, values
from tests.server import PATIENCE_S, is_running, refusal, reply_to, stopped_workers, wait_until

TWO_ROWS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = fill(tmp_path_factory.mktemp("models"), {"m/1/model.onnx": embedder(), "m/config.pbtxt": TWO_ROWS})
    with serving_folder(folder, FENCEPOST_MAX_REQUESTS=4, FENCEPOST_TIMEOUT_S=600) as started:
        yield started


def row(token):
    return "/v2/models/m/infer", {"inputs": [tensor("ids", np.array([[token]]))]}


def arenas(server):
    """By their inodes. A job has one from when it is built."""
    lines = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:fencepost" in line}


def test_a_run_is_logged_and_counted_with_its_verdict(server):
    response = post(server, OP, indices={"data": [7]})
    assert server.metric("findings_total", kind="index_out_of_range") == 1
    wait_until(lambda: server.lines(request_id=response.headers["x-request-id"]))
    (line,) = server.lines(request_id=response.headers["x-request-id"])
    assert (line["route"], line["verdict"]) == (OP[0], response.json()["diagnostics"]["status"])
    kernel_ms = response.json()["timing"]["kernel_ms"]
    assert server.metric("kernel_seconds_sum") * 1000 == pytest.approx(kernel_ms, abs=1e-6)


def test_callers_who_hang_up_free_their_places_and_cost_no_worker_for_ops(server):
    runs = server.metric("runs_total")
    with stopped_workers(server):
        running = server.start_post(*OP)
        server.wait_for("workers_busy", 1, lane="ops")
        leaving, staying, sending = server.start_post(*OP), server.start_post(*OP), server.start_post(*OP, only=5)
        server.wait_for("queue_depth", 2)
        server.wait_for("requests_admitted", 4)
        full = post(server, OP)
        refusal(full, 503, "overloaded")
        assert full.headers["retry-after"] == "1"
        assert server.client.get("/v2/health/ready").status_code == 200
        for left, connection in zip((3, 2, 1), (sending, leaving, running), strict=True):
            connection.close()
            server.wait_for("requests_admitted", left)
        server.wait_for("queue_depth", 1)
    assert values(reply_to(staying)) == [6]
    server.wait_for("refusals_total", 3, code="hung_up")
    assert server.metric("runs_total") == runs + 2
    assert server.metric("queue_wait_seconds_sum") > 0
    assert server.metric("worker_restarts_total") == 0


def test_a_caller_who_hangs_up_leaves_a_batch(server):
    lone = server.start_post(*row(1))
    server.wait_for("requests_admitted", 1)
    lone.close()
    server.wait_for("requests_total", 1, route="/v2/models/{name}/infer", status="499")
    for token, response in enumerate(map(reply_to, [server.start_post(*row(token)) for token in range(2)])):
        np.testing.assert_array_equal(first_output(response), TABLE[[[token]]])
        assert response.json()["parameters"]["batched_requests"] == 2


def test_a_batch_runs_for_whoever_stays(server):
    with stopped_workers(server):
        ahead = server.start_post(*OP)
        server.wait_for("workers_busy", 1, lane="ops")
        leader = server.start_post(*row(3))
        server.wait_for("requests_admitted", 2)
        follower = server.start_post(*row(4))
        server.wait_for("queue_depth", 1)
        leader.close()
        server.wait_for("requests_admitted", 2)
    assert values(reply_to(ahead)) == [6]
    np.testing.assert_array_equal(first_output(reply_to(follower)), TABLE[[[4]]])


def test_a_short_time_out_does_not_cost_the_worker_that_holds_the_models(server):
    refusal(post(server, OP, timeout_s=1e-12), 422, "kernel_timeout")
    assert server.metric("worker_restarts_total", lane="ops") == 0


def test_endless_kernels_leave_a_place_for_ops_and_end_with_their_callers(server, cpu_only):
    assert values(post(server, KERNEL)) == [42]
    idle, running = arenas(server), server.start_post(*ENDLESS)
    wait_until(lambda: arenas(server) - idle, pause_s=0.1)
    waiting = [server.start_post(*ENDLESS) for _ in range(2)]
    server.wait_for("queue_depth", 2, lane="kernels")
    assert "limit of 3 " in refusal(post(server, ENDLESS), 503, "overloaded")["error"]
    assert values(post(server, OP)) == [6]
    for connection in waiting:
        connection.close()
    server.wait_for("queue_depth", 0)
    running.close()
    assert values(post(server, KERNEL)) == [42]
    assert server.metric("worker_restarts_total") == server.metric("worker_restarts_total", cause="hung_up") == 1


def test_a_job_whose_worker_is_killed_is_run_again(server):
    assert values(post(server, KERNEL)) == [42]
    with stopped_workers(server) as workers:
        op, kernel = server.start_post(*OP), server.start_post(*KERNEL)
        server.wait_for("workers_busy", 2)
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
    assert (values(reply_to(op)), values(reply_to(kernel))) == ([6], [42])
    assert server.metric("worker_restarts_total", cause="killed") == 2
    np.testing.assert_array_equal(first_output(infer(server.client, "m", ids=np.array([[1], [2]]))), TABLE[[[1], [2]]])


def test_sigterm_finishes_what_was_accepted_and_refuses_the_rest(server):
    with stopped_workers(server) as workers:
        accepted = [server.start_post(*OP) for _ in range(2)]
        sending = server.start_post(OP[0], OP[1], only=0)
        server.wait_for("requests_admitted", 3)
        server.process.terminate()
        wait_until(lambda: "shutting down" in server.client.get("/v2/health/ready").text)
        refusal(post(server, OP), 503, "not_ready")
        assert server.client.get("/v2/health/live").status_code == 200
    sending.send(json.dumps(OP[1]).encode())
    assert [values(reply_to(each)) for each in [*accepted, sending]] == [[6]] * 3
    assert server.process.wait(PATIENCE_S) == 0
    assert not any(map(is_running, workers))
    assert not server.lines(level="error")
