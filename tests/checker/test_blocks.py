"""Intel's block reads and writes, in which each work-item of a sub-group moves one element of each row."""

import numpy as np
import pytest

from tests.checker.statements import BUILDS, by_statement, source

HEAD = """__attribute__((intel_reqd_sub_group_size(8)))
kernel void k(global const uint *x, global uint *y, global uint *unset, int beyond) {
    const int lane = get_sub_group_local_id(), own = 16 * get_sub_group_id();"""


@pytest.fixture(autouse=True)
def has_blocks(service):
    if "cl_intel_subgroups" not in service.devices.pick(None).info.extensions:
        pytest.skip("the device lacks cl_intel_subgroups")


@pytest.fixture
def intel_only(service):
    if "cl_intel_subgroup_local_block_io" not in service.devices.pick(None).info.extensions:
        pytest.skip("the device moves blocks only to and from buffers")


def run(run_kernel, statements, beyond=0, items=16, options=(), head=HEAD, **build):
    return run_kernel(
        source(head, statements),
        {"name": "x", "role": "input", "dtype": "uint32", "shape": [32], "fill": {"kind": "arange"}},
        {"name": "y", "role": "inout", "dtype": "uint32", "data": [0] * 32},
        {"name": "unset", "role": "inout", "dtype": "uint32", "data": [0] * 32, "unwritten": [[8, 15]]},
        {"name": "beyond", "value": beyond},
        global_size=[items],
        local_size=[items],
        options=["-cl-std=CL3.0", *options],
        **build,
    )


@BUILDS
def test_a_block_is_moved_row_by_row_and_held_to_its_buffers(run_kernel, build):
    swap = ["intel_sub_group_block_write2(y + own + beyond, intel_sub_group_block_read2(x + own + beyond).yx);"]
    outcome = run(run_kernel, swap, **build)
    assert (outcome.diagnostics.status, outcome.diagnostics.not_checked) == ("clean", [])
    assert np.array_equal(outcome.outputs["y"], np.arange(32).reshape(2, 2, 8)[:, ::-1].ravel())
    errors = [each for each in run(run_kernel, swap, 4, **build).diagnostics.findings if each.severity == "error"]
    found = {(each.kind, each.buffer, each.first_index, each.last_index, each.count) for each in errors}
    assert found == {("out_of_bounds_read", "x", 32, 35, 4), ("out_of_bounds_write", "y", 32, 35, 4)}


def test_a_block_needs_a_whole_sub_group_with_one_aligned_pointer(run_kernel):
    statements = {
        "y[lane + own] = intel_sub_group_block_read(x + 1);": None,
        "intel_sub_group_block_write(y + own + 2, 1u);": "misaligned_access",
        "y[lane + own] = intel_sub_group_block_read(x + lane);": "barrier_divergence",
        "if (lane < 5) y[lane] = intel_sub_group_block_read(x);": "barrier_divergence",
        "if (own) y[lane] = intel_sub_group_block_read(x + own - 16);": None,
    }
    diagnostics = run(run_kernel, statements).diagnostics
    assert by_statement(diagnostics, lambda each: each.kind) == {key: kind for key, kind in statements.items() if kind}
    assert diagnostics.not_checked == []


def test_full_sees_a_blocks_races_and_follows_each_row(run_kernel):
    statements = {
        "intel_sub_group_block_write(y + 8, (uint)own);": "data_race error",
        "y[lane + own] = intel_sub_group_block_read2(unset).x;": "uninitialized_read warning",
        "y[lane + own] = intel_sub_group_block_read2(unset).y;": "uninitialized_read error",
    }
    diagnostics = run(run_kernel, statements, checks="full").diagnostics
    assert by_statement(diagnostics, lambda each: f"{each.kind} {each.severity}") == statements


def test_a_value_is_followed_through_a_block_of_local_memory(run_kernel, intel_only):
    head = f"{HEAD} local uint tile[32] __attribute__((aligned(16)));"
    stores = "intel_sub_group_block_write2(tile + own, (uint2)(unset[lane + 8], 1));"
    loads = "y[lane + own] = intel_sub_group_block_read2(tile + own).s{};"
    for row, severity in enumerate(["error", "warning"]):
        diagnostics = run(run_kernel, [stores, loads.format(row)], head=head, checks="full").diagnostics
        assert by_statement(diagnostics, lambda each: each.severity) == {stores: severity}


def test_a_partial_sub_group_may_not_move_a_block(run_kernel, intel_only):
    (finding,) = run(run_kernel, ["y[lane + own] = intel_sub_group_block_read(x);"], items=12).diagnostics.findings
    assert finding.message.startswith("only 4 of a sub-group's work-items reached this intel_sub_group_block_read")


@pytest.mark.parametrize(("spare", "proved", "status"), [(0, 2, "clean"), (-1, 1, "faults")])
def test_a_proof_covers_every_row(run_kernel, spare, proved, status):
    """The buffer is large, so that the launch is proved before it runs."""
    kernel = """__attribute__((intel_reqd_sub_group_size(8))) kernel void k(global const uint *x, global uint *y) {
        y[get_global_id(0)] = intel_sub_group_block_read4(x + 32 * get_group_id(0)).w; }"""
    x = {"name": "x", "role": "input", "dtype": "uint32", "shape": [2**16 + spare], "fill": {"kind": "arange"}}
    y = {"name": "y", "role": "output", "dtype": "uint32", "shape": [2**14]}
    diagnostics = run_kernel(kernel, x, y, global_size=[2**14], local_size=[8], options=["-cl-std=CL3.0"]).diagnostics
    assert (diagnostics.sites.proved, diagnostics.status) == (proved, status)


@BUILDS
@pytest.mark.parametrize(("order", "shape"), [("rgba", [2, 8, 4]), ("r", [2, 32, 1])])
def test_a_block_may_not_leave_an_image_where_nothing_stops_it(run_kernel, service, intel_only, build, order, shape):
    kernel = """__attribute__((intel_reqd_sub_group_size(8)))
    kernel void k(read_only image2d_t src, write_only image2d_t dst, int y) {
        const uint2 rows = intel_sub_group_block_read2(src, (int2)(0, y));
        intel_sub_group_block_write2(dst, (int2)(0, y), rows); }"""
    image = {"dtype": "uint8", "shape": shape, "image": {"order": order, "type": "unsigned_int8"}}
    src = {"name": "src", "role": "input", "fill": {"kind": "arange"}, **image}

    def copy(y, role):
        arguments = src, {"name": "dst", "role": role, **image}, {"name": "y", "value": y}
        return run_kernel(kernel, *arguments, global_size=[8], local_size=[8], **build)

    whole = copy(0, "output")
    assert (whole.diagnostics.status, whole.outputs["dst"].ravel().tolist()) == ("clean", list(range(64)))
    has_edge = order == "rgba" and service.devices.pick(None).info.type != "cpu"
    outside = [] if has_edge else ["src", "dst"]
    assert [each.buffer for each in copy(1, "scratch").diagnostics.findings] == outside
