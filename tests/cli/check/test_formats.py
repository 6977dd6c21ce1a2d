from dataclasses import replace
from xml.etree import ElementTree

import pytest

from app.cli.check.cases import exit_code
from app.cli.check.formats import junit, text
from app.cli.check.formats.documents import as_sarif
from schemas.diagnostics import Finding, NotChecked, OtherAccess, WorkItem
from schemas.reply import LaunchSizes
from tests.cli.check.samples import SHIFT, shift
from tests.cli.sarif import place, valid_run

ITEM = WorkItem(global_id=[5, 0], local_id=[1, 0], group_id=[1, 0])
RACE = Finding(
    kind="data_race",
    severity="warning",
    file="source",
    line=4,
    column=5,
    count=2,
    message="a race",
    hint="add a barrier",
    work_item=ITEM,
    other=OtherAccess(access="read", file="source", line=3, column=13, source_line=""),
)
HOSTILE = "\x1b[2J\x07\x9b\r\u202e\x00\uffff]]><&"


@pytest.fixture
def faulty(write, check):
    write("my src/shift.cl", SHIFT)
    return check(write("a.json", shift(source_file="my src/shift.cl")))


def saying(result, status, findings=(), not_checked=(), **reply):
    update = {"status": status, "findings": list(findings), "not_checked": list(not_checked)}
    diagnostics = result.reply.diagnostics.model_copy(update=update)
    return replace(result, reply=result.reply.model_copy(update={"diagnostics": diagnostics, **reply}))


def test_text_shows_both_sides_of_a_race_what_was_not_checked_and_what_was_printed(faulty):
    gap = NotChecked(reason="too odd", file="source", line=3)
    report = text.TextReport().report(
        saying(
            faulty,
            "incomplete",
            [RACE],
            [gap],
            printf="hi",
            printf_dropped_bytes=9,
            launch=LaunchSizes(local_size=[4, 1], sub_group_size=2),
        )
    )
    assert report.partition(" (checks: ")[0].splitlines() == [
        "my src/shift.cl:4:5: warning: a race [data_race]",
        "    4 |     y[i] = x[i + n];",
        "      |     ^",
        "      = first at work-item (5, 0), local id (1, 0) in group (1, 0)",
        "      = ran in groups of (4, 1), with sub-groups of 2",
        "      = hint: add a barrier",
        "my src/shift.cl:3:13: note: it races with this read",
        "    3 |     int i = get_global_id(0);",
        "      |             ^",
        "my src/shift.cl:3: warning: too odd [not_checked]",
        "    3 |     int i = get_global_id(0);",
        "hi",
        "[9 more bytes not shown]",
        "a.json: incomplete: 1 warning, 1 not checked",
    ]


@pytest.mark.parametrize(
    ("before", "shown", "cells"),
    [
        ("\t/*a*/\t", "    /*a*/   ", 12),
        ("/*境界*/\t", "/*境界*/    ", 12),
        ("/*e\u0301*/", "/*e\u0301*/", 5),
        ("/*\x1b[m*/", "/*\\x1b[m*/", 10),
        (" " * 5000, "..." + " " * 93, 96),
    ],
    ids=["tabs", "wide", "combining", "escape", "long"],
)
def test_the_caret_stands_under_the_access(write, check, before, shown, cells):
    result = check(write("a.json", shift(source=SHIFT.replace("    y[i]", f"{before}y[i]"))))
    first, line, caret, *_ = text.TextReport().report(result).splitlines()
    assert first.startswith(f"a.json[source]:4:{len(before) + 8}: error: 1 read past the end of x")
    assert line == f"    4 | {shown}y[i] = x[i + n];"
    assert caret == f"      | {' ' * (cells + 7)}^"


def test_no_users_text_can_drive_a_terminal_or_break_the_xml(write, check, faulty):
    finding = RACE.model_copy(update={"message": HOSTILE, "hint": HOSTILE, "reason": HOSTILE})
    results = [
        replace(saying(faulty, "faults", [finding], printf=HOSTILE), case=HOSTILE),
        check(write("b\x1b\udcff.json", shift(source="#error \x1b[2J\x07 ]]>"))),
    ]
    report = "".join(map(text.TextReport().report, results))
    assert report.replace("\n", "").isprintable()
    failure, error = (test[0] for test in ElementTree.fromstring(junit.report(results)).iter("testcase"))
    assert "\\x1b[2J\\x07\\x9b\\r\\u202e\\x00\\uffff]]><&" in failure.text
    assert error.get("type") == "build_failed"
    assert len(valid_run(as_sarif(results))["results"]) == 2


