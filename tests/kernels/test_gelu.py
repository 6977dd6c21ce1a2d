"""The post-op GELU is a fitted formula, which must be as good as its dtype."""

import math

import numpy as np
import pytest

_ERFC = np.vectorize(math.erfc)


@pytest.mark.parametrize(("dtype", "relative", "absolute"), [("float16", 6e-4, 6e-8), ("float32", 1e-6, 1e-37)])
def test_it_keeps_its_relative_precision_far_into_the_tail(run_op, dtype, relative, absolute):
    every = np.arange(2**16, dtype="uint16").view("float16")
    x = every[np.isfinite(every)].astype(dtype).reshape(-1, 1)
    body = {"a": {"dtype": dtype, "data": x.tolist()}, "b": {"dtype": dtype, "data": [[1]]}}
    got = run_op("gemm", **body, post_ops=[{"op": "activation", "function": "gelu"}]).outputs["dst"]
    x = x.astype("float64")
    expected = x / 2 * _ERFC(-x / math.sqrt(2))
    # The rounding of x * x alone changes the tail by that many last places.
    allowed = (relative + 1e-7 * np.minimum(x, 0) ** 2) * np.abs(expected) + absolute
    assert x[~(np.abs(got - expected) <= allowed)].tolist() == []
