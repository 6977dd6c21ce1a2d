"""A whole network, small enough for a test."""

import numpy as np

from benchmarks import networks


def test_a_bert_matches_onnx_runtime_at_several_batch_sizes_and_lengths(load, matches_runtime):
    proto, generator = networks.bert(layers=2, width=32, heads=4, words=50), np.random.default_rng(0)
    model = load(proto)
    for shape in [(1, 8), (3, 4), (2, 20)]:
        inputs = {
            "ids": generator.integers(50, size=shape),
            "mask": (np.arange(shape[1]) < [[3]] * shape[0]).astype(np.int64),
        }
        matches_runtime(proto, inputs, model)
