"""Indices and steps of over 2^61 bytes, which could wrap around or cancel each other, are never `clean`."""

import pytest

HUGE = 2**60
LEVELS = pytest.mark.parametrize(
    ("checks", "options"), [("bounds", []), ("full", []), ("full", ["-O3"])], ids=["bounds", "full", "optimised"]
)
TYPES = "typedef struct { int head, tail[]; } Open;"
# Each reads `x[0]`, or what is as good, when `n` is 0.
ALONE = ["x[n]", "*(x + n)", "*&x[n]", "vload2(n / 2, x).x"]
TOGETHER = [
    "y[0] = (x + n)[-n / 2];",
    "y[0] = (x + n)[-n];",
    "(y + n)[-n] = 10;",
    "y[0] = (x + n / 2)[-n];",
    "y[0] = vload2(-n, x + n / 2).x;",
    "global const int *p = x + n; p -= n / 2; y[0] = *p;",
    "global const int *kept[1] = {x}; kept[0] += n; kept[0] -= n / 2; y[0] = *kept[0];",
    "y[0] = ((global const Open *)x)[n].tail[-n] - 1;",
    "y[0] = 10 + ((x + n) - x) / 2;",
]


def run(run_kernel, body, n, checks, options):
    x = {"name": "x", "role": "input", "dtype": "int32", "data": [10, 11]}
    y = {"name": "y", "role": "output", "dtype": "int32", "shape": [1]}
    source = f"{TYPES} kernel void k(global const int *x, global int *y, long n) {{ {body} }}"
    return run_kernel(source, x, y, {"name": "n", "value": n}, checks=checks, options=options)


def held(outcome):
    return ["was held" in note.reason for note in outcome.diagnostics.not_checked]


@LEVELS
@pytest.mark.parametrize("read", ALONE)
def test_one_whose_bytes_wrap_is_a_fault(run_kernel, read, checks, options):
    outcome = run(run_kernel, f"y[0] = {read};", 2**62, checks, options)
    (finding,) = (each for each in outcome.diagnostics.findings if each.severity == "error")
    assert (finding.kind, finding.buffer, finding.first_index) == ("out_of_bounds_read", "x", 2**59)
    assert (outcome.diagnostics.status, held(outcome), outcome.outputs["y"].tolist()) == ("faults", [True], [0])


@LEVELS
@pytest.mark.parametrize("body", TOGETHER)
def test_those_that_lead_back_neither_crash_nor_are_clean(run_kernel, body, checks, options):
    plain = run(run_kernel, body, 0, checks, options)
    assert (plain.diagnostics.status, plain.outputs["y"].tolist()) == ("clean", [10])
    for n in (HUGE, -HUGE):
        outcome = run(run_kernel, body, n, checks, options)
        assert outcome.diagnostics.status != "clean"
        assert any(held(outcome))


@LEVELS
def test_the_largest_that_is_not_held_is_exact(run_kernel, checks, options):
    outcome = run(run_kernel, "y[0] = (x + n)[1 - n];", 2**59, checks, options)
    assert (outcome.diagnostics.status, outcome.outputs["y"].tolist()) == ("clean", [11])
