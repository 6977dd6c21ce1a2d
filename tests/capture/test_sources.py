"""However a program builds its kernels, they compute the same, and are checked in the right file or listed."""

import re

import pytest

from tests.capture.running import fields


@pytest.fixture(scope="module")
def run(host):
    return host.python("sources.py", flags=["--checks", "bounds"])


def test_no_build_fails_because_of_fencepost(run):
    assert run.report["exit_code"] == 0, run.stderr


@pytest.mark.parametrize(
    ("scenario", "place"),
    [
        ("included", ("include/inner.h", 2, 36)),
        ("from_a_file", ("kernels/file.cl", 3, 5)),
        ("generated", ("source", 1, 40)),
    ],
)
def test_a_finding_names_the_file_that_has_its_line(run, scenario, place):
    assert fields(run.finding(scenario), "file", "line", "column") == place


def test_a_message_counts_lines_as_the_file_does(host):
    run = host.python("sources.py", "racing_in_a_file")
    named = {line for each in run.findings("racing_in_a_file") for line in re.findall(r"line (\d+)", each["message"])}
    assert named == {"2", "3"}


def test_a_source_that_is_in_no_file_is_named_after_its_kernel(run):
    assert "<source of generated>:1:40: error" in run.stderr


@pytest.mark.parametrize(("kernel", "value"), [("deleted", 5), ("changed", 6)])
def test_a_header_is_read_when_the_program_builds(run, kernel, value):
    assert (run.numbers(kernel), run.launches(kernel)) == ([value, 2], (1, 1))


def test_linked_sources_are_checked_each_with_its_own_options_and_headers(run):
    assert fields(run.finding("linked"), "kind", "first_index") == ("out_of_bounds_read", 2)
    assert (run.numbers("linked"), run.gaps("linked")) == ([1, 4], [])


@pytest.mark.parametrize(
    ("scenario", "kernel", "value", "reason"),
    [
        ("assembly", "assembly", 8, "inline assembly cannot be checked"),
        ("unknown_option", "unknown_option", 9, "is an unknown build option"),
        ("program_scope", "program_scope", 5, "the program-scope variable total"),
        ("conflicting_macros", "macros", 11, "give one macro, or one header, different meanings"),
        ("conflicting_statics", "statics", 22, "own"),
    ],
)
def test_what_the_checker_cannot_read_runs_as_it_is_and_is_listed(run, scenario, kernel, value, reason):
    (gap,) = run.gaps(scenario)
    assert reason in gap["reason"]
    assert (run.numbers(kernel), run.launches(kernel)) == ([value, 2], (gap["launches"], 0))
