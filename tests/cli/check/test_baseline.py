import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from schemas.errors import Refusal
from tests.cli.check.samples import SHIFT, shift
from tests.cli.sarif import valid_run

REFORMATTED = """\
/* A licence,
   of several lines. */

kernel void
shift( global const float* x,
       global float* y, int n )
{
\tint i = get_global_id( 0 );
\ty[ i ] =
\t\tx[ i /* the next */
\t\t   +n ];
}
"""
HELPER = "float at(global const float *p, int i) { return p[i]; }\n" + SHIFT.replace("x[i + n]", "at(x, i + n)")
MACRO = "#define NEXT(i) x[i + n]\n" + SHIFT.replace("x[i + n]", "NEXT(i)")
UNCHECKED = '    printf("3 %d");\n'


@pytest.fixture
def adopt(write, command):
    """Writes a.json for a kernel, and a baseline of what it has."""

    def adopt(source=SHIFT, checks="bounds", **rest):
        write("k.cl", source)
        write("a.json", shift(source_file="k.cl", **rest))
        assert command("a.json", baseline="known.json", update=True, checks=checks)[0] == 0
        return Path("known.json").read_bytes()

    return adopt


def entries():
    return json.loads(Path("known.json").read_text())["entries"]


def test_a_baseline_survives_moved_lines_reformatting_and_other_sizes(adopt, write, command):
    written = adopt()
    write("k.cl", REFORMATTED)
    write("a.json", shift(2, source_file="k.cl"))
    code, said, _ = command("a.json", baseline="known.json")
    assert (code, said.splitlines()[0].split(": ")[:2]) == (0, ["k.cl:10:3", "ignored"])
    assert "a.json: waived: 1 ignored" in said and "no longer" not in said
    command("a.json", baseline="known.json", update=True)
    assert Path("known.json").read_bytes() == written


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (SHIFT, "x[i + n];", "x[i + n];\n    y[i] += x[i + 2];"),
        (SHIFT, "x[i + n];", "x[i + n];\n    y[i] = x[i + n];"),
        (HELPER, "at(x, i + n);", "at(x, i + n) + at(x, i - 1);"),
        (MACRO, "x[i + n]\n", "(x[i + n] + x[i - 1])\n"),
    ],
    ids=["another index", "the same text", "through a known helper", "inside a known macro"],
)
def test_a_new_overrun_of_the_same_buffer_still_fails(adopt, write, command, source, old, new):
    adopt(source)
    assert command("a.json", baseline="known.json")[0] == 0
    write("k.cl", source.replace(old, new))
    code, said, _ = command("a.json", baseline="known.json")
    assert (code, "a.json: faults: 1 error" in said) == (1, True), said


def test_a_warnings_entry_covers_no_error_and_a_waived_warning_is_not_clean(adopt, write, command):
    racing = SHIFT.replace("y[i] = x[i + n];", "y[0] = x[i];")
    adopt(racing, "full", x={"data": [1, 1, 1, 1]}, y={"role": "inout", "shape": [1], "data": [0]})
    code, said, _ = command("a.json", baseline="known.json", checks="full", warnings_fail=True)
    assert (code, "a.json: waived" in said) == (0, True)
    write("a.json", shift(source_file="k.cl", y={"role": "inout", "shape": [1], "data": [0]}))
    code, said, _ = command("a.json", baseline="known.json", checks="full")
    assert (code, "the baseline has this only as a warning" in said) == (1, True)
    command("a.json", baseline="known.json", update=True, checks="bounds")
    assert [each["kind"] for each in entries()] == ["data_race"]


def test_what_was_not_checked_is_ignored_only_as_often_as_it_is_known(adopt, write, command):
    source = SHIFT.replace("x[i + n];\n", "x[i];\n" + UNCHECKED)
    adopt(source)
    assert {each["kind"] for each in entries()} == {"not_checked"}
    write("k.cl", "\n\n" + source)
    code, said, _ = command("a.json", baseline="known.json", form="json")
    diagnostics = json.loads(said)["diagnostics"]
    assert (code, diagnostics["status"]) == (0, "waived")
    assert [(gap["line"], gap["severity"]) for gap in diagnostics["not_checked"]] == [(7, "ignored")]
    write("k.cl", source.replace(UNCHECKED, UNCHECKED.replace("3", "2") + UNCHECKED))
    code, said, _ = command("a.json", baseline="known.json")
    assert (code, "k.cl:5: warning" in said, "k.cl:6: ignored" in said) == (3, True, True)


def test_every_format_lists_a_known_finding_as_ignored(adopt, command):
    adopt()
    reply = json.loads(command("a.json", baseline="known.json", form="json")[1])
    (finding,) = reply["diagnostics"]["findings"]
    assert (reply["diagnostics"]["status"], finding["severity"]) == ("waived", "ignored")
    assert finding["fingerprint"] == entries()[0]["fingerprint"]
    assert reply["outputs"]["y"]["data"] == [2, 3, 4, 0]
    run = valid_run(command("a.json", baseline="known.json", form="sarif")[1])
    assert (run["results"], len(run["properties"]["ignored"])) == ([], 1)
    root = ElementTree.fromstring(command("a.json", baseline="known.json", form="junit")[1])
    assert root.get("failures") == "0" and "ignored: 1 read past" in root.find(".//system-out").text


