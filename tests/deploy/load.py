"""Clients whose every request has inputs of its own, and what they do to several servers behind one address."""

import contextlib
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil

from tests.api.samples import first_output, infer
from tests.server import PATIENCE_S, is_running, wait_until

CLIENTS = 4
_ANSWERS_EACH_SIDE = 40


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def client_of(port, **options):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False, **options)


def status_of(client, path):
    with contextlib.suppress(httpx.TransportError):
        return client.get(path).status_code
    return None


def retried(send):
    """As a careful client does: again after a lost connection or a 5xx."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if (response := send()).status_code < 500:
                return response
        time.sleep(0.05)
    raise AssertionError("no answer came")


def ask(client, number, model, factor, send=retried):
    """An inference or an op, by turns. Asserts the answer."""
    x = np.array([[number, -number - 0.5]], np.float32)
    if number % 2:
        np.testing.assert_array_equal(first_output(send(lambda: infer(client, model, x=x))), x * factor)
        return
    response = send(lambda: client.post("/v1/ops/sum", json={"x": {"data": [number, 3 * number + 1]}}))
    assert response.status_code == 200, response.text
    assert response.json()["outputs"]["dst"]["data"] == [4 * number + 1]


def kill_under_load(client, victim, model, factor, send=retried):
    """Every request is answered rightly, and the victim's workers go with it."""
    numbers, answered, stop = itertools.count(), [], threading.Event()

    def keep_asking():
        while not stop.is_set():
            ask(client, number := next(numbers), model, factor, send)
            answered.append(number)

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_asking) for _ in range(CLIENTS)]

        def wait_for_answers():
            goal = len(answered) + _ANSWERS_EACH_SIDE
            wait_until(lambda: len(answered) >= goal or any(each.done() for each in clients))

        try:
            wait_for_answers()
            workers = psutil.Process(victim).children(recursive=True)
            psutil.Process(victim).kill()
            wait_for_answers()
        finally:
            stop.set()
    for each in clients:
        each.result()
    assert sorted(answered) == list(range(next(numbers)))
    assert workers
    wait_until(lambda: not any(is_running(worker.pid) for worker in workers))
