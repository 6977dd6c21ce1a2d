"""TopK, NonZero and NonMaxSuppression, beside NumPy and ONNX Runtime."""

import numpy as np
import pytest

from schemas.errors import Refusal
from tests.models.single import INTEGERS, REALS, cases, normal, single


@pytest.mark.parametrize("dtype", cases(["float32"], [*REALS, *INTEGERS]))
def test_top_k_is_a_stable_sort_cut_at_k(gives, dtype):
    shapes = [((3, 1), 1, 1), ((17,), 0, 17), ((2, 300, 3), 1, 70), ((1100,), 0, 5), ((65, 2), -2, 65), ((2, 5), 1, 0)]
    for number, (shape, axis, k) in enumerate(shapes):
        x, largest = np.random.default_rng(number).integers(0, 40, shape).astype(dtype), number % 2
        order = np.argsort(x.astype(int) * (-1 if largest else 1), axis, kind="stable").take(range(k), axis)
        gives((np.take_along_axis(x, order, axis), order), "TopK", x, np.array([k]), axis=axis, largest=largest)


def test_top_k_takes_a_nan_as_the_largest(gives):
    x = np.array([1, np.nan, -np.inf, np.inf, np.nan], "float32")
    gives((x[[1, 4, 3]], np.array([1, 4, 3])), "TopK", x, np.array([3]))
    gives((x[[2, 0, 3, 1]], np.array([2, 0, 3, 1])), "TopK", x, np.array([4]), largest=0)


def test_a_k_beyond_the_axis_is_refused(load, infer):
    proto, inputs = single("TopK", [normal(2, 3), np.array([4])], ["float32", "int64"])
    with pytest.raises(Refusal, match=r"its k is 4, but axis 1 of \[2,3\] has 3"):
        infer(load(proto), inputs)
