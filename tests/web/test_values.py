import io
import json

import numpy as np
import orjson
import pytest
from playwright.sync_api import expect

from app.service.replies import as_list

EMPTY = "kernel void k(global float *y) {}"


def show(bench, data):
    args = [{"name": "y", "role": "inout", "data": data}]
    bench.open()
    bench.drop_and_wait({"k.json": json.dumps({"source": EMPTY, "global_size": [1], "args": args})})
    bench.run("Clean")


def test_a_number_is_exact_or_marked_as_rounded(bench):
    shown = {
        123456.7: "123456.7",
        99999.5: "99999.5",
        16777216: "16777216",
        1 / 3: "≈0.33333",
        0.99999994: "≈1.0000",
        1234567.5: "≈1.2346e+6",
        12345678848: "≈1.2346e+10",
    }
    show(bench, list(shown))
    cells = bench.group("Values of y").locator("tbody td")
    assert cells.all_inner_texts() == list(shown.values())
    expect(cells.nth(4)).to_have_attribute("title", "0.99999994")
    expect(bench.page.locator(".output figcaption")).to_contain_text("min ≈0.33333 · max ≈1.2346e+10 · mean ≈1.7663e+9")


@pytest.mark.parametrize("typed", ["7", "-1", "1.5"])
def test_an_index_that_an_axis_lacks_shows_no_other_slice(bench, typed):
    show(bench, [[[10]], [[11]], [[12]]])
    axis = bench.results.get_by_label("axis 0")
    axis.fill(typed)
    assert bench.values("y") == []
    expect(bench.results).to_contain_text("Axis 0 has the indices 0 to 2.")
    axis.fill("1")
    assert bench.values("y") == [11]


def saved(bench, name):
    with bench.page.expect_download() as download:
        bench.button(f"Save {name} as .npy").click()
    return np.load(download.value.path())


def test_a_table_is_paged_to_its_last_value(bench):
    show(bench, list(range(1200)))
    bench.button("Table").click()
    bench.button("Later elements").click()
    assert bench.values("y") == list(range(512, 1024))
    start = bench.results.get_by_label("from element")
    start.fill("1195")
    start.blur()
    assert bench.values("y") == list(range(1192, 1200))
    expect(bench.button("Later elements")).to_be_disabled()

    show(bench, (grid := np.arange(70 * 40).reshape(70, 40)).tolist())
    bench.button("Table").click()
    bench.button("Later rows").click()
    bench.button("Later columns").click()
    assert bench.values("y") == grid[64:, 32:].ravel().tolist()
    assert np.array_equal(saved(bench, "y"), grid)


def test_a_saved_output_has_the_bits_that_numpy_has(bench):
    """Through the page's own encoder, since a kernel for each dtype would take a build."""
    encode = """async ([dtype, shape, text]) => {
        const [{bytesOfList, npyBlob}, {parse}] = await Promise.all(
            ["npy", "json"].map((name) => import(`./static/core/${name}.js`)));
        const blob = npyBlob({dtype, shape}, bytesOfList(parse(text, true), dtype));
        return [...new Uint8Array(await blob.arrayBuffer())];
    }"""
    halves = np.arange(0, 2**16, 31, dtype=np.uint16).view(np.float16)
    arrays = [halves[~np.isnan(halves)], np.float16([np.inf, 2**-14, 0.5, -0.0]), np.array(True), np.int8([[-128]])]
    arrays += [np.float32([0.1, -0.0, np.nan, -np.inf]), np.uint64([2**64 - 1]), np.int64([-(2**63), 5]), np.array(0.1)]
    bench.open()
    for array in arrays:
        content = bench.page.evaluate(
            encode, [array.dtype.name, list(array.shape), orjson.dumps(as_list(array)).decode()]
        )
        loaded = np.load(io.BytesIO(bytes(content)))
        assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_an_output_that_came_as_a_summary_is_fetched_and_saved(bench):
    args = [{"name": "y", "role": "inout", "shape": [2**20 + 1], "fill": {"kind": "random"}}]
    bench.open()
    bench.open_request({"source": EMPTY, "global_size": [1], "args": args})
    bench.run("Clean")
    bench.button("Run again for its values").click()
    expected = np.random.default_rng(0).uniform(-1, 1, 2**20 + 1).astype(np.float32)
    assert np.array_equal(saved(bench, "y"), expected)
    bench.button("Table").click()
    expect(bench.group("Values of y").locator("tbody td").first).to_have_attribute("title", str(expected[0]))


def test_an_expect_is_said_to_match_or_to_differ(bench):
    show(bench, [1, 2])
    bench.group("y").locator("summary").click()
    for typed, status, said in [("1 2", "Clean", "y matches"), ("1 3", "Faults", "y differs")]:
        bench.field("expect", "y").fill(typed)
        bench.run(status)
        expect(bench.verdict).to_contain_text(said)
