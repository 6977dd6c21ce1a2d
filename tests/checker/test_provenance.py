"""What a finding says of how its site was reached: calls, macros, values, `#line`, and the fingerprint."""

import pytest

from schemas.errors import Refusal

LEVELS = pytest.mark.parametrize("checks", ["bounds", "full"])
HEAD = "kernel void k(global const float *x, global float *o) {"


@pytest.fixture
def errors(run_kernel):
    """Of a kernel with 8 floats in and out, unless `size` says otherwise."""

    def run(source, *more, size=8, **rest):
        x = {"name": "x", "role": "input", "shape": [size], "fill": {"kind": "arange"}}
        o = {"name": "o", "role": "output", "shape": [size]}
        outcome = run_kernel(source, x, o, *more, global_size=[size], local_size=[1], **rest)
        return [each for each in outcome.diagnostics.findings if each.severity == "error"]

    return run


def paths(finding):
    return [
        ([(call.function, call.line) for call in each.path], each.count, each.first_index, each.last_index)
        for each in finding.calls
    ]


HELPERS = f"""float at(global const float *p, int i) {{ return p[i]; }}
float pair(global const float *p, int i) {{ return at(p, i) +
    at(p, i + 2); }}
{HEAD}
    int i = get_global_id(0);
    float a = at(x, i);
    float b = at(x, (int)at(x, i) - 1);
    float c = pair(x, i + 1);
    o[i] = a + b + c;
}}"""


@LEVELS
def test_a_site_in_a_helper_has_each_path_of_calls_that_was_at_fault(errors, checks):
    (finding,) = errors(HELPERS, checks=checks)
    assert (finding.line, finding.count, finding.first_index, finding.last_index) == (1, 5, -1, 10)
    assert paths(finding) == [
        ([("at", 7)], 1, -1, -1),
        ([("pair", 8), ("at", 2)], 1, 8, 8),
        ([("pair", 8), ("at", 3)], 3, 8, 10),
    ]
    assert [each.work_item.global_id for each in finding.calls] == [[0], [7], [5]]
    assert finding.calls[0].path[0].source_line == "float b = at(x, (int)at(x, i) - 1);"
    assert len({each.fingerprint for each in finding.calls}) == 3
    assert finding.values == {"i": -1}


def test_a_helper_with_one_caller_has_its_path_and_the_kernel_itself_has_none(errors):
    source = f"""int part(int n) {{ return 8 / n; }}
    {HEAD}
        o[get_global_id(0) + 1] = part(get_global_id(0));
    }}"""
    division, write = errors(source)
    assert (paths(division), write.calls) == ([([("part", 3)], 1, None, None)], None)


def test_the_path_is_right_after_a_helper_with_a_barrier_that_is_predicated(errors):
    source = f"""float at(global const float *p, int i, int waits) {{
        if (waits) {{ barrier(CLK_GLOBAL_MEM_FENCE); return 0; }}
        return p[i];
    }}
    {HEAD}
        int i = get_global_id(0);
        float a = at(x, i, x[i] > 3);
        o[i] = a + at(x, i + 1, 0);
    }}"""
    (finding,) = errors(source)
    assert paths(finding) == [([("at", 8)], 1, 8, 8)]


MACROS = f"""#include "at.h"
#define SUM3(i) \\
  s = AT(x, i); \\
  s += AT(x, max(i - 1, LOW)); \\
  s += AT(x, i + 1);
{HEAD}
  int i = get_global_id(0); float s;
  SUM3(i)
  o[i] = s;
}}"""
AT = {"at.h": "// An element.\n#define AT(p, i) p[i]"}


def test_an_access_in_macros_names_the_line_of_each_that_holds_it(errors):
    (finding,) = errors(MACROS, headers=AT, options=["-DLOW=0"])
    assert finding.line == 8
    assert [(each.name, each.file, each.line, each.source_line) for each in finding.macros] == [
        ("SUM3", "source", 5, "s += AT(x, i + 1);"),
        ("AT", "at.h", 2, "#define AT(p, i) p[i]"),
    ]
    (both,) = errors(MACROS, headers=AT, options=["-DLOW=-1"])
    assert [(each.name, each.line) for each in both.macros] == [("SUM3", 4), ("SUM3", 5), ("AT", 2)]
    assert both.fingerprint == finding.fingerprint
    assert set(finding.macros[-1].fingerprints) < set(both.macros[-1].fingerprints)


def test_a_macro_of_the_options_is_named_and_one_that_only_takes_the_access_is_not(errors):
    source = f"#define TWICE(v) (v + v)\n{HEAD} int i = get_global_id(0);\no[i] = NEXT\n+ TWICE(x[i - 1]); }}"
    made, taken = errors(source, options=["-DNEXT=x[i + 1]"])
    assert [(each.name, each.file, each.source_line) for each in made.macros] == [
        ("NEXT", "options", "#define NEXT x[i + 1]")
    ]
    assert (taken.macros, taken.count) == (None, 2)


