"""Images of one dimension, arrays of images, and images over a buffer or a graph's tensor."""

import numpy as np
import pytest

from schemas.errors import Refusal
from tests.checker.statements import by_statement, source

RG = {"order": "rg", "type": "float"}
SHAPES = {"line": [4, 2], "flat": [1, 4, 2], "rows": [3, 4, 2], "planes": [3, 2, 4, 2]}
HEAD = """constant sampler_t edge = CLK_ADDRESS_CLAMP, blend = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;
kernel void k(read_only image1d_t line, read_only image1d_buffer_t flat, read_only image1d_array_t rows,
              read_only image2d_array_t planes, write_only image1d_array_t out, global float *y, int beyond) {
    const int x = get_global_id(0);"""
STATEMENTS = {
    "y[x] = read_imagef(line, x + beyond).x;": "1 read outside the image line, which is 4 pixels wide: x = 4",
    "y[4 + x] = read_imagef(flat, x - beyond).x;": "1 read outside the image flat, which is 4 pixels wide: x = -1",
    "y[8 + x] = read_imagef(rows, (int2)(x, 2 + beyond)).x;": (
        "4 reads outside the image rows, which has 3 layers: layer 3"
    ),
    "y[12 + x] = read_imagef(planes, (int4)(x, 1 + beyond, 1, 99)).x;": (
        "4 reads outside the image planes, which is 2 pixels high: y = 2"
    ),
    # A sampler clamps the layer, whatever its addressing.
    "y[16 + x] = read_imagef(planes, edge, (int4)(x, 0, 7, 0)).x;": None,
    "y[20 + x] = read_imagef(rows, blend, (float2)(x + 0.5f, 0.4f)).x;": None,
    "write_imagef(out, (int2)(x, 0), (float4)(x)); write_imagef(out, (int2)(x, 1 + beyond), (float4)(9));": (
        "4 writes outside the image out, which has 2 layers: layer 2"
    ),
}
LEVELS = pytest.mark.parametrize("build", [{"checks": "bounds"}, {"checks": "full", "options": ["-O2"]}], ids=str)


def run_all(run_kernel, beyond, **build):
    inputs = (
        {"name": name, "role": "input", "shape": shape, "fill": {"kind": "arange"}, "image": RG}
        for name, shape in SHAPES.items()
    )
    out = {"name": "out", "role": "scratch" if beyond else "output", "shape": [2, 4, 2], "image": RG}
    rest = {"name": "y", "role": "output", "shape": [6, 4]}, {"name": "beyond", "value": beyond}
    return run_kernel(source(HEAD, STATEMENTS), *inputs, out, *rest, global_size=[4], **build)


@LEVELS
def test_each_type_of_image_gives_its_own_pixels(run_kernel, build):
    outcome = run_all(run_kernel, 0, **build)
    assert (outcome.diagnostics.status, outcome.diagnostics.findings) == ("clean", [])
    assert outcome.outputs["y"].tolist() == [[first + 2 * x for x in range(4)] for first in (0, 0, 16, 24, 32, 0)]
    assert outcome.outputs["out"][..., 1].tolist() == [[0, 1, 2, 3], [9] * 4]
    if build["checks"] == "full":
        read = {each.name: each.read_elements for each in outcome.diagnostics.buffers}
        assert [read[name] for name in SHAPES] == [8, 8, 16, 16]


@LEVELS
def test_each_type_of_image_has_its_own_edges(run_kernel, build):
    found = by_statement(run_all(run_kernel, 1, **build).diagnostics, lambda finding: finding.message)
    assert found == {statement: message for statement, message in STATEMENTS.items() if message}


