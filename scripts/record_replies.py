"""Records the replies that /docs shows as examples, from a real server: python -m scripts.record_replies"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from app.api import example_model, guide
from app.api.errors import as_refusal
from app.api.guide import Json

_KEY = "a-key-for-recording-replies"
_STORED = "mine"
_LONGEST_TEXT, _MOST_WORDS, _METRICS_LINES = 400, 4, 4


def shortened(value: Any) -> Any:
    """With one of each list of objects, a few of each list of words, and the start of a long text."""
    match value:
        case dict():
            return {key: shortened(each) for key, each in value.items()}
        case [dict() as first, *_]:
            return [shortened(first)]
        case [str(), *_]:
            return value[:_MOST_WORDS]
        case str() if len(value) > _LONGEST_TEXT:
            return f"{value[:_LONGEST_TEXT]}..."
        case float():
            return float(f"{value:.7g}")
    return value


def send_example(client: httpx.Client, path: str, method: str, operation: Json) -> httpx.Response:
    """Sends an operation's first example, as /docs does."""
    url = path.format(**{each["name"]: each.get("example") for each in operation.get("parameters", [])})
    if method == "put":
        return client.put(url, content=client.get("/static/example.onnx").content)
    examples = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("examples", {})
    return client.request(method, url, json=next((each["value"] for each in examples.values()), None))


def _replies(client: httpx.Client) -> Iterator[tuple[str, Any]]:
    # So that the lists of models show one.
    client.put(f"/v1/models/{_STORED}", content=example_model.onnx_file()).raise_for_status()
    client.post(f"/v2/models/{_STORED}/infer", json=example_model.REQUEST).raise_for_status()
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            response = send_example(client, path, method, operation).raise_for_status()
            if response.headers["content-type"] == "application/json":
                yield operation["operationId"], shortened(response.json())
            else:
                lines = [line for line in response.text.splitlines(True) if "fencepost_runs_total" in line]
                yield operation["operationId"], "".join(lines[:_METRICS_LINES])


def refusals(client: httpx.Client) -> dict[str, httpx.Response]:
    """One of each that a request can bring about, on a server that has keys and the model `mine`."""
    row = {"data": [[1, 2, 3]]}
    kernel = {"source": "kernel void k(global int *y) { y[0] = z; }", "global_size": [1], "args": []}
    node = {"name": "square", "op": "pow", "x": "h", "exponent": 2, "outputs": {"dst": "y"}}
    tensor = {"name": "X", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    return {
        "400": client.post("/v1/ops/gemm", content='{"a": '),
        "401": client.get("/v1/ops", headers={"Authorization": ""}),
        "403": client.get("/v1/ops", headers={"Origin": "https://example.com"}),
        "404": client.get("/v2/models/mines"),
        "412": client.put(f"/v1/models/{_STORED}", content=example_model.onnx_file(), headers={"If-None-Match": "*"}),
        "413": client.post("/v1/ops/sum", json={"x": {"shape": [2**20, 2**20], "fill": {"kind": "random"}}}),
        "422": client.post(f"/v2/models/{_STORED}/infer", json={"inputs": [tensor]}),
        "422-ops": client.post("/v1/ops/gemm", json={"a": row, "b": row}),
        "422-graphs": client.post("/v1/graphs/run", json={"tensors": {"x": row}, "nodes": [node], "outputs": ["y"]}),
        "422-kernels": client.post("/v1/kernels/run", json=kernel),
        "503": client.post("/v1/ops/sum", json={"x": row, "device": "abacus"}),
    }


@contextmanager
def _server() -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as models:
        command = [str(Path(sys.executable).with_name("fencepost")), "serve", "--port", "0", "--models", models]
        variables = os.environ | {"FENCEPOST_API_KEYS": _KEY, "PYTHONUNBUFFERED": "1"}
        with tempfile.NamedTemporaryFile("r") as log:
            server = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
            try:
                while not (found := re.search(r"(http://\S+)/docs", printed := Path(log.name).read_text())):
                    with suppress(subprocess.TimeoutExpired):
                        sys.exit(f"The server ended with {server.wait(0.2)}:\n{printed}")
                headers = {"Authorization": f"Bearer {_KEY}"}
                with httpx.Client(base_url=found[1], headers=headers, timeout=None, trust_env=False) as client:
                    yield client
            finally:
                server.terminate()
                server.wait()


def main() -> None:
    with _server() as client:
        replies = dict(_replies(client))
        refused = {key: shortened(response.json()) for key, response in refusals(client).items()}
    refused["500"] = as_refusal(Exception()).body().model_dump(mode="json", exclude_none=True)
    lines = {
        part: ",\n".join(f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in entries.items())
        for part, entries in (("replies", replies), ("refusals", refused))
    }
    text = ",\n".join(f' "{part}": {{\n{entries}\n }}' for part, entries in lines.items())
    Path(guide.__file__).with_name("replies.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    main()
