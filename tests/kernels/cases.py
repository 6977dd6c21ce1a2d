"""Seeded inputs for the ops' tests.

Each set of macros is a build of a second or two, while a new shape is free. So a test fixes the macros, and draws
shapes that keep to them. It takes a few sets by default, and with THOROUGH=1 every combination of its choices.
"""

import itertools
import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kernels.common import tuning
from kernels.common.tilings import WarpgroupTiling

THOROUGH = os.environ.get("THOROUGH", "0") not in ("", "0")
FLOATS = ["float32", "float16"]
BOTH = [False, True]
SMALL = [1, 2, 3, 4, 5, 7, 8, 9, 13]
TILINGS = {"cpu": tuning.CPU, **{f"gpu{position}": tiling for position, tiling in enumerate(tuning.GPU)}}
TENSOR_TILINGS = {
    f"{'warpgroup' if isinstance(each, WarpgroupTiling) else 'tensor'}{'-tf32' * each.tf32}"
    f"-{each.tile_m}x{each.tile_n}": each
    for each in tuning.TENSOR
}


def builds(usual, legal=lambda *_: True, **choices):
    """Parametrises a test. `usual` has rows of values, in the order of the keywords."""
    rows = [row for row in itertools.product(*choices.values()) if legal(*row)] if THOROUGH else usual

    def label(row):
        pairs = zip(choices, row, strict=True)
        return "-".join(each if isinstance(each, str) else f"{name}={each}" for name, each in pairs)

    return pytest.mark.parametrize(list(choices), rows, ids=[label(row) for row in rows])


def seeded(examples):
    """Gives a test the generator `rng`, this many times. A smaller seed is no simpler, so none is shrunk."""
    generators = st.builds(np.random.default_rng, st.integers(0, 2**32))
    return lambda test: settings(max_examples=examples, phases=[Phase.generate])(given(rng=generators)(test))


def pick(rng, choices, accept=lambda _: True):
    kept = [each for each in choices if accept(each)]
    return kept[rng.integers(len(kept))]


def values(rng, shape, dtype="float32"):
    """Sixty-fourths, whose sums of products are exact in any order, so that none is lost to cancellation."""
    if dtype == "uint8":
        return np.asarray(rng.integers(0, 256, shape, np.uint8))
    return np.asarray(rng.integers(-64, 65, shape) / 64, dtype)


def broadcastable(rng, shape):
    return tuple(pick(rng, [extent, 1]) for extent in shape[rng.integers(len(shape) + 1) :])


@dataclass(frozen=True)
class Slide:
    """A window along one axis."""

    extent: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def outputs(self):
        return (self.before + self.extent + self.after - (self.taps - 1) * self.dilation - 1) // self.stride + 1


_SLIDES = {
    "extent": [*SMALL, 12, 16, 17, 31],
    "taps": [1, 2, 3, 3, 4, 5],
    "stride": [1, 1, 2, 3, 4],
    "dilation": [1, 1, 2, 3],
    "before": [0, 0, 1, 2, 3, 6],
    "after": [0, 0, 1, 2, 3, 6],
}


def slide(rng, accept=lambda _: True, **choices):
    while True:
        drawn = Slide(**{name: pick(rng, each) for name, each in (_SLIDES | choices).items()})
        if drawn.outputs > 0 and accept(drawn):
            return drawn


def arranged(layout, *nchw):
    return tuple(nchw["nchw".index(name)] for name in layout)


def window(rng, layout, dtype, images, channels, rows, columns):
    """The part of a body that both convolutions share."""
    return {
        "x": values(rng, arranged(layout, images, channels, rows.extent, columns.extent), dtype),
        "layout": layout,
        "stride": [rows.stride, columns.stride],
        "dilation": [rows.dilation, columns.dilation],
        "padding": [rows.before, columns.before, rows.after, columns.after],
    }


def varying(rng, layout, dst, axes, dtype):
    """An operand that has dst's extent along the named axes, and 1 along the others."""
    return values(rng, [extent if name in axes else 1 for name, extent in zip(layout, dst, strict=True)], dtype)


def post_ops_of_every_form(rng, layout, dst):
    """The forms, and so the build, stay the same while no extent of dst is 1."""
    return [
        {"op": "mul", "arg": varying(rng, layout, dst, "c", "float16")},
        {"op": "add", "arg": varying(rng, layout, dst, "nchw", "float32")},
        {"op": "prelu", "arg": values(rng, ())},
        {"op": "add", "arg": varying(rng, layout, dst, "nhw", "float16")},
        {"op": "activation", "function": "leaky_relu", "a": 0.5},
        {"op": "add", "arg": varying(rng, layout, dst, "nc", "float32")},
        {"op": "mul", "arg": varying(rng, layout, dst, "w", "float32"), "prev_dst_pos": 1},
    ]
