"""The workbench opens what `fencepost run --save` writes."""

import base64
import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.capture.running import Host


@pytest.fixture(scope="module")
def run(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return Host(service.devices.pick(None).info, folder).python("saved.py", flags=["--save", folder]), folder


@pytest.mark.parametrize("scenario", ["unwritten", "values", "image"])
def test_a_saved_launch_has_the_same_finding(bench, run, scenario):
    done, folder = run
    finding = done.finding(scenario)
    request = json.loads((folder / finding["saved"]).read_text())
    bench.open()
    bench.open_request(request)
    assert bench.exported()["args"] == request["args"]
    bench.run("Faults")
    expect(bench.results).to_contain_text(finding["kind"])


def test_a_report_opens_with_its_launches_and_keeps_them(bench, run):
    page, (done, folder) = bench.page, run
    paths = {scenario: folder / done.finding(scenario)["saved"] for scenario in ("unwritten", "values", "image")}
    early, given, late = paths.values()
    bench.open()
    bench.drop_and_wait({early.name: early.read_text()})
    bench.drop({"report.json": done.document, given.name: given.read_text()})
    bench.expect_verdict("Faults")
    page.reload()
    entries = bench.results.locator(".finding")
    expect(entries.locator(".message")).to_have_text([each["message"] for each in done.report["findings"]])
    expect(bench.button("Open this launch")).to_have_count(2)
    entry = entries.filter(has_text=": values(")
    expect(entry).to_contain_text(f"huge = {2**64 - 1}")
    expect(entry).to_contain_text("from values (")
    entry.get_by_role("button", name="Open this launch").click()
    expect(bench.field("kernel")).to_have_value("values")
    bench.expect_verdict("Faults")
    expect(bench.results).to_contain_text(done.finding("values")["message"])

    page.go_back()
    with page.expect_file_chooser() as chooser:
        bench.button(f"Choose {late.name}…").click()
    chooser.value.set_files(late)
    expect(bench.field("kernel")).to_have_value("look")
    bench.expect_verdict("Faults")

    page.go_back()
    bench.drop_folder(folder)
    expect(bench.button("Open this launch")).to_have_count(len(done.report["findings"]))
    bench.drop({"cut.json": json.dumps(done.report | {"findings": None})})
    expect(bench.notice).to_contain_text("cut.json is not a whole report")


def test_a_launch_too_large_for_local_storage_survives_a_reload(bench):
    values = np.arange(2**21, dtype=np.float32)
    y = {"name": "y", "role": "inout", "dtype": "float32", "shape": [values.size]}
    request = {"source": "kernel void k(global float *y) {}", "global_size": [1]}
    content = json.dumps(request | {"args": [y | {"base64": base64.b64encode(values).decode()}]}).encode()
    bench.open("kernel")
    with bench.page.expect_file_chooser() as chooser:
        bench.button("Open…").click()
    chooser.value.set_files({"name": "0001-k.json", "mimeType": "", "buffer": content})
    expect(bench.group("y")).to_contain_text("y.saved.npy")
    bench.page.reload()
    bench.run("Clean")
    expect(bench.results).to_contain_text(f"max {values.size - 1}")
