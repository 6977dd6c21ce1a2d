"""A hint names a cause only where the records bear it out."""

import pytest

SOURCE = """kernel void k(global const float *x, global float *y, int mode, int n, uint u) {
    const int i = get_global_id(0), j = get_global_id(1);
    float v = 0;
    if (mode == 0) v = x[i];
    if (mode == 1 && i <= n) v = x[i];
    if (mode == 2 && 4 * i < n) v = vload4(i, x).x;
    if (mode == 3 && i < n) v = x[i - 1];
    if (mode == 4 && i < n) v = x[i - u];
    if (mode == 5 && i < n) v = x[i + 7];
    if (mode == 6) v = x[j * n + i];
    if (mode == 7 && i < n) v = x[i + 100000000];
    if (mode == 8 && i < n) v = x[(int)(i + 2147483648u * u)];
    if (mode == 9 && i < n) v = x[2 * i];
    if (v == -1) y[0] = v;
}"""


@pytest.mark.parametrize(
    ("mode", "shape", "size", "words"),
    [
        (0, [10], [16], "the range has 16 work-items and only the first 10 stay inside"),
        (1, [10], [16], "the index reaches exactly one past the end"),
        (2, [10], [16], "this vload4 starts inside and hangs over the end"),
        (3, [10], [16], "the index goes negative, as low as -1"),
        (4, [10], [16], "the index is -1 as a 32-bit int"),
        (5, [10], [16], None),
        (6, [4, 10], [16, 4], "the range is rounded up from 10 to 16 along axis 0"),
        (6, [40], [16, 4], "the range is rounded up from 10 to 16 along axis 0"),
        (7, [10], [16], None),
        (8, [10], [16], "the index is off by about 2^31"),
        (9, [10], [16], None),
    ],
)
def test_the_hint_fits_the_cause(run_kernel, mode, shape, size, words):
    (finding,) = run_kernel(
        SOURCE,
        {"name": "x", "role": "input", "shape": shape, "fill": {"kind": "arange"}},
        {"name": "y", "role": "output", "shape": [1]},
        *({"name": name, "value": value} for name, value in (("mode", mode), ("n", 10), ("u", 1))),
        global_size=size,
        local_size=[8, 1][: len(size)],
    ).diagnostics.findings
    assert finding.hint is None if words is None else finding.hint.startswith(words) and " Or " not in finding.hint


def test_an_output_left_unwritten_by_a_dropped_write_points_to_it(run_kernel):
    source = "kernel void k(global float *y) {\nvstore4((float4)(1), get_global_id(0), y); }"
    y = {"name": "y", "role": "output", "shape": [7]}
    overrun, unwritten = run_kernel(source, y, global_size=[2], checks="full").diagnostics.findings
    assert (overrun.kind, unwritten.ranges) == ("out_of_bounds_write", [(4, 6)])
    assert "line 2 was dropped" in unwritten.hint
