"""What a finding says: its place, its exact count, its range and its lowest work-item."""

import os
import subprocess
import sys

import numpy as np

from app.workers.messages import Job, RunReport
from kernels.caller import plan_kernel
from schemas.base import parse
from schemas.kernel import KernelRequest

SWIZZLE = """kernel void swizzle(global const float *weights, global float *packed)
{
    const int id = get_global_id(0);
        float w = weights[id];
    packed[id] = w;
}"""


def floats(name, size, role="input"):
    return {"name": name, "role": role, "shape": [size]} | ({} if role == "output" else {"fill": {"kind": "arange"}})


def test_a_finding_has_every_field_of_the_interface(run_kernel):
    outcome = run_kernel(
        SWIZZLE, floats("weights", 2304), floats("packed", 3072, "output"), global_size=[3072], local_size=[64]
    )
    (finding,) = outcome.diagnostics.findings
    assert finding.model_dump(exclude_none=True, exclude={"fingerprint"}) == {
        "kind": "out_of_bounds_read",
        "values": {"id": 2304},
        "severity": "error",
        "hint": "the range has 3072 work-items and only the first 2304 stay inside: is a guard missing?",
        "kernel": "swizzle",
        "buffer": "weights",
        "address_space": "global",
        "file": "source",
        "line": 4,
        "column": 19,
        "source_line": "float w = weights[id];",
        "count": 768,
        "first_index": 2304,
        "last_index": 3071,
        "buffer_elements": 2304,
        "work_item": {"global_id": [2304], "local_id": [0], "group_id": [36]},
        "message": "768 reads past the end of weights (2304 floats): elements 2304 to 3071",
    }
    np.testing.assert_array_equal(outcome.outputs["packed"], np.r_[np.arange(2304), np.zeros(768)])


def test_a_million_faults_are_counted_exactly_and_once_for_all_repeats(run_kernel):
    outcome = run_kernel(
        SWIZZLE, floats("weights", 3), floats("packed", 2**20, "output"), global_size=[2**20], repeat=3
    )
    assert [(f.count, f.last_index) for f in outcome.diagnostics.findings] == [(2**20 - 3, 2**20 - 1)]


def test_an_empty_buffer_has_no_inside(run_kernel):
    outcome = run_kernel(SWIZZLE, floats("weights", 0), floats("packed", 1, "output"))
    assert [(f.count, f.buffer_elements) for f in outcome.diagnostics.findings] == [(1, 0)]


def test_the_lowest_work_item_is_given_in_every_dimension_from_the_offset(run_kernel):
    source = "kernel void k(global float *y) { if (get_global_id(0) > 14 && get_global_id(1) > 22) y[1] = 1; }"
    outcome = run_kernel(
        source, floats("y", 1, "output"), global_size=[8, 6], local_size=[4, 2], global_offset=[10, 20]
    )
    (finding,) = outcome.diagnostics.findings
    assert finding.count == 9
    assert finding.work_item.model_dump() == {"global_id": [15, 23], "local_id": [1, 1], "group_id": [1, 1]}


def test_the_largest_group_still_launches_when_checks_take_registers(run_kernel, service):
    traits = service.devices.pick(None).traits
    size = min(traits.max_work_group_size, traits.max_work_item_sizes[0])
    source = """kernel void k(global const float *x, global float *y) {
        float held[96], sum = 0;
        #pragma unroll
        for (int i = 0; i < 96; i++) held[i] = x[get_global_id(0) + i];
        barrier(CLK_GLOBAL_MEM_FENCE);
        y[get_global_id(0)] = 0;
        #pragma unroll
        for (int i = 0; i < 96; i++) sum = sum * held[95 - i] + held[i];
        y[get_global_id(0)] = sum;
    }"""
    outcome = run_kernel(
        source, floats("x", size + 94), floats("y", size, "output"), global_size=[size], local_size=[size]
    )
    assert [(f.count, f.work_item.global_id) for f in outcome.diagnostics.findings] == [(1, [size - 1])]


def test_accesses_of_one_macro_use_are_one_finding_on_the_line_that_uses_it(run_kernel):
    source = """#include "lib/sides.h"
kernel void k(global const float *x, global float *y) {
  y[0] = SIDES(x);
  y[0] += far(x);
}"""
    header = "#define SIDES(p) ((p)[-1] + (p)[4])\n\nfloat far(global const float *p) { return p[9]; }"
    outcome = run_kernel(source, floats("x", 4), floats("y", 1, "output"), headers={"lib/sides.h": header})
    assert [(f.file, f.line, f.column, f.count, f.first_index, f.last_index) for f in outcome.diagnostics.findings] == [
        ("lib/sides.h", 3, 43, 1, 9, 9),
        ("source", 3, 10, 2, -1, 4),
    ]