def test_an_image_over_a_buffer_shares_its_shadow(run_kernel):
    kernel = """kernel void k(global float *x, read_only image1d_buffer_t pixels, int from) {
        const int i = get_global_id(0);
        x[4 + i] = read_imagef(pixels, from + i).y; }"""
    x = {"name": "x", "role": "inout", "shape": [8], "fill": {"kind": "arange"}, "unwritten": [[6, 7]]}
    pixels = {"name": "pixels", "same_as": "x", "role": "input", "image": RG}
    apart, meeting = (
        run_kernel(kernel, x, pixels, {"name": "from", "value": first}, global_size=[2], checks="full")
        for first in (0, 2)
    )
    assert (apart.diagnostics.status, apart.outputs["x"].tolist()) == ("clean", [0, 1, 2, 3, 1, 3, 6, 7])
    errors = {(each.kind, each.first_index) for each in meeting.diagnostics.findings if each.severity == "error"}
    assert errors == {("data_race", 5), ("uninitialized_read", 6)}


def test_only_the_channels_that_are_used_need_be_set(run_kernel):
    kernel = """kernel void k(global const float *x, read_only image1d_buffer_t pixels, global float *y) {
        y[0] = read_imagef(pixels, 0).x;
        y[1] = read_imagef(pixels, 0).y; }"""
    x = {"name": "x", "role": "input", "data": [1, 2], "unwritten": [[1, 1]]}
    rest = {"name": "pixels", "same_as": "x", "image": RG}, {"name": "y", "role": "output", "shape": [2]}
    findings = run_kernel(kernel, x, *rest, checks="full").diagnostics.findings
    assert sorted((each.line, each.severity) for each in findings) == [(2, "warning"), (3, "error")]


def chain(run_graph, width, **image):
    """An op, a kernel that takes its result as an image and makes another, and an op on that."""
    kernel = """kernel void k(read_only image2d_t src, write_only image2d_t dst) {
        const int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(dst, at, read_imagef(src, at).yxzw); }"""
    arguments = [
        {"name": "src", "tensor": "squared", "role": "input", "image": RG | image},
        {"name": "dst", "tensor": "swapped", "role": "output", "shape": [2, 3, 2], "image": RG},
    ]
    nodes = [
        {"name": "before", "op": "pow", "x": "x", "exponent": 2, "outputs": {"dst": "squared"}},
        {"name": "swap", "op": "kernel", "source": kernel, "global_size": [width, 2], "args": arguments},
        {"name": "after", "op": "pow", "x": "swapped", "exponent": 2, "outputs": {"dst": "y"}},
    ]
    tensors = {"x": {"shape": [2, 3, 2], "fill": {"kind": "arange"}}}
    return run_graph(tensors=tensors, nodes=nodes, outputs=["y"], checks="full")


def test_a_tensor_of_a_graph_may_be_an_image(run_graph):
    outcome = chain(run_graph, 3)
    assert (outcome.diagnostics.status, outcome.diagnostics.findings) == ("clean", [])
    assert np.allclose(outcome.outputs["y"], np.arange(12).reshape(2, 3, 2)[..., ::-1] ** 4)
    found = {(each.kind, each.node, each.tensor, each.first_index) for each in chain(run_graph, 2).diagnostics.findings}
    assert found == {("unwritten_output", "swap", "swapped", 4), ("uninitialized_read", "after", "swapped", 4)}
    found = {(each.kind, each.tensor, each.dimension) for each in chain(run_graph, 4).diagnostics.findings}
    assert found == {("out_of_bounds_read", "squared", 3), ("out_of_bounds_write", "swapped", 3)}


@pytest.mark.parametrize(
    ("image", "words"),
    [
        ({"order": "rgba"}, r"needs the shape \[height, width, channels\], not \[2, 3, 2\], where rgba has 4 channels"),
        ({"type": "half_float"}, "takes dtype float16, not float32"),
    ],
)
def test_a_tensor_that_does_not_fit_its_image_is_refused(run_graph, image, words):
    with pytest.raises(Refusal, match=words):
        chain(run_graph, 3, **image)


def test_one_image_cannot_be_of_two_types(run_kernel):
    one = {"name": "one", "role": "input", "shape": [3, 4, 2], "fill": {"kind": "arange"}, "image": RG}
    kernel = "kernel void k(image2d_t one, image1d_array_t two) {}"
    with pytest.raises(Refusal, match="is given the same image as one, which is an image2d_t"):
        run_kernel(kernel, one, {"name": "two", "same_as": "one"})
