"""Numbers and lists are read as C and Python spell them, and as NumPy prints them."""

import json

import numpy as np
from playwright.sync_api import expect

GRID = np.float32([[1, -2.5], [1e-7, 4e6]])
SPELLINGS = {
    ".5": 0.5,
    "2.": 2,
    "-2.5f": -2.5,
    "+1e-3F": 0.001,
    "1.5h": 1.5,
    "0x10": 16,
    "0xFFu": 255,
    "0x1.8p-1f": float.fromhex("0x1.8p-1"),
    "0b101": 5,
    "0o17": 15,
    "1_000": 1000,
    "1'000L": 1000,
    "0xffffffffffffffffUL": 2**64 - 1,
    "\N{MINUS SIGN}3": -3,
    "-0.f": -0.0,
    "NAN": "NaN",
    "-np.inf": "-Infinity",
    "[1., 2.]": [1, 2],
    "1 2 -3": [1, 2, -3],
    "{{1, 2}, /* next */ {3, 4},};": [[1, 2], [3, 4]],
    "(3,)": [3],
    "(-3)": -3,
    "(float4)(1.0f)": [1, 1, 1, 1],
    "(int3)((int2)(1, 2), 3)": [1, 2, 3],
    "{.at = 2, .by = {1, .5f}}": {"at": 2, "by": [1, 0.5]},
    "{'shape': (2, 4), 'offset': None}": {"shape": [2, 4], "offset": None},
    '{"data": ["NaN", true], "fill": {}}': {"data": ["NaN", True], "fill": {}},
    "tensor([1., 2.], device='cuda:0')": [1, 2],
    repr([np.float32(1.5), np.int64(2)]): [1.5, 2],
    str(np.array([True, False])): [True, False],
    str(np.array([np.nan, -np.inf])): ["NaN", "-Infinity"],
    str(GRID): [[1, -2.5], [1e-7, 4e6]],
    repr(GRID): [[1, -2.5], [1e-7, 4e6]],
}
REFUSALS = {
    "010": "octal in C",
    "1,024": "a comma between thousands",
    "1e999": "too large",
    "[1, 2": "ends before",
    "[1, 2)": '")"',
    "1,,2": '","',
    "8-1": '"8-1"',
    "1.2.3": '"1.2.3"',
    "(int)2.5": '"int"',
    str(np.arange(2000)): "NumPy left values out",
    "(" * 9999: "nested",
}
_READ = """async (texts) => {
    const {readLiteral, whyUnreadable} = await import("./static/core/literals.js");
    return texts.map((text) => whyUnreadable(text)?.message ?? JSON.stringify(readLiteral(text)));
}"""


def test_each_spelling_gives_its_value_or_says_what_is_wrong(bench):
    bench.open()
    for (text, value), read in zip(SPELLINGS.items(), bench.page.evaluate(_READ, list(SPELLINGS)), strict=True):
        assert json.loads(read) == value, text
    assert bench.page.evaluate(_READ, ["-0.f"]) == ["-0.0"]
    for (text, why), said in zip(REFUSALS.items(), bench.page.evaluate(_READ, list(REFUSALS)), strict=True):
        assert why in said, text


def test_every_field_of_a_kernel_takes_them(bench):
    bench.open()
    bench.drop({"k.cl": "kernel void k(global float *y, float a, uint4 b) {}"})
    bench.field("global_size").fill("0x10")
    bench.field("local_size").fill("(4,)")
    bench.field("low", "y").fill("-.5f")
    bench.field("shape", "y").fill("2x0x3")
    bench.group("y").locator("summary").click()
    bench.field("expect", "y").fill("[1. 2.]")
    bench.field("atol", "y").fill("1.e-3")
    bench.field("value", "a").fill("-0.f")
    bench.field("value", "b").fill("(uint4)(0xffu)")
    bench.page.reload()
    request = bench.exported()
    y, a, b = request["args"]
    assert (request["global_size"], request["local_size"], y["shape"]) == ([16], [4], [2, 0, 3])
    assert (y["fill"]["low"], y["expect"], y["atol"], b["value"]) == (-0.5, {"data": [1, 2]}, 0.001, [255] * 4)
    assert str(a["value"]) == "-0.0"

    bench.field("global_size").fill("1,024")
    bench.run("Refused")
    expect(bench.page.locator(".problem")).to_contain_text("global_size has 024, which is octal in C")


def test_an_ops_fields_take_them_and_a_missing_file_is_asked_for(bench):
    bench.open("op")
    bench.field("data", "a").fill(str(np.float32([[1, 2], [3, 4]])))
    bench.field("alpha").fill(".5f")
    request = bench.exported()
    assert (request["a"]["data"], request["alpha"]) == ([[1, 2], [3, 4]], 0.5)
    bench.field("values", "a").select_option(".npy file")
    expect(bench.group("a").locator(".problem")).to_have_text("It has no file yet. Drop a .npy file on it.")
    bench.open_request(request | {"a": {"file": "data/a.npy"}})
    bench.run("Refused")
    expect(bench.group("a").locator(".problem")).to_have_text("a.npy has not been opened. Drop it on the page.")
