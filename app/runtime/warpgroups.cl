// Follows kernels/common/warps.cl and warpgroups.cl. It multiplies ones at the far end of as much local memory as a
// tiling may have, which an older driver refuses. Each sum is 64.
kernel __attribute__((reqd_work_group_size(128, 1, 1))) void warpgroups(global uint *result)
{
    local uint4 __attribute__((aligned(1024))) panels[LOCAL_MEMORY_BYTES / 16];
    local uint4 *last = panels + (LOCAL_MEMORY_BYTES / 16 - PANEL_CHUNKS);
    EACH(i, PANEL_CHUNKS / 128) last[128 * i + MEMBER] = 0x3c003c00;
    GROUP_PUBLISH();
    barrier(CLK_LOCAL_MEM_FENCE);
    const sums_t zeros = {{0}}, sums = GROUP_WAIT(GROUP_MULTIPLY(zeros, last, last), 0);
    atomic_add(result, (uint)as_float(sums.words[0]));
}
