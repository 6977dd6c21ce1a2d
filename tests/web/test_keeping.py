import json

import numpy as np
from playwright.sync_api import expect

from tests.web.workbench import Workbench, npy

COPY = "kernel void copy(global const float *x, global float *y) { y[0] = x[0]; }"
ARGS = [{"name": "x", "role": "input", "file": "x.npy"}, {"name": "y", "role": "output", "shape": [1]}]


def open_copy(bench, name, value):
    request = json.dumps({"source": f"{COPY} // {name}", "global_size": [1], "args": ARGS})
    bench.drop({name: request, "x.npy": npy(np.float32([value]))})
    expect(bench.editor).to_contain_text(name)
    expect(bench.group("x").get_by_text("x.npy", exact=True)).to_be_visible()


def test_each_piece_of_work_keeps_its_edits_and_its_files(bench):
    page = bench.page
    bench.open("kernel")
    bench.write(f"{COPY} // typed")
    open_copy(bench, "a.json", 1)
    open_copy(bench, "b.json", 2)
    bench.write(f"{COPY} // changed")
    bench.button("Back to my work").click()
    expect(bench.editor).to_contain_text("typed")

    bench.open("op")
    for name, file, shape in [("a", "x.npy", (2, 3)), ("b", "x-2.npy", (3, 1))]:
        bench.drop({"x.npy": npy(np.ones(shape, np.float32))}, bench.group(name))
        expect(bench.group(name).get_by_text(file, exact=True)).to_be_visible()
    page.reload()
    bench.open("kernel")
    for name, text, value in [("a.json", "a.json", 1), ("b.json, edited", "changed", 2)]:
        page.locator(".aside summary").click()
        bench.button(name).click()
        expect(bench.editor).to_contain_text(text)
        bench.run("Clean")
        assert bench.values("y") == [value]


def test_two_tabs_keep_their_own_work(bench):
    bench.open("op")
    bench.field("data", "b").fill("[[1], [1]]")
    with bench.page.context.new_page() as page:
        other = Workbench(page)
        other.origin = bench.origin
        other.open("op")
        expect(other.field("data", "b")).to_have_value("[[1], [1]]")
        other.field("data", "b").fill("[[2], [2]]")
        for each, kept in [(bench, "[[1], [1]]"), (other, "[[2], [2]]")]:
            each.page.reload()
            expect(each.field("data", "b")).to_have_value(kept)
        assert other.complaints() == []
