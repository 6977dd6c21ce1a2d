import json

from playwright.sync_api import expect


def test_a_post_op_that_widens_is_refused_as_it_is_typed(bench):
    page = bench.page
    bench.open("op")
    bench.expect_failed_loads(422)
    bench.field("data", "b").fill("[[5], [7")
    expect(bench.group("b").locator(".problem")).to_have_text("data ends before its last bracket is closed")
    bench.field("data", "b").fill("[[5], [7]]")
    step = bench.group("post_ops[0]")
    expect(step.locator(".problem")).to_contain_text("would widen dst [2,1] along axis 1")
    expect(page.locator(".axes tr").last.locator("td")).to_have_text(["·repeats", "2✕ widens"])

    bench.field("data", "post_ops[0]").fill("[-20]")
    expect(page.locator(".plan")).to_contain_text("✓ valid")
    expect(page.locator(".problem, .widens")).to_have_count(0)

    bench.button("Move up post_ops[1]").click()
    page.reload()
    bench.run("Clean")
    assert bench.values("dst") == [-1, 23]  # With relu last, it would be [0, 23].
    bench.button("Heat map").click()
    page.get_by_role("application", name="Heat map of dst").press("ArrowDown")
    expect(page.locator(".heat-scale output")).to_have_text("[1, 0] = 23")

    bench.button("Reset").click()
    expect(bench.spoken).to_be_empty()
    expect(bench.field("data", "b")).not_to_have_value("[[5], [7]]")
    bench.button("Back to my work").click()
    expect(bench.field("data", "b")).to_have_value("[[5], [7]]")


def test_every_op_has_a_control_for_each_field_of_its_schema(bench, client):
    page, document = bench.page, client.get("/openapi.json").json()
    bench.open("op")
    for op in client.get("/v1/ops").json():
        reference = document["paths"][op["path"]]["post"]["requestBody"]["content"]["application/json"]["schema"]
        schema = document["components"]["schemas"][reference["$ref"].rpartition("/")[2]]
        page.get_by_label("Op", exact=True).select_option(op["name"])
        expect(page.locator(".plan")).to_contain_text("✓ valid")
        labels = page.locator(".form :is(.field span, code, .adder)").all_text_contents()
        assert set(schema["properties"]) - {"op"} <= {label.removeprefix("+ ") for label in labels}, op["name"]


def test_a_graphs_error_is_marked_in_its_text_and_its_kernel_is_edited_as_c(bench, client):
    page = bench.page
    (example,) = (each for each in client.get("/v1/examples").json() if each["path"] == "/v1/graphs/run")
    bench.open("graph")
    bench.write('{"nodes": [\n}')
    expect(page.locator(".live")).to_contain_text("malformed_request")
    bench.write(json.dumps(example["faulty"], indent=1).replace('"b": "weights"', '"b": "wieghts"'))
    expect(page.locator(".live")).to_contain_text("wieghts")
    page.locator(".live").get_by_role("button").first.click()
    expect(page.locator(".cm-activeLine")).to_contain_text('"b": "wieghts"')

    bench.write(json.dumps(example["faulty"]))
    bench.run("Faults")
    expect(page.get_by_role("row", name="square").last).to_contain_text("write_to_input")
    expect(page.get_by_role("row", name="square").last).to_contain_text("ms")
    expect(page.locator(".cm-activeLine")).to_contain_text("x[i] = pow")
    bench.exported()
    expect(page.locator(".cm-line:has(.cm-lintRange-error)")).to_contain_text("x[i] = pow")
    expect(page.get_by_role("row", name="square").last).to_contain_text("write_to_input")
    bench.write(example["fixed"]["nodes"][1]["source"])
    bench.run("Clean")
    assert bench.values("squared") == [1, 4, 0, 9, 16, 4]
