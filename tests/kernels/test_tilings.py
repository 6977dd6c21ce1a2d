"""The tuned paths under `full`. Where there are no tensor cores, `warps.cl` imitates them."""

import numpy as np
import pytest

from app.service.validation import TYPICAL_GPU
from kernels.common import tuning
from kernels.common.tilings import Product, TensorTiling, Winograd
from tests.kernels import cases, oracle
from tests.kernels.cases import BOTH, SMALL, TENSOR_TILINGS, TILINGS, Slide, builds, pick, seeded, slide, values
from tests.kernels.test_conv2d import last_launch

EVERY = TILINGS | TENSOR_TILINGS
SMALLEST_TENSOR, SMALLEST_TF32, SMALLEST_WARPGROUP = "tensor-32x32", "tensor-tf32-32x32", "warpgroup-64x64"
H100 = TYPICAL_GPU.traits.model_copy(
    update={"compute_units": 132, "max_work_group_size": 1024, "local_memory_bytes": 49152, "tensor_cores": True}
)


def dtype_for(tiling):
    return "float16" if isinstance(tiling, TensorTiling) and not tiling.tf32 else "float32"


def extent(rng, tile, whole):
    """`whole` keeps multiples of 8, which need no padding. The others are odd."""
    near = [3, 8, 9, tile - 8, tile - 1, tile, tile + 1, tile + 8, 2 * tile + 1]
    return pick(rng, near, lambda each: each > 1 and (each % 8 == 0 if whole else each % 2))


@builds(
    [
        (SMALLEST_TENSOR, False, False, True, 1),
        (SMALLEST_TENSOR, True, True, False, 1),
        (SMALLEST_TF32, False, False, False, 1),
        (SMALLEST_WARPGROUP, False, False, True, 1),
    ],
    lambda _, transpose_a, transpose_b, whole, parts: parts == 1 or not (transpose_a or transpose_b),
    name=EVERY,
    transpose_a=BOTH,
    transpose_b=BOTH,
    whole=BOTH,
    parts=[1, 3],
)
@seeded(4)
def test_a_batch_of_products_is_clean(assert_gives, use_tiling, name, transpose_a, transpose_b, whole, parts, rng):
    tiling, dtype = EVERY[name], dtype_for(EVERY[name])
    use_tiling(tiling, parts)
    m, n = extent(rng, tiling.tile_m, whole), extent(rng, tiling.tile_n, whole)
    k = extent(rng, tiling.tile_k * pick(rng, [parts, 4]), whole)
    body = {
        "a": values(rng, (k, m) if transpose_a else (m, k), dtype),
        "b": values(rng, (2, n, k) if transpose_b else (2, k, n), dtype),
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "post_ops": [{"op": "add", "arg": values(rng, n, dtype)}, {"op": "activation", "function": "relu"}],
    }
    assert_gives("gemm", body, oracle.gemm(**body), dtype)


def convolution(rng, layout, dtype, channels, filters, rows, columns, groups=1):
    body = cases.window(rng, layout, dtype, pick(rng, [1, 2, 3]), groups * channels, rows, columns)
    weights = values(rng, (groups * filters, channels, rows.taps, columns.taps), dtype)
    return body | {"weights": weights, "groups": groups, "bias": values(rng, groups * filters, dtype)}


@builds(
    [(SMALLEST_TENSOR, "nchw", False), (SMALLEST_TENSOR, "nhwc", True), (SMALLEST_TF32, "nchw", False)],
    name=EVERY,
    layout=["nchw", "nhwc"],
    whole=BOTH,
)
@seeded(8)
def test_any_window_is_clean(assert_gives, use_tiling, name, layout, whole, rng):
    """With `whole`, tensor cores read an x in `nhwc` where it lies."""
    use_tiling(tiling := EVERY[name])
    rows, columns = (slide(rng, lambda drawn: (drawn.outputs % 2 == 0) == whole and drawn.outputs < 12) for _ in "yx")
    channels, filters = extent(rng, 8, whole), extent(rng, tiling.tile_m, whole)
    body = convolution(rng, layout, dtype_for(tiling), channels, filters, rows, columns, pick(rng, [1, 2]))
    assert_gives("conv2d", body, oracle.conv2d(**body), body["x"].dtype)


