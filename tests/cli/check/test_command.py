"""The real command, in a process of its own."""

import io
import json
import os
import pty
import re
import socket
import sys

import numpy as np
import pytest

from app.cli.check.progress import Progress
from tests.cli.check.samples import SHIFT, shift, sweep
from tests.server import ROOT, fencepost, serving


@pytest.fixture(scope="module")
def server():
    with serving(FENCEPOST_API_KEYS="key") as server:
        yield server.client


def untimed(reply):
    return {key: value for key, value in reply.items() if key != "timing"}


def test_the_manuals_example_prints_what_the_manual_shows():
    manual = (ROOT / "docs/check.md").read_text()
    command, shown = re.search(r"```console\n\$ fencepost (.*?)\n(.*?)```", manual, re.DOTALL).groups()
    result = fencepost(*command.split())
    assert (result.returncode, result.stderr) == (1, "")

    def steady(text):
        return [re.sub("device: .*", "", line) for line in text.splitlines()]

    assert steady(result.stdout) == steady(shown)


def test_json_is_the_servers_reply_with_or_without_a_server(write, server):
    reply = server.post("/v1/kernels/run", json=shift(), headers={"authorization": "Bearer key"}).json()
    np.save(stream := io.BytesIO(), np.float32([1, 2, 3, 4]))
    write("k.cl", SHIFT)
    write("é x.npy", stream.getvalue())
    path = write("a.json", shift(source_file="k.cl", x={"file": "é x.npy"}))
    for flags in ([], ["--server", str(server.base_url), "--api-key", "key"]):
        result = fencepost("check", path, "--format", "json", *flags)
        assert (result.returncode, untimed(json.loads(result.stdout))) == (1, untimed(reply))


def test_a_server_searches_and_runs_graphs_and_ops(write, server):
    searched = write("a.json", sweep(source=SHIFT.replace("vu", "\u2028")))
    invalid = write("b.json", sweep(global_size=["size - 4"], local_size=["size - 4"]))
    paths = [searched, invalid, ROOT / "examples/tensor-overwrite/faulty.json"]
    paths.append(write("c.json", {"op": "mul", "a": {"data": [2]}, "b": {"data": [3]}}))
    result = fencepost("check", *paths, "--format", "json", "--server", str(server.base_url), "--api-key", "key")
    entries = json.loads(result.stdout)
    assert [entry["status"] for entry in entries] == ["faults", "error", "faults", "clean"]
    assert entries[0]["reply"]["failures"][0]["values"] == {"size": 5}
    assert f"[1/4] {searched}: searching: " in result.stderr


def test_one_bad_file_stops_no_other_and_progress_stays_off_stdout(write, server):
    write("k.cl", SHIFT)
    launch = write("c.sim", "k.cl shift 4 1 1 4 1 1\n<size=16 fill=1>\n<size=16 fill=0>\n<size=4> 0")
    paths = [write("a.json", "{"), write("b.json", shift()), launch.with_name("k.cl"), launch]
    variables = {"FENCEPOST_SERVER": server.base_url, "FENCEPOST_API_KEY": "key"}
    result = fencepost("check", *paths, "--format", "json", "--checks", "bounds", **variables)
    entries = json.loads(result.stdout)
    assert (result.returncode, [entry["status"] for entry in entries]) == (2, ["error", "faults", "error", "clean"])
    assert "fencepost init" in entries[2]["error"]["error"]
    assert entries[3]["paths"] == {"source": str(paths[2])}
    assert f"[4/4] {launch}\n" in result.stderr


def test_with_output_the_report_goes_to_the_file_and_text_to_stdout(write, server, tmp_path):
    flags = ["--server", str(server.base_url), "--api-key", "key", "--checks", "off", "--format", "sarif"]
    result = fencepost("check", write("a.json", shift(0)), *flags, "-o", tmp_path / "out.sarif")
    assert (result.returncode, "a.json: unchecked" in result.stdout) == (3, True)
    assert json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"][0]["ruleId"] == "not_checked"


def test_init_takes_a_compilers_flags(write, server):
    header, source = write("inc/t.h", "typedef T real;"), write("k.cl", "#include <t.h>\nkernel void k(real a) {}")
    flags = ["--server", str(server.base_url), "--api-key", "key"]
    assert fencepost("init", source, "-DT=float2", "-I", header.parent, *flags).returncode == 0
    assert json.loads(source.with_suffix(".json").read_text())["args"] == [{"name": "a", "value": [1, 1]}]


def test_a_server_that_refuses_or_is_absent_is_named(write, server):
    path = write("a.json", shift())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, said in [
            (server.base_url, "needs a valid key"),
            (f"127.0.0.1:{closed.getsockname()[1]}", "cannot reach http://127.0.0.1"),
            ("http://", "--server is not a URL"),
        ]:
            result = fencepost("check", path, "--server", str(address))
            assert (result.returncode, said in result.stdout + result.stderr) == (2, True), result


def test_a_device_that_is_not_there_is_named_and_never_replaced(write):
    result = fencepost("check", write("a.json", shift()), "--device", "no such device")
    assert result.returncode == 2
    assert "no usable device matches 'no such device'" in result.stdout


def test_on_a_terminal_progress_is_one_line_that_is_taken_back(monkeypatch):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        progress = Progress(2, report_streams=True)
        progress.show(1, "a\x07.json")
        progress.clear()
        terminal.write("$")
        terminal.flush()
        assert b"".join(iter(lambda: screen.read(1), b"$")) == b"\r\x1b[K[1/2] a\\x07.json\r\x1b[K"
