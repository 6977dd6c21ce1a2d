import json

import numpy as np
from playwright.sync_api import expect

from tests.web.workbench import npy

SCALE = "kernel void scale(global const int *x, global int *y, int by) { int i = get_global_id(0); y[i] = by * x[i]; }"
MARKUP = "<img src=x onerror=alert(1)><b id=injected>"


def tab_to(page, target):
    for _ in range(80):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError("Tab never reached it")


def test_a_kernel_is_repaired_with_the_keyboard_alone(bench):
    page, keys = bench.page, bench.page.keyboard
    bench.open()
    tab_to(page, page.get_by_role("link", name="Kernel", exact=True))
    keys.press("Enter")
    expect(page.locator(".tok-keyword").first).to_have_text("kernel")
    keys.press("Control+Enter")
    bench.expect_verdict("Faults")
    expect(page.locator(".cm-line:has(.cm-lintRange-error)")).to_have_text("y[i] = x[i + 1];")

    finding = page.get_by_role("button", name="line 4:12")
    tab_to(page, finding)
    keys.press("Tab")
    keys.press("End")
    expect(bench.map("x").locator("output")).to_have_text("element 16: past the end, in the span of a bad read")
    keys.press("Shift+Tab")
    keys.press("Enter")
    expect(bench.editor).to_be_focused()
    keys.press("Shift+End")
    keys.type("x[(i + 1) % 16];")
    for place in (page.locator(".verdict.stale"), bench.spoken):
        expect(place).to_contain_text("Out of date The request was edited since this run (Faults)")
    bench.expect_failed_loads(422)  # A slow machine may check the line half typed.
    keys.press("Control+Enter")
    bench.expect_verdict("Clean")
    assert bench.values("y") == [*range(1, 16), 0]
    expect(page.locator(".cm-lintRange-error")).to_have_count(0)


def test_the_arguments_follow_the_signature_and_errors_stand_where_they_belong(bench):
    page = bench.page
    bench.expect_failed_loads(422)
    bench.open("kernel")
    bench.field("shape", "x").fill("4, q")
    bench.write("kernel void k(global const float *x) {\n  nowhere = 1;\n}")
    expect(page.locator(".cm-lintRange-error")).to_have_text("nowhere")
    bench.button("Go to line 2:3").click()
    expect(page.locator(".cm-activeLine")).to_contain_text("nowhere")

    bench.write("kernel void k(global const float *x, global uchar4 *out, local int *tile, int2 size) {}")
    expect(page.locator(".group-name code")).to_have_text(["x", "out", "tile", "size"])
    expect(bench.field("dtype", "out")).to_have_value("uint8")
    expect(bench.field("shape", "out")).to_have_value("16, 4")
    expect(bench.field("local_bytes", "tile")).to_have_value("64")
    bench.run("Refused")
    shape = bench.field("shape", "x")
    expect(shape).to_have_value("4, q")
    expect(shape).to_have_attribute("aria-invalid", "true")
    assert "shape[1]: should be a valid integer, not 'q'" in bench.group("x").locator(".problem").inner_text()
    bench.button("Go to the field").click()
    expect(shape).to_be_focused()
    shape.fill("4")
    expect(page.locator(".problem")).to_have_count(0)
    bench.field("value", "size").fill("")
    bench.run("Refused")
    expect(bench.group("size").locator(".problem")).to_contain_text("size needs a value")


def test_dropped_files_are_run_and_survive_a_reload_and_an_example(bench):
    page = bench.page
    bench.open()
    bench.drop({"scale.cl": SCALE})
    expect(bench.field("value", "by")).to_have_value("64")

    args = [
        {"name": "x", "role": "input", "file": "data/my x.npy"},
        {"name": "y", "role": "output", "dtype": "int32", "shape": [3]},
        {"name": "by", "value": 2},
    ]
    request = json.dumps({"source_file": "scale.cl", "global_size": [3], "args": args})
    bench.drop({"scale.json": request, "scale.cl": SCALE, "my x.npy": npy(np.array([1, 2, 3], np.int32))})
    expect(bench.field("value", "by")).to_have_value("2")
    bench.run("Clean")
    assert bench.values("y") == [2, 4, 6]

    bench.drop({"other.npy": npy(np.array([5, 6, 7], np.int32))}, bench.group("x"))
    expect(bench.group("x")).to_contain_text("other.npy")
    for name, complaint in {"a.json": "not valid JSON", "a.npy": "not a .npy file", "a.png": "is not a .cl"}.items():
        bench.drop({name: "{"}, bench.editor)
        expect(bench.notice).to_contain_text(complaint)
    bench.field("value", "by").fill("10")
    bench.open()
    page.get_by_role("listitem", name="gather-index").get_by_role("button", name="Run faulty").click()
    bench.expect_verdict("Faults")
    page.reload()
    expect(bench.editor).to_contain_text("kernel void gather")
    bench.button("Back to my work").click()
    expect(bench.editor).to_have_text(SCALE)
    bench.run("Clean")
    assert bench.values("y") == [50, 60, 70]


