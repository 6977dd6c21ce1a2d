"""A kernel's and a graph's files come together, whatever they are called and in whatever order."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.workbench import npy

MAIN = '#include "lib/common.cl"\n// #include "gone.h"\nkernel void k(global T *y) { y[0] = BY; }'
COMMON = '#include "types.clh"\n#define BY 2'
TYPES = "typedef int T;"
FILES = {"k.cl": MAIN, "common.cl": COMMON, "types.clh": TYPES}
NODE = {"op": "kernel", "global_size": [1], "args": [{"name": "y", "role": "output", "dtype": "int32", "shape": [1]}]}


def node(name, **keys):
    return NODE | {"name": name, "args": [NODE["args"][0] | {"tensor": name}], **keys}


@pytest.mark.parametrize("order", ["k.cl types.clh common.cl", "common.cl types.clh k.cl"])
def test_a_source_and_its_headers_open_in_any_order(bench, order):
    bench.expect_failed_loads(422)
    bench.open()
    for name in order.split():
        bench.drop_and_wait({name: FILES[name]})
    expect(bench.field("dtype", "y")).to_have_value("int32")
    request = bench.exported()
    assert (request["source"], sorted(request["headers"].values())) == (MAIN, [COMMON, TYPES])
    expect(bench.page.locator(".complaint")).to_have_count(0)


def test_a_request_finds_the_files_that_were_opened_before_it(bench):
    source = '#include "../table.txt"\nkernel void k(global const int *v) { int known[] = {TABLE}; }'
    args = [{"name": "v", "role": "input", "file": "data/values.npy"}]
    bench.expect_failed_loads(422)
    bench.open()
    bench.drop_and_wait({"values.npy": npy(np.int32([1, 2, 3]))})
    bench.drop_and_wait({"k.cl": source, "table.txt": "#define TABLE 1, 2"})
    expect(bench.notice).to_contain_text('#include "../table.txt" now reads "table.txt"')
    bench.open_request({"source_file": "k.cl", "options": "-I .. -DX", "global_size": [1], "args": args})
    expect(bench.field("shape", "v")).to_have_attribute("placeholder", "3")
    expect(bench.group("v")).to_contain_text("int *")
    request = bench.exported()
    assert (request["headers"], request["options"]) == ({"table.txt": "#define TABLE 1, 2"}, "-DX")

    bench.drop({"a.cl": "kernel void a() {}", "b.cl": "kernel void b() {}"})
    expect(bench.notice).to_contain_text("a.cl and b.cl each have a kernel")


def test_a_header_is_added_and_renamed_by_hand_and_new_sets_the_work_aside(bench):
    keys, name = bench.page.keyboard, bench.page.get_by_role("dialog").get_by_role("textbox")
    bench.expect_failed_loads(422)
    bench.open("kernel")
    bench.write(MAIN)
    bench.button("+ header").click()
    expect(name).to_have_value("lib/common.cl")
    keys.press("Enter")
    keys.insert_text(f"{TYPES}\n#define BY 2")
    expect(bench.field("dtype", "y")).to_have_value("int32")
    bench.button("Rename lib/common.cl").click()
    name.fill("../up.h")
    keys.press("Enter")
    assert "relative path" in name.evaluate("input => input.validationMessage")
    name.fill("other.h")
    keys.press("Enter")
    assert bench.exported()["headers"] == {"other.h": f"{TYPES}\n#define BY 2"}

    bench.button("New").click()
    expect(bench.editor).to_contain_text("kernel void copy")
    assert "headers" not in bench.exported()
    bench.button("Back to my work").click()
    expect(bench.button("other.h")).to_be_visible()


@pytest.mark.parametrize("order", ["together", "graph first", "graph last"])
def test_a_graph_opens_with_its_files(bench, order):
    other = "kernel void other(global int *y) {}"
    nodes = [node("a", source_file="src/k.cl", include_dirs=["src"]), node("b", source_file="other.cl")]
    graph = {"g.json": json.dumps({"nodes": nodes, "outputs": ["a", "b"]})}
    singly = [{name: text} for name, text in reversed((FILES | {"other.cl": other}).items())]
    drops = {"together": [graph | FILES | singly[0]], "graph first": [graph, *singly], "graph last": [*singly, graph]}
    bench.expect_failed_loads(422)
    bench.open()
    for files in drops[order]:
        bench.drop_and_wait(files)
        if order == "graph first" and files is graph:
            expect(bench.page.locator(".live")).to_contain_text("src/k.cl, the source of a, has not been opened")
    expect(bench.page.locator(".plan")).to_contain_text("✓ valid")
    headers = {"lib/common.cl": COMMON, "lib/types.clh": TYPES}
    assert bench.exported()["nodes"] == [node("a", source=MAIN, headers=headers), node("b", source=other)]

    bench.drop_and_wait({"other.cl": f"{other} // again"})
    assert bench.exported()["nodes"][1]["source"].endswith("again")


def test_a_graphs_tensor_may_be_named_like_a_key(bench):
    nodes = [{"name": "square", "op": "pow", "x": "data", "exponent": 2, "outputs": {"dst": "y"}}]
    bench.open()
    graph = {"tensors": {"data": {"file": "in.npy"}}, "nodes": nodes, "outputs": ["y"]}
    bench.open_request(graph, **{"in.npy": npy(np.float32([1, 2]))})
    expect(bench.page.locator(".plan")).to_contain_text("y: float32 [2]")


def test_a_graphs_tabs_keep_their_undo_and_reset_can_be_undone(bench):
    keys, tabs = bench.page.keyboard, bench.group("Files")
    graph = {"nodes": [node("a", source="// one")], "outputs": ["a"]}
    bench.open()
    bench.open_request(graph)
    bench.write(json.dumps(graph | {"repeat": 2}))
    tabs.get_by_role("button", name="a.cl").click()
    bench.write("// two")
    tabs.get_by_role("button", name="graph.json").click()
    keys.press("Control+End")
    keys.type(",")
    keys.press("Backspace")
    tabs.get_by_role("button", name="a.cl").click()
    keys.press("Control+z")
    expect(bench.editor).to_have_text("// one")
    tabs.get_by_role("button", name="graph.json").click()
    for _ in range(6):
        keys.press("Control+z")
    assert bench.exported() == graph

    tabs.get_by_role("button", name="a.cl").click()
    bench.button("+ header").click()
    keys.type("a.h\n")
    keys.insert_text("// header")
    bench.button("Reset").click()
    expect(bench.editor).to_contain_text("blur")
    bench.button("Undo").click()
    assert bench.exported()["nodes"][0]["headers"] == {"a.h": "// header"}
