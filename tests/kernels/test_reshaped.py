"""The two packings, and gemm's reshaped form. Only the extents of its blocks, and which side is turned, are macros."""

import numpy as np
import pytest

from tests.kernels import cases, oracle
from tests.kernels.cases import BOTH, SMALL, THOROUGH, builds, pick, seeded, values

WIDTHS = [2, 3, 4, 8, 16]
EXTENTS = [0, *SMALL, *SMALL, 15, 16, 17, 31, 33]
# A packing is built once for each width of element.
PACKED = ["float32", "int32", "float16", "uint8", "int64", *(["bool", "int16", "uint64", "float64"] * THOROUGH)]


def nonzero_bits(rng, shape, dtype):
    """No element can pass for a gap. Among floats there are NaNs of many payloads."""
    if dtype == "bool":
        return np.ones(shape, bool)
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.minimum(rng.integers(1, 384, count), 255).astype(np.uint8).view(dtype).reshape(shape)


def assert_packs(run_clean, name, expected, **body):
    dst = run_clean(name, **body).outputs["dst"]
    assert (dst.dtype, dst.shape) == (expected.dtype, expected.shape)
    assert dst.tobytes() == expected.tobytes()


def info(rng, side, lines, k0, transpose):
    own, stacked = ("m0", "v0") if side == "lhs_info" else ("n0", "h0")
    drawn = {stacked: pick(rng, [1, 2, 3, 5]), "interleave": pick(rng, BOTH)}
    return {side: {own: lines, "k0": k0, "transpose": transpose, **drawn}}


def check_swizzle(run_clean, rng, dtype):
    shape = (pick(rng, EXTENTS), pick(rng, [0, *SMALL]), pick(rng, [1, 2, 3]), pick(rng, [1, 2, 5]))
    body = {"weights": nonzero_bits(rng, shape, dtype), "factor": pick(rng, [1, 3, 4, 16, 40])}
    assert_packs(run_clean, "weight_swizzle", oracle.weight_swizzle(**body), **body)


def check_reshape(run_clean, rng, dtype):
    shape = (*pick(rng, [(), (), (2,), (2, 1, 3)]), pick(rng, EXTENTS), pick(rng, EXTENTS))
    x = nonzero_bits(rng, shape, dtype)
    for transpose in BOTH:
        for side, legal in (("lhs_info", WIDTHS[:-1] if transpose else range(2, 9)), ("rhs_info", WIDTHS)):
            body = {"x": x, **info(rng, side, pick(rng, legal), pick(rng, WIDTHS), transpose)}
            assert_packs(run_clean, "gemm_reshape", oracle.gemm_reshape(**body), **body)


@pytest.mark.parametrize("dtype", PACKED)
@seeded(15)
def test_weight_swizzle_moves_every_bit_and_zeroes_the_gaps(run_clean, dtype, rng):
    check_swizzle(run_clean, rng, dtype)


@pytest.mark.parametrize("dtype", PACKED)
@seeded(10)
def test_gemm_reshape_moves_every_bit_and_zeroes_the_gaps(run_clean, dtype, rng):
    check_reshape(run_clean, rng, dtype)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 4, 5, 7, 8, 0, 0, 3, 0, 6, 0, 9, 0, 0, 0]),
        ({"interleave": True}, [1, 2, 7, 8, 4, 5, 0, 0, 3, 0, 9, 0, 6, 0, 0, 0]),
        ({"transpose": True}, [1, 4, 2, 5, 7, 0, 8, 0, 3, 6, 0, 0, 9, 0, 0, 0]),
    ],
    ids=["plain", "interleaved", "transposed"],
)
def test_a_3x3_matrix_packs_into_two_stacks_of_blocks(run_clean, options, expected):
    x = np.arange(1, 10, dtype="float32").reshape(3, 3)
    outcome = run_clean("gemm_reshape", x=x, lhs_info={"m0": 2, "k0": 2, "v0": 2, **options})
    assert outcome.outputs["dst"].tolist() == [expected]


