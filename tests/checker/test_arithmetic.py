"""Arithmetic that a compiler takes for impossible must not cost a check, and the rest must keep its value."""

import numpy as np
import pytest

# Under `full` a small launch is optimised only if it asks.
LEVELS = pytest.mark.parametrize("options", [{"checks": "bounds"}, {"checks": "full", "options": ["-O2"]}], ids=str)
# With n = 65535, a and b are 65535, and c is INT_MAX. The compiler sees that none of them is negative.
START = """kernel void k(global const int *x, global int *y, int n) {
    int a = n & 0xffff, b = (n | x[0]) & 0xffff, c = (n << 15 | n) & INT_MAX, s = 0;
    int table[4] = {n, n + 1, n + 2, n + 3};
"""
OVERFLOWS = [
    "s += table[a * b >> 29];",
    "s += table[(c + a) >> 29];",
    "s += table[(c - -b) >> 29];",
    "s += table[(ushort)n * (ushort)(n + x[0]) >> 29];",
    "s += table[(long)c * c * b >> 61];",
    "{ int k = a; k *= b; s += table[k >> 29]; }",
    "{ int k = c; k++; s += table[k >> 29]; }",
    "{ int k[2] = {c, c}; ++k[1]; s += table[k[1] >> 29]; }",
    "s += *(table + (b * a >> 29));",
    "s += table[abs(~c) >> 29];",
    "s += table[mul24(a, b) >> 29];",
]
MISFITS = [
    "s += x[(int)NAN | 64];",
    "s += x[convert_uchar((float)~3u) + 64];",
    "s += x[convert_uchar4((float4)1e9f).y + 64];",
    "{ int k = -INFINITY; s += x[k | 64]; }",
    "{ char k = 0; k += 1e9f; s += x[k + 256]; }",
    "for (int k = 1; k < 3; k++) s += x[(uint)(k * 3e9f) | 64];",
    "s += x[a / 0];",
    "s += x[a / (uchar)256];",
]
VALUES = [
    "a - (b - 7) - -3 + +a * 2 - - -b",
    "-(a - 70000) * -(long)c",
    "(s = 5, s++) * 100",
    "(s--) * 100 + 1",
    "--s + 10",
    "(s -= a, s *= -3)",
    "({ long k = -2; k += -a; k--; k; })",
    "({ uchar k = 200; k += 100; k *= -1; k; })",
    "({ char k = 100; k -= 150.5f; k; })",
    "({ bool k = 0; k += 0.5f; k; })",
    "table[x[0] + 1]++",
    "(table[x[0] + 2] -= 2.5f)",
    "&table[3] - &table[x[0]]",
    "(uchar)(a / 256.0f) + (short)(a / -7.0f)",
    "convert_char_sat_rte(a / -1e3f) * 1000 + convert_uchar4_sat((float4)a).z",
    "convert_short2_rtn((float2)(-0.5f * (a & 1))).y",
    "((int4)(a * 0.5f)).w",
    "mad24(a & 255, -3, b) + abs((char)-a) + abs((int2)(-a)).y",
    "a / (x[0] - 1) + a % -1",
    "({ const int size = (int)2.5f * (8 / 2) - 1; int sized[size]; sizeof sized; })",
    " + ".join(["a"] * 150),
]


def run(run_kernel, lines, size, **options):
    x = {"name": "x", "role": "input", "dtype": "int32", "data": [0]}
    y = {"name": "y", "role": "output", "dtype": "int32", "shape": [size]}
    source = START + "\n".join([*lines, "}"])
    return run_kernel(source, x, y, {"name": "n", "value": 65535}, global_size=[1], **options)


@LEVELS
@pytest.mark.parametrize("lines", [OVERFLOWS, MISFITS], ids=["overflows", "misfits"])
def test_each_stray_read_is_found_and_yields_zero(run_kernel, lines, options):
    outcome = run(run_kernel, [*lines, "y[0] = s;"], 1, **options)
    assert [each.source_line for each in outcome.diagnostics.findings if each.kind == "out_of_bounds_read"] == lines
    assert outcome.outputs["y"].tolist() == [0]


@LEVELS
def test_defined_arithmetic_gives_what_it_does_unchecked(run_kernel, options):
    lines = [f"y[{at}] = {value};" for at, value in enumerate(VALUES)]
    checked, plain = (run(run_kernel, lines, len(lines), **each) for each in (options, {"checks": "off"}))
    assert checked.diagnostics.status == "clean"
    assert checked.diagnostics.sites.checked
    np.testing.assert_array_equal(checked.outputs["y"], plain.outputs["y"])
