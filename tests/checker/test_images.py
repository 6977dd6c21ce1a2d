"""Images and samplers: a coordinate outside is a fault only where OpenCL leaves it undefined."""

import numpy as np
import pytest

from schemas.errors import Refusal

RGBA = {"order": "RGBA", "type": "float"}
PIXELS = np.arange(3 * 5 * 4, dtype=np.float32).reshape(3, 5, 4)
SHIFT = """constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
float4 fetch(read_only image2d_t from, sampler_t how, int2 at) { return read_imagef(from, how, at); }
kernel void k(read_only image2d_t src, write_only image2d_t dst, sampler_t given, int mode, int2 shift, float scale) {
    const sampler_t raw = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    const int2 at = (int2)(get_global_id(0), get_global_id(1)), from = at + shift;
    float4 pixel = get_image_width(src);
    if (mode == 0) pixel = read_imagef(src, from);
    if (mode == 1) pixel = fetch(src, edge, from);
    if (mode == 2) pixel = fetch(src, raw, from);
    if (mode == 3) pixel = read_imagef(src, given, (convert_float2(from) + 0.5f)
        * (float2)(scale, scale < 1 ? 1 / 3.0f : 1));
    if (mode == 4) pixel = fetch(src, given, from);
    write_imagef(dst, mode == 5 ? at / 2 : at, mode == 5 ? pixel + scale * at.x : pixel);
}"""


def shift(run_kernel, mode, by=(0, 0), size=(5, 3), sampler=(), scale=1.0, checks="full", **src):
    return run_kernel(
        SHIFT,
        {"name": "src", "role": "input", "data": PIXELS.tolist(), "image": RGBA} | src,
        {"name": "dst", "role": "output", "shape": [3, 5, 4], "image": RGBA},
        {"name": "given", "sampler": dict(sampler)},
        *({"name": name, "value": value} for name, value in (("mode", mode), ("shift", list(by)), ("scale", scale))),
        global_size=size,
        checks=checks,
    )


@pytest.mark.parametrize("checks", ["off", "bounds", "full"])
@pytest.mark.parametrize("mode", range(5))
def test_an_image_is_copied(run_kernel, mode, checks):
    outcome = shift(run_kernel, mode, checks=checks)
    assert (outcome.diagnostics.not_checked, outcome.diagnostics.findings) == ([], [])
    assert np.array_equal(outcome.outputs["dst"], PIXELS)


@pytest.mark.parametrize("checks", ["bounds", "full"])
@pytest.mark.parametrize(("mode", "line"), [(0, 7), (2, 2), (3, 10), (4, 2)])
def test_a_read_outside_with_no_addressing_is_a_fault(run_kernel, mode, line, checks):
    outcome = shift(run_kernel, mode, by=(2, 0), checks=checks)
    (finding,) = outcome.diagnostics.findings
    assert (finding.kind, finding.buffer, finding.line, finding.count) == ("out_of_bounds_read", "src", line, 6)
    assert finding.message == "6 reads outside the image src, which is 5 pixels wide: x = 5 to 6"
    assert not outcome.outputs["dst"][:, 3:].any()


@pytest.mark.parametrize(
    ("mode", "sampler", "scale", "columns"),
    [
        (1, {}, 1, [2, 3, 4, 4, 4]),
        (4, {"addressing": "CLK_ADDRESS_CLAMP_TO_EDGE"}, 1, [2, 3, 4, 4, 4]),
        (3, {"addressing": "repeat", "normalized": True}, 0.2, [2, 3, 4, 0, 1]),
        (3, {"addressing": "mirrored_repeat", "normalized": True}, 0.2, [2, 3, 4, 4, 3]),
    ],
)
def test_a_sampler_that_defines_the_outside_may_go_there(run_kernel, mode, sampler, scale, columns):
    outcome = shift(run_kernel, mode, by=(2, 0), sampler=sampler, scale=scale)
    assert (outcome.diagnostics.status, outcome.diagnostics.findings) == ("clean", [])
    assert np.array_equal(outcome.outputs["dst"], PIXELS[:, columns])
    assert outcome.diagnostics.buffers[0].read_elements == 3 * 4 * len(set(columns))


def test_writes_are_held_to_the_image_and_must_fill_it(run_kernel):
    (finding,) = shift(run_kernel, 1, size=(5, 4)).diagnostics.findings
    assert (finding.kind, finding.message) == (
        "out_of_bounds_write",
        "5 writes outside the image dst, which is 3 pixels high: y = 3",
    )
    (finding,) = shift(run_kernel, 1, size=(4, 3)).diagnostics.findings
    assert (finding.kind, finding.ranges) == ("unwritten_output", [(16, 19), (36, 39), (56, 59)])


@pytest.mark.parametrize(("scale", "severity"), [(0, "warning"), (1, "error")])
def test_two_writes_of_a_pixel_race(run_kernel, scale, severity):
    (finding,) = shift(run_kernel, 5, size=(10, 6), scale=scale).diagnostics.findings
    assert (finding.kind, finding.severity, finding.first_index, finding.last_index) == ("data_race", severity, 0, 59)


def test_a_volume_has_a_depth(run_kernel):
    source = """kernel void k(read_only image3d_t v, global uint *y, int z) {
        *y = read_imageui(v, (int4)(1, 2, z, 99)).x; }"""
    image = {"order": "r", "type": "unsigned_int8"}
    volume = {
        "name": "v",
        "role": "input",
        "dtype": "uint8",
        "shape": [2, 3, 4, 1],
        "fill": {"kind": "arange"},
        "image": image,
    }
    y = {"name": "y", "role": "output", "dtype": "uint32", "shape": [1]}
    inside, outside = (run_kernel(source, volume, y, {"name": "z", "value": z}, checks="full") for z in (1, -1))
    assert (inside.diagnostics.status, inside.outputs["y"].tolist()) == ("clean", [21])
    assert outside.diagnostics.findings[0].message.endswith("2 pixels deep: z = -1")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"image": None}, "needs a buffer with a role, a shape and image"),
        ({"role": "inout"}, "its role must be input"),
        ({"data": [PIXELS.tolist()]}, r"needs the shape \[height, width, channels\]"),
        ({"image": {"order": "rg", "type": "float"}}, r"shape must be \[\(layers or depth,\) \(height,\) width, 2\]"),
        ({"image": {"order": "rgba", "type": "unorm_int8"}}, "takes dtype uint8, not float32"),
        ({"data": np.zeros((1, 2**16 + 1, 4)).tolist()}, "65537 pixels wide, but the device allows"),
        ({"sampler": {"addressing": "repeat"}}, "only where normalized is true"),
    ],
)
def test_an_image_that_does_not_fit_is_refused(run_kernel, change, words):
    with pytest.raises(Refusal, match=words):
        shift(run_kernel, 0, **change)


def test_what_opencl_leaves_undefined_inside_an_image_is_listed(run_kernel):
    integers = {"dtype": "int32", "image": {"order": "rgba", "type": "signed_int32"}}
    for outcome in (shift(run_kernel, 4, sampler={"filter": "linear"}), shift(run_kernel, 1, **integers)):
        assert (outcome.diagnostics.status, [note.line for note in outcome.diagnostics.not_checked]) == (
            "incomplete",
            [2],
        )
