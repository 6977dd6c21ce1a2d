"""Launches whose last work-group is smaller than the others."""

import numpy as np
import pytest

from schemas.errors import Refusal
from tests.checker.statements import BUILDS, ints

THREE = "-cl-std=CL3.0"
REVERSE = """kernel void k(global const int *x, global int *y, int mistake) {
    local int tile[4];
    const int item = get_local_id(0), size = mistake == 1 ? get_enqueued_local_size(0) : get_local_size(0);
    tile[item] = x[get_global_id(0)];
    if (mistake == 2 && get_global_id(0) == 9) return;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_group_id(0) * 4 + item] = tile[size - 1 - item];
}"""


@pytest.fixture
def has_them(service):
    if not service.devices.pick(None).traits.non_uniform_groups:
        pytest.skip("the device lacks non-uniform work-groups")


def reverse(run_kernel, mistake, options=(), **build):
    arguments = ints("x", "input", range(10)), {"name": "y", "role": "output", "dtype": "int32", "shape": [10]}
    sizes = {"global_size": [10], "local_size": [4], "options": [THREE, *options]}
    return run_kernel(REVERSE, *arguments, {"name": "mistake", "value": mistake}, **sizes, **build)


@BUILDS
def test_the_last_group_has_its_own_size(run_kernel, has_them, build):
    outcome = reverse(run_kernel, 0, **build)
    assert (outcome.diagnostics.status, outcome.outputs["y"].tolist()) == ("clean", [3, 2, 1, 0, 7, 6, 5, 4, 9, 8])
    finding = reverse(run_kernel, 2, **build).diagnostics.findings[0]
    assert finding.message == "only 1 of a group's 2 work-items reached this barrier; it was missed 1 time"
    kinds = {(each.kind, *each.work_item.global_id) for each in reverse(run_kernel, 1, **build).diagnostics.findings}
    assert kinds == ({("uninitialized_read", 8)} if build["checks"] == "full" else set())


@pytest.mark.parametrize(("index", "proved"), [("get_global_id(0)", True), ("4 * get_group_id(0) + 2", False)])
def test_a_proof_knows_where_the_last_group_ends(run_kernel, has_them, index, proved):
    """The buffer is large, so that the launch is proved before it runs."""
    size, kernel = 2**16 + 2, f"kernel void k(global int *y) {{ y[{index}] = 1; }}"
    y = {"name": "y", "role": "output", "dtype": "int32", "shape": [size]}
    diagnostics = run_kernel(kernel, y, global_size=[size], local_size=[4], options=[THREE]).diagnostics
    assert (diagnostics.sites.proved, diagnostics.status) == ((1, "clean") if proved else (0, "faults"))


@pytest.mark.parametrize("options", [[], ["-O2"]], ids=str)
def test_a_race_names_work_items_in_groups_of_other_sizes(run_kernel, has_them, options):
    kernel = """kernel void k(global int *y) {
        const int x = get_global_id(0), z = get_global_id(1);
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (x == 3 && z == 2) *y = 1;
        if (x == 5 && z == 4) *y = 2; }"""
    sizes = {"global_size": [6, 5], "local_size": [4, 3], "options": [THREE, *options]}
    (finding,) = run_kernel(kernel, ints("y", "inout", [0]), checks="full", **sizes).diagnostics.findings
    items = sorted((each.global_id, each.local_id) for each in (finding.work_item, finding.other.work_item))
    assert np.array_equal(items, [([3, 2], [3, 2]), ([5, 4], [1, 1])])


@pytest.mark.parametrize(
    ("option", "words"),
    [("-cl-std=CL1.2", "need -cl-std=CL2.0 or later"), ("-cl-uniform-work-group-size", "forbids non-uniform")],
)
def test_a_refusal_names_what_is_lacking(run_kernel, service, option, words):
    has_them = service.devices.pick(None).traits.non_uniform_groups
    with pytest.raises(Refusal, match=words if has_them else "this device lacks non-uniform work-groups"):
        reverse(run_kernel, 0, [option])
