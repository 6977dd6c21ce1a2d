"""A view has the elements that NumPy's reshapes, transposes and slices give."""

import math

import numpy as np

from app.models.views import View


def places(view):
    found = np.array(view.start)
    for extent, stride in view.runs:
        found = found[..., None] + stride * np.arange(extent)
    return found.reshape([math.prod(extent for extent, _ in axis) for axis in view.axes])


def random_shape(random, size):
    shape = []
    for _ in range(random.integers(1, 4)):
        shape.append(int(random.choice([each for each in range(1, size + 1) if size % each == 0])))
        size //= shape[-1]
    return [*shape, size]


def test_any_chain_of_steps_has_numpys_elements_or_is_refused():
    random, whole_chains, widened = np.random.default_rng(0), 0, 0
    for _ in range(400):
        shape = random_shape(random, 144)
        view, expected = View.of(shape), np.arange(144).reshape(shape)
        for step in random.integers(3, size=3):
            if step == 0:
                order = random.permutation(expected.ndim).tolist()
                view, expected = view.permuted(order), expected.transpose(order)
            elif step == 1:
                other = random_shape(random, expected.size)
                view, expected = view.reshaped(other), expected.reshape(other)
            else:
                first = expected.shape[0] // 2
                view, expected = view.cut(0, first, expected.shape[0] - first), expected[first:]
            if view is None:
                break
            np.testing.assert_array_equal(places(view), expected, strict=True)
        else:
            whole_chains += 1
            if wider := view.widened(shape[-1], shape[-1] + 7, 5):
                widened += 1
                rows, columns = np.divmod(expected, shape[-1])
                np.testing.assert_array_equal(places(wider), rows * (shape[-1] + 7) + 5 + columns)
    assert whole_chains > 150 and widened > 75