def test_the_worst_result_decides_the_exit_code_and_junit_agrees(write, check, faulty):
    statuses = ("clean", "waived", "unchecked", "incomplete")
    results = [*(saying(faulty, status) for status in statuses), faulty, check(write("b.json", ""))]
    assert [exit_code(results[: count + 1]) for count in range(6)] == [0, 0, 3, 3, 1, 2]
    root = ElementTree.fromstring(junit.report(results))
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["6", "3", "1"]
    marks = [[child.tag for child in test] for test in root.iter("testcase")]
    assert marks == [[], [], ["failure"], ["failure"], ["failure"], ["error"]]


def test_every_format_shows_undefined_operations_aliases_and_the_drivers_choice_of_size(write, check):
    source = """kernel void k(global int *restrict x, global int *restrict y, int n) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int v = x[get_global_id(0)] / n;
        y[get_global_id(0)] = v;
    }"""
    args = [
        {"name": "x", "role": "inout", "dtype": "int32", "data": [1, 2]},
        {"name": "y", "same_as": "x"},
        {"name": "n", "value": 0},
    ]
    result = check(write("a.json", {"source": source, "global_size": [2], "args": args}))
    report = text.TextReport().report(result)
    entries = {line.rpartition("[")[2][:-1]: line.split(": ")[:2] for line in report.splitlines() if line[-1] == "]"}
    assert {kind: (place.split(":")[1], severity) for kind, (place, severity) in entries.items() if "_" in kind} == {
        "launch_dependent": ("1", "warning"),
        "undefined_operation": ("3", "error"),
        "aliasing_violation": ("4", "error"),
    }
    (failure,) = ElementTree.fromstring(junit.report([result])).iter("failure")
    for said in ("= operation: division_by_zero", "note: it aliases this read"):
        assert said in report
        assert said in failure.text
    run = valid_run(as_sarif([result]))
    assert not any("could not be run" in rule["shortDescription"]["text"] for rule in run["tool"]["driver"]["rules"])
    (properties,) = (each["properties"] for each in run["results"] if each["ruleId"] == "undefined_operation")
    assert properties["operation"] == "division_by_zero"
    assert properties["launch"]["local_size"] in ([1], [2])


def test_a_warning_fails_only_on_request(faulty):
    warned = saying(faulty, "clean", [RACE])
    assert (warned.exit_code, replace(warned, warnings_fail=True).exit_code) == (0, 1)


def test_sarif_places_every_result_on_a_line_of_a_real_file(write, check, faulty):
    ignore = [{"kind": "out_of_bounds_read", "reason": "known"}]
    inline = write("b.json", shift(ignore=ignore, y={"expect": {"data": [2, 3, 4, 5]}}))
    run = valid_run(as_sarif([faulty, saying(faulty, "clean", [RACE]), check(inline)]))

    y_line = inline.read_text().splitlines().index('   "name": "y",') + 1
    assert [(each["ruleId"], each["level"], place(each["locations"][0])) for each in run["results"]] == [
        ("out_of_bounds_read", "error", ("my%20src/shift.cl", 4, 12)),
        ("data_race", "warning", ("my%20src/shift.cl", 4, 5)),
        ("reference_mismatch", "error", ("b.json", y_line)),
    ]
    assert place(run["results"][1]["relatedLocations"][0]) == ("my%20src/shift.cl", 3, 13)
    (ignored,) = run["properties"]["ignored"]
    assert (place(ignored["locations"][0]), ignored["suppressions"][0]["justification"]) == (("b.json", 2), "known")
    assert {rule["id"] for rule in run["tool"]["driver"]["rules"]} == {each["ruleId"] for each in run["results"]}


def test_every_format_shows_where_an_uninitialised_value_is_used(write, checker):
    write("k.cl", "kernel void k(global int *y) {\n  int u, v = u;\n  if (v) y[0] = 1;\n}\n")
    y = {"name": "y", "role": "inout", "dtype": "int32", "data": [0]}
    request = write("a.json", {"source_file": "k.cl", "global_size": [1], "args": [y]})
    (result,) = replace(checker, overrides={}).check(request)
    note = "k.cl:3:7: note: the value is used here\n    3 |   if (v) y[0] = 1;\n"
    assert note in text.TextReport().report(result)
    assert note in ElementTree.fromstring(junit.report([result])).find(".//failure").text
    (related,) = valid_run(as_sarif([result]))["results"][0]["relatedLocations"]
    assert place(related) == ("k.cl", 3, 7)
