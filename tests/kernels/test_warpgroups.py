"""The checker sees what Hopper's warpgroups do with memory. On other devices, `warpgroups.cl` imitates them."""

import numpy as np
import pytest

from app.checker.launch.backend import BuildError
from app.runtime import hopper
from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels.registry import OPS
from schemas.base import parse
from tests.kernels import oracle
from tests.kernels.cases import TENSOR_TILINGS, values

TILING, KERNEL = TENSOR_TILINGS["warpgroup-64x64"], "common/tiles_warpgroup.cl"


@pytest.fixture
def multiply(run_op, use_tiling, cpu_only):
    use_tiling(TILING)
    rng, k = np.random.default_rng(0), (TILING.stages + 2) * TILING.tile_k
    body = oracle.as_body({"a": values(rng, (5, k), "float16"), "b": values(rng, (k, 8), "float16")})
    return lambda checks: run_op("gemm", **body, checks=checks, verify=True, timeout_s=400)


def test_a_product_that_reads_past_its_panels_or_without_a_barrier_is_found(multiply, edit_kernel):
    edit_kernel(KERNEL, "STAGE_CHUNKS + CHUNKS_A));", "STAGE_CHUNKS + CHUNKS_A + 4));")
    edit_kernel(KERNEL, "GROUP_PUBLISH();\n        barrier(CLK_LOCAL_MEM_FENCE);", "")
    found = {(each.kind, each.buffer) for each in multiply("full").diagnostics.findings}
    assert found >= {("out_of_bounds_read", "tiles"), ("data_race", "tiles")}


def test_a_stage_that_is_overwritten_under_a_product_gives_a_wrong_result(multiply, edit_kernel):
    edit_kernel(KERNEL, "(STAGES - 1 - PENDING)", "(STAGES - PENDING)")
    edit_kernel(KERNEL, "STREAM_WAIT(AHEAD - 1);", "STREAM_WAIT(0);")
    edit_kernel(KERNEL, "k0 + AHEAD * TILE_K)", "k0 + AHEAD * TILE_K) STREAM_WAIT(0); barrier(CLK_LOCAL_MEM_FENCE);")
    assert not multiply("off").verification.passed


def test_a_large_product_takes_warpgroups_where_there_are_any_and_all_its_accesses_are_proved(service):
    half = {"dtype": "float16", "shape": [4096, 4096]}
    request = parse(OPS["gemm"].request, {"a": half, "b": half, "post_ops": [{"op": "add", "arg": half}]})
    traits = {"tensor_cores": True, "warpgroup_memory_bytes": hopper.LOCAL_MEMORY_BYTES, "compute_units": 132}
    plan, _ = OPS["gemm"].plan(request, device := ROOMY_GPU.traits.model_copy(update=traits))
    proved = service.devices.static_analysis.prove(Prove(plan=plan, device=device))
    assert KERNEL in {each.file for each in proved.verdicts}
    assert proved.sites.checked == 0


def test_only_hoppers_own_ptx_is_retargeted():
    ptx = b".version 9.0\n.target sm_90, texmode_independent\n\t// sm_90a: wgmma.fence.sync.aligned;\n"
    assert hopper.retarget(ptx) == b".version 9.0\n.target sm_90a, texmode_independent\n\twgmma.fence.sync.aligned;\n"
    with pytest.raises(BuildError, match="Hopper"):
        hopper.retarget(ptx.replace(b"sm_90,", b"sm_100,"))
