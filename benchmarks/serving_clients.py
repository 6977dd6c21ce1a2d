"""The callers of `serving.py`. Each has a process of its own, so that they share no GIL."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from schemas.protocol import DATATYPES, DTYPES
from schemas.values import Array

_JSON_LENGTH = "Inference-Header-Content-Length"
PATIENCE_S = 600
_PAUSE_S = 0.005

# Sends one request, and gives the reply's parameters and its output `y`.
Send = Callable[[], tuple[dict[str, Any], Array]]


@contextlib.contextmanager
def plain(port: int, model: str, inputs: Mapping[str, Array]) -> Iterator[Send]:
    """Python's own `http.client`, with binary tensors."""
    tensors = [
        {"name": name, "datatype": DATATYPES[x.dtype.name], "shape": x.shape}
        | {"parameters": {"binary_data_size": x.nbytes}}
        for name, x in inputs.items()
    ]
    head = orjson.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}})
    body = b"".join([head, *(x.tobytes() for x in inputs.values())])

    def send() -> tuple[dict[str, Any], Array]:
        connection.request("POST", f"/v2/models/{model}/infer", body, {_JSON_LENGTH: str(len(head))})
        content = (response := connection.getresponse()).read()
        if response.status != 200:
            raise RuntimeError(f"{model} answered {response.status}: {content[:500]!r}")
        reply = orjson.loads(content[: (length := int(response.headers[_JSON_LENGTH]))])
        (y,) = reply["outputs"]
        return reply["parameters"], np.frombuffer(content, DTYPES[y["datatype"]], offset=length).reshape(y["shape"])

    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        yield send


@contextlib.contextmanager
def _triton(module: Any, port: int, model: str, inputs: Mapping[str, Array]) -> Iterator[Callable[[], Any]]:
    given = [module.InferInput(name, list(x.shape), DATATYPES[x.dtype.name]) for name, x in inputs.items()]
    for each, x in zip(given, inputs.values(), strict=True):
        each.set_data_from_numpy(x)
    with module.InferenceServerClient(f"127.0.0.1:{port}") as client:
        yield lambda: client.infer(model, given)


@contextlib.contextmanager
def triton_http(port: int, model: str, inputs: Mapping[str, Array]) -> Iterator[Send]:
    from tritonclient import http  # type: ignore[import-untyped]

    with _triton(http, port, model, inputs) as infer:
        yield lambda: ((result := infer()).get_response()["parameters"], result.as_numpy("y"))


@contextlib.contextmanager
def triton_grpc(port: int, model: str, inputs: Mapping[str, Array]) -> Iterator[Send]:
    from tritonclient import grpc

    def send() -> tuple[dict[str, Any], Array]:
        given = (result := infer()).get_response().parameters.items()
        return {key: each.ListFields()[0][1] for key, each in given}, result.as_numpy("y")

    with _triton(grpc, port, model, inputs) as infer:
        yield send


Client = Callable[[int, str, Mapping[str, Array]], contextlib.AbstractContextManager[Send]]


def repeat(
    until: Path, pauses: bool, client: Client, port: int, model: str, inputs: Mapping[str, Array], expected: Array
) -> list[tuple[float, float, float]]:
    """Sends a request again and again until a file exists. Gives each one's start, end and `total_ms`."""
    times, tolerance = [], 1e-3 * np.abs(expected).max()
    with client(port, model, inputs) as send:
        while not until.exists():
            started, (parameters, y) = time.time(), send()
            times.append((started, time.time(), parameters["total_ms"]))
            if parameters["diagnostics_status"] != "clean" or not np.abs(y - expected).max() <= tolerance:
                raise RuntimeError(f"Fencepost is wrong on {model}: {parameters}")
            if len(times) == 1:
                with until.with_suffix(".started").open("a") as file:
                    file.write("x")
            time.sleep(_PAUSE_S * pauses)
    return times
