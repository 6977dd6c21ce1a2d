import json

from playwright.sync_api import expect

_REPAINT = """canvas => {
    let calls = 0;
    const methods = CanvasRenderingContext2D.prototype, { fillRect } = methods;
    methods.fillRect = function (...box) { calls++; fillRect.apply(this, box); };
    canvas.dispatchEvent(new Event("repaint"));
    methods.fillRect = fillRect;
    return {calls, pixels: canvas.width * canvas.height, nodes: canvas.closest("figure").querySelectorAll("*").length};
}"""
_COLOUR = """(canvas, [x, y]) =>
    [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 6, 6).data].join()"""


def point(figure, x, y):
    canvas = figure.locator("canvas")
    box = canvas.bounding_box()
    canvas.hover(position={"x": x * box["width"], "y": y * box["height"]})
    return figure.locator("output")


def test_a_grid_shows_what_was_read_written_missed_and_overrun(bench):
    source = "kernel void k(global int *x) { x[0] = x[4] + x[-3]; x[13] = 1; }"
    args = [{"name": "x", "role": "inout", "dtype": "int32", "shape": [4, 3], "fill": {"kind": "arange"}}]
    bench.open()
    bench.drop({"k.json": json.dumps({"source": source, "global_size": [1], "args": args})})
    bench.run("Faults")
    # A row before the buffer, its own four, and one after.
    cells = {
        (-1, 0): "element -3 (row -1, column 0): before the start, in the span of a bad read",
        (0, 0): "element 0 (row 0, column 0): written",
        (1, 1): "element 4 (row 1, column 1): read, never written",
        (3, 2): "element 11 (row 3, column 2): never written",
        (4, 0): "element 12 (row 4, column 0): past the end, not reached",
        (4, 1): "element 13 (row 4, column 1): past the end, in the span of a bad write",
    }
    figure, looks = bench.map("x"), set()
    for (row, column), text in cells.items():
        centre = [(column + 0.5) / 3, (row + 1.5) / 6]
        expect(point(figure, *centre)).to_have_text(text)
        looks.add(figure.locator("canvas").evaluate(_COLOUR, centre))
    assert len(looks) == len(cells)
    expect(bench.page.get_by_role("list", name="Legend")).to_contain_text("never written")

    light = figure.locator("canvas").evaluate(_COLOUR, [0.1, 0.2])
    bench.page.get_by_label("Theme").select_option("dark")
    assert figure.locator("canvas").evaluate(_COLOUR, [0.1, 0.2]) != light


def test_a_map_of_a_hundred_million_elements_takes_no_more_work_than_a_small_one(bench):
    source = "kernel void k(global uchar *small, global uchar *large) { small[512] = large[100000000]; }"
    zeros = {"dtype": "uint8", "fill": {"kind": "constant", "value": 0}}
    args = [
        {"name": "small", "role": "inout", "shape": [512], **zeros},
        {"name": "large", "role": "input", "shape": [10**8], **zeros},
    ]
    bench.open()
    bench.drop({"k.json": json.dumps({"source": source, "global_size": [1], "args": args})})
    bench.run("Faults")
    expect(point(bench.map("large"), 0.98, 0.5)).to_contain_text("element 100,000,000: past the end")
    small, large = (bench.map(name).locator("canvas").evaluate(_REPAINT) for name in ("small", "large"))
    assert small["calls"] >= 512
    assert all(large[work] <= small[work] for work in ("calls", "pixels", "nodes")), (small, large)


def test_a_cell_of_many_rows_gives_the_elements_of_its_own_that_were_overrun(bench):
    describe = """async (overruns) => {
        const {describe, layOut} = await import("./static/results/map-cells.js");
        const none = Array(25).fill("0".repeat(32));
        const map = {elements: [1000, 1280], cell: [40, 40], read: none, written: none, overruns};
        const layout = layOut({map, elements: 1280000}, "untouched");
        return [layout.cells[0][1], layout.cells.at(-1)[1]].map((cell) => describe(cell, layout).split(":")[0]);
    }"""
    spans = [(-1280, -1), (1280500, 1282000)]
    bench.open()
    overruns = [{"access": "read", "first_index": first, "last_index": last} for first, last in spans]
    assert bench.page.evaluate(describe, overruns) == [
        "elements -1,240 to -1,201 (row -1, columns 40 to 79)",
        "elements 1,281,320 to 1,281,359 (row 1,001, columns 40 to 79)",
    ]
