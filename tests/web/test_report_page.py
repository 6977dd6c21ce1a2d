"""The page of `--format html`, opened as a file; and the same findings in the workbench."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.capture.running import PROGRAMS
from tests.cli.check.samples import NESTED, SHIFT, shift, sweep
from tests.server import fencepost

HOSTILE = "</script><!--<script></pre></title><img src=x onerror=\"document.title='run'\">$report"


@pytest.fixture
def show(visitor, tmp_path):
    """Runs a command, and opens its page. Any console error fails the test, as does any request but for that file."""

    def show(name, *arguments):
        page = tmp_path / "report.html"
        result = fencepost(name, "--format", "html", "--output", page, *arguments)
        visitor.origin = tmp_path.as_uri()
        visitor.page.goto(page.as_uri())
        expect(visitor.page.locator("details.run").first).to_be_visible()
        assert [url for url in visitor.urls if not url.startswith("data:")] == [page.as_uri()]
        return result

    return show


def run_named(visitor, name):
    return visitor.page.locator("details.run").filter(has=visitor.page.locator("> summary", has_text=name))


def test_the_page_of_check_has_each_runs_source_findings_and_maps(visitor, show, client, tmp_path):
    (tmp_path / "k.cl").write_text(f'#line 50 "gone.cl"\n{NESTED}// {HOSTILE}\n')
    requests = {
        "nested": shift(source_file="k.cl", checks="full", cases=[{"name": HOSTILE}]),
        "good": shift(0),
        "broken": shift(source=f"\n#error {HOSTILE}"),
        "searched": sweep(checks="full"),
    }
    for name, request in requests.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(request))
    paths = [tmp_path / f"{name}.json" for name in requests]
    assert show("check", *paths, "--server", str(client.base_url)).returncode == 2

    expect(visitor.page.get_by_role("heading", level=1)).to_have_text("4 runs: 1 clean, 2 with faults, 1 could not run")
    nested = run_named(visitor, "nested.json")
    expect(nested.locator("> summary")).to_contain_text(HOSTILE)
    expect(nested.locator(".cm-content")).to_contain_text(HOSTILE)
    expect(nested.locator(".cm-lintRange-error")).to_have_text("p")
    expect(nested.get_by_role("figure", name="x", exact=True)).to_contain_text("overrun")
    nested.get_by_role("button", name="gone.cl, line 56:13").click()
    visitor.page.keyboard.type("typed")
    expect(nested.locator(".cm-activeLine")).to_have_text("y[i] += after(x, i + n);")
    expect(run_named(visitor, "broken.json").locator(".message")).to_contain_text("<img src=x")
    searched = run_named(visitor, "searched.json")
    expect(searched).to_contain_text("smallest at size = 5")
    expect(searched.get_by_role("figure", name="x", exact=True)).to_contain_text("5 elements")
    run_named(visitor, "good.json").locator("> summary").click()
    expect(run_named(visitor, "good.json").locator(".verdict")).to_contain_text("Clean")
    assert (visitor.page.title(), visitor.page.locator("img").count(), visitor.fits()) == ("fencepost check", 1, True)


@pytest.mark.parametrize(("checks", "name"), [("full", "x in launch 1 (shift)"), ("bounds", "x in shift")])
def test_the_page_of_run_has_the_source_the_hosts_line_and_a_map(visitor, show, tmp_path, checks, name):
    (kernel := tmp_path / "shift.cl").write_text(f"{SHIFT}// {HOSTILE}\n")
    assert show("run", "--checks", checks, "--", sys.executable, PROGRAMS / "known.py", kernel, "1").returncode == 1
    expect(visitor.page.locator(".cm-content")).to_contain_text(HOSTILE)
    expect(visitor.page.locator(".cm-lintRange-error")).to_have_text("x")
    expect(visitor.page.locator(".finding.error")).to_contain_text("enqueued by launch (")
    expect(visitor.map(name)).to_contain_text("4 →")


def test_an_index_too_large_for_a_double_is_drawn(bench):
    bench.open()
    bench.open_request(shift(source=NESTED.replace("p[j]", "p[j + (1L << 55)]"), checks="full"))
    bench.run("Faults")
    expect(bench.results).to_contain_text(f"Through at: 4 times, elements {2**55 - 1} to {2**55 + 2}")
    expect(bench.map("x")).to_contain_text("overrun")


def test_the_workbench_shows_calls_macros_and_values_at_their_own_lines(bench):
    bench.open()
    bench.open_request(shift(source=f"#line 50\n{NESTED}"))
    bench.run("Faults")
    finding = bench.results.locator(".finding.error")
    for said in ("With j = -1", "In the macro AT", "Through after → at: 1 time, element 4, first at work-item 3"):
        expect(finding).to_contain_text(said)
    expect(bench.page.locator(".cm-lintRange-error")).to_have_text("p")
    finding.get_by_role("button", name="line 55:12").click()
    expect(bench.page.locator(".cm-activeLine")).to_have_text("y[i] = at(x, i - 1);")
