"""Memory that has two names, as SVM or an image over a buffer does; arrays of images; and uneven groups."""

import json

import pytest

from schemas.base import parse
from schemas.kernel import KernelRequest
from tests.capture.running import fields

# Each scenario's one finding: its kind, buffer and indices.
FAULTS = {
    "svm_overrun": ("out_of_bounds_read", "from", 8, 8),
    "svm_underrun": ("out_of_bounds_read", "from", -1, -1),
    "svm_mapped": ("mapped_buffer", "from", 0, 3),
    "image_overrun": ("out_of_bounds_read", "from", 2, 2),
    "image_array": ("out_of_bounds_read", "from", 3, 3),
    "uneven_groups_refused": ("api_error", None, None, None),
}
OF_FULL = {
    "svm_unset": ("uninitialized_read", "from", 3, 3),
    "svm_unset_read_back": ("uninitialized_host_read", None, 0, 7),
    "svm_race": ("data_race", "from", 2, 4),
    "image_half_written": ("uninitialized_read", "from", 2, 3),
    "buffer_half_written": ("uninitialized_read", "from", 2, 3),
}
TWINS = {
    "svm_from_its_middle": ("middle", [4, 5, 6, 7]),
    "svm_under_a_buffer": ("under", [0, 1, 2, 3]),
    "svm_with_pointers": ("followed", [7]),
    "image_written_buffer_read": ("painted", [0, 0, 1, -1]),
}
KEYS = ("kind", "buffer", "first_index", "last_index")


@pytest.fixture(scope="module")
def runs(host):
    flags = {"full": ["--save", "shared"], "bounds": []}
    return {checks: host.python("shared.py", flags=["--checks", checks, *own]) for checks, own in flags.items()}


@pytest.fixture(params=["full", "bounds"])
def run(request, runs):
    return runs[request.param]


@pytest.mark.parametrize("scenario", FAULTS)
def test_a_fault_is_found_from_bounds_on(run, scenario):
    assert fields(run.finding(scenario), *KEYS) == FAULTS[scenario]


@pytest.mark.parametrize("scenario", OF_FULL)
def test_full_follows_memory_by_either_name(runs, scenario):
    assert fields(runs["full"].finding(scenario), *KEYS) == OF_FULL[scenario]


@pytest.mark.parametrize("scenario", TWINS)
def test_a_correct_launch_computes_what_it_should(run, scenario):
    name, values = TWINS[scenario]
    assert (run.findings(scenario), run.numbers(name)) == ([], values)


def test_only_two_launches_are_not_wholly_checked(run):
    assert (run.report["exit_code"], len(run.report["not_checked"])) == (0, 2), run.stderr
    assert "it has pointers in memory" in run.gaps("svm_with_pointers")[0]["reason"]
    assert any("from and to share memory" in each["reason"] for each in run.report["not_checked"])
    assert run.numbers("layer") == [4, 5]


def test_the_last_group_may_be_smaller(run, service):
    if not service.devices.pick(None).traits.non_uniform_groups:
        pytest.skip("the device lacks non-uniform work-groups")
    assert fields(run.finding("uneven_groups"), *KEYS) == ("out_of_bounds_read", "from", 5, 5)
    assert run.numbers("uneven") == [1, 2, 3, 4, 5, 0]


@pytest.mark.parametrize("scenario", ["svm_unset", "image_array", "buffer_half_written"])
def test_a_saved_launch_has_the_same_fault(runs, host, service, scenario):
    finding = runs["full"].finding(scenario)
    request = parse(KernelRequest, json.loads((host.folder / finding["saved"]).read_text()))
    found = [fields(dict(each), *KEYS) for each in service.run_kernel(request).diagnostics.findings]
    assert fields(finding, *KEYS) in found


def test_a_saved_race_through_shared_memory_says_that_it_was_saved_apart(runs):
    races = [each for each in runs["full"].report["findings"] if each["kind"] == "data_race"]
    assert races and all(each["saved_apart"] for each in races)
    assert not runs["full"].finding("svm_unset").get("saved_apart")
