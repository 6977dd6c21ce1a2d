import numpy as np
from playwright.sync_api import expect

from tests.models.building import model, node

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
    fused = page.get_by_role("table", name="Nodes after fusion").locator("tbody td")
    expect(fused).to_have_text(["Gather", "Gemm + Relu"])

    for shape, low, complaint in [("1,3,x", "0", "list of whole numbers"), ("3", "5", "must not be above high")]:
        bench.field("shape", "ids").fill(shape)
        bench.field("low", "ids").fill(low)
        bench.run("Refused")
        expect(bench.group("ids").locator(".problem")).to_contain_text(complaint)
    bench.field("values", "ids").select_option("arange")
    bench.run("Clean")
    assert bench.values("y") == np.maximum(TABLE @ WEIGHTS, 0).ravel().tolist()
    each = page.get_by_role("table", name="Each node")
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
