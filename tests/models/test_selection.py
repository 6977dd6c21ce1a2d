"""TopK, NonZero and NonMaxSuppression, beside NumPy and ONNX Runtime."""

import numpy as np
import pytest

from schemas.errors import Refusal
from tests.models.building import model, node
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


@pytest.mark.parametrize("dtype", cases(["float32"], ["bool", *REALS, *INTEGERS]))
def test_non_zero_lists_coordinates_in_order(gives, dtype):
    for number, shape in enumerate([(5,), (3, 37, 11), (2, 0), (4, 1)]):
        x = (np.random.default_rng(number).random(shape) < (0.3 if number < 3 else 0)).astype(dtype)
        gives(np.array(np.nonzero(x)), "NonZero", x)


def test_a_nan_is_not_zero_and_a_negative_zero_is(gives):
    gives(np.array([[1, 3]]), "NonZero", np.array([-0.0, np.nan, 0, -np.inf], "float32"))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression_chooses_the_boxes_that_onnx_runtime_does(matches_runtime, centred):
    random = np.random.default_rng(centred)
    boxes = random.uniform(0, 10, (2, 300, 4)).astype("float32")
    # Few distinct scores, so that ties decide.
    scores = (random.integers(0, 50, (2, 3, 300)) / 50).astype("float32")
    scores[0, 1] = 0
    overlap, least, counts = np.float32([0.3]), np.float32([0.5]), []
    for rest in ([np.array([7]), overlap, least], [np.array([2**62]), overlap], [np.array([5]), None, least + 1], []):
        proto, inputs = single("NonMaxSuppression", [boxes, scores, *rest], ["int64"], center_point_box=centred)
        counts.append(len(matches_runtime(proto, inputs, checks="full").outputs["y0"]))
    assert (counts[0], counts[1] > 100, counts[2:]) == (35, True, [0, 0])


def test_boxes_that_do_not_suit_their_scores_are_refused(load, infer):
    proto, inputs = single("NonMaxSuppression", [normal(1, 5, 4), normal(1, 2, 6)], ["int64"])
    with pytest.raises(Refusal, match=r"its boxes are \[1,5,4\] and its scores \[1,2,6\]"):
        infer(load(proto), inputs)


def detector():
    """Two convolutions give each of 64 cells a box and 3 scores. The best 40 cells go on to the suppression."""
    nodes = [
        node("Conv", "image w1 b1", "c1", strides=[2, 2], pads=[1] * 4),
        node("Relu", "c1", "features"),
        node("Conv", "features w2", "head", strides=[2, 2], pads=[1] * 4),
        node("Reshape", "head flat", "cells"),
        node("Sigmoid", "cells", "squashed"),
        node("Split", "squashed sizes", "by_side by_class", axis=1),
        node("ReduceMax", "by_class", "best", axes=[1], keepdims=0),
        node("TopK", "best k", "top_scores top"),
        node("Squeeze", "top zero", "kept"),
        node("Gather", "by_class kept", "scores", axis=2),
        node("Gather", "by_side kept", "sides", axis=2),
        node("Transpose", "sides", "boxes", perm=[0, 2, 1]),
        node("NonMaxSuppression", "boxes scores most overlap least", "chosen", center_point_box=1),
        node("Gather", "chosen one", "classes", axis=1),
        node("Gather", "chosen two", "numbers", axis=1),
        node("Gather", "boxes numbers", "found", axis=1),
        node("GatherND", "scores chosen", "confidences"),
    ]
    constants = {"w1": normal(8, 3, 3, 3, seed=1) / 5, "b1": normal(8, seed=2), "w2": normal(7, 8, 3, 3, seed=3) / 9}
    constants |= {"flat": [1, 7, -1], "sizes": [4, 3], "k": [40], "zero": [0], "one": 1, "two": 2, "most": [10]}
    constants |= {"overlap": np.float32([0.4]), "least": np.float32([0.6])}
    outputs = {"found": "float32", "confidences": "float32", "classes": "int64"}
    return model(nodes, {"image": ("float32", [1, 3, 32, 32])}, outputs, constants)


def test_a_detector_finds_what_onnx_runtime_does(load, matches_runtime):
    proto = detector()
    loaded, counts = load(proto), set()
    for seed, checks in enumerate(["bounds", "bounds", "bounds", "full"]):
        outcome = matches_runtime(proto, {"image": normal(1, 3, 32, 32, seed=seed)}, loaded, checks=checks)
        counts.add(len(outcome.outputs["classes"]))
    assert len(counts) > 1
    assert min(counts) > 3
