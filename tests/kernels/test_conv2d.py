"""`nhwc4` is the layout `nhwc` with a multiple of 4 channels in a group, which are read as vectors."""

import re

import numpy as np
import pytest

from app.service.validation import TYPICAL_GPU
from kernels import sources
from kernels.common import tuning
from kernels.registry import OPS
from schemas.base import parse
from tests.kernels import cases, oracle
from tests.kernels.cases import BOTH, FLOATS, SMALL, TILINGS, builds, pick, seeded, slide, values

FORMS = ["nchw", "nhwc", "nhwc4"]
SMALLEST_GPU = list(TILINGS)[-1]


def around(*tiles):
    return [tile + step for tile in tiles for step in (-4, -1, 0, 1, 4)]


def draw(rng, form, dtype, whole, tiling=tuning.CPU, fused=False, past_a_tile=False):
    """`whole` says that dst is stored as vectors. `past_a_tile` holds for all three extents of the product."""
    layout, least = form[:4], 1 + fused
    long = pick(rng, [["filters"], ["channels"], ["pixels"], []])
    edges, depths = around(16, tiling.tile_m, tiling.tile_n), around(tiling.tile_k, 2 * tiling.tile_k)
    if past_a_tile:
        long = ["filters", "channels", "pixels"]
        edges, depths = around(max(tiling.tile_m, tiling.tile_n) + 8), around(tiling.tile_k + 8)
    filters = pick(
        rng, edges if "filters" in long else SMALL, lambda n: n >= least and (layout == "nchw" or (n % 4 == 0) == whole)
    )
    channels = pick(
        rng,
        depths if "channels" in long else SMALL,
        lambda n: layout == "nchw" or (n % 4 == 0) == (form == "nhwc4"),
    )
    groups = pick(rng, [1, 2] if long else [1, 2, 3]) if channels > 1 else 1
    while True:
        rows = slide(rng, lambda drawn: drawn.outputs < 4 or not past_a_tile)
        columns = slide(rng, **({"extent": edges, "stride": [1]} if "pixels" in long else {}))
        as_vectors = rows.outputs * columns.outputs % 4 == 0
        # Rows that end inside a vector are the harder case for a post-op's argument.
        fits_post_ops = min(rows.outputs, columns.outputs) > 1 and columns.outputs % 4
        if (layout == "nhwc" or as_vectors == whole) and (fits_post_ops or not fused):
            break
    images = 2 if past_a_tile else pick(rng, [1, 2, 3][fused:])
    body = cases.window(rng, layout, dtype, images, groups * channels, rows, columns)
    body |= {"weights": values(rng, (groups * filters, channels, rows.taps, columns.taps), dtype), "groups": groups}
    if fused:
        dst = cases.arranged(layout, images, groups * filters, rows.outputs, columns.outputs)
        body |= {"bias": values(rng, groups * filters, dtype)}
        body |= {"post_ops": cases.post_ops_of_every_form(rng, layout, dst)}
    return body


def last_launch(name, body):
    plan, _ = OPS[name].plan(parse(OPS[name].request, oracle.as_body(body)), TYPICAL_GPU.traits)
    return plan.launches[-1]


@pytest.fixture
def assert_convolves(assert_gives):
    return lambda body: assert_gives("conv2d", body, oracle.conv2d(**body), body["x"].dtype)


each_build = builds(
    [
        ("cpu", "nchw", "float32", False),
        ("cpu", "nhwc", "float32", False),
        ("cpu", "nhwc4", "float16", True),
        (SMALLEST_GPU, "nchw", "float16", True),
        (SMALLEST_GPU, "nhwc4", "float32", False),
    ],
    tiling=TILINGS,
    form=FORMS,
    dtype=FLOATS,
    whole=BOTH,
)


@each_build
@seeded(20)
def test_any_window_and_groups_match_the_oracle(assert_convolves, use_tiling, tiling, form, dtype, whole, rng):
    use_tiling(TILINGS[tiling])
    assert_convolves(draw(rng, form, dtype, whole, TILINGS[tiling]))


@each_build
def test_filters_taps_and_pixels_may_all_take_several_tiles(assert_convolves, use_tiling, tiling, form, dtype, whole):
    use_tiling(TILINGS[tiling])
    assert_convolves(draw(np.random.default_rng(0), form, dtype, whole, TILINGS[tiling], past_a_tile=True))


@pytest.mark.parametrize("path", ["common/tiles_cpu.cl", "common/tiles_gpu.cl", "common/tiles_tensor.cl"])
@pytest.mark.parametrize("name", ["conv2d", "gemm"])
def test_no_name_in_the_tiles_hides_a_parameter_of_the_op(path, name):
    """The op's macros are expanded in their midst, and would take such a variable for the parameter."""
    launch = last_launch(name, OPS[name].example)
    names = set(re.findall(r"(?<![.\w])\w+", re.sub(r"//.*", "", sources.read(path))))
    assert names & set(launch.arguments) <= {"M", "N", "K", "PARTS", "SHARE", "PITCH"}


