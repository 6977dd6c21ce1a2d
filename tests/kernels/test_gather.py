from importlib import import_module
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Refusal
from schemas.values import DType
from tests.kernels import oracle


def assert_matches_numpy(run_op, x, indices, axis=0, policy="zero"):
    body = oracle.as_body({"x": x, "indices": indices, "axis": axis, "out_of_range": policy, "verify": True})
    expected, bad = oracle.gather(x, indices, axis, policy)
    if bad and policy == "error":
        coordinates = ",".join(map(str, np.unravel_index(bad[0], np.shape(indices))))
        place = rf"\[{coordinates}\]" if np.ndim(indices) > 1 else f"position {bad[0]}"
        with pytest.raises(Refusal, match=f"at {place}") as caught:
            run_op("gather", **body)
        assert caught.value.code == "index_out_of_range"
        return
    outcome = run_op("gather", **body)
    dst = outcome.outputs["dst"]
    assert outcome.diagnostics.status == "clean", outcome.diagnostics
    assert (dst.dtype, dst.shape, dst.tobytes()) == (x.dtype, expected.shape, expected.tobytes())
    assert (outcome.verification.passed, outcome.verification.max_abs_error) == (True, 0)
    found = [(f.kind, f.severity, f.count, f.positions, f.values) for f in outcome.diagnostics.findings]
    warning = ("index_out_of_range", "warning", len(bad), bad[:8], indices.ravel()[bad[:8]].tolist())
    assert found == ([warning] if bad else [])


def any_bits(generator, shape, dtype):
    if dtype == "bool":
        return np.asarray(generator.integers(2, size=shape), bool)
    raw = generator.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(raw, dtype).reshape(shape)


@settings(max_examples=60)
@given(
    data=st.data(),
    shape=st.lists(st.sampled_from([1, 2, 3, 4, 7, 16]), min_size=1, max_size=3),
    dtype=st.sampled_from(get_args(DType)),
    index_shape=st.lists(st.integers(1, 5), max_size=3),
    policy=st.sampled_from(["zero", "wrap", "error"]),
    margin=st.sampled_from([0, 2, 20]),
    seed=st.integers(0, 2**32),
)
def test_any_dtype_axis_and_policy_matches_numpy(run_op, data, shape, dtype, index_shape, policy, margin, seed):
    generator = np.random.default_rng(seed)
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    indices = np.asarray(generator.integers(-margin, shape[axis] + margin, index_shape), np.int32)
    assert_matches_numpy(run_op, any_bits(generator, shape, dtype), indices, axis, policy)


@pytest.mark.parametrize("policy", ["zero", "wrap", "error"])
@pytest.mark.parametrize(
    ("dtype", "extremes"),
    [
        ("int32", [-(2**31), 2**31 - 1, -5, -6]),
        ("uint32", [2**32 - 1, 2**31]),
        ("int64", [-(2**63), 2**63 - 1, 2**32, 2**32 + 1, -1]),
    ],
)
def test_extreme_indices_never_wrap_into_the_axis(run_op, dtype, extremes, policy):
    x = np.arange(1, 6, dtype=np.float32)
    assert_matches_numpy(run_op, x, np.array([4, 5, *extremes, 0], dtype), policy=policy)


@pytest.mark.parametrize("row", [255, 1024, 1025, 4100])
@pytest.mark.parametrize("shaped_for", ["cpu", "gpu"])
def test_long_rows_are_copied_whole(run_op, service, monkeypatch, row, shaped_for):
    device = service.devices.pick(None)
    monkeypatch.setattr(device, "traits", device.traits.model_copy(update={"type": shaped_for}))
    x = any_bits(np.random.default_rng(row), (2, 5, row), "float32")
    assert_matches_numpy(run_op, x, np.array([4, 9, 0], np.int32), axis=1)


def test_many_bad_indices_are_all_counted_and_the_first_listed(run_op):
    indices = np.random.default_rng(0).integers(-50, 100, 50_000).astype(np.int32)
    assert_matches_numpy(run_op, np.arange(50, dtype=np.float32), indices)


def test_repeats_do_not_add_to_the_count(run_op):
    outcome = run_op("gather", x={"data": [1, 2]}, indices={"data": [2, 0, -1]}, repeat=3)
    assert [finding.count for finding in outcome.diagnostics.findings] == [2]


def test_bad_indices_are_reported_with_checks_off(run_op):
    outcome = run_op("gather", x={"data": [1, 2]}, indices={"data": [2, 1]}, checks="off")
    assert outcome.outputs["dst"].tolist() == [0, 2]
    assert (outcome.diagnostics.status, outcome.diagnostics.findings[0].values) == ("unchecked", [2])


def test_64_bit_indices_give_the_same_result(run_op, monkeypatch):
    monkeypatch.setattr(import_module("kernels.gather.plan"), "_NARROW_UNITS", 0)
    x = any_bits(np.random.default_rng(0), (3, 5, 37), "int16")
    assert_matches_numpy(run_op, x, np.array([[4, -1], [5, -6]], np.int64), 1, "wrap")


@pytest.mark.parametrize(
    ("shape", "indices", "axis"),
    [((3, 2), [], 0), ((3, 0), [1, 7], 0), ((0, 3), [1], 1), ((0, 2), [0], 0), ((0,), [], 0)],
)
def test_empty_tensors_give_numpys_shape(run_op, shape, indices, axis):
    assert_matches_numpy(run_op, np.ones(shape, np.float32), np.array(indices, np.int32), axis)


def test_an_empty_result_costs_nothing_however_long_its_other_axes(run_op):
    outcome = run_op("gather", x={"shape": [0, 2**45]}, indices={"shape": [0]}, verify=True)
    assert outcome.outputs["dst"].shape == (0, 2**45)
    assert outcome.verification.passed


def test_gather_without_its_index_guard_reads_past_x(run_op, edit_kernel):
    edit_kernel("gather/gather.cl", "const bool valid = VALID(index);", "const bool valid = true;")
    outcome = run_op("gather", x={"data": [1, 2, 3]}, indices={"data": [0, 3, 5]})
    finding = outcome.diagnostics.findings[0]
    assert outcome.diagnostics.status == "faults"
    assert (finding.kind, finding.kernel, finding.buffer) == ("out_of_bounds_read", "gather", "x")
    assert (finding.count, finding.first_index, finding.last_index) == (2, 3, 5)


def test_find_bad_indices_without_its_range_guard_reads_past_indices(run_op, edit_kernel):
    """It runs only where there is nothing to copy."""
    edit_kernel("gather/gather.cl", "if (position >= count)", "if (position > count)")
    outcome = run_op("gather", x={"shape": [3, 0]}, indices={"data": [0, 1, 2]})
    (finding,) = outcome.diagnostics.findings
    assert outcome.diagnostics.status == "faults"
    assert (finding.kind, finding.kernel) == ("out_of_bounds_read", "find_bad_indices")
    assert (finding.buffer, finding.count, finding.first_index) == ("indices", 1, 3)
