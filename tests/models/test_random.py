"""The random operators: their distributions, and what a seed repeats."""

import math

import numpy as np
import pytest

from tests.models.building import model, node
from tests.models.single import cases, single

COUNT = 20_000
# The Kolmogorov-Smirnov statistic of a true sample exceeds this about once in a thousand seeds.
FURTHEST = 1.95 / math.sqrt(COUNT)


@pytest.fixture
def drawn(load, infer):
    def drawn(op, *arrays, result="float32", **attributes):
        proto, inputs = single(op, arrays, [result], **attributes)
        outcome = infer(load(proto), inputs, seed=1)
        assert outcome.diagnostics.status == "clean"
        assert outcome.outputs["y0"].dtype == result
        return outcome.outputs["y0"]

    return drawn


def distance_from_uniform(shares):
    return np.abs(np.sort(shares.astype("float64")) - (np.arange(COUNT) + 0.5) / COUNT).max()


@pytest.mark.parametrize("dtype", cases(["float32"], ["float16", "float32", "float64"]))
def test_uniform_and_normal_numbers_have_their_distributions(drawn, dtype):
    like = np.zeros(COUNT, dtype)
    uniform = drawn("RandomUniformLike", like, low=-1.0, high=3.0, result=dtype)
    assert distance_from_uniform((uniform + 1) / 4) < FURTHEST
    normal = drawn("RandomNormalLike", like, mean=5.0, scale=2.0, result=dtype).astype("float64")
    assert distance_from_uniform(np.vectorize(math.erfc)((5 - normal) / 2 / math.sqrt(2)) / 2) < FURTHEST
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def test_the_generator_is_philox(load, infer):
    """Random123's known answer for a counter and a key of 0 starts 0x6627e8d5. The name's CRC-32 is 0 too."""
    proto = model([node("RandomUniform", "", "y", "cbccbccccbcccbbbcccbbcbccccbcbcbbbbbbbbb", shape=[1])], {})
    assert infer(load(proto), {}, seed=0).outputs["y"][0] == (0x6627E8D5 >> 8) / 2**24


def test_bernoulli_follows_each_probability(drawn):
    chances = np.array([0, 0.1, 0.75, 1], "float32")
    means = drawn("Bernoulli", np.tile(chances, (COUNT, 1))).mean(0)
    assert (abs(means - chances) <= 4 * np.sqrt(chances * (1 - chances) / COUNT)).all()


def test_multinomial_follows_the_softmax_of_each_row(drawn):
    chances = np.array([[0, 0.2, 0, 0.8, 0], [0.5, 0.1, 0.1, 0.1, 0.2]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + 200).astype("float32")
    rows = drawn("Multinomial", logits, sample_size=COUNT, result="int32")
    shares = np.array([np.bincount(row, minlength=5) for row in rows]) / COUNT
    assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / COUNT)).all()


def test_a_requests_seed_repeats_every_node_and_a_nodes_own_serves_without_one(load, infer):
    nodes = [node("RandomNormal", "", name, shape=[8]) for name in "ab"]
    loaded = load(model([*nodes, node("RandomNormal", "", "own", shape=[8], seed=3.0)], {}, "a b own"))
    first, again, other, free, free_again = (
        {name: tuple(each) for name, each in infer(loaded, {}, seed=seed).outputs.items()}
        for seed in (7, 7, 7 + 2**63, None, None)
    )
    assert first == again
    assert len({*first.values(), *other.values(), *free.values(), free_again["a"], free_again["b"]}) == 11
    assert free["own"] == free_again["own"]
