import json
from xml.etree import ElementTree

from tests.cli.check.samples import SHIFT, sweep
from tests.cli.sarif import valid_run


def test_a_file_with_vary_is_searched_and_every_format_has_the_smallest_point(write, command):
    request = write("a.json", sweep())
    code, said, progress = command(request)
    assert (code, progress.startswith("a.json: searching: 0 of 500 launches")) == (1, True)
    assert "      = smallest at size = 5\n      = fails where size % 4 != 0\n" in said
    assert "a.json: faults: 1 error (points: 9 of 9, by " in said
    assert json.loads(command(request, form="json")[1])["failures"][0]["values"] == {"size": 5}
    assert "smallest at size = 5" in ElementTree.fromstring(command(request, form="junit")[1]).find(".//failure").text
    (result,) = valid_run(command(request, form="sarif")[1])["results"]
    assert result["properties"]["search"]["values"] == {"size": 5}


def test_each_status_of_a_search_has_its_exit_code(write, checker):
    cases = [
        {"where": ["size % 4 == 0"]},
        {"vary": {"size": {"min": 4, "max": 2**20, "step": 4}}, "max_launches": 2},
        {"global_size": ["size / (size - 4)"]},
    ]
    results = list(checker.check(write("a.json", sweep(cases=cases))))
    assert [(each.status, each.exit_code) for each in results] == [("clean", 0), ("no_fault_found", 0), ("error", 2)]
    assert "size / (size - 4)" in results[2].problems[0].message


def test_a_baseline_waives_a_failure_but_not_a_point_that_cannot_run(write, command):
    assert command(write("a.json", sweep()), baseline="known.json", update=True)[0] == 0
    code, said, _ = command("a.json", baseline="known.json", form="json")
    reply = json.loads(said)
    assert (code, reply["status"], reply["failures"], reply["ignored"][0]["values"]) == (0, "waived", [], {"size": 5})
    write("a.json", sweep(local_size=["4 + 100000 * (size == 12)"]))
    code, said, _ = command("a.json", baseline="known.json")
    assert (code, "size = 12" in said) == (3, True), said


def test_a_new_call_of_a_known_helper_fails_though_only_a_larger_size_shows_it(write, command):
    helper = "float at(global const float *p, int i) { return p[i]; }\n" + SHIFT.replace("x[i + n]", "at(x, i)")
    request = {"vary": {"size": [5, 12]}}
    assert command(write("a.json", sweep(source=helper, **request)), baseline="known.json", update=True)[0] == 0
    write(
        "a.json", sweep(source=helper.replace("at(x, i);", "at(x, i);\n    if (i == 11) y[i] = at(x, -1);"), **request)
    )
    code, said, _ = command("a.json", baseline="known.json")
    assert (code, "but not through the call of at on line 6" in said) == (1, True), said
