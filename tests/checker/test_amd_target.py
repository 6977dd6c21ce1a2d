"""Checked kernels as clang builds them for AMD's GPUs, whose drivers use it. They are compiled, and not run."""

import re
import subprocess
from dataclasses import replace

import pytest

from app.checker import compile
from app.checker.analysis import following
from app.checker.compile import Variant
from app.checker.launch import limits, verdicts
from app.checker.launch.compiled import options_for
from app.service.validation import TYPICAL_GPU
from app.workers import planted
from kernels.registry import OPS
from schemas.base import parse
from schemas.build_options import read_options
from schemas.plan import Program
from tests import tools
from tests.kernels.cases import THOROUGH

pytestmark = pytest.mark.skipif(not THOROUGH, reason="set THOROUGH=1 to fetch clang and build for AMD's target")
PLANTED = {fault.kind: fault.twin.launches[0] for fault in planted.faults() if fault.checks == "full"}
PASSED_ON = """kernel void k(global const int *x, global int *y, int fault) {
    local int t[4];
    int value = t[x[0]];
    y[0] = fault ? value : 0;
}"""
# Wavefronts of 64, and of 32.
CDNA, RDNA = "gfx90a", "gfx1100"


@pytest.fixture(scope="module")
def clang():
    return tools.clang()


def checked(launch, checks, **changes):
    dialect = verdicts.typical_dialect(read_options(launch.program.options))
    options = replace(options_for(launch, checks), **changes)
    prepared = compile.check(compile.parse(launch.program, launch.kernel, dialect), options)
    assert prepared.is_wholly_checked
    return prepared


def build(clang, prepared, variant, processor):
    """Also holds our count of the arguments' bytes, and of local memory, against the compiler's."""
    command = [clang.path, "-target", "amdgcn-amd-amdhsa", f"-mcpu={processor}", "-nogpulib", "-O3", "-w", "-S"]
    command += [*prepared.dialect.for_compiler, "-x", "cl", "-", "-o", "-"]
    done = subprocess.run(command, input=prepared.text(variant), env=clang.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    arguments = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+).*?\.value_kind: +(\w+)", done.stdout, re.DOTALL)
    taken = max(int(offset) + int(size) for offset, size, kind in arguments if not kind.startswith("hidden"))
    # A local pointer has 4 bytes here.
    assert 0 <= limits.parameter_bytes(prepared, TYPICAL_GPU.traits)[1] - taken <= 16
    local = int(re.search(r"\.group_segment_fixed_size: +(\d+)", done.stdout)[1])
    assert local <= prepared.unit.declared_bytes["local"] + 8 * prepared.instrumented.has_votes


@pytest.mark.parametrize("kind", PLANTED)
def test_each_check_builds(clang, kind):
    build(clang, checked(PLANTED[kind], "bounds"), Variant.EXPLAIN, RDNA)
    build(clang, checked(PLANTED[kind], "full"), Variant.FIRST, CDNA)


def test_the_other_passes_of_full_build(clang):
    build(clang, checked(PLANTED["data_race"], "full", screens=True), Variant.FIRST, RDNA)
    build(clang, checked(PLANTED["data_race"], "full"), Variant.TRACE, RDNA)
    launch = PLANTED["uninitialized_read"]
    unset = checked(launch.model_copy(update={"program": Program(source=PASSED_ON), "kernel": "k"}), "full")
    build(clang, following.prepare(unset, frozenset(unset.instrumented.table.shadowed)).kernel, Variant.FOLLOW, RDNA)


@pytest.mark.parametrize("name", OPS)
def test_each_op_builds(clang, name):
    plan, _ = OPS[name].plan(parse(OPS[name].request, OPS[name].example), TYPICAL_GPU.traits)
    for launch in {launch.program: launch for launch in plan.launches}.values():
        build(clang, checked(launch, "bounds"), Variant.FIRST, CDNA)
