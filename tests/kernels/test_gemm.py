"""Each dtype, transposition, post-op list and remainder by 4 is a build, so those are varied sparingly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernels.common import indices, tuning
from tests.kernels import oracle
from tests.kernels.cases import BOTH, builds

PRIMES = [1, 2, 3, 5, 7, 13, 31, 67, 151]
seeds = st.integers(0, 2**32)
factors = st.sampled_from([1, 0, -1, 0.5, 2.25])


def extents(tile, whole=None):
    """`whole` keeps those that are, or are not, a multiple of 4."""
    near = [*PRIMES, 4, tile - 4, tile - 1, tile, tile + 1, tile + 4, 2 * tile + 1, 2 * tile + 4]
    return st.sampled_from([extent for extent in near if whole in (None, extent % 4 == 0)])


def uniform(generator, shape, dtype="float32"):
    return generator.uniform(-1, 1, shape).astype(dtype)


def operands(generator, m, n, k, dtype="float32", transpose_a=False, transpose_b=False, batches=((), ())):
    return {
        "a": uniform(generator, (*batches[0], *((k, m) if transpose_a else (m, k))), dtype),
        "b": uniform(generator, (*batches[1], *((n, k) if transpose_b else (k, n))), dtype),
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
    }


def broadcastable(data, shape):
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    return tuple(data.draw(st.sampled_from([extent, 1])) for extent in kept)


def assert_matches_numpy(run_op, checks="bounds", **body):
    outcome = run_op("gemm", **oracle.as_body(body), verify=True, checks=checks)
    dst, expected = outcome.outputs["dst"], oracle.gemm(**body)
    assert outcome.diagnostics.status == ("clean" if checks == "bounds" else "unchecked"), outcome.diagnostics
    assert (dst.dtype, dst.shape) == (body["a"].dtype, expected.shape)
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(dst, expected, rtol=1e-3 if dst.dtype == "float16" else 0, atol=2e-5 * scale)
    assert outcome.verification.passed


# PoCL 3 generates code at the first launch, and takes minutes over the GPU kernel with its faults explained.
SLOW_BUILD_S = 400


@pytest.mark.parametrize(
    ("dtype", "transpose_a", "transpose_b"),
    [("float32", False, False), ("float32", True, True), ("float16", True, False), ("float16", False, True)],
)
@settings(max_examples=25)
@given(
    m=extents(tuning.CPU.tile_m),
    n=extents(tuning.CPU.tile_n),
    k=extents(tuning.CPU.tile_k),
    alpha=factors,
    seed=seeds,
)
def test_any_shape_matches_numpy(run_op, dtype, transpose_a, transpose_b, m, n, k, alpha, seed):
    body = operands(np.random.default_rng(seed), m, n, k, dtype, transpose_a, transpose_b)
    assert_matches_numpy(run_op, **body, alpha=alpha)


@settings(max_examples=40)
@given(data=st.data(), batch=st.lists(st.integers(1, 3), min_size=1, max_size=2), beta=factors, seed=seeds)
def test_batches_and_c_broadcast(run_op, data, batch, beta, seed):
    generator = np.random.default_rng(seed)
    m, n, k = (data.draw(st.sampled_from(PRIMES[:7])) for _ in range(3))
    batches = broadcastable(data, batch), broadcastable(data, batch)
    c = uniform(generator, broadcastable(data, (*np.broadcast_shapes(*batches), m, n)))
    assert_matches_numpy(run_op, **operands(generator, m, n, k, batches=batches), c=c, beta=beta, alpha=0.5)


@settings(max_examples=10)
@given(seed=seeds)
def test_post_op_lists_apply_in_order(run_op, seed):
    generator = np.random.default_rng(seed)
    dtypes = ["float32", "float16"]
    m, n, k = (int(generator.choice([1, 4, 7, 33, 132])) for _ in range(3))
    # A square root turns a rounding error near zero into NaN.
    functions = [name for name in oracle.ACTIVATIONS if name != "sqrt"]
    steps = []
    for op in generator.choice(["activation", "add", "mul", "prelu"], generator.integers(2, 6)).tolist():
        if op == "activation":
            steps.append({"op": op, "function": str(generator.choice(functions))})
            continue
        shape = [int(generator.choice([extent, 1])) for extent in (1, 2, m, n)][generator.integers(4) :]
        arg = uniform(generator, shape, generator.choice(dtypes))
        steps.append({"op": op, "arg": arg, "prev_dst_pos": int(generator.integers(2))})
    body = operands(generator, m, n, k, generator.choice(dtypes), batches=((2,), ()))
    assert_matches_numpy(run_op, **body, post_ops=steps, alpha=0.25)


def test_prelu_scales_whichever_operand_comes_first(run_op):
    steps = [
        {"op": "prelu", "arg": {"data": [3, 3, 5, 5]}},
        {"op": "prelu", "arg": {"data": [7, -7, 7, -7]}, "prev_dst_pos": 1},
    ]
    outcome = run_op("gemm", a={"data": [[1]]}, b={"data": [[2, 2, -2, -2]]}, post_ops=steps)
    assert outcome.outputs["dst"].tolist() == [[7, -14, 7, 70]]


@builds([(each, each % 2 == 0) for each in range(len(tuning.GPU))], position=range(len(tuning.GPU)), whole=BOTH)
@settings(max_examples=8)
@given(data=st.data(), seed=seeds)
def test_each_gpu_tiling_matches_numpy(run_op, use_tiling, position, whole, data, seed):
    tiling, generator = tuning.GPU[position], np.random.default_rng(seed)
    use_tiling(tiling)
    m, n, k = (data.draw(extents(tile, whole)) for tile in (tiling.tile_m, tiling.tile_n, tiling.tile_k))
    # Six tilings, with vectors and without, take each operand both ways round and in both dtypes.
    dtype = "float16" if position % 3 == 1 + whole else "float32"
    body = operands(generator, m, n, k, dtype, position % 3 == 1, position % 3 > 0, ((2,), ()))
    steps = [{"op": "add", "arg": uniform(generator, (m, 1))}, {"op": "activation", "function": "relu"}]
    assert_matches_numpy(run_op, **body, post_ops=steps)


def test_the_large_cpu_tile_matches_numpy(run_op, use_tiling, cpu_only):
    use_tiling(tiling := tuning.LARGE_CPU)
    m, n, k = tiling.tile_m + 7, tiling.tile_n + 20, tiling.tile_k + 4
    assert_matches_numpy(run_op, **operands(np.random.default_rng(0), m, n, k))


def test_gpu_tiles_cover_a_last_band_that_is_short(run_op, use_tiling):
    tiling = tuning.GPU[-1]
    use_tiling(tiling)
    for k in (5, 0):
        m, n = (tiling.band + 2) * tiling.tile_m + 1, 2 * tiling.tile_n + 1
        assert_matches_numpy(run_op, **operands(np.random.default_rng(0), m, n, k))


@pytest.mark.parametrize("tiling", [tuning.CPU, tuning.GPU[-1]], ids=["cpu", "gpu"])
def test_64_bit_indices_give_the_same_result(run_op, use_tiling, monkeypatch, tiling):
    use_tiling(tiling)
    monkeypatch.setattr(indices, "NARROW_ELEMENTS", 0)
    generator = np.random.default_rng(0)
    body = operands(generator, 133, 35, 131, batches=((2, 1), (3,)))
    assert_matches_numpy(run_op, **body, c=uniform(generator, (3, 1, 35)))


def test_checks_off_gives_the_same_result(run_op):
    assert_matches_numpy(run_op, "off", **operands(np.random.default_rng(0), 133, 129, 127))


SPECIAL = np.array([[np.nan, -1e18, -200, -7, -3, -0.5, 0, 1e-6, 0.5, 3, 7, 200, 1e18]], np.float32)
PARAMETERS = {
    "bounded_relu": {"a": 2},
    "lu_bounded_relu": {"a": 2, "b": -1},
    "leaky_relu": {"a": 0.3},
    "elu": {"a": 2},
    "tanh": {"a": 2, "b": 0.5},
    "linear": {"a": -2, "b": 3},
    "swish": {"a": 0.5},
}


@pytest.mark.parametrize("function", oracle.ACTIVATIONS)
def test_activation_passes_nan_and_survives_large_values(run_op, function):
    for parameters in ({}, PARAMETERS.get(function, {})):
        step = {"op": "activation", "function": function, **parameters}
        body = {"a": np.ones((1, 1), np.float32), "b": SPECIAL, "post_ops": [step]}
        outcome = run_op("gemm", **oracle.as_body(body), verify=True)
        assert outcome.diagnostics.status == "clean"
        assert np.isnan(outcome.outputs["dst"][0, 0])
        np.testing.assert_allclose(outcome.outputs["dst"], oracle.gemm(**body), rtol=1e-5, atol=1e-7)


def test_float16_accumulates_in_float32(run_op):
    """A sum of ones in float16 stops at 2048."""
    a, b = np.ones((3000, 1), np.float16), np.ones((3000, 1), np.float16)
    outcome = run_op("gemm", **oracle.as_body({"a": a, "b": b}), transpose_a=True)
    assert outcome.outputs["dst"].tolist() == [[3000]]


@pytest.mark.parametrize(
    ("a", "b"), [((0, 3), (3, 2)), ((2, 3), (3, 0)), ((0, 2, 3), (3, 2)), ((2, 0), (0, 3)), ((0, 0), (0, 0))]
)
def test_empty_tensors_give_numpys_result(run_op, a, b):
    assert_matches_numpy(run_op, a=np.ones(a, np.float32), b=np.ones(b, np.float32))


def test_with_k_of_zero_c_is_still_added(run_op):
    outcome = run_op("gemm", a={"shape": [2, 0]}, b={"shape": [0, 3]}, c={"data": [1, 2, 3]}, beta=2)
    assert outcome.outputs["dst"].tolist() == [[2, 4, 6], [2, 4, 6]]


def test_an_empty_result_costs_nothing_however_long_its_other_axes(run_op):
    outcome = run_op("gemm", a={"shape": [2**45, 2, 0]}, b={"shape": [0, 0]}, verify=True)
    assert outcome.outputs["dst"].shape == (2**45, 2, 0)
    assert outcome.verification.passed


def test_verify_reports_a_kernel_that_computes_wrongly(run_op, edit_kernel):
    edit_kernel("common/epilogue.cl", "    APPLY_STEPS", "APPLY_STEPS r.y *= 2;")
    outcome = run_op("gemm", a={"data": [[1], [10]]}, b={"data": [[1, 2, 3]]}, verify=True)
    (finding,) = outcome.diagnostics.findings
    assert outcome.diagnostics.status == "faults"
    assert (finding.kind, finding.count) == ("reference_mismatch", 2)
    assert finding.worst.model_dump() == {"index": 4, "value": 40, "expected": 20}
    assert (outcome.verification.passed, outcome.verification.max_abs_error) == (False, 20)


def only_finding(outcome):
    assert outcome.diagnostics.status == "faults"
    (finding,) = outcome.diagnostics.findings
    return finding


@pytest.mark.parametrize(("tiling", "rows"), [(tuning.CPU, 12), (tuning.GPU[-1], 32)], ids=["cpu", "gpu"])
def test_the_kernel_without_its_row_clamp_reads_past_a(run_op, use_tiling, edit_kernel, tiling, rows):
    use_tiling(tiling)
    edit_kernel("gemm/fetch.cl", "min(x, X - 1) * K + k", "x * K + k")
    finding = only_finding(
        run_op("gemm", timeout_s=SLOW_BUILD_S, **oracle.as_body(operands(np.random.default_rng(0), 5, 4, 4)))
    )
    assert (finding.kind, finding.buffer, finding.file) == ("out_of_bounds_read", "a", "gemm/gemm.cl")
    assert (finding.first_index, finding.last_index) == (20, rows * 4 - 1)


def test_the_epilogue_without_its_store_guard_writes_past_dst(run_op, edit_kernel):
    edit_kernel("common/epilogue.cl", "if (count > 3)", "")
    finding = only_finding(run_op("gemm", **oracle.as_body(operands(np.random.default_rng(0), 2, 3, 3))))
    assert (finding.kind, finding.buffer, finding.file) == ("out_of_bounds_write", "dst", "common/epilogue.cl")
    assert (finding.count, finding.first_index, finding.last_index) == (1, 6, 6)
