"""First guesses follow the files and the signature, and leave alone what the user chose."""

import numpy as np
from playwright.sync_api import expect

from tests.web.workbench import npy

PLANE = """kernel void plane(global const float *x, global float *y, int width, int height) {
    y[get_global_id(1) * width + get_global_id(0)] = 0;
}"""


def launch(bench):
    request = bench.exported()
    return request["global_size"], {each["name"]: each.get("shape", each.get("value")) for each in request["args"]}


def test_guesses_follow_a_file_until_they_are_changed(bench):
    bench.open()
    bench.drop_and_wait({"plane.cl": PLANE, "x.npy": npy(np.zeros((3, 5), np.float32))})
    assert launch(bench) == ([5, 3], {"x": None, "y": [3, 5], "width": 5, "height": 3})
    bench.field("value", "height").fill("2")
    bench.field("role", "y").select_option("output")
    bench.page.reload()
    expect(bench.group("x")).to_contain_text("float *")
    bench.drop_and_wait({"larger.npy": npy(np.zeros((4, 7), np.float32))}, bench.group("x"))
    assert launch(bench) == ([7, 4], {"x": None, "y": [4, 7], "width": 7, "height": 2})
    bench.group("y").locator("summary").click()
    bench.drop_and_wait({"sums.npy": npy(np.zeros(4, np.float32))}, bench.field("expect", "y"))
    expect(bench.field("shape", "y")).to_have_value("4")

    bench.drop_and_wait({"v.npy": npy(np.zeros((6, 4), np.float32))})
    source = "__attribute__((reqd_work_group_size(4, 1, 1))) kernel void f(global float4 *v, global int *w, int n) {}"
    bench.button("New").click()
    bench.drop_and_wait({"flat.cl": source})
    assert launch(bench) == ([8], {"v": None, "w": [6], "n": 6})


def test_a_kernel_that_gains_an_axis_gets_one_in_its_range(bench):
    bench.open("kernel")
    bench.write(PLANE)
    assert launch(bench) == ([8, 8], {"x": [8, 8], "y": [8, 8], "width": 8, "height": 8})
    bench.button("New").click()
    expect(bench.group("x")).to_contain_text("float *")
    bench.field("global_size").fill("6")
    bench.field("local_size").fill("2")
    bench.write(PLANE)
    request = bench.exported()
    assert (request["global_size"], request["local_size"]) == ([6, 8], [2, 1])
