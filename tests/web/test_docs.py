"""/docs in Chromium, as a newcomer uses it."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.server import serving
from tests.web.workbench import npy


@pytest.fixture
def docs(bench):
    bench.page.goto(f"{bench.origin}/docs")
    return bench.page


def opened(page, operation_id):
    route = page.locator(f".opblock[id$='-{operation_id}']")
    route.locator(".opblock-summary-control").dispatch_event("click")
    return route


def execute(route):
    """Gives the status, and what was shown of the reply."""
    route.locator("button.execute").click()
    row = route.locator(".live-responses-table tbody tr")
    # Not `expect`, which reads the whole page at each try.
    route.locator(".live-responses-table, .validation-errors, .invalid").first.wait_for()
    assert row.count(), route.inner_text()
    return row.locator(".response-col_status").inner_text().strip(), row.locator("pre").first.inner_text()


def test_execute_gives_the_documented_success_on_every_route_of_a_fresh_server(visitor, tmp_path):
    with serving(FENCEPOST_MODELS=tmp_path / "models") as server:
        page, visitor.origin = visitor.page, str(server.client.base_url)
        paths = server.client.get("/openapi.json").json()["paths"]
        page.goto(f"{visitor.origin}/docs")
        operations = [each for methods in paths.values() for each in methods.values()]
        expect(page.locator(".opblock")).to_have_count(len(operations))
        for operation in operations:
            route = opened(page, name := operation["operationId"])
            status, text = execute(route)
            assert status == "200", (name, text)
            example = next(iter(operation["responses"]["200"]["content"].values()))["example"]
            if isinstance(example, dict):
                assert gist(example) == gist(reply := json.loads(text)), name
                assert example.keys() <= reply.keys(), name
            route.locator(".opblock-summary-control").dispatch_event("click")
        assert server.client.get("/v1/models").json() == []
    assert not (tmp_path / "models").exists()


def gist(reply):
    """What does not depend on the device."""
    diagnostics = reply.get("diagnostics", reply)
    outputs = reply.get("outputs", {})
    values = [each.get("data") for each in (outputs.values() if isinstance(outputs, dict) else outputs)]
    kinds = [each["kind"] for each in diagnostics.get("findings", [])[:1]]
    return (
        diagnostics.get("status"),
        reply.get("valid"),
        kinds,
        [each and np.round(each, 3).tolist() for each in values],
    )


def test_it_opens_on_where_to_start_and_its_links_lead_there(docs, bench):
    info = docs.locator(".info")
    expect(info.get_by_role("heading", name="Where to start")).to_be_in_viewport()
    assert docs.locator(".opblock-summary-path").first.get_attribute("data-path") == "/v1/kernels/run"
    links = info.locator("a[href^='#/']").all()
    assert len(links) >= 3
    for link in links:
        link.click()
        route = docs.locator(f".opblock.is-open[id$='-{link.get_attribute('href').rpartition('/')[2]}']")
        expect(route.locator(".opblock-summary")).to_be_in_viewport()
    assert info.get_by_role("link", name="the workbench").evaluate("link => link.href") == f"{bench.origin}/"


def test_a_schema_names_its_types_and_a_refusal_is_documented(docs, bench):
    route = opened(docs, "run_gemm")
    route.locator("textarea").fill('{"a": {"data": [[1, 2]]}, "b": {"data": [[1, 2]]}}')
    bench.expect_failed_loads("422")
    assert execute(route)[0] == "422"
    route.locator(".opblock-section-request-body").get_by_role("tab", name="Schema").click()
    text = route.locator(".opblock-section-request-body .model-container").inner_text()
    assert "[Activation | Add | Mul | Prelu]" in text
    assert re.search(r"\[\.\.\., M, K\].*\s+Row-major", text)
    assert "object | object" not in text


def test_a_tensor_is_sent_as_a_file_of_the_form(docs):
    route = opened(docs, "run_sum")
    route.get_by_label("Request content type").select_option("multipart/form-data")
    assert json.loads(execute(route)[1])["outputs"]["dst"]["data"] == [5, 7, 9]
    route.get_by_role("button", name="Clear").click()
    route.locator("[data-property-name=request] input[type=text]").fill('{"x": {"file": "x"}}')
    file = {"name": "any.npy", "mimeType": "application/octet-stream", "buffer": npy(np.float32([20, 22]))}
    route.locator("[data-property-name=x] input[type=file]").set_input_files(file)
    # Swagger UI takes up what was typed after a pause, and shows nothing when it has.
    docs.wait_for_timeout(1000)
    assert json.loads(execute(route)[1])["outputs"]["dst"]["data"] == [42]


def test_the_examples_file_is_never_uploaded_under_another_name(docs, bench, client):
    route = opened(docs, "put_model")
    route.locator("[data-param-name=name] input").fill("forgotten")
    docs.wait_for_timeout(1000)
    bench.expect_failed_loads("422")
    assert execute(route)[0] == "422"
    assert client.get("/v1/models/forgotten").status_code == 404