def test_markup_in_comments_names_and_messages_stays_text(bench):
    page = bench.page
    bench.expect_failed_loads(422)
    source = f'kernel void k(global int *x) {{ x[1] = 1; printf("{MARKUP}"); }} // {MARKUP}'
    launch = {"source": source, "global_size": [1]}
    args = [{"name": "x", "role": "output", "dtype": "int32", "shape": [1], "tensor": MARKUP}]
    node = {"name": MARKUP, "op": "kernel", "args": args, **launch}
    bench.open()
    bench.drop({"g.json": json.dumps({"nodes": [node], "outputs": [MARKUP], "checks": "full"})})
    bench.run("Faults")
    for place in (".cm-content", ".tabs", ".nodes th code", ".source-line", ".map code", ".output code", "pre"):
        assert MARKUP in page.locator(place).first.inner_text(), place
    assert page.locator("#injected, main img[src]").count() == 0

    bench.drop({"k.json": json.dumps({**launch, "source": f"#error {MARKUP}", "args": [{"name": MARKUP, "value": 1}]})})
    expect(page.locator(".complaint")).to_contain_text(MARKUP)
    expect(page.locator(".group-name code")).to_have_text(MARKUP)
    page.locator(".cm-lint-marker-error").hover()
    expect(page.locator(".cm-tooltip-lint")).to_contain_text(MARKUP)
    assert page.locator("#injected, main img[src]").count() == 0


def test_the_launchs_sizes_are_set_kept_and_shown_with_findings_that_have_no_buffer(bench):
    page = bench.page
    bench.expect_failed_loads(422)
    source = """kernel void k(global int *y, int n) {
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = get_local_size(0) / n;
    }"""
    args = [{"name": "y", "role": "output", "dtype": "int32", "shape": [6]}, {"name": "n", "value": 0}]
    bench.open()
    bench.open_request({"source": source, "global_size": [6], "sub_group_size": 5, "args": args})
    size = bench.field("sub_group_size")
    expect(size).to_have_value("5")
    size.fill("7")
    page.reload()
    assert bench.exported()["sub_group_size"] == 7
    bench.run("Refused")
    expect(size).to_have_attribute("aria-invalid", "true")

    size.fill("")
    bench.run("Faults")
    kinds = bench.results.locator(".finding-head code").all_inner_texts()
    assert sorted(kinds) == ["launch_dependent", "undefined_operation: division_by_zero"]
    expect(page.locator(".cm-line:has(.cm-lintRange-error)")).to_contain_text("/ n")
    expect(page.locator(".cm-line:has(.cm-lintRange-warning)")).to_contain_text("kernel void k")
    bench.field("value", "n").fill("1")
    bench.run("Clean")
    expect(bench.verdict).to_contain_text(f"local_size{bench.values('y')[0]:.0f}")


def test_one_image_can_be_given_twice_and_is_then_at_fault(bench):
    source = """kernel void k(read_only image2d_t a, write_only image2d_t b) {
        int2 p = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(b, p, read_imagef(a, p));
    }"""
    bench.open()
    bench.drop({"k.cl": source})
    bench.field("role", "b").select_option("same as")
    bench.field("same_as", "b").fill("a")
    bench.field("role", "b").select_option("output")
    bench.run("Faults")
    expect(bench.results).to_contain_text("aliasing_violation")


def test_waiting_and_a_lost_server_are_told(bench):
    bench.expect_failed_loads("ERR_FAILED")
    bench.open("kernel")
    expect(bench.results).to_contain_text("Nothing has run yet")
    bench.page.route("**/v1/kernels/run", lambda route: route.abort())
    bench.run("No answer")
    bench.page.route("**/v1/kernels/run", lambda route: None)
    bench.button("Run").click()
    expect(bench.results).to_contain_text("Running…")
    bench.button("Stop waiting").click()
    expect(bench.results).to_contain_text("Stopped waiting")


def test_an_uninitialised_read_leads_to_where_its_value_is_used(bench):
    bench.open("kernel")
    bench.write("kernel void k(global float *y) {\n  float u, v = u;\n  y[get_global_id(0)] = v;\n}")
    expect(bench.page.locator(".group-name code")).to_have_text(["y"])
    bench.run("Faults")
    bench.page.get_by_role("button", name="line 3:3").click()
    expect(bench.page.locator(".cm-activeLine")).to_contain_text("y[get_global_id(0)] = v;")