FUSED = [("cpu", "nchw", True), ("cpu", "nhwc4", True)]


@builds(FUSED, tiling=TILINGS, form=FORMS, whole=BOTH)
@seeded(12)
def test_bias_and_post_ops_broadcast_along_any_axes(assert_convolves, use_tiling, tiling, form, whole, rng):
    use_tiling(TILINGS[tiling])
    assert_convolves(draw(rng, form, "float32", whole, TILINGS[tiling], fused=True))


def test_those_post_ops_take_every_form_that_the_epilogue_has():
    headers = ""
    for _, form, whole in FUSED:
        body = draw(np.random.default_rng(0), form, "float32", whole, fused=True)
        headers += dict(last_launch("conv2d", body).program.headers)["steps.h"]
    forms = re.findall(r"#define FETCH_(\w+)\(T, p, row\)", sources.read("common/epilogue.cl"))
    assert set(re.findall(r"OPERAND\((\w+),", headers)) == set(forms)


@builds([("cpu", "nchw")], tiling=["cpu", SMALLEST_GPU], form=FORMS)
@seeded(10)
def test_64_bit_indices_give_the_same_result(assert_convolves, use_tiling, wide_indices, tiling, form, rng):
    use_tiling(TILINGS[tiling])
    assert_convolves(draw(rng, form, "float32", False, TILINGS[tiling]))


def test_the_largest_stride_dilation_and_padding_wrap_no_index(assert_convolves):
    rng, largest = np.random.default_rng(0), 2**20
    body = {"x": values(rng, (2, 2, 3, 3)), "weights": values(rng, (3, 2, 1, 1))}
    assert_convolves(body | {"stride": largest, "padding": largest})
    body["weights"] = values(rng, (3, 2, 3, 3))
    assert_convolves(body | {"dilation": largest, "padding": largest})


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@seeded(10)
def test_one_channel_in_each_group_takes_the_depthwise_kernels(run_clean, layout, rng):
    channels, each = pick(rng, [2, 3, 7]), pick(rng, [1, 3])
    rows, columns = slide(rng, taps=[1, 2, 4]), slide(rng, lambda drawn: drawn.outputs % 4)
    body = cases.window(rng, layout, "float32", 2, channels, rows, columns)
    body |= {"weights": values(rng, (channels * each, 1, rows.taps, columns.taps)), "groups": channels}
    outcome = run_clean("conv2d", **body)
    np.testing.assert_array_equal(outcome.outputs["dst"], oracle.conv2d(**body))
    assert last_launch("conv2d", body).kernel.startswith("depthwise")


@pytest.mark.parametrize(
    "window", [{}, {"stride": 2}, {"dilation": 2}, {"padding": 1}, {"padding": [2, 1]}, {"padding": [0, 1, 2, 3]}]
)
def test_short_forms_of_the_window_stand_for_both_axes_and_sides(assert_convolves, window):
    rng = np.random.default_rng(0)
    assert_convolves({"x": values(rng, (1, 2, 7, 11)), "weights": values(rng, (3, 2, 3, 3)), **window})


def test_the_kernel_is_not_turned_round(run_clean):
    x, weights = np.arange(4, dtype="float32").reshape(1, 1, 2, 2), np.float32([[[[1, 10], [100, 1000]]]])
    dst = run_clean("conv2d", x=x, weights=weights, padding=[1, 0, 0, 0]).outputs["dst"]
    assert dst.tolist() == [[[[1000], [3210]]]]


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("x", "weights"),
    [((0, 2, 3, 3), (3, 2)), ((1, 2, 3, 3), (0, 2)), ((2, 0, 3, 3), (3, 0)), ((2, 2, 0, 3), (3, 2))],
    ids=["images", "filters", "channels", "rows"],
)
def test_an_empty_axis_gives_nothing_or_zeros(assert_convolves, layout, x, weights):
    body = {"x": np.ones(cases.arranged(layout, *x), "float32"), "weights": np.ones((*weights, 2, 3), "float32")}
    assert_convolves(body | {"padding": [2, 1, 1, 1], "layout": layout})


@pytest.mark.parametrize("form", ["nchw", "nhwc"])
@seeded(10)
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(assert_convolves, form, rng):
    body = draw(rng, form, "float32", False)
    for special in (np.nan, np.inf):
        body["x"].flat[pick(rng, [0, -1, rng.integers(body["x"].size)])] = special
    assert_convolves(body)
