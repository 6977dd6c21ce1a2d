"""`nhwc4` is the layout `nhwc` with a multiplier of 1 and a multiple of 4 channels, which are read as vectors."""

import numpy as np
import pytest

from tests.kernels import cases, oracle
from tests.kernels.cases import BOTH, FLOATS, SMALL, builds, pick, seeded, slide, values

DTYPES = [*FLOATS, "uint8"]
INT32 = np.iinfo(np.int32)
# The layout, and whether dst is stored as vectors.
FORMS = {
    "nchw": ("nchw", False),
    "nchw-whole": ("nchw", True),
    "nhwc": ("nhwc", False),
    "nhwc-whole": ("nhwc", True),
    "nhwc4": ("nhwc", True),
}


def quantization(x=1.0, weights=1.0, dst=1.0, zero_points=(0, 0, 0)):
    pairs = zip(("x", "weights", "dst"), (x, weights, dst), zero_points, strict=True)
    return {name: {"scale": scale, "zero_point": zero_point} for name, scale, zero_point in pairs}


def body_of(rng, layout, dtype, rows, columns, channels, multiplier, fused=False):
    images, filters = pick(rng, [1, 2, 3][fused:]), channels * multiplier
    dst = cases.arranged(layout, images, filters, rows.outputs, columns.outputs)
    body = cases.window(rng, layout, dtype, images, channels, rows, columns)
    body |= {"weights": values(rng, (filters, rows.taps, columns.taps), dtype), "depth_multiplier": multiplier}
    if dtype != "uint8":
        steps = {"bias": values(rng, filters, dtype), "post_ops": cases.post_ops_of_every_form(rng, layout, dst)}
        return body | steps if fused else body
    # These scales leave most results between the two clamps.
    x, weights = rng.uniform(0.5, 2, 2).tolist()
    zero_points = [pick(rng, [0, 3, 100, 127, 128, 150, 255]) for _ in range(3)]
    body["quantization"] = quantization(x, weights, 128.0 * rows.taps * columns.taps, zero_points)
    if rng.integers(4):
        body["bias"] = rng.integers(-9999, 9999, filters, np.int32)
    if fused:
        forms = (("nchw", "wrap"), ("c", "saturate"), ("nc", "wrap"), ("nhw", "saturate"), ("", "wrap"))
        body["post_ops"] = [
            {"op": "add", "arg": cases.varying(rng, layout, dst, axes, dtype) // 2, "policy": policy}
            for axes, policy in forms
        ]
    return body


def draw_3x3(rng, dtype, stride_y, stride_x, left, whole):
    """With `left`, rows are a multiple of 4 long, and the left padding is that or 4 more. With None they are not."""
    three = {"taps": [3], "dilation": [1]}
    rows = slide(rng, stride=[stride_y], **three)
    widths = {"extent": [1, 2, 3, 5, 6, 7, 13, 17, 31]}
    if left is not None:
        widths = {"extent": [4, 8, 12, 16, 28], "before": [left, left, left + 4]}
    columns = slide(rng, lambda drawn: (drawn.outputs % 4 == 0) == whole, stride=[stride_x], **three, **widths)
    return body_of(rng, "nchw", dtype, rows, columns, pick(rng, [1, 2, 3]), pick(rng, [1, 1, 2, 3]))


def draw(rng, form, dtype, fused=False, **choices):
    (layout, whole), least = FORMS[form], 1 + fused
    rows = slide(rng, lambda drawn: drawn.outputs >= least, **choices)

    def suits(drawn):
        fast = all((each.taps, each.dilation) == (3, 1) and each.stride <= 3 for each in (rows, drawn))
        return drawn.outputs >= least and (layout == "nhwc" or (not fast and (drawn.outputs % 4 == 0) == whole))

    def fits(pair):
        filters, as_vectors = pair[0] * pair[1], pair[0] % 4 == 0 and pair[1] == 1
        return filters >= least and (layout == "nchw" or (filters % 4 == 0, as_vectors) == (whole, form == "nhwc4"))

    pairs = [(channels, multiplier) for channels in SMALL for multiplier in (1, 2, 3, 5)]
    return body_of(rng, layout, dtype, rows, slide(rng, suits, **choices), *pick(rng, pairs, fits), fused)


@pytest.fixture
def assert_convolves(assert_gives):
    return lambda body: assert_gives("depthwise_conv2d", body, oracle.depthwise_conv2d(**body), body["x"].dtype)


USUAL_3X3 = [
    ("float32", 1, 1, 1, True),
    ("float32", 2, 2, None, False),
    ("float16", 3, 3, 2, False),
    ("uint8", 1, 2, 0, False),
    ("uint8", 2, 1, None, True),
    ("float32", 1, 2, 3, False),
]


@builds(USUAL_3X3, dtype=DTYPES, stride_y=[1, 2, 3], stride_x=[1, 2, 3], left=[None, 0, 1, 2, 3], whole=BOTH)
@seeded(20)
def test_3x3_matches_the_oracle(assert_convolves, dtype, stride_y, stride_x, left, whole, rng):
    assert_convolves(draw_3x3(rng, dtype, stride_y, stride_x, left, whole))


@builds(
    [("nchw", "float32"), ("nhwc", "float32"), ("nchw", "uint8"), ("nhwc", "uint8"), ("nhwc4", "float16")],
    form=FORMS,
    dtype=DTYPES,
)
@seeded(30)
def test_any_window_and_multiplier_match_the_oracle(assert_convolves, form, dtype, rng):
    assert_convolves(draw(rng, form, dtype))


@builds([("nchw", "float16"), ("nhwc-whole", "float32"), ("nhwc4", "uint8")], form=FORMS, dtype=DTYPES)
@seeded(12)
def test_bias_and_post_ops_broadcast_along_any_axes(assert_convolves, form, dtype, rng):
    assert_convolves(draw(rng, form, dtype, fused=True))


@builds([("3x3", "float32")], form=[*FORMS, "3x3"], dtype=["float32", "uint8"])
@seeded(10)
def test_64_bit_indices_give_the_same_result(assert_convolves, wide_indices, form, dtype, rng):
    assert_convolves(draw_3x3(rng, dtype, 1, 1, None, False) if form == "3x3" else draw(rng, form, dtype))


@seeded(10)
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(assert_convolves, rng):
    bodies = [draw(rng, "nchw", "float32"), draw(rng, "nhwc", "float32")]
    for body in [*bodies, *(draw_3x3(rng, *build) for build in USUAL_3X3[:3])]:
        for special in (np.nan, np.inf):
            body["x"].flat[pick(rng, [0, -1, rng.integers(body["x"].size)])] = special
        assert_convolves(body)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(("images", "channels", "height"), [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
def test_an_empty_axis_gives_nothing_or_the_bias(assert_convolves, layout, dtype, images, channels, height):
    rows, columns = cases.Slide(height, 2, before=2, after=1), cases.Slide(4, 2)
    body = body_of(np.random.default_rng(1), layout, dtype, rows, columns, channels, 1)
    assert_convolves(body | {"x": body["x"][:images]})


def of_sums(sums, scales, **rest):
    """A body whose channels have these sums, since x is at its zero point and they are the bias."""
    x = np.full((1, len(sums), 1, 1), scales["x"]["zero_point"], np.uint8)
    weights = np.ones((len(sums), 1, 1), np.uint8)
    return {"x": x, "weights": weights, "bias": np.array(sums, np.int32), "quantization": scales, **rest}


def stored(run_clean, body):
    return run_clean("depthwise_conv2d", **body).outputs["dst"].ravel().tolist()


@pytest.mark.parametrize(
    ("multiplier", "sums", "expected"),
    [
        # Only the multiplication rounds, and its ties go up.
        (0.5, [-3, -1, 1, 3], [-1, 0, 1, 2]),
        (1.5, [-3, -1, 1, 3], [-4, -1, 2, 5]),
        # The shift's ties go away from zero.
        (0.25, [-6, -2, 2, 6], [-2, -1, 1, 2]),
        # Both round, so that a quarter becomes a half, and then 1.
        (0.25, [-3, -1, 1, 5], [-1, 0, 1, 2]),
    ],
)
def test_qasymm8_rounds_twice_as_acl_does(run_clean, multiplier, sums, expected):
    body = of_sums(sums, quantization(multiplier, zero_points=(7, 0, 100)))
    assert stored(run_clean, body) == [100 + each for each in expected]


@pytest.mark.parametrize("exponent", [-140, -100, -63, -62, -33, -32, -31, -30, -24, -8, -1, 0, 1, 7, 12, 13, 31, 120])
@seeded(4)
def test_qasymm8_is_exact_for_any_multiplier(assert_convolves, exponent, rng):
    fraction = pick(rng, [0.5, 0.75, 1 - 2**-24, float(np.float32(rng.uniform(0.5, 1)))])
    scales = quantization(fraction * 2.0 ** (exponent // 2), 2.0 ** (exponent - exponent // 2))
    scales["dst"]["zero_point"] = pick(rng, [0, 128, 128, 255])
    ties = [int((step + 0.5) / fraction * 2.0**-exponent) for step in rng.integers(-130, 130, 20).tolist()]
    sums = [tie + step for tie in [0, *ties, 4096, -4096, 2**30, -(2**30), INT32.min, INT32.max] for step in (-1, 0, 1)]
    assert_convolves(of_sums([min(max(each, INT32.min), INT32.max) for each in sums], scales))


@pytest.mark.parametrize("multiplier", [2.0**-25, 0.7 * 2**-24, 2.0**-32, 0.999, 3.0, 2.0**40])
def test_qasymm8_does_not_wrap_a_sum_that_passes_int32(assert_convolves, multiplier):
    scales = quantization(multiplier, zero_points=(0, 128, 128))
    body = of_sums([INT32.max, INT32.min] * 2, scales) | {"x": np.full((1, 4, 5, 5), 255, np.uint8)}
    assert_convolves(body | {"weights": np.repeat(np.uint8([255, 0, 0, 255]), 25).reshape(4, 5, 5)})


@builds([("nchw",)], layout=["nchw", "nhwc"])
@pytest.mark.parametrize("taps", [(6, 43), (7, 37), (33, 33), (1, 33_100)], ids=str)
def test_qasymm8_keeps_the_last_bit_of_a_long_sum(run_clean, layout, taps):
    """258 of the largest products fit a float's 24 bits, and 33,026 fit an int."""
    count = taps[0] * taps[1]
    x, weights = np.full(cases.arranged(layout, 1, 1, *taps), 255, np.uint8), np.full((1, *taps), 255, np.uint8)
    bias = max(101 - count * 255**2, INT32.min)
    excess = count * 255**2 + bias
    scales = quantization(1.0 if excess == 101 else 2.0**-16)
    body = {"x": x, "weights": weights, "bias": np.int32([bias]), "layout": layout, "quantization": scales}
    assert stored(run_clean, body) == [round(excess * scales["x"]["scale"])]


@builds([("nchw",)], form=["nchw", "nhwc"])
@seeded(4)
def test_qasymm8_with_hundreds_of_taps_matches_the_oracle(assert_convolves, form, rng):
    assert_convolves(draw(rng, form, "uint8", taps=[17, 19], extent=[17, 20, 23]))


@pytest.mark.parametrize(
    ("step", "lowest", "highest"),
    [
        ({"function": "relu"}, 100, 255),
        ({"function": "bounded_relu"}, 100, 112),
        ({"function": "bounded_relu", "a": 1.2, "b": -9}, 100, 102),
        ({"function": "lu_bounded_relu"}, 100, 112),
        ({"function": "lu_bounded_relu", "a": 1.25, "b": -1.25}, 97, 103),
        ({"function": "lu_bounded_relu", "a": 3e38, "b": -3e38}, 0, 255),
        ({"function": "lu_bounded_relu", "a": -1, "b": 1}, 98, 98),
    ],
)
def test_qasymm8_relus_clamp_to_their_quantised_bounds(run_clean, step, lowest, highest):
    scales = quantization(0.5, 1.0, 0.5, (0, 0, 100))
    body = of_sums(range(-100, 156), scales, post_ops=[{"op": "activation", **step}])
    expected = [min(max(each, lowest), highest) for each in range(256)]
    assert stored(run_clean, body) == expected == oracle.depthwise_conv2d(**body).ravel().tolist()


@pytest.mark.parametrize(
    ("policy", "expected"), [({}, [0, 255, 255, 255, 255]), ({"policy": "wrap"}, [0, 255, 0, 254, 9])], ids=str
)
def test_qasymm8_add_saturates_unless_told_to_wrap(run_clean, policy, expected):
    step = {"op": "add", "arg": np.uint8([0, 55, 56, 255, 10]).reshape(5, 1, 1), **policy}
    assert stored(run_clean, of_sums([-9, 200, 200, 255, 999], quantization(), post_ops=[step])) == expected
