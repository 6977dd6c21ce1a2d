"""More groups at once than `full` has shadow for their local memory."""

import contextlib
from dataclasses import replace

import numpy as np

from app.checker.launch.check import RunSettings, check_launches
from app.checker.launch.memory import BorrowedMemory
from app.checker.launch.programs import ProgramCache
from app.checker.launch.run import Executable
from kernels.caller import plan_kernel
from schemas.base import parse
from schemas.kernel import KernelRequest
from tests.audit import sent

GROUPS, ITEMS = 256, 4
# The first group lasts until the last has started, or for a long time, so a device with two threads runs both at once.
SOURCE = """kernel void k(volatile global int *started, global int *y, int bad) {
    local int t[4];
    const int me = get_local_id(0);
    t[me] = get_global_id(0);
    if (get_global_id(0) == get_global_size(0) - 1) atomic_inc(started);
    for (int turn = 0; !get_global_id(0) && turn < 200000 && !atomic_add(started, 0); turn++) {}
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = t[3 - me];
    if (bad) t[me] = 0;
}"""


def check(index):
    """In the auditor's process. A device with no compute units starts with one slot."""
    import pyopencl as cl

    from app.runtime.backend import OpenCLBackend

    backend, results = OpenCLBackend(sent.backend(index).queue), []
    backend.device = replace(backend.device, traits=backend.device.traits.model_copy(update={"compute_units": 0}))
    programs = ProgramCache(backend)
    for bad in (0, 1):
        arrays = {"started": np.zeros(1, np.int32), "y": np.zeros(GROUPS * ITEMS, np.int32)}
        args = [
            {"name": name, "role": "inout", "dtype": "int32", "data": each.tolist()} for name, each in arrays.items()
        ]
        body = {"source": SOURCE, "global_size": [GROUPS * ITEMS], "local_size": [ITEMS]}
        plan = plan_kernel(parse(KernelRequest, body | {"args": [*args, {"name": "bad", "value": bad}]}))
        handles = {
            name: cl.Buffer(backend.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for name, a in arrays.items()
        }
        with contextlib.closing(BorrowedMemory(backend, plan, handles, dict.fromkeys(arrays, True))) as memory:
            report = check_launches(Executable(programs, plan, "full"), memory, RunSettings(coverage=False))
        backend.read(arrays["y"], handles["y"])
        results.append((report.findings, report.not_checked, arrays["y"]))
    return results


def test_no_group_waits_for_a_slot_and_the_verdict_is_the_same(service, auditor):
    device = service.devices.pick(None).info
    right, faulty = auditor.process(device).submit(check, device.index).result()
    assert right[:2] == ([], [])
    np.testing.assert_array_equal(right[2], np.arange(GROUPS * ITEMS) ^ 3)
    ([race], not_checked, _) = faulty
    assert (race.kind, race.buffer, race.line, not_checked) == ("data_race", "t", 9, [])