VALUES = """kernel void k(global const float *x, global float *o, int width, long far) {
    const int row = get_global_id(0);
    int2 at = (int2)(row, 1);
    int tile[4] = {0}, step = 1, before = row + step, n = 3;
    global const float *line = x + row * width;
    float sum = 0;
    for (int k = 0; k < 4; k++)
        sum += line[k];
    sum += x[far - row];
    sum += vload2(at.y, x + at.x).x;
    step = 100;
    sum += x[before];
    { int row = 50; sum += line[-row]; }
    tile[n++] = 1;
    sum += tile[n++] + line[-1];
    o[row] = sum;
}"""


@LEVELS
def test_the_values_are_those_of_the_lowest_work_items_first_fault(errors, checks):
    *found, after = errors(VALUES, {"name": "width", "value": 2}, {"name": "far", "value": -(2**40)}, checks=checks)
    assert {each.line: (each.work_item.global_id, each.values) for each in found} == {
        8: ([3], {"k": 2, "row": 3, "width": 2}),
        9: ([0], {"far": -(2**40), "row": 0}),
        10: ([5], {"at.y": 1, "at.x": 5, "row": 5}),
        # `step` has changed since, and the outer `row` is hidden.
        12: ([7], {"before": 8, "row": 7}),
        13: ([0], {"row": 50, "width": 2}),
        15: ([0], {"n": 4}),
    }
    assert after.values == {"row": 0, "width": 2}


def test_an_uninitialised_read_has_its_values(errors):
    source = f"{HEAD} int i = get_global_id(0), t[8]; for (int j = 0; j < 6; j++) t[j] = j; o[i] = t[i]; }}"
    (finding,) = errors(source, checks="full")
    assert (finding.kind, finding.values) == ("uninitialized_read", {"i": 6})


def test_an_index_into_bytes_is_also_given_in_the_type_that_was_accessed(run_kernel):
    source = """kernel void k(global const uchar *x, global float *o) {
        int i = get_global_id(0);
        o[i] = *(global const float *)(x + 4 * i + 8);
        o[i] += vload2(i, (global const short *)x + 2).x + x[4 * i + 4];
    }"""
    x = {"name": "x", "role": "input", "dtype": "uint8", "shape": [32], "fill": {"kind": "arange"}}
    found = run_kernel(source, x, {"name": "o", "role": "output", "shape": [8]}, global_size=[8]).diagnostics.findings
    assert [(each.first_index, each.last_index, each.accessed_as and dict(each.accessed_as)) for each in found] == [
        (32, 39, {"type": "float", "first_index": 8, "last_index": 9, "buffer_elements": 8}),
        (32, 35, {"type": "short", "first_index": 16, "last_index": 17, "buffer_elements": 16}),
        (32, 32, None),
    ]


def test_line_directives_place_a_finding_and_leave_its_text_and_the_includes_alone(errors):
    source = f"""#line 100 "kernels\\\\shift.cl"
#include "at.h"
{HEAD}
    int i = get_global_id(0);
    o[i] = AT(x, i + 1);
# 7
    o[i] += x[i - 1];
}}"""
    early, late = errors(source, headers=AT)
    assert [(each.file, each.line, each.source_line, dict(each.physical)) for each in (late, early)] == [
        ("kernels\\shift.cl", 103, "o[i] = AT(x, i + 1);", {"file": "source", "line": 5}),
        ("kernels\\shift.cl", 7, "o[i] += x[i - 1];", {"file": "source", "line": 7}),
    ]
    assert [(each.file, each.line, each.physical) for each in late.macros] == [("at.h", 2, None)]


def test_a_build_error_is_placed_by_line_directives(errors):
    with pytest.raises(Refusal, match=r"a\.cl:40:") as refusal:
        errors(f'#line 40 "a.cl"\n{HEAD} o[0] = y; }}')
    assert [(each.loc, each.file, each.line) for each in refusal.value.problems] == [(("source",), "source", 2)]


def test_a_fingerprint_survives_layout_and_sizes_and_differs_for_another_access(errors):
    plain = f"""{HEAD}
    int i = get_global_id(0);
    float s = x[i + N] * x[i + N];
    if (i >= 0) s += x[i + N];
    s += x[i + N];
    o[i] = s;
}}"""
    moved = f"""// A comment.
float unused(global const float *x, int i) {{ float s = 0; s += x[i + N]; return s; }}
{HEAD} int i = get_global_id(0); float s=x[i+N]
    * x[ i /* here */ + N ];
    s += x[i + 2];
    if (i >= 0) {{
        s += x[i + N];
    }}
#line 900
    s += x[i + N]; o[i] = s; }}"""
    before = [each.fingerprint for each in errors(plain, options=["-DN=1"])]
    after = [each.fingerprint for each in errors(moved, options=["-DN=3"], size=16, checks="full")]
    assert len(set(before)) == 4
    assert after.pop(2) not in before
    assert after == before


def test_a_stored_fingerprint_stays_valid(errors):
    """Users keep these in their baselines, so the value that was released is the right one."""
    (finding,) = errors(MACROS, headers=AT, options=["-DLOW=0"])
    assert (finding.fingerprint, *finding.macros[-1].fingerprints) == ("6a331d6d5a2b7d28", "4c9c6891ecc60498")
