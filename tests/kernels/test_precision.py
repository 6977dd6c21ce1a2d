"""`precision: "tf32"`, which is never the default."""

import numpy as np
import pytest

from app.serving.config import Config
from kernels.registry import OPS
from schemas.base import parse
from tests.kernels.cases import TENSOR_TILINGS
from tests.kernels.test_tilings import H100


@pytest.mark.parametrize(("given", "rounds"), [({}, False), ({"precision": "tf32"}, True)])
def test_float32_goes_to_tensor_cores_only_when_that_is_asked_for(given, rounds):
    request = parse(OPS["gemm"].request, {"a": {"shape": [2048, 2048]}, "b": {"shape": [2048, 2048]}, **given})
    plan, _ = OPS["gemm"].plan(request, H100.allowing(request.allows_tf32))
    assert ("-DTF32=1" in plan.launches[-1].program.options) == rounds


@pytest.mark.parametrize("tiling", ["tensor-tf32-32x32", "warpgroup-tf32-64x64"])
def test_each_factor_is_rounded_to_the_nearest_and_special_values_are_kept(run_clean, use_tiling, tiling):
    use_tiling(TENSOR_TILINGS[tiling])
    all_ones = np.array([0xFFFFFFFF], np.uint32).view(np.float32)[0]
    given = [1 + 0.4 * 2**-10, -(1 + 0.6 * 2**-10), 3 + 2**-9, np.inf, all_ones]
    body = {"a": np.array(given, np.float32).reshape(5, 1), "b": np.array([[1, 1 + 0.9 * 2**-10, 2]], np.float32)}
    # With a whole chunk of k, `a` is read where it lies, and only `b` is rounded ahead.
    body = {"a": np.pad(body["a"], [(0, 0), (0, 3)]), "b": np.pad(body["b"], [(0, 3), (0, 0)])}
    dst = run_clean("gemm", **body, precision="tf32").outputs["dst"]
    expected = np.outer([1, -(1 + 2**-10), 3 + 2**-9, np.inf, np.nan], [1, 1 + 2**-10, 2])
    np.testing.assert_array_equal(dst, expected.astype(np.float32))


@pytest.mark.parametrize(
    ("value", "precision", "skipped"),
    [
        ('{ string_value: "tf32" }', "tf32", ()),
        ('{ string_value: "fp8" }', "exact", ("parameters.precision (it must be 'exact' or 'tf32')",)),
        ('"tf32"', "exact", ("parameters",)),
    ],
)
def test_a_models_configuration_may_choose_it(value, precision, skipped):
    config = Config.from_text(f'parameters {{ key: "precision" value: {value} }}'.encode())
    assert (config.precision, config.skipped) == (precision, skipped)


def test_a_misspelt_key_is_named():
    config = Config.from_text(b'parameters { key: "precison" value: { string_value: "tf32" } }')
    assert (config.precision, config.skipped) == ("exact", ("parameters (did you mean the key 'precision'?)",))