def test_one_site_has_a_finding_for_each_buffer(run_kernel):
    source = "kernel void k(global float *a, global float *b) { (get_global_id(0) % 3 ? a : b)[2] = 1; }"
    outcome = run_kernel(source, floats("a", 1, "output"), floats("b", 2, "output"), global_size=[6])
    assert [(f.buffer, f.count) for f in outcome.diagnostics.findings] == [("a", 4), ("b", 2)]


def test_indices_are_in_the_buffers_own_dtype(run_kernel):
    source = "kernel void k(global const uchar *x, global float *y) { y[0] = *(global const float *)(x + 20); }"
    (finding,) = run_kernel(source, floats("x", 4), floats("y", 1, "output")).diagnostics.findings
    assert (finding.first_index, finding.last_index, finding.buffer_elements) == (5, 5, 4)


def test_a_constant_argument_is_checked(run_kernel):
    source = "kernel void k(constant float *x, global float *y) { y[0] = x[3] + x[4]; }"
    outcome = run_kernel(source, floats("x", 4), floats("y", 1, "output"))
    assert [(f.address_space, f.first_index) for f in outcome.diagnostics.findings] == [("constant", 4)]
    assert outcome.outputs["y"][0] == 3


def test_the_run_that_explains_starts_from_the_same_inputs(run_kernel):
    source = "kernel void k(global float *y) { y[get_global_id(0)] += 10; }"
    outcome = run_kernel(source, floats("y", 2, "inout"), global_size=[3])
    assert (outcome.diagnostics.status, outcome.outputs["y"].tolist()) == ("faults", [10, 11])


def test_an_overrun_of_a_row_names_the_dimension(run_kernel):
    source = "kernel void k(global float *y) { local float tile[4][4]; tile[1][get_local_id(0)] = 1; y[0] = 1; }"
    (finding,) = run_kernel(source, floats("y", 1, "output"), global_size=[6], local_size=[6]).diagnostics.findings
    assert finding.dimension == 4
    assert finding.message == "2 writes outside tile[1], which has 4 elements: indices 4 to 5"


WITHOUT_WIDE_ATOMICS = """
import sys
import numpy as np
from app.checker.dialect import Dialect
from app.checker.launch.backend import Observer
from app.runtime.device import open_device
from app.workers.runner import Runner
from app.workers.messages import Job

Dialect.wide_atomics = False
job = Job.model_validate_json(sys.stdin.read())
arrays = {buffer.name: np.zeros(buffer.shape, buffer.dtype) for buffer in job.plan.buffers}
print(Runner(open_device(int(sys.argv[1])), Observer()).run(job, arrays).model_dump_json())
"""


def test_a_device_with_only_32_bit_atomics_gives_the_same_finding(service):
    device = service.devices.pick(None).info
    source = "kernel void k(global float *y) { y[(int)get_global_id(0) * 3 - 4] = 1; }"
    request = parse(KernelRequest, {"source": source, "global_size": [6], "args": [floats("y", 4, "output")]})
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_WIDE_ATOMICS, str(device.index)],
        input=Job(plan=plan_kernel(request), checks="bounds").model_dump_json().encode(),
        env={**os.environ, **device.environment},
    )
    (finding,) = RunReport.model_validate_json(printed).findings
    assert (finding.count, finding.first_index, finding.last_index, finding.work_item.global_id) == (5, -4, 11, [0])


def test_overruns_of_a_row_and_of_the_whole_array_are_told_apart(run_kernel):
    source = "kernel void k(global float *y) { int a[4][4] = {0}; y[0] = a[get_global_id(0)][4]; }"
    (finding,) = run_kernel(source, floats("y", 1, "output"), global_size=[4]).diagnostics.findings
    assert finding.count == 4
    assert finding.message == (
        "1 read past the end of a (16 ints): element 16; "
        "and 3 reads outside a[get_global_id(0)], which has 4 elements: index 4"
    )


def test_an_assumption_is_not_evaluated_and_takes_no_check_away(run_kernel):
    source = """kernel void k(global const float *x, global float *y) {
        int i = get_global_id(0);
        __builtin_assume(i < 4 && x[100] == 0);
        y[i] = i < 4 ? 0 : x[i];
    }"""
    outcome = run_kernel(source, floats("x", 6), floats("y", 8, "output"), global_size=[8])
    assert [(each.line, each.count) for each in outcome.diagnostics.findings] == [(4, 2)]
    assert outcome.outputs["y"].tolist() == [0, 0, 0, 0, 4, 5, 0, 0]
