import json

import numpy as np
from playwright.sync_api import expect

from tests.models.building import model, node
from tests.web.workbench import npy

TABLE = np.array([[1, 2], [3, -4], [5, 6]], np.float32)
WEIGHTS = np.array([[1, 0], [0, 2]], np.float32)


def test_a_model_is_uploaded_profiled_faulted_and_deleted(bench, client):
    page = bench.page
    nodes = [node("Gather", "table ids", "rows", "embed"), node("Gemm", "rows w", "h", "dense"), node("Relu", "h", "y")]
    proto = model(nodes, {"ids": ("int64", ["batch"])}, constants={"table": TABLE, "w": WEIGHTS})
    bench.expect_failed_loads(422)
    bench.open("model")
    expect(page.get_by_text("This server has no models yet")).to_be_visible()
    bench.drop({"broken.onnx": "not a model"})
    expect(page.locator(".upload .problem")).to_contain_text("ONNX")

    held = []
    page.route("**/v1/models/tiny", lambda route: held.append(route), times=1)
    with page.expect_file_chooser() as chooser, page.expect_request("**/v1/models/tiny"):
        bench.button("Choose an ONNX file…").click()
        chooser.value.set_files({"name": "tiny.onnx", "mimeType": "", "buffer": proto.SerializeToString()})
    expect(page.get_by_role("progressbar")).to_have_attribute("max", str(proto.ByteSize()))
    held[0].continue_()
    expect(page.get_by_text("so a run lists them")).to_be_visible()

    for shape, low, complaint in [("1,3,x", "0", "list of whole numbers"), ("3", "5", "must not be above high")]:
        bench.field("shape", "ids").fill(shape)
        bench.field("low", "ids").fill(low)
        bench.run("Refused")
        expect(bench.group("ids").locator(".problem")).to_contain_text(complaint)
    bench.field("values", "ids").select_option("arange")
    bench.run("Clean")
    assert bench.values("y") == np.maximum(TABLE @ WEIGHTS, 0).ravel().tolist()
    each = page.get_by_role("table", name="Each node")
    expect(each.locator("th + td")).to_have_text(["Gather", "Gemm + Relu"])
    expect(each.locator(".time")).to_contain_text([" ms", " ms"])

    bench.field("shape", "ids").fill("4")
    bench.run("Faults")
    expect(each.locator(".found")).to_contain_text(["index_out_of_range", "none"])
    bench.field("shape", "ids").fill("2, 2")
    bench.run("Refused")
    expect(bench.group("ids").locator(".problem")).to_be_visible()

    bench.button("Undo").click()
    expect(bench.field("shape", "ids")).not_to_have_value("2, 2")
    bench.button("Redo").click()
    expect(bench.field("shape", "ids")).to_have_value("2, 2")

    bench.button("Delete…").click()
    bench.button("Delete").click()
    expect(page.get_by_text("This server has no models yet")).to_be_visible()
    assert client.get("/v1/models").json() == []


def test_statistics_verify_and_an_inner_tensor_are_shown_by_node(bench, client):
    nodes = [node("Gather", "table ids", "rows", "embed"), node("Log", "rows", "y", "logarithm")]
    proto = model(nodes, {"ids": ("int64", [3])}, constants={"table": TABLE})
    assert client.put("/v1/models/logs", content=proto.SerializeToString()).status_code == 200
    bench.open("model")
    bench.field("values", "ids").select_option("arange")
    bench.field("statistics").check()
    bench.field("verify").check()
    bench.field("inner tensors").fill("rows")
    bench.run("Clean")
    assert bench.values("rows") == TABLE.ravel().tolist()
    statistics = bench.page.get_by_role("table", name="Statistics by node").locator("tbody tr")
    expect(statistics.first.locator("td")).to_have_text(["Gatherrows float32 [3, 2]", "-4", "6", "0"])
    expect(statistics.last.locator(".found")).to_have_text("1")
    expect(bench.page.get_by_text("The first values that are not finite")).to_contain_text("logarithm")
    verdicts = bench.page.get_by_role("table", name="Beside ONNX's reference").locator(".found")
    expect(verdicts).to_have_text(["matches", "matches"])
    client.delete("/v1/models/logs")


def test_a_models_inputs_are_guessed_typed_dropped_and_opened_from_an_export(bench, client):
    ports = {"image": ("float32", ["batch", 1, "rows", "cols"]), "mask": ("float32", ["batch", 1, "rows", "cols"])}
    proto = model([node("Add", "image mask", "y")], ports)
    image = np.asfortranarray(np.arange(6).reshape(2, 3), ">f8")
    client.put("/v1/models/masked", content=proto.SerializeToString()).raise_for_status()
    try:
        bench.open("model")
        guess = bench.field("shape", "mask")
        expect(guess).to_have_attribute("placeholder", "1, 1, 224, 224")
        bench.drop({"image.npy": npy(image)})
        expect(guess).to_have_attribute("placeholder", "1, 1, 2, 3")
        bench.field("values", "mask").select_option("list")
        bench.field("data", "mask").fill("[[1 2] [3 4 5 6]]")
        bench.run("Refused")
        expect(bench.group("mask").locator(".problem")).to_contain_text("different lengths")
        bench.field("data", "mask").fill("[[.5 0. 0.] [0. 0. 10.]]")
        bench.page.reload()
        bench.run("Clean")
        assert bench.values("y") == [0.5, 1, 2, 3, 4, 15]

        request = bench.exported()
        bench.field("values", "image").select_option("constant")
        bench.drop_and_wait({"request.json": json.dumps(request)})
        expect(bench.field("data", "image")).to_have_value("[[[[0, 1, 2], [3, 4, 5]]]]")
        assert bench.exported() == request
    finally:
        client.delete("/v1/models/masked")


def test_the_list_follows_the_server_and_an_unloaded_model_is_loaded(bench, client):
    page, names = bench.page, bench.page.get_by_label("Model", exact=True).locator("option")
    nodes = [node("Gather", "table ids", "rows", "embed"), node("Gemm", "rows w", "h", "dense"), node("Relu", "h", "y")]
    content = model(nodes, {"ids": ("int64", [3])}, constants={"table": TABLE, "w": WEIGHTS}).SerializeToString()
    bench.open("model")
    expect(page.get_by_text("This server has no models yet")).to_be_visible()
    try:
        for added in (["one"], ["one", "two"]):
            client.put(f"/v1/models/{added[-1]}", content=content).raise_for_status()
            page.evaluate("dispatchEvent(new Event('focus'))")
            expect(names).to_have_text(added)
        client.post("/v2/repository/models/one/unload").raise_for_status()
        bench.open("op")
        bench.open("model")
        bench.button("Load it").click()
        planned = page.get_by_role("table", name="Nodes after fusion").locator("tbody td")
        expect(planned).to_have_text(["Gather", "Gemm + Relu"])
        assert client.get("/v2/models/one/ready").status_code == 200
        bench.field("statistics").check()
        expect(planned).to_have_count(0)
    finally:
        page.goto("about:blank")
        for name in ("one", "two"):
            client.delete(f"/v1/models/{name}")


def test_a_dropped_models_refusal_is_in_sight(bench):
    bench.page.set_viewport_size({"width": 390, "height": 300})
    bench.expect_failed_loads(422)
    bench.open()
    bench.drop({"broken.onnx": "not a model"})
    expect(bench.page.locator(".upload .problem")).to_be_in_viewport()