def draw_product(rng, dtype, m, n, k, batch=()):
    transpose_a, transpose_b = pick(rng, BOTH), pick(rng, BOTH)
    return {
        "a": values(rng, (*batch, *((k, m) if transpose_a else (m, k))), dtype),
        "b": values(rng, (*cases.broadcastable(rng, batch), *((n, k) if transpose_b else (k, n))), dtype),
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "alpha": pick(rng, [1, -0.5]),
    }


def infos(rng, m0, n0, k0, turned):
    return info(rng, "lhs_info", m0, k0, turned == "lhs") | info(rng, "rhs_info", n0, k0, turned == "rhs")


def check_product(assert_gives, rng, dtype, m0, n0, k0, turned, whole=False):
    n = pick(rng, EXTENTS, lambda n: n0 % 4 or (n % 4 == 0) == whole)
    body = draw_product(rng, dtype, pick(rng, EXTENTS), n, pick(rng, EXTENTS, bool), pick(rng, [(), (3,), (2, 3)]))
    assert_gives("gemm", body | infos(rng, m0, n0, k0, turned), oracle.gemm(**body), dtype)


@builds(
    [(5, 3, 8, "rhs"), (8, 16, 3, "lhs"), (2, 4, 16, "rhs")],
    m0=range(2, 9),
    n0=WIDTHS,
    k0=WIDTHS,
    turned=["lhs", "rhs"],
    legal=lambda m0, n0, k0, turned: turned == "rhs" or m0 in WIDTHS,
)
@seeded(20)
def test_the_reshaped_form_gives_the_plain_product(assert_gives, m0, n0, k0, turned, rng):
    """The dtype and the kind of store take turns, since the blocks alone make 275 builds."""
    dtype = "float16" if (m0 + n0 + k0) % 3 == 0 else "float32"
    check_product(assert_gives, rng, dtype, m0, n0, k0, turned, whole=(m0 + k0) % 2 == 0)


@seeded(5)
def test_64_bit_indices_give_the_same_results(run_clean, assert_gives, wide_indices, rng):
    check_swizzle(run_clean, rng, "float32")
    check_reshape(run_clean, rng, "float32")
    check_product(assert_gives, rng, "float32", 3, 2, 2, "lhs")


def test_with_k_of_zero_any_number_of_blocks_may_share_a_row(assert_gives):
    body = {"a": np.ones((3, 0), "float32"), "b": np.ones((0, 5), "float32")}
    packing = {"lhs_info": {"m0": 5, "k0": 8, "v0": 2**70}, "rhs_info": {"n0": 3, "k0": 8, "transpose": True}}
    assert_gives("gemm", body | packing, np.zeros((3, 5)), "float32")


@builds([("reshaped",)], form=["plain", "reshaped"])
@seeded(12)
def test_c_and_post_ops_broadcast_against_the_planes_of_gemm3d(assert_gives, form, rng):
    depth, rows, n = pick(rng, [2, 3, 7]), pick(rng, [2, 5, 19]), pick(rng, [2, 3, 7, 17])
    body = {"a": values(rng, (2, depth * rows, 7)), "b": values(rng, (7, n)), "depth_output_gemm3d": depth}
    body |= {"c": values(rng, (depth, 1, n)), "beta": 2}
    body["post_ops"] = [{"op": "mul", "arg": values(rng, (rows, 1))}, {"op": "add", "arg": values(rng, n)}]
    packing = infos(rng, 4, 8, 2, "rhs") if form == "reshaped" else {}
    assert_gives("gemm", body | packing, oracle.gemm(**body), "float32")


@builds([("cpu",)], tiling=cases.TILINGS)
@seeded(15)
def test_the_plain_form_is_clean_under_every_check(assert_gives, use_tiling, tiling, rng):
    use_tiling(tiles := cases.TILINGS[tiling])
    m, n, k = (pick(rng, [1, 7, 31, tile - 1, tile + 1]) for tile in (tiles.tile_m, tiles.tile_n, tiles.tile_k))
    batch = pick(rng, [(2,), (2, *[1] * 13)])
    body = {"a": values(rng, (*batch, m, k)), "b": values(rng, (k, n)), "depth_output_gemm3d": pick(rng, [0, 1, m])}
    assert_gives("gemm", body, oracle.gemm(**body), "float32")
