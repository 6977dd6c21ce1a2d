import json
import os
import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from tests.server import PATIENCE_S, fencepost, serving
from tests.web.workbench import npy

AWKWARD = """/* it's "$(touch ran)" `touch ran` \\n ''' \"\"\" é 🙂 @x;type=y
JSON
touch ran */"""
SOURCE = f"{AWKWARD}\nkernel void k(global const long *x, global long *y, long n) {{ y[0] = x[0] + n; }}"
# More than a double holds.
LARGE = 2**53 + 1
KEY = "s3cret-key"


def run_copied(bench, folder, **variables):
    """The replies that curl and Python print."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | variables
    for form, interpreter in {"curl": "sh", "Python": sys.executable}.items():
        (folder / "copied").write_text(text := bench.copy(form), "utf-8")
        assert KEY not in text
        command = [interpreter, "copied"]
        yield json.loads(subprocess.check_output(command, cwd=folder, env=environment, timeout=PATIENCE_S))


def test_what_is_copied_runs_and_what_is_downloaded_can_be_checked(bench, tmp_path):
    page = bench.page
    args = [
        {"name": "x", "role": "input", "dtype": "int64", "data": [2]},
        {"name": "y", "role": "output", "dtype": "int64", "shape": [1]},
        {"name": "n", "value": LARGE},
    ]
    bench.open()
    bench.drop({"k.json": json.dumps({"source": SOURCE, "global_size": [1], "local_size": None, "args": args})})
    assert [reply["outputs"]["y"]["data"] for reply in run_copied(bench, tmp_path)] == [[LARGE + 2]] * 2

    bench.drop({"it's; $(x).npy": npy(np.array([4]))}, bench.group("x"))
    expect(bench.group("x")).to_contain_text("it_s____x_.npy")
    bench.button("Export…").click()
    bench.button("JSON").click()
    for name in ("it_s____x_.npy", "Download request.json"):
        with page.expect_download() as download:
            page.get_by_role("dialog").get_by_role("button", name=name).click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
    bench.button("Close").click()
    assert [reply["outputs"]["y"]["data"] for reply in run_copied(bench, tmp_path)] == [[LARGE + 4]] * 2
    assert not (tmp_path / "ran").exists()
    assert json.loads((tmp_path / "request.json").read_text("utf-8"))["source"] == SOURCE
    checked = fencepost("check", tmp_path / "request.json", "--server", bench.origin, "--format", "json")
    assert json.loads(checked.stdout)["outputs"]["y"]["data"] == [LARGE + 4]


def test_a_server_with_keys_asks_for_one_and_it_is_never_written_out(visitor, tmp_path):
    page = visitor.page
    visitor.expect_failed_loads(401)
    with serving("--device", "none", FENCEPOST_API_KEYS=KEY) as server:
        visitor.origin = str(server.client.base_url)
        page.goto(visitor.origin)
        for key, prompt in {"wrong": "This server needs a key.", KEY: "The server refused that key."}.items():
            expect(page.get_by_role("dialog")).to_contain_text(prompt)
            expect(page.locator("#key")).not_to_contain_text("✓")
            visitor.field("Key").fill(key)
            page.keyboard.press("Enter")
        expect(page.locator(".device")).to_contain_text("no OpenCL device")
        expect(page.locator("#key")).to_have_text("API key ✓")
        page.reload()
        visitor.open("op")
        expect(page.locator(".plan")).to_contain_text("✓ valid")
        # Only a caller who was let in hears that there is no device.
        assert [reply["code"] for reply in run_copied(visitor, tmp_path, FENCEPOST_API_KEY=KEY)] == ["no_device"] * 2
        assert KEY not in "".join(
            [*visitor.urls, page.url, page.content(), page.evaluate("JSON.stringify(localStorage)")]
        )
