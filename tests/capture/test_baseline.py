"""A baseline under `fencepost run`, and a finding's calls and `#line` there."""

import json

import pytest

from tests.capture.running import FENCEPOST, fields
from tests.cli.sarif import place, valid_run

SOURCE = """#line 40 "templates/shift.in"
int at(global const int *p, int j) { return p[j]; }
kernel void shift(global const int *x, global int *y, int step) {
    int i = get_global_id(0);
    if (step > 0) y[i] = at(x, i + step);
    if (step < 0) y[i] = at(x, i - 1);
}
"""
MACRO = """#define SHIFT(i) \\
    if (step > 0) y[i] = x[i + 1]; \\
    if (step < 0) y[i] = x[i - 1];
kernel void shift(global const int *x, global int *y, int step) { SHIFT(get_global_id(0)) }
"""
BASELINE = ["--baseline", "known.json"]


@pytest.fixture(scope="module")
def adopted(host):
    (host.folder / "shift.cl").write_text(SOURCE)
    run = host.python("known.py", "shift.cl", "1", flags=[*BASELINE, "--update-baseline"])
    (host.folder / "shift.cl").write_text("// moved\n\n" + SOURCE.replace("p[j]", "p[ j ]"))
    return run


def test_an_update_records_the_kernels_fault_and_the_hosts(host, adopted):
    assert (adopted.code, adopted.report["status"], adopted.report["baseline"]["added"]) == (0, "waived", 2)
    entries = json.loads((host.folder / "known.json").read_text())["entries"]
    assert {each["kind"] for each in entries} == {"out_of_bounds_read", "uninitialized_host_read"}
    finding = adopted.report["findings"][0]
    assert fields(finding, "file", "line", "physical") == ("templates/shift.in", 40, {"file": "shift.cl", "line": 2})


def test_known_faults_open_no_alert_after_the_source_has_moved(host, adopted):
    run = host.python("known.py", "shift.cl", "2", flags=[*BASELINE, "--fail-on", "warning"], form="sarif")
    log = valid_run(run.document)
    assert (run.code, log["results"], "fencepost: waived: 2 ignored" in run.stderr) == (0, [], True)
    assert place(log["properties"]["ignored"][0]["locations"][0])[:2] == ("shift.cl", 4)


def test_a_later_launch_that_reaches_a_known_site_by_a_new_call_fails(host, adopted):
    run = host.python("known.py", "shift.cl", "1", "-1", flags=BASELINE, form="sarif")
    (result,) = valid_run(run.document)["results"]
    calls = [flow["threadFlows"][0]["locations"][0]["location"] for flow in result["codeFlows"]]
    assert (run.code, [place(each)[:2] for each in calls]) == (1, [("shift.cl", 7), ("shift.cl", 8)])
    assert "templates/shift.in:44:26: note: through this call of at" in run.stderr


def test_a_later_launch_that_faults_on_another_line_of_a_known_macro_fails(host):
    (host.folder / "macro.cl").write_text(MACRO)
    flags = ["--baseline", "macro.json", "--checks", "bounds"]
    assert host.python("known.py", "macro.cl", "1", flags=[*flags, "--update-baseline"]).code == 0
    run = host.python("known.py", "macro.cl", "1", "-1", flags=flags)
    assert (run.code, "but not through line 3 of the macro SHIFT" in run.stderr) == (1, True), run.stderr


def test_a_run_with_no_launch_is_never_excused_and_removes_nothing(host, adopted):
    before = (host.folder / "known.json").read_bytes()
    run = host.python("known.py", "shift.cl", flags=[*BASELINE, "--update-baseline"])
    assert (run.code, (host.folder / "known.json").read_bytes()) == (3, before)


def test_a_damaged_baseline_stops_the_program_from_starting(host):
    (host.folder / "damaged.json").write_text("{")
    run = host.plain(FENCEPOST, "run", "--baseline", "damaged.json", "--update-baseline", "--", "echo", "started")
    assert (run.code, run.stdout, (host.folder / "damaged.json").read_text()) == (2, "", "{")
    assert "damaged.json:1:2: not valid JSON" in run.stderr
