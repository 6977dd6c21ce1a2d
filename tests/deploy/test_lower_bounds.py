"""A smoke test of the package, installed with the oldest release of each dependency that pyproject.toml allows."""

import json
import os
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import tritonclient.grpc as triton

from app.api.example_model import NAME
from scripts.record_replies import refusals, send_example
from tests.api.samples import put, scaler
from tests.server import PATIENCE_S, ROOT, serving
from tests.web.workbench import npy

pytestmark = pytest.mark.skipif(not os.environ.get("THOROUGH"), reason="it downloads and installs every dependency")
KEY = {"authorization": "Bearer key"}
PROGRAM = """
import numpy as np, pyopencl as cl
queue = cl.CommandQueue(context := cl.Context(cl.get_platforms()[0].get_devices()[:1]))
y = cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
cl.Program(context, "kernel void k(global int *y) { y[get_global_id(0)] = 1; }").build().k(queue, (5,), None, y).wait()
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` of a new environment."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["cpu"]]
    assert all(">=" in each for each in wanted)
    venv = tmp_path_factory.mktemp("lowest")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    oldest = [each.replace(">=", "==") for each in wanted]
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--only-binary=:all:", *oldest, ROOT], check=True)
    return venv / "bin"


@pytest.fixture(scope="module")
def server(programs):
    in_its_place = ["sh", "-c", 'shift 3; exec "$0" "$@"', programs / "fencepost"]
    with serving("--grpc-port", "0", through=in_its_place, FENCEPOST_API_KEYS="key") as started:
        started.client.headers.update(KEY)
        yield started


def run(programs, *arguments, **variables):
    command, variables = [programs / "fencepost", *arguments], os.environ | variables
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=3 * PATIENCE_S, check=False)


def test_every_command_has_its_help(programs):
    for command in ([], ["serve"], ["run"], ["check"], ["init"], ["devices"], ["tune"]):
        done = run(programs, *command, "--help")
        assert (done.returncode, "Usage" in done.stdout) == (0, True), done.stderr


def test_a_driver_is_fetched(programs, tmp_path):
    done = run(programs, "devices", "--fetch", "pocl", FENCEPOST_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "pocl/etc/OpenCL/vendors/pocl.icd").exists()


def test_a_request_file_and_a_program_are_checked(programs):
    done = run(programs, "check", ROOT / "examples/swizzle-overread/faulty.json")
    assert (done.returncode, "[out_of_bounds_read]" in done.stdout) == (1, True), done.stdout + done.stderr
    done = run(programs, "run", "--", programs / "python", "-c", PROGRAM)
    assert (done.returncode, "[out_of_bounds_write]" in done.stdout + done.stderr) == (1, True), done.stderr


def test_every_route_answers_its_example_and_refuses_as_documented(server):
    client = server.client
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            response = send_example(client, path, method, operation)
            assert response.status_code == 200, (path, response.text)
    put(client, "mine", scaler(2))
    assert all(response.status_code == int(key[:3]) for key, response in refusals(client).items())
    for page in ("/", "/docs", "/static/swagger/swagger-ui-bundle.js"):
        assert client.get(page).status_code == 200


def test_forms_and_streamed_replies_work(server):
    parts = {"request": (None, '{"x": {"file": "x"}}'), "x": npy(np.float32([20, 22]))}
    assert server.client.post("/v1/ops/sum", files=parts).json()["outputs"]["dst"]["data"] == [42]
    search = server.client.get("/openapi.json").json()["paths"][path := "/v1/kernels/search"]["post"]
    (example,) = search["requestBody"]["content"]["application/json"]["examples"].values()
    lines = server.client.post(path, json=example["value"], headers={"Accept": "application/x-ndjson"}).text
    assert json.loads(lines.splitlines()[-1])["reply"]["status"] == "faults"


def test_grpc_runs_a_model(server):
    x = triton.InferInput("x", [1, 2], "FP32").set_data_from_numpy(np.float32([[1, 2]]))
    with triton.InferenceServerClient(re.search(r"gRPC: +(\S+)", server.printed)[1]) as client:
        assert client.infer(NAME, [x], headers=KEY).as_numpy("y").tolist() == [[8, 0]]
