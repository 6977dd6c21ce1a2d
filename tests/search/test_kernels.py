"""Searches of real kernels, through the service."""

import json
from pathlib import Path

import pytest

from schemas.base import parse
from schemas.errors import Refusal
from schemas.kernel import KernelRequest
from schemas.search import SearchRequest

EXAMPLES = Path(__file__).parents[2] / "examples"
X = {"name": "x", "role": "input", "shape": ["n"], "fill": {"kind": "random"}}
Y = {"name": "y", "role": "output", "shape": ["n"]}
N = {"name": "n", "value": "n"}


def request(statement="y[i] = x[i];", last=24, **rest):
    source = f"""kernel void k(global const float *x, global float *y, int n) {{
        int i = get_global_id(0);
        if (i < n) {{ {statement} }}
    }}"""
    launch = {"source": source, "global_size": ["round_up(n, 8)"], "local_size": [8], "args": [X, Y, N]}
    return {"vary": {"n": {"min": 1, "max": last}}} | launch | rest


@pytest.fixture
def search(service):
    return lambda body, on_progress=None: service.search(parse(SearchRequest, body), on_progress)


def example(name, version):
    body = json.loads((EXAMPLES / name / f"search-{version}.json").read_text())
    return {"source": (EXAMPLES / name / body.pop("source_file")).read_text(), "max_launches": 150} | body


@pytest.mark.parametrize(
    ("name", "line", "values", "rule"),
    [
        ("swizzle-overread", "float weight = weights[id];", {"filters": 1, "taps": 1}, "filters % 16 != 0"),
        (
            "depthwise-window",
            "float2 tail = vload2(0, pixels + 4);",
            {"width": 9, "height": 9, "channels": 1},
            "width % 4 == 1 and height % 2 != 0",
        ),
    ],
)
def test_an_example_gives_its_smallest_launch_and_its_rule_and_its_fix_nothing(
    search, service, name, line, values, rule
):
    faulty, fixed = search(example(name, "faulty")), search(example(name, "fixed"))

    (failure,) = faulty.failures
    assert (faulty.status, failure.finding.source_line, failure.values, failure.rule) == ("faults", line, values, rule)
    assert failure.finding in service.run_kernel(parse(KernelRequest, failure.request)).diagnostics.findings
    assert (fixed.status, fixed.failures, fixed.warnings, fixed.launches) == ("no_fault_found", [], [], 150)


def test_a_small_space_is_covered_whole(search):
    seen = []
    reply = search(request(where=["n != 7"]), seen.append)

    assert (reply.status, reply.launches, reply.proved, reply.points) == ("clean", 23, 0, 23)
    assert [each.values["n"] for each in seen] == [n for n in range(1, 25) if n != 7]
    assert [each.launches for each in seen] == list(range(23))


def test_the_kernels_own_constants_lead_to_a_size_that_chance_would_miss(search):
    body = request("y[i] = x[i + (n == ROWS * 71 + 1)];", 50_000, options=["-DROWS=43"], max_launches=60)

    first, second = search(body), search(body)

    assert [(each.values, each.rule) for each in first.failures] == [({"n": 3054}, "n == 3054")]
    assert first == second


def test_options_and_every_kind_of_integer_take_expressions(search):
    source = """kernel void k(global const int *table, global int *y, local int *tile, int2 pair) {
        const int taps[] = TAPS;
        tile[0] = taps[1];
        y[get_global_id(0)] = table[0] + table[1] + pair.y + tile[0] * STEP;
    }"""
    total = {"fill": {"kind": "constant", "value": "n + 2 * n + 3 * n + 20 * (step + 1) + (n == 3 and step == 2)"}}
    args = [
        {"name": "table", "role": "input", "dtype": "int32", "data": ["n", "double"]},
        {"name": "y", "role": "scratch", "dtype": "int32", "shape": ["n + 1"], "expect": total}
        | {"view": {"offset": "n", "shape": [1]}},
        {"name": "tile", "local_bytes": "4 * n"},
        {"name": "pair", "value": [0, "3 * n"]},
    ]
    body = {"source": source, "global_size": [1], "local_size": [1], "global_offset": ["n"], "args": args}
    body |= {"vary": {"n": [2, 3], "step": [1, 2]}, "let": {"double": "2 * n"}}

    reply = search(body | {"options": ["-DSTEP={max(step, 0) + 1}", "-DTAPS={10,20}"]})

    (failure,) = reply.failures
    assert (failure.finding.kind, failure.values, failure.points) == ("reference_mismatch", {"n": 3, "step": 2}, 1)
    assert failure.request["options"] == ["-DSTEP=3", "-DTAPS={10,20}"]


def test_a_structs_members_and_a_string_of_options_take_expressions(search):
    source = """typedef struct { int at[2]; float scale; } Place;
        kernel void k(global float *y, Place place) { y[place.at[1] + SHIFT] = place.scale; }"""
    args = [Y | {"role": "scratch", "shape": [4]}, {"name": "place", "value": {"at": [0, "n - 1"], "scale": "NaN"}}]
    body = {"source": source, "global_size": [1], "args": args, "options": "-w -D SHIFT={shift}"}

    (failure,) = search(body | {"vary": {"n": {"min": 1, "max": 6}, "shift": [1]}}).failures

    assert (failure.values, failure.request["options"]) == ({"n": 4, "shift": 1}, "-w -D SHIFT=1")


def test_a_failure_lists_a_call_that_fails_only_at_a_larger_point(search):
    body = request("y[i] = at(x, i + 1);\n y[i] += at(x, i + (n == 3));", 3)
    body["source"] = "float at(global const float *x, int i) { return x[i]; }\n" + body["source"]

    (failure,) = search(body).failures

    assert (failure.values, [call.path[0].line for call in failure.finding.calls]) == ({"n": 1}, [4, 5])