@pytest.mark.parametrize("form", ["text", "json", "sarif", "junit", "html"])
def test_an_entry_that_no_longer_matches_is_named(adopt, write, command, form):
    adopt()
    write("a.json", shift(0, source_file="k.cl"))
    code, said, errors = command("a.json", baseline="known.json", form=form)
    assert (code, entries()[0]["fingerprint"] in said) == (0, True)
    assert "no longer matches: out_of_bounds_read of x in shift in k.cl: y[i] = x[i + n];" in said + errors


def test_an_update_keeps_reasons_and_whatever_was_not_looked_for(adopt, write, command):
    adopt()
    write("known.json", {"fencepost_baseline": 1, "entries": [entries()[0] | {"reason": "see the errata"}]}).chmod(
        0o640
    )
    write("b.json", shift(source=SHIFT.replace("x[i + n]", "x[n + i]")))

    def update(*paths):
        command(*paths, baseline="known.json", update=True)
        return {name: each.get("reason") for each in entries() for name in each["seen_in"]}

    both = {"a.json": "see the errata", "b.json": None}
    assert update("b.json") == update("a.json", "b.json", "known.json") == both
    assert "ignored because: see the errata" in command("a.json", baseline="known.json")[1]
    write("k.cl", "this does not build")
    assert update("a.json", "b.json") == both
    write("k.cl", SHIFT.replace("i + n", "i"))
    assert update("a.json") == {"b.json": None}
    Path("b.json").unlink()
    assert update("a.json") == {}
    assert sorted(each.name for each in Path().iterdir()) == ["a.json", "k.cl", "known.json"]
    assert Path("known.json").stat().st_mode & 0o777 == 0o640


def test_the_file_is_the_same_in_any_order_and_from_any_folder(write, command, monkeypatch):
    write("a.json", shift())
    write("sub/b.json", shift(source=SHIFT.replace("x[i + n]", "x[n + i]")))
    command("a.json", "sub/b.json", baseline="one.json", update=True)
    monkeypatch.chdir("sub")
    command("b.json", "../a.json", baseline="../two.json", update=True)
    assert Path("../one.json").read_text() == Path("../two.json").read_text()


def test_a_baseline_may_be_saved_on_windows(adopt, write, command):
    write("known.json", adopt().decode().replace("\n", "\r\n").encode("utf-16"))
    assert command("a.json", baseline="known.json")[0] == 0


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "the file is empty"),
        ('{"fencepost_baseline": 1,\n<<<<<<< HEAD\n', "known.json:2:1: not valid JSON"),
        (shift(), "this is no baseline"),
        ({"fencepost_baseline": 2, "entries": []}, "fencepost_baseline: should be 1"),
        ({"fencepost_baseline": 1, "entries": [{"kind": "data_race"}]}, r"entries\[0\].fingerprint"),
    ],
)
def test_a_damaged_baseline_is_an_error_and_is_left_alone(write, command, content, said, update):
    before = write("known.json", content).read_bytes()
    with pytest.raises(Refusal, match=said):
        command(write("a.json", shift()), baseline="known.json", update=update)
    assert Path("known.json").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"baseline": "absent.json"}, "--update-baseline writes one"),
        ({"update": True}, "give --baseline FILE too"),
        ({"baseline": "no/known.json", "update": True}, "cannot be written"),
        ({"baseline": "a.json", "output": Path("./a.json")}, "cannot also be the --output"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_runs(write, command, flags, said):
    with pytest.raises(Refusal, match=said):
        command(write("a.json", shift()), **flags)
    assert json.loads(Path("a.json").read_text()) == shift()


def test_one_more_access_that_races_with_a_known_one_fails(adopt, write, command):
    racing = SHIFT.replace("y[i] = x[i + n];", "float s = y[(i + 1) % 4];\n    y[i] = s;")
    adopt(racing, "full", y={"role": "inout", "shape": [4], "data": [1, 2, 3, 4]})
    write("k.cl", racing.replace("y[i] = s;", "s += y[(i + 2) % 4];\n    y[i] = s;"))
    code, said, _ = command("a.json", baseline="known.json", checks="full")
    assert (code, "but not together with the read on line" in said) == (1, True), said


def test_a_copy_of_a_known_fault_in_another_file_fails_until_it_is_recorded_or_the_first_is_gone(adopt, write, command):
    adopt()
    write("copy.cl", SHIFT)
    write("b.json", shift(source_file="copy.cl"))
    code, said, _ = command("a.json", "b.json", baseline="known.json")
    assert (code, "the baseline has this access, but in k.cl" in said) == (1, True), said
    Path("k.cl").rename("away.cl")
    assert command("b.json", baseline="known.json")[0] == 0
    Path("away.cl").rename("k.cl")
    command("a.json", "b.json", baseline="known.json", update=True)
    assert command("a.json", "b.json", baseline="known.json")[0] == 0
