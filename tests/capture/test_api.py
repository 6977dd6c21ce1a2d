"""A C program, under Debian's loader, that uses each part of the API: it is checked or listed, and sees no change."""

import pytest

from tests.capture.running import PROGRAMS, fields, line_of


@pytest.fixture(scope="module")
def program(host):
    return host.compile("api.c")


@pytest.fixture(scope="module")
def unchecked(host, program):
    return host.plain(program)


@pytest.fixture(scope="module", params=["full", "bounds"])
def run(request, host, program):
    return host.checked(program, flags=["--checks", request.param])


def test_events_queues_kernels_and_errors_answer_as_without_fencepost(run, unchecked):
    assert (unchecked.code, run.report["exit_code"]) == (0, 0), run.stderr
    assert run.printed == unchecked.printed
    assert run.numbers("plain queue")[:2] == [-7, 0] and run.numbers("profiled queue")[:2] == [0, 1]


def test_a_clone_keeps_the_arguments_that_it_was_made_with(run):
    finding = run.finding("cloned")
    assert fields(finding, "kind", "first_index", "launches") == ("out_of_bounds_read", 4, 1)
    assert finding["first_launch"] == {
        "number": 2,
        "global_size": [1],
        "local_size": [1],
        "args": [{"name": "x", "type": "__global int *", "bytes": 16}, {"name": "at", "type": "int", "value": 4}],
    }
    assert (run.code, run.report["status"], run.launches("peek")) == (1, "faults", (2, 2))


def test_a_finding_names_its_string_in_the_hosts_source_and_the_hosts_stacks(run):
    finding, path = run.finding("cloned"), str(PROGRAMS / "api.c")
    assert fields(finding, "file", "line") == (path, line_of("api.c", "void peek("))
    assert (PROGRAMS / "api.c").read_text().splitlines()[finding["line"] - 1][finding["column"] - 1 :][:5] == "x[at]"
    assert [fields(frame, "function", "line") for frame in finding["host_stack"]] == [
        ("launch", line_of("host.h", "return clEnqueueNDRangeKernel")),
        ("cloned", line_of("api.c", "launch(queue, clone,")),
        ("main", line_of("api.c", "    cloned();")),
    ]
    assert fields(finding["allocated_at"][1], "file", "line") == (path, line_of("api.c", "cl_kernel original"))


@pytest.mark.parametrize(
    ("scenario", "values"), [("task", [7, 0]), ("two_queues", [16]), ("another_context", [3]), ("queries", None)]
)
def test_tasks_queues_and_contexts_are_checked(run, scenario, values):
    assert values is None or run.numbers(scenario.replace("_", " ")) == values
    assert (run.findings(scenario), run.gaps(scenario), run.launches("add")) == ([], [], (10, 10))


@pytest.mark.parametrize(
    ("scenario", "value", "reason"),
    [
        ("user_event", 9, "while a user event was pending"),
        ("callback", 6, "in a callback"),
        ("svm", 4, "fine-grained SVM"),
        ("command_buffer", 9, "a command buffer ran as it is"),
        ("native_kernel", 2, "a native kernel ran as it is"),
    ],
)
def test_what_cannot_be_checked_runs_is_listed_and_initialises(run, unchecked, scenario, value, reason):
    if (name := scenario.replace("_", " ")) not in unchecked.printed:
        pytest.skip(f"the driver has no {name}")
    (gap,) = run.gaps("launch_in_callback" if scenario == "callback" else scenario)
    assert reason in gap["reason"]
    assert (run.numbers(name), run.findings(scenario)) == ([value], [])


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        ("unset_argument", "the launch of never failed with CL_INVALID_KERNEL_ARGS: its argument n has not been set"),
        ("wrong_size", "CL_INVALID_ARG_SIZE: n (int) takes a value of 4 bytes, and was given 8 bytes"),
        ("huge_group", "the launch of add failed with CL_INVALID_WORK_"),
        ("long_read", "CL_INVALID_VALUE: it reaches from byte 0 to 19, but the buffer has 16 bytes"),
        ("foreign_kernel", "CL_INVALID_CONTEXT: its queue, kernel, memory and events are not all of one context"),
    ],
)
def test_a_refused_call_is_an_api_error_with_its_cause(run, scenario, said):
    finding = run.finding(scenario)
    assert fields(finding, "kind", "severity") == ("api_error", "warning")
    assert said in finding["message"]


def test_a_refused_build_leaves_the_earlier_one(run):
    assert (run.numbers("refused rebuild"), run.launches("rebuilt")) == ([-59, 10], (1, 1))


def test_a_launch_that_waits_for_a_failed_command_runs_and_counts_only_if_the_driver_runs_it(run, unchecked):
    (has_run,) = unchecked.numbers("after failure")
    assert run.numbers("after failure") == [has_run] and run.launches("never")[1] <= has_run


def test_the_launches_add_up(run):
    kernels = run.report["kernels"]
    assert run.report["launches"] == {
        "seen": sum(each["launches"] for each in kernels),
        "checked": sum(each["checked"] for each in kernels),
    }
    assert all((each["kernel_ms"] > 0) == (each["checked"] > 0) for each in kernels)
