from playwright.sync_api import expect

SOURCE = """kernel void shift(global const float *x, global float *y) {
    int i = get_global_id(0);
    y[i] = x[i / STEP * STEP + STEP - 1];
}"""


def set_up(bench, vary):
    # The source does not compile until it has its option.
    bench.expect_failed_loads("422")
    bench.open("kernel")
    bench.write(SOURCE)
    bench.page.get_by_text("Search sizes").click()
    bench.field("vary").fill(vary)
    bench.field("let").fill("items = max(n, 1)")
    bench.field("where").fill("n > 4; step < 9")
    bench.field("options").fill("-DSTEP={2 * step}")
    bench.field("global_size").fill("min(items, 9999)")
    bench.field("local_size").fill("1")
    for name in "xy":
        bench.field("shape", name).fill("n")


def test_a_typed_search_gives_its_rule_and_a_click_opens_the_failing_launch(bench):
    set_up(bench, "n = 1..20; step = 2")

    bench.button("Search").click()

    bench.expect_verdict("Faults")
    expect(bench.results.locator(".point").first).to_contain_text("Smallest: n = 5, step = 2Fails where n % 4 != 0")
    expect(bench.verdict).to_contain_text("16 of 16 points")
    search = bench.exported()
    assert (search["vary"], search["global_size"]) == ({"n": {"min": 1, "max": 20}, "step": [2]}, ["min(items, 9999)"])

    bench.button("Open this launch").first.click()

    expect(bench.map("x")).to_be_visible()
    expect(bench.results).to_contain_text("1 read past the end of x (5 floats): element 7")
    assert [bench.field(name).input_value() for name in ("global_size", "options")] == ["5", "-DSTEP=4"]

    bench.button("Undo").click()

    expect(bench.button("Open this launch").first).to_be_visible()
    expect(bench.field("vary")).to_have_value("n = 1..20; step = 2")


def test_a_search_shows_its_progress_and_keeps_its_failures_when_stopped(bench):
    set_up(bench, "n = 1..9999; step = 2")
    bench.field("max_launches").fill("100000")

    bench.button("Search").click()
    expect(bench.results).to_contain_text("Failures so far")
    expect(bench.results).to_contain_text("of 9,995 points")
    bench.button("Stop").click()

    bench.expect_verdict("Stopped")
    expect(bench.results.locator(".point").first).to_contain_text("n = 5, step = 2")


def test_a_bad_expression_is_shown_at_its_field(bench):
    set_up(bench, "n = 1..20; step = 2")
    bench.field("shape", "y").fill("m + 1")

    bench.button("Search").click()

    bench.expect_verdict("Refused")
    expect(bench.group("y").locator(".problem")).to_contain_text("'m + 1' has the unknown name 'm'")
