"""What the server serves changes only when that was asked for, and the page says what became of it."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.api.samples import external_scaler, factor_of
from tests.models.building import model, node
from tests.server import stopped_workers, wait_until


def scaler(factor):
    constants = {"k": np.float32([factor])}
    return model([node("Mul", "x k", "y")], {"x": ("float32", [1])}, constants=constants).SerializeToString()


@pytest.fixture
def served(client):
    """Gives each model's versions."""

    def listed():
        return {each["name"]: each["versions"] for each in client.get("/v1/models").json()}

    yield listed
    for name in listed():
        client.delete(f"/v1/models/{name}").raise_for_status()


@pytest.fixture
def status(bench):
    return bench.page.locator(".upload")


def test_an_upload_that_is_cancelled_while_it_is_built_stores_nothing(bench, server, served, status):
    bench.open("model")
    with stopped_workers(server):
        bench.drop({"m.onnx": scaler(2)})
        expect(status).to_contain_text("Checking and building")
        server.wait_for("requests_admitted", 1)
        bench.button("Cancel").click()
        server.wait_for("requests_admitted", 0)
    wait_until(lambda: server.lines(method="PUT", status=499) or served())
    expect(status).to_have_text("The upload was cancelled.")
    # Changes to one model take turns, so this one comes after whatever is left of the other.
    later = server.client.put("/v1/models/m", content=scaler(3)).json()["version"]
    assert served() == {"m": [later]}


def test_a_cancel_that_comes_too_late_says_so(bench, client, served, status):
    bench.open("model")
    # The upload reaches the server, and its reply never reaches the page.
    bench.page.route("**/v1/models/late", lambda route: client.put("/v1/models/late", content=scaler(2)), times=1)
    bench.drop({"late.onnx": scaler(2)})
    bench.wait_until(served)
    bench.button("Cancel").click()
    expect(status).to_contain_text("Too late to cancel: late now has a version")


def test_a_typed_name_is_for_one_file(bench, served, status):
    bench.open("model")
    bench.field("name").fill("mine")
    bench.drop({"first.onnx": scaler(2)})
    expect(status).to_contain_text("added mine")
    bench.drop({"unrelated.onnx": scaler(3)})
    expect(status).to_contain_text("added unrelated")
    assert {name: len(versions) for name, versions in served().items()} == {"mine": 1, "unrelated": 1}


def test_a_file_with_the_name_of_a_serving_model_is_asked_about(bench, client, served, status):
    first = client.put("/v1/models/model", content=scaler(2)).json()["version"]
    bench.open("model")
    bench.drop({"model.onnx": scaler(3)})
    expect(bench.page.get_by_role("dialog", name='Replace "model"?')).to_be_visible()
    bench.page.keyboard.press("Enter")
    expect(status).to_have_text("model.onnx was not uploaded.")
    assert served() == {"model": [first]}

    bench.drop({"model.onnx": scaler(3)})
    bench.field("another name").fill("triple")
    bench.page.keyboard.press("Enter")
    expect(status).to_contain_text("added triple")
    assert served()["model"] == [first]

    bench.drop({"model.onnx": scaler(4)})
    bench.button("Add as a new version").click()
    expect(status).to_contain_text(f"added model, version {first + 1}")
    assert served()["model"] == [first, first + 1]


def test_a_name_that_is_taken_during_the_upload_is_not_replaced(bench, client, served, status):
    bench.expect_failed_loads(412)
    bench.open("model")
    with bench.holding("**/v1/models/raced") as sent:
        bench.drop({"raced.onnx": scaler(2)})
        sent()
        theirs = client.put("/v1/models/raced", content=scaler(3)).json()["version"]
    expect(status.locator(".problem")).to_contain_text("already")
    assert served() == {"raced": [theirs]}


def test_a_deletion_takes_added_away(bench, served, status):
    bench.open("model")
    bench.drop({"brief.onnx": scaler(2)})
    expect(status).to_contain_text("added")
    bench.button("Delete…").click()
    bench.button("Delete").click()
    expect(bench.page.get_by_text("This server has no models yet")).to_be_visible()
    expect(status).to_be_empty()
    expect(bench.notice).to_contain_text("Deleted version 1 of brief.")


def test_a_deletion_that_is_refused_leaves_the_version_chosen(bench, client, served):
    version = bench.page.get_by_label("Version", exact=True)
    for factor in (2, 3):
        client.put("/v1/models/held", content=scaler(factor)).raise_for_status()
    bench.expect_failed_loads(422)
    bench.open("model")
    version.select_option("version 1")
    expect(bench.button("Run")).to_be_enabled()
    # With a key that the route does not take, the server itself refuses.
    bench.page.route("**/held?version=1", lambda route: route.continue_(url=f"{route.request.url}&x=1"), times=1)
    bench.button("Delete…").click()
    bench.button("Delete").click()
    expect(bench.notice).to_contain_text("the query may have only")
    expect(bench.button("Run")).to_be_enabled()
    expect(version).to_have_value("version 1")

    client.delete("/v1/models/held?version=1").raise_for_status()
    bench.page.reload()
    expect(bench.notice).to_contain_text("no longer has version 1 of held. This is version 2 of held.")


def test_models_are_dropped_with_their_external_data(bench, client, served, status):
    bench.open("model")
    bench.drop({"a.onnx": external_scaler("weights"), "b.onnx": scaler(2), "weights": b""})
    expect(status).to_contain_text("Nothing was uploaded: choose weights together with")
    files = {f"{name}.onnx": external_scaler(f"{name}.onnx.data") for name in ("net", "net2")}
    bench.drop(files | {"net.onnx.data": np.float32(5).tobytes(), "net2.onnx.data": np.float32(7).tobytes()})
    expect(status).to_contain_text("added net2")
    assert [factor_of(client, name) for name in served()] == [5, 7]
