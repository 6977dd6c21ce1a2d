"""Which barriers are proved uniform, and that checks stay right around them."""

import pytest

from app.checker import prepare
from app.checker.dialect import Dialect
from kernels.plan import Program

HEAD = """#define B barrier(CLK_LOCAL_MEM_FENCE);
void sync(void) { B }
int twice(int x) { return 2 * x; }
int pick(int x) { if (x) return 1; return 2; }
void set(int *p, int v) { *p = v; }
kernel void k(const global int *in, global int *out, int n) {
    local int t[8];
    const int me = get_local_id(0), group = get_group_id(0);
"""
PROVED = [
    "if (n) B",
    "if (group > n) return; B",
    "for (int s = get_local_size(0) / 2; s; s >>= 1) { if (me < s) t[me] = 1; B }",
    "for (int i = me; i < n; i++) if (i > 2) break; B",
    "int i; for (i = me; i < n; i++); for (i = 0; i < n; i++) B",
    "for (int i = in[group]; i < in[group + 1]; i++) B",
    "for (int i = 0; i < twice(n); i++) sync();",
    "out[twice(me)] = pick(me); if (twice(n)) B",
    "switch (n) { case 0: B break; default: if (me) break; } B",
    "do { B } while (--n);",
    "B if (me) return; out[0] = 1;",
]
UNPROVED = [
    "if (me) B",
    "if (me) return; B",
    "me && (sync(), 1);",
    "for (int i = me; i < n; i++) B",
    "for (int i = 0; i < n; i++) { B if (i == me) break; }",
    "for (int i = 0; i < n; i++) { if (i == me) continue; B }",
    "for (int i = 0; i < n; i++) { B if (i == me) return; }",
    "int x = 0; if (me) x = 1; if (x) B",
    "int x = 0, y = 0; while (n--) { if (y) B y = x; x = me; }",
    "int i = 0; while (i < me) i++; if (i) B",
    "int x = 0; for (;;) { x++; if (x > me) break; } if (x) B",
    "int x = me; for (;;) { if (n) break; x = 0; } if (x) B",
    "int x = me; switch (n) { case 0: x = 0; case 1: if (x) B }",
    "int x = me; switch (n) { case 0: x = 0; } if (x) B",
    "int x = 0; set(&x, me); if (x) B",
    "int a[2] = {0, 0}; a[me & 1] = 1; if (a[0]) B",
    "int2 v = 0; v.x = me; v.y = 0; if (v.x) B",
    "if (pick(me) == 1) B",
    "if (in[me]) B",
    "if (out[0]) B",
    "const global int *p = n ? in : out; if (*p) B",
    "if (vload2(0, out).x) B",
    "if (t[0]) B",
    "if (atomic_inc(out)) B",
    "float whole; fract((float)me, &whole); if (whole) B",
    "if (me) goto end; B end:;",
    "switch (me) { case 0: B }",
    "barrier(me);",
    "async_work_group_copy(t, in + me, 1, 0);",
]


def notes(body):
    kernel = prepare.parse(Program(source=f"{HEAD}{body}\n}}"), None, Dialect("CL1.2", (), 64, ()))
    return [note.reason for note in prepare.check(kernel, {"in": "input", "out": "inout"}).not_checked]


@pytest.mark.parametrize("body", PROVED)
def test_a_barrier_that_all_reach_is_proved(body):
    assert notes(body) == []


@pytest.mark.parametrize("body", UNPROVED)
def test_a_barrier_that_some_may_miss_is_listed(body):
    (reason,) = notes(body)
    assert "every work-item of a group" in reason


@pytest.mark.parametrize(
    "shape",
    [
        "if (!n) return; SHARE TAIL",
        "if (n) { SHARE TAIL }",
        "if (n) { SHARE } TAIL",
        "for (int i = 0; i < n; i++) { SHARE } TAIL",
        "for (int i = 0; i < n; i++) { SHARE TAIL }",
        "for (int i = 0; i < n; i++) { SHARE if (i == n - 1) { TAIL break; } }",
    ],
)
def test_each_work_item_keeps_its_own_verdict_after_a_conditional_barrier(run_kernel, shape):
    """A CPU driver compiles a group into loops, and has been seen to give all the first one's branch."""
    body = shape.replace("SHARE", "t[me] = in[me]; B").replace(
        "TAIL", "if (!me) out[0] = 9; else if (me & 1) out[me] = t[7 - me];"
    )
    outcome = run_kernel(
        f"{HEAD}{body}\n}}",
        {"name": "in", "role": "input", "dtype": "int32", "shape": [8], "fill": {"kind": "arange"}},
        {"name": "out", "role": "output", "dtype": "int32", "shape": [7]},
        {"name": "n", "value": 1},
        global_size=[8],
        local_size=[8],
    )
    assert outcome.outputs["out"].tolist() == [9, 6, 0, 4, 0, 2, 0]
    assert [(f.count, f.work_item.local_id) for f in outcome.diagnostics.findings] == [(1, [7])]
