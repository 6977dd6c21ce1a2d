from playwright.sync_api import expect

# The verdict of the faulty one, what it says, and a line of the fix, as docs/examples.md has them.
EXAMPLES = {
    "swizzle-overread": ("Faults", "768 reads past the end of weights", "filter < filters ? weights[id] : 0.0f"),
    "depthwise-window": ("Faults", "1 read past the end of src", "float tail = pixels[4];"),
    "tensor-overwrite": ("Faults", "6 writes to x (6 floats), whose role is input", "y[i] = pow(x[i], exponent);"),
    "post-op-widening": ("Refused", "would widen dst [2,17,1] along axis 2", "[2, 17, 1]"),
    "gather-index": ("Faults", "as low as element -3 and as high as 17", "row >= 0 && row < rows"),
}


def test_one_click_runs_each_fault_and_another_its_fix_even_on_a_phone(bench, client):
    page = bench.page
    page.set_viewport_size({"width": 400, "height": 800})
    bench.expect_failed_loads(422)
    bench.open()
    (device,) = (each for each in client.get("/v1/devices").json() if each["default"])
    expect(page.locator(".device")).to_contain_text(device["name"])
    assert page.locator(".example h3 code").all_inner_texts() == list(EXAMPLES)
    assert bench.fits()
    for name, (verdict, message, mended) in EXAMPLES.items():
        page.get_by_role("listitem", name=name).get_by_role("button", name="Run faulty").click()
        bench.expect_verdict(verdict)
        expect(bench.verdict).to_be_in_viewport()
        assert message in bench.results.inner_text()
        assert bench.fits()
        bench.button("Run the fix").click()
        bench.expect_verdict("Clean")
        assert mended in page.locator(".diff ins").first.inner_text()
        assert mended not in "".join(page.locator(".diff del").all_inner_texts())
        page.go_back()


def test_a_request_runs_from_the_api_docs(bench):
    bench.page.goto(f"{bench.origin}/docs")
    route = bench.page.locator(".opblock").filter(has=bench.page.locator("[data-path='/v1/kernels/run']"))
    route.locator(".opblock-summary-control").click()
    route.locator("button.execute").click()
    expect(route.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    expect(route.locator(".live-responses-table")).to_contain_text('"kind": "out_of_bounds_')
