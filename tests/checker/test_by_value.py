"""Structs that are given by their members, options as one string, and the standards that a device may lack."""

import pytest

from schemas.errors import Refusal

KERNEL = """typedef struct { char tag; float3 at; } Point;
typedef struct { uchar flag; Point points[2]; union { int whole; short halves[2]; }; long count; } Job;
kernel void k(Job job, global float *y) {
    y[0] = job.flag; y[1] = job.points[1].tag; y[2] = job.points[1].at.z; y[3] = job.halves[1]; y[job.count] = N; }"""
POINTS = [{"tag": 1, "at": [0, 0, 0]}, {"tag": -2, "at": [1, 2, 3.5]}]
JOB = {"flag": 200, "points": POINTS, "whole": 7 << 16, "count": 4}
Y = {"name": "y", "role": "output", "shape": [5]}


def run(run_kernel, job=JOB, options='-D N=6 "-DUNUSED=1 + 2"\n-cl-mad-enable'):
    return run_kernel(KERNEL, {"name": "job", "value": job}, Y, options=options)


def test_a_struct_is_laid_out_from_its_members(run_kernel):
    assert run(run_kernel).outputs["y"].tolist() == [200, -2, 3.5, 7, 6]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (JOB | {"cuont": 1}, "has no member 'cuont'; did you mean 'count'"),
        ({"flag": 1, "whole": 1, "count": 4}, r"needs a value for its member points \(Point\[2\]\)"),
        (JOB | {"halves": [1, 2]}, "needs just one of whole, halves, which are a union"),
        (JOB | {"points": POINTS[:1]}, "points .*needs a list of 2 values"),
        (JOB | {"points": [POINTS[0], {"tag": 1, "at": [1]}]}, r"points\[1\].at \(float3\), which needs a list of 3"),
        (JOB | {"points": [POINTS[0], 3]}, r"points\[1\] .*needs its own members"),
        (JOB | {"flag": 256}, r"flag \(uchar\), which cannot take this value"),
        (JOB | {"flag": None}, "flag .*needs a number"),
        (3, "needs its members by name as its value, or its 96 bytes as base64"),
    ],
)
def test_a_struct_that_does_not_fit_is_refused_by_its_member(run_kernel, job, words):
    with pytest.raises(Refusal, match=words):
        run(run_kernel, job)


@pytest.mark.parametrize(
    ("options", "words"), [('-DN="6', "double quote in the options is never closed"), ("-DN=6 -x", "'-x' is not")]
)
def test_one_string_of_options_is_held_to_the_same_rules(run_kernel, options, words):
    with pytest.raises(Refusal, match=words):
        run(run_kernel, options=options)


@pytest.mark.parametrize(("standard", "version"), [("CL2.0", 200), ("CL3.1", 310)])
def test_a_kernel_sees_the_standard_that_it_asked_for(run_kernel, standard, version):
    kernel = "kernel void k(global float *y) { y[get_global_linear_id()] = __OPENCL_C_VERSION__; }"
    outcome = run_kernel(kernel, Y, global_size=[5], options=[f"-cl-std={standard}"])
    assert (outcome.diagnostics.status, outcome.outputs["y"].tolist()) == ("clean", [version] * 5)
