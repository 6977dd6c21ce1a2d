"""A finding's calls, macros and values, and `#line`, in each format."""

import json
import tomllib
from typing import get_args
from xml.etree import ElementTree

from schemas.diagnostics import Kind
from tests.cli.check.samples import NESTED, SHIFT, shift
from tests.cli.sarif import place, valid_run
from tests.server import ROOT

RENAMED = '#line 100 "kernels/shift.cl"\n' + SHIFT


def test_text_and_junit_show_the_values_the_macros_and_each_path_of_calls(write, command):
    write("k.cl", NESTED)
    said = command(write("a.json", shift(source_file="k.cl")))[1]
    assert [line for line in said.splitlines() if ": note: " in line] == [
        "k.cl:1: note: expanded from the macro AT",
        "k.cl:6:12: note: through this call of at: 1 time, element -1, first at work-item 0",
        "k.cl:3:53: note: through this call of at: 1 time, element 4, first at work-item 3",
        "k.cl:7:13: note: inside this call of after",
    ]
    assert "      = with j = -1\n" in said
    failure = ElementTree.fromstring(command("a.json", form="junit")[1]).find(".//failure")
    assert said.startswith(failure.text)


def test_sarif_has_a_code_flow_for_each_path_and_one_result_for_all_cases(write, command):
    write("k.cl", NESTED)
    request = write("a.json", shift(source_file="k.cl", cases=[{}, {"args": [{"name": "n", "value": 2}]}]))
    (result,) = valid_run(command(request, form="sarif")[1])["results"]
    flows = [flow["threadFlows"][0]["locations"] for flow in result["codeFlows"]]
    assert [[place(step["location"])[1] for step in flow] for flow in flows] == [[6, 2, 1], [7, 3, 2, 1]]
    assert "[expanded from the macro AT](1)" in result["message"]["text"]
    assert "a.json (case 1), a.json (case 2)" in result["message"]["text"]
    write("k.cl", "\n\n" + NESTED.replace("return AT", "return  AT"))
    (moved,) = valid_run(command(request, form="sarif")[1])["results"]
    assert moved["partialFingerprints"] == result["partialFingerprints"]


def test_an_index_into_bytes_is_also_given_in_the_type_accessed(write, command):
    source = SHIFT.replace("const float *x", "const uchar *x").replace("x[i + n]", "((global const float *)x)[i + n]")
    request = shift(source=source, x={"dtype": "uint8", "shape": [16], "fill": {"kind": "arange"}})
    assert "= accessed as float: element 4 of 4\n" in command(write("a.json", request))[1]


def test_a_line_directive_is_honoured_and_sarif_stays_on_a_real_file(write, command):
    write("built.cl", RENAMED)
    request = write("a.json", shift(source_file="built.cl"))
    first, line, caret, *_ = command(request)[1].splitlines()
    assert first.startswith("kernels/shift.cl:103:12: error")
    assert (line, caret) == ("  103 |     y[i] = x[i + n];", "      |            ^")
    assert json.loads(command(request, form="json")[1])["diagnostics"]["findings"][0]["line"] == 103

    def alert():
        (result,) = valid_run(command(request, form="sarif")[1])["results"]
        return place(result["locations"][0]), "at kernels/shift.cl:103:12" in result["message"]["text"]

    assert alert() == (("built.cl", 5, 12), True)
    write("kernels/shift.cl", "\n" * 99 + SHIFT)
    assert alert() == (("kernels/shift.cl", 103, 12), False)


def test_users_text_makes_no_link_or_placeholder_in_sarif(write, command):
    request = write("a.json", shift(source="#error [press](https://example.org) {0}"))
    (result,) = valid_run(command(request, form="sarif")[1])["results"]
    assert "[press\\](https://example.org) {{0}}" in result["message"]["text"]


def test_every_kind_of_finding_has_a_rule():
    assert set(get_args(Kind)) <= tomllib.loads((ROOT / "app/cli/report/rules.toml").read_text()).keys()
