"""What the page says of a run is in sight, and says no more than the server did."""

import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize("width", [390, 1280])
def test_the_verdict_stays_in_sight_and_clear_of_the_toolbar(bench, width):
    page, toolbar = bench.page, bench.page.locator(".toolbar")
    page.set_viewport_size({"width": width, "height": 500})
    bench.open("op")
    page.get_by_text("Run options").click()
    bench.field("timeout_s").press("Enter")
    bench.expect_verdict("Clean")
    expect(bench.verdict).to_be_in_viewport()
    bar = toolbar.bounding_box()
    assert bench.verdict.bounding_box()["y"] >= bar["y"] + bar["height"]
    assert bench.fits()
    for end in ("0", "document.body.scrollHeight"):
        page.evaluate(f"scrollTo(0, {end})")
        expect(toolbar.get_by_role("button", name="✓ Clean")).to_be_in_viewport(ratio=1)
    bench.field("timeout_s").fill("9")
    toolbar.get_by_role("button", name="Out of date").click()
    expect(bench.verdict).to_be_in_viewport()


def test_stop_waiting_works_while_the_signature_is_awaited(bench):
    with bench.holding("**/v1/kernels/signature") as sent:
        bench.open("kernel")
        sent()
        bench.button("Run").click()
        bench.button("Stop waiting").click()
        expect(bench.results).to_contain_text("Stopped waiting")
    expect(bench.group("x")).to_contain_text("float *")
    assert not [url for url in bench.urls if url.endswith("/v1/kernels/run")]


def test_with_no_server_a_request_is_neither_valid_nor_invalid(bench):
    plan = bench.page.locator(".plan")
    bench.expect_failed_loads("ERR_FAILED")
    bench.page.route("**/validate", lambda route: route.abort())
    for view in ("op", "graph"):
        bench.open(view)
        expect(bench.page.get_by_role("heading", level=1)).to_have_text(view.title())
        expect(plan).to_have_text("! not checked")
    bench.page.unroute("**/validate")
    bench.exported()
    expect(plan).to_contain_text("✓ valid")
