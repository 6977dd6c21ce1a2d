import json
from pathlib import Path

import pytest

from app.cli.check import commands
from schemas.errors import Refusal

KERNELS = """
#include "tile.h"
typedef struct { int count; float scale; } Params;

kernel void gather(global const float4 *x, global const int *indices, global float4 *y, int x_offset, float2 by) {
    int i = get_global_id(0);
    y[i] += by.y * x[x_offset + indices[i]];
}

kernel __attribute__((reqd_work_group_size(TILE, TILE / 2, 1)))
void rows(global const REAL *a, global Params *b, local REAL *tile, Params p, uint width) {
    int x = get_global_id(0), y = get_global_id(1);
    tile[y * TILE + x] = a[y * width + x];
    b[y * width + x].scale = tile[y * TILE + x] * p.scale;
}
"""
IMAGES = """
kernel void k(read_only image2d_t from, sampler_t s, write_only image2d_t to) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, convert_float4(read_imageui(from, s, at)));
}
"""


@pytest.fixture
def init(checker):
    def init(source, **flags):
        defaults = {"kernel": None, "options": [], "include_dirs": [], "output": None, "force": False}
        return commands.init(checker, source, **defaults | flags)

    return init


def test_what_init_writes_runs_clean_from_wherever_it_is_put(write, init, checker):
    include, output = write("include/tile.h", "#define TILE 4").parent, write("checks/.keep", "").with_name("k.json")
    assert init(write("src/k.cl", KERNELS), options=["-DREAL=float"], include_dirs=[include], output=output) == 0
    request = json.loads(output.read_text())
    assert (request["source_file"], request["include_dirs"]) == ("../src/k.cl", ["../include"])
    assert request["cases"][1]["local_size"] == [4, 2]
    assert [(result.case, result.status) for result in checker.check(output)] == [
        ("gather", "clean"),
        ("rows", "clean"),
    ]


def test_images_get_the_type_of_the_pixels_that_the_kernel_moves(write, init, check):
    assert init(write("k.cl", IMAGES)) == 0
    source, sampler, target = json.loads(Path("k.json").read_text())["args"]
    assert (source["role"], source["image"]["type"], source["shape"]) == ("input", "unsigned_int32", [8, 8, 4])
    assert (target["role"], target["image"]["type"]) == ("inout", "float")
    assert "sampler" in sampler
    assert check(Path("k.json")).status == "clean"


def test_a_file_is_replaced_only_by_force(write, init):
    source, request = write("k.cl", "kernel void k() {}"), write("k.json", "mine")
    with pytest.raises(Refusal, match="--force"):
        init(source)
    with pytest.raises(Refusal, match="the source itself"):
        init(source, output=source, force=True)
    assert request.read_text() == "mine"
    assert init(source, force=True) == 0
    assert json.loads(request.read_text())["kernel"] == "k"


def test_a_kernel_that_no_request_can_launch_is_left_out_with_a_warning(write, init, capsys):
    assert init(write("k.cl", "kernel void a(image2d_depth_t line) {}\nkernel void b() {}")) == 0
    assert json.loads(Path("k.json").read_text())["kernel"] == "b"
    assert "line is of type image2d_depth_t" in capsys.readouterr().err


def test_a_build_error_is_shown_and_nothing_is_written(write, init, capsys):
    assert init(write("k.cl", "\nkernel void k(REAL x) {}")) == 2
    assert capsys.readouterr().err.startswith("k.cl:2:15: error: unknown type name 'REAL'")
    assert not Path("k.json").exists()
