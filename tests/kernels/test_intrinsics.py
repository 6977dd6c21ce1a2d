"""The checker sees what the tensor cores' instructions do with memory, and the audit sees that it does."""

import numpy as np
import pytest

from app.checker import compile
from app.checker.options import CheckOptions
from kernels import sources
from schemas.errors import Refusal
from schemas.plan import Program
from tests.audit import sent
from tests.audit.test_audit import audit, dropped, mismatched, split, substitutions
from tests.kernels import oracle
from tests.kernels.cases import TENSOR_TILINGS, values

TILING, KERNEL = TENSOR_TILINGS["tensor-32x32"], "common/tiles_tensor.cl"
M, N, K = 5, 8, 5 * TILING.tile_k


@pytest.fixture
def multiply(run_op, use_tiling):
    use_tiling(TILING)
    rng = np.random.default_rng(0)
    body = oracle.as_body({"a": values(rng, (M, K), "float16"), "b": values(rng, (K, N), "float16")})
    return lambda checks: run_op("gemm", **body, checks=checks, verify=True, timeout_s=400)


def found(outcome):
    return {(each.kind, each.buffer) for each in outcome.diagnostics.findings}


def test_pointers_that_leave_their_objects_are_found_and_refused(multiply, edit_kernel):
    edit_kernel(KERNEL, "min(line, X - 1), min(k, K - 1), line < X &&", "line, k, ((along_k) || line < X) &&")
    edit_kernel(KERNEL, "    STREAM_WAIT(0);", "STREAM_COPY(tiles + ROOM + item, a, true); STREAM_WAIT(0);")
    edit_kernel(KERNEL, "    uint stage = 0;", "uint stage = 0; WARP_LOAD(tiles + lane * (ROOM / 31 + 1), false);")
    outcome = multiply("bounds")
    expected = {("out_of_bounds_read", "a"), ("out_of_bounds_write", "tiles"), ("out_of_bounds_read", "tiles")}
    assert found(outcome) == expected
    past_a = [each for each in outcome.diagnostics.findings if each.buffer == "a"]
    assert min(each.first_index for each in past_a) == M * K
    assert max(each.last_index for each in past_a) == TILING.tile_m * K - 1


def test_without_a_barrier_a_load_races_with_a_copy(multiply, edit_kernel):
    edit_kernel(KERNEL, "STREAM_WAIT(STAGES - 2);\n                barrier(CLK_LOCAL_MEM_FENCE);", "STREAM_WAIT(0);")
    assert ("data_race", "tiles") in found(multiply("full"))


def test_without_a_wait_the_imitation_gives_a_wrong_result(multiply, edit_kernel, cpu_only):
    edit_kernel(KERNEL, "STREAM_WAIT(STAGES - 2);", "STREAM_WAIT(STAGES - 1);")
    assert not multiply("off").verification.passed


def test_a_caller_cannot_define_an_intrinsic_and_so_hide_its_body(run_kernel):
    with pytest.raises(Refusal, match="reserved for the checker"):
        run_kernel("void __fp_stream_commit(void) {} kernel void k(void) { __fp_stream_commit(); }")


SMALL_KERNEL = """
kernel void k(const global uint4 *x, int n) {
    local uint4 rows[32];
    STREAM_COPY(rows + n, x + n, n > 1);
    WARP_MULTIPLY(WARP_LOAD(rows + n, false), (uint2)(0), (float4)(0));
}"""


def unheeded(text):
    """The check is made, but the intrinsic is not given its verdict."""
    yield from substitutions(r"(__fp_(?:warp_load|stream_copy)\([^()]*)__fp_k\d+", r"\1true", text)


@pytest.fixture(scope="module")
def dialect(service, auditor):
    device = service.devices.pick(None).info
    return auditor.process(device).submit(sent.dialect, device.index, ()).result()


def checked(source, dialect):
    program = Program(source=sources.read("common/warps.cl") + source, options=("-DNATIVE=1",), origin="builtin")
    return compile.check(compile.parse(program, None, dialect), CheckOptions("full", "builtin"))


@pytest.mark.parametrize("mutations", [dropped, mismatched, unheeded])
def test_the_audit_catches_an_intrinsic_that_gets_around_its_check(dialect, mutations):
    library, text = split(checked(SMALL_KERNEL, dialect))
    assert audit(library + text, dialect, True) == []
    mutants = list(mutations(text))
    assert len(mutants) >= 2
    assert all(any(" lacks " in each for each in audit(library + mutant, dialect, True)) for mutant in mutants)


def test_a_collective_that_part_of_a_group_may_miss_is_not_passed(dialect):
    assert not checked(SMALL_KERNEL, dialect).not_checked
    (note,) = checked(SMALL_KERNEL.replace("WARP_MULTIPLY", "if (get_local_id(0)) "), dialect).not_checked
    assert "__fp_warp_load" in note.reason