def test_proofs_cover_more_points_than_there_are_launches(search):
    safe = search(request(last=200, checks="bounds", max_launches=10))
    faulty = search(request("y[i] = x[i + (n * n % 199 == 5)];", 200, checks="bounds", max_launches=10))

    assert (safe.status, safe.launches, safe.proved) == ("clean", 1, 199)
    assert search(request(last=200, checks="bounds", max_launches=10, max_proofs=5)).covered == 15
    (failure,) = faulty.failures
    assert failure.values == {"n": next(n for n in range(1, 200) if n * n % 199 == 5)}
    assert (failure.smallest, faulty.covered) == (True, 200)


@pytest.mark.parametrize(
    ("statement", "rest", "kind"),
    [
        ("y[i] = x[i] + 100 / (n - 9);", {"checks": "bounds"}, "undefined_operation"),
        ("y[i] = x[i]; if (n == 9) barrier(CLK_LOCAL_MEM_FENCE);", {"checks": "bounds"}, "barrier_divergence"),
        (
            "y[i] = n == 9;",
            {"checks": "bounds", "args": [X, Y | {"expect": {"fill": {"kind": "constant", "value": 0}}}, N]},
            "reference_mismatch",
        ),
        ("y[i] = x[i]; if (n == 9) y[0] = i;", {}, "data_race"),
    ],
)
def test_a_point_is_not_settled_just_because_its_accesses_are_in_bounds(search, statement, rest, kind):
    reply = search(request(statement, 10, **rest))

    assert {(each.finding.kind, each.values["n"]) for each in reply.failures} == {(kind, 9)}


def test_a_proof_does_not_pass_a_range_that_the_required_group_does_not_divide(search):
    body = request(checks="bounds", global_size=["n"], vary={"n": [8, 12]})
    body |= {"source": "__attribute__((reqd_work_group_size(8, 1, 1))) " + body["source"], "local_size": None}

    with pytest.raises(Refusal, match="at n = 12"):
        search(body)


@pytest.mark.parametrize(
    ("rest", "code", "parts"),
    [
        ({"global_size": ["m"]}, "invalid_request", ["global_size[0]: 'm' has the unknown name 'm'"]),
        ({"options": ["-DA={m}"]}, "invalid_request", ["options[0]: 'm' has the unknown name"]),
        ({"let": {"a": "b", "b": "n"}}, "invalid_request", ["let.a: 'b' has the unknown name"]),
        ({"let": {"n": "1"}}, "invalid_request", ["n is already in vary"]),
        ({"vary": {"a b": [1]}}, "invalid_request", ["'a b' cannot be a name"]),
        ({"vary": {"n": {"min": 5, "max": 4}}}, "invalid_request", ["vary.n: the range is empty"]),
        ({"vary": {"n": []}}, "invalid_request", ["vary.n: the list is empty"]),
        ({"where": ["n > 99"]}, "invalid_request", ["no point of vary meets 'n > 99'"]),
        ({"where": ["8 / (n - 3)"]}, "invalid_request", ["where[0]: '8 / (n - 3)' divides by zero at n = 3"]),
        (
            {"let": {"a": "8 % (n - 20)"}, "global_size": ["32 + 0 * a"]},
            "invalid_request",
            ["'32 + 0 * a' uses a, whose '8 % (n - 20)' divides by zero at n = 20"],
        ),
        ({"global_size": ["8 * (3 - n)"]}, "invalid_launch", ["at n = 3, where global_size[0] is '8 * (3 - n)' = 0"]),
        ({"args": [X | {"shape": ["n - 2"]}, Y, N]}, "invalid_request", ["at n = 1", "'n - 2' = -1"]),
        ({"args": [X, Y, N | {"value": "n << 31"}]}, "argument_mismatch", ["at n = 1", "'n << 31' = 2147483648"]),
        ({"args": [X | {"shape": ["n << 27"]}, Y, N]}, "limit_exceeded", ["max_tensor_bytes", "n = 24", "'n << 27'"]),
        ({"search_timeout_s": 10**6}, "limit_exceeded", ["search_timeout_s"]),
    ],
)
def test_bad_input_names_the_expression_and_the_point(search, rest, code, parts):
    with pytest.raises(Refusal) as raised:
        search(request(**rest))

    assert raised.value.code == code
    assert [part for part in parts if part not in str(raised.value)] == []


def test_a_condition_may_guard_the_next(search):
    reply = search(request(vary={"n": [4, 6], "d": [0, 2, 3]}, where=["d > 0", "n % d == 0"]))

    assert (reply.status, reply.points) == ("clean", 3)


def test_an_invalid_point_loses_no_failure_and_is_no_pass(search):
    reply = search(request("y[i] = x[i + 1];", 3, global_size=["8 * (3 - n)"]))

    assert (reply.status, reply.covered, [each.values for each in reply.invalid]) == ("faults", 2, [{"n": 3}])


def test_what_is_waived_unchecked_or_cut_short_is_never_clean(search):
    waived = search(request("y[i] = x[i + 1];", 3, ignore=[{"kind": "out_of_bounds_read", "reason": "padded"}]))
    unchecked = search(request('y[i] = x[i]; printf("%d");', 1))
    late = search(request(search_timeout_s=1e-9))

    assert (waived.status, waived.failures, waived.ignored[0].values) == ("no_fault_found", [], {"n": 1})
    assert (unchecked.status, len(unchecked.not_checked)) == ("incomplete", 1)
    assert (late.status, late.launches) == ("incomplete", 1)
    assert "search_timeout_s" in late.not_checked[0].reason
    assert search(request(last=1, checks="off")).status == "incomplete"
