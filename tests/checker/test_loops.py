"""Each work-item keeps its id through a loop that the whole group runs alike, which a CPU driver may turn inside out.

LOOP_KERNELS=all tries every combination.
"""

import itertools
import os

import numpy as np
import pytest

ITEMS, TURNS = 16, 12
HEADS = [
    "for (int k = 0; k != n; k++) {{ {} }}",
    "for (int k = 0; k < n; k++) {{ {} }}",
    "for (int k = n; k--;) {{ {} }}",
    "if (n > 1) {{ int k = 0; do {{ {} }} while (++k < n); }}",
    "for (int j = 0; j < n; j += 4) for (int k = j; k != j + 4; k++) {{ {} }}",
]
# Each reads x[i] to x[i + n - 1], which hold their own indices, and adds up those that are a multiple of the number.
BODIES = [
    ("s += x[i + k];", 1),
    ("s += *p++;", 1),
    ("s += x[x[i + k]];", 1),
    ("if (x[i + k] % 3) continue; s += i + k;", 3),
]
TAILS = ["y[i] = s;", "if (s) y[get_global_id(0)] = s;", "if (s > 99) atomic_xchg(y + i, s); else y[i] = s;"]
KERNELS = list(itertools.product(HEADS, BODIES, TAILS))
if os.environ.get("LOOP_KERNELS") != "all":
    KERNELS = [(HEADS[at], BODIES[at % 4], TAILS[at % 3]) for at in range(len(HEADS))]
each_kernel = pytest.mark.parametrize(("head", "body", "tail"), KERNELS, ids=str)


def run(run_kernel, head, body, tail, size, checks):
    source = f"""kernel void k(global const int *x, global int *y, int n) {{
        int i = get_global_id(0), s = 0; global const int *p = x + i;
        {head.format(body[0])}
        {tail}
    }}"""
    x = {"name": "x", "role": "input", "dtype": "int32", "data": list(range(size))}
    y = {"name": "y", "role": "inout", "dtype": "int32", "data": [0] * ITEMS}
    return run_kernel(source, x, y, {"name": "n", "value": TURNS}, global_size=[ITEMS], local_size=[4], checks=checks)


@each_kernel
@pytest.mark.parametrize("checks", ["bounds", "off"])
def test_a_correct_loop_gives_each_work_item_its_own_sum(run_kernel, head, body, tail, checks):
    outcome = run(run_kernel, head, body, tail, ITEMS + TURNS - 1, checks)
    assert outcome.diagnostics.status == ("clean" if checks == "bounds" else "unchecked")
    sums = [sum(value for value in range(i, i + TURNS) if value % body[1] == 0) for i in range(ITEMS)]
    np.testing.assert_array_equal(outcome.outputs["y"], sums)


@each_kernel
def test_an_overrun_on_the_last_turn_is_the_last_work_item_s(run_kernel, head, body, tail):
    [finding] = run(run_kernel, head, body, tail, ITEMS + TURNS - 2, "bounds").diagnostics.findings
    assert (finding.kind, finding.line, finding.count) == ("out_of_bounds_read", 3, 1)
    assert (finding.first_index, list(finding.work_item.global_id)) == (ITEMS + TURNS - 2, [ITEMS - 1])