@builds([("cpu", True)], name=TILINGS, whole=BOTH)
@seeded(8)
def test_a_1x1_convolution_reads_planes_as_they_lie(assert_gives, use_tiling, name, whole, rng):
    use_tiling(TILINGS[name])
    rows, columns = Slide(pick(rng, [1, 3, 7]), 1), Slide(extent(rng, 16, whole), 1)
    body = convolution(
        rng, "nchw", "float32", pick(rng, [2, 7, 67]), pick(rng, SMALL), rows, columns, pick(rng, [1, 2])
    )
    assert f"-DPOINTWISE={1 + whole}" in last_launch("conv2d", body).program.options
    assert_gives("conv2d", body, oracle.conv2d(**body), "float32")


@pytest.fixture
def use_winograd(monkeypatch):
    choose = tuning.choose
    monkeypatch.setattr(tuning, "choose", lambda device, task: Winograd() if task.transformed else choose(device, task))


def for_winograd(rng, whole):
    window = {"taps": [3], "stride": [1], "dilation": [1]}
    rows, columns = slide(rng, **window), slide(rng, lambda drawn: (drawn.outputs % 4 == 0) == whole, **window)
    body = convolution(rng, "nchw", "float32", pick(rng, SMALL), pick(rng, [4, 8, 36]), rows, columns)
    assert last_launch("conv2d", body).kernel == "winograd_results"
    return body


@builds([(False,)], whole=BOTH)
@seeded(10)
def test_winograd_matches_the_oracle(assert_gives, use_winograd, whole, rng):
    body = for_winograd(rng, whole)
    assert_gives("conv2d", body, oracle.conv2d(**body), "float32")


@seeded(10)
def test_winograd_keeps_nan_and_infinity_to_their_windows(assert_gives, use_winograd, rng):
    body = for_winograd(rng, False)
    for special in (np.nan, np.inf, -np.inf):
        body["x"].flat[rng.integers(body["x"].size)] = special
    assert_gives("conv2d", body, oracle.conv2d(**body), "float32")


def test_winograd_does_not_overflow_where_the_sum_does_not(assert_gives, use_winograd):
    body = {"x": np.full((1, 1, 3, 3), 2.0**127, "float32"), "weights": np.full((4, 1, 3, 3), 2.0**-127 * 4, "float32")}
    assert_gives("conv2d", body | {"bias": np.zeros(4, "float32")}, np.full((1, 4, 1, 1), 36), "float32")


@pytest.mark.parametrize("device", [TYPICAL_GPU.traits, H100], ids=["typical", "h100"])
def test_every_candidate_suits_the_device_and_the_dtype(device):
    for repacked in (None, 0):
        listed = tuning.candidates(device, product := Product(1, 64, 64, 4096, repacked=repacked))
        assert tuning.choose(device, product) in listed
        assert all(each.fits(device) for each in listed)
        assert any(isinstance(each, TensorTiling) for each in listed) == (device.tensor_cores and repacked == 0)


def test_the_choice_follows_the_shape():
    assert tuning.choose(H100, Product(1, 4096, 4096, 4096)) == tuning.GPU[0]
    assert tuning.choose(H100, Product(1, 4096, 4096, 4096, repacked=0)) == tuning.TENSOR[0]
    assert tuning.choose(H100, Product(1, 1, 4096, 4096)).tile_m <= 16
    assert tuning.choose(H100, Product(1, 4096, 1, 4096)).tile_n == 4
    assert tuning.choose(H100, Product(1, 64, 64, 65536)).parts > 1
    assert tuning.choose(H100, Product(1, 128, 25088, 1152, True, None, Product(16, 128, 6272, 128))) == Winograd()
