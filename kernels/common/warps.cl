// NVIDIA's instructions for tensor cores, as intrinsics. The checker does not look inside a function of these names:
// app/checker/builtins.py says what each does with memory. A chunk is 8 halves, in a uint4.
//
//   WARP_LOAD(row, transposed)      ldmatrix.x4. Lanes 8q to 8q + 7 point at the rows of an 8 x 8 matrix. Word q of a
//                                   lane's result has, of its row lane / 4, the two halves from 2 * (lane % 4)
//   WARP_MULTIPLY(a, b, sums)       mma.m16n8k16. A lane has two sums of the row lane / 4, from the column
//                                   2 * (lane % 4), and the two that are 8 rows below
//   STREAM_COPY(to, from, wanted)   cp.async. Starts to copy a chunk, or without `wanted` to write zeros
//   STREAM_COMMIT()                 closes a set of copies
//   STREAM_WAIT(pending)            until at most so many of the work-item's sets are under way
//
// The first two need the whole group, so the checker cannot branch around a refused row. It clears `wanted` instead.
//
//   NATIVE   the device has the instructions. Otherwise they are imitated, slowly, for tests. That needs ITEMS, the
//            size of a group, MOST_COPIES under way in a work-item, and OPEN_WARPS at the start of the kernel.
//            For the copies alone, OPEN_STREAM is enough
//   TF32     a chunk is 4 floats, and WARP_MULTIPLY is mma.m16n8k8. It cuts each off after 10 bits of its fraction, so
//            WARP_ROUND(chunk) comes first
#define INTRINSIC static inline __attribute__((always_inline))

#if TF32
#define WARP_ROUND ROUND_TO_TF32
#define SHAPE_AND_TYPES "m16n8k8.row.col.f32.tf32.tf32.f32"
#else
#define WARP_ROUND(chunk) (chunk)
#define SHAPE_AND_TYPES "m16n8k16.row.col.f32.f16.f16.f32"
#endif

#if NATIVE
#define OPEN_STREAM
#define OPEN_WARPS
#define WARP_LOAD(row, transposed) __fp_warp_load(row, true, transposed)
#define WARP_MULTIPLY __fp_warp_multiply
#define STREAM_COPY __fp_stream_copy
#define STREAM_COMMIT __fp_stream_commit
#define STREAM_WAIT __fp_stream_wait

INTRINSIC uint4 __fp_warp_load(const local uint4 *row, bool wanted, bool transposed)
{
    // A group's local memory starts at 0.
    const uint address = wanted ? (uint)(size_t)row : 0;
    uint x, y, z, w;
    if (transposed)
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    else
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
    return (uint4)(x, y, z, w);
}

INTRINSIC float4 __fp_warp_multiply(uint4 a, uint2 b, float4 sums)
{
    // As words, since the checker's front end knows no constraint for floats.
    uint x = as_uint(sums.x), y = as_uint(sums.y), z = as_uint(sums.z), w = as_uint(sums.w);
    __asm__ volatile("mma.sync.aligned." SHAPE_AND_TYPES
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return as_float4((uint4)(x, y, z, w));
}

INTRINSIC void __fp_stream_copy(local uint4 *to, const global uint4 *from, bool wanted)
{
    __asm__ volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     : : "r"((uint)(size_t)to), "l"((ulong)from), "r"(wanted ? 16 : 0) : "memory");
}

INTRINSIC void __fp_stream_commit(void) { __asm__ volatile("cp.async.commit_group;" : : : "memory"); }

INTRINSIC void __fp_stream_wait(uint pending)
{
    if (pending == 0)
        __asm__ volatile("cp.async.wait_group 0;" : : : "memory");
    else if (pending == 1)
        __asm__ volatile("cp.async.wait_group 1;" : : : "memory");
    else if (pending == 2)
        __asm__ volatile("cp.async.wait_group 2;" : : : "memory");
    else if (pending < 6)
        __asm__ volatile("cp.async.wait_group 3;" : : : "memory");
    else
        __asm__ volatile("cp.async.wait_group 6;" : : : "memory");
}
#else
// Lanes meet in local memory. The checker does not see these barriers, so they hide no race.
typedef struct {
    uint words[ITEMS][6];
} meeting_t;

// A copy lands as late as it may, so that a wait that is missing gives a wrong result.
typedef struct {
    uint4 chunks[MOST_COPIES];
    ulong targets[MOST_COPIES];
    uint sets[MOST_COPIES], started, landed, committed;
} stream_t;

#define OPEN_STREAM  \
    stream_t stream; \
    stream.started = stream.landed = stream.committed = 0;
#define OPEN_WARPS           \
    local meeting_t meeting; \
    OPEN_STREAM
#define WARP_LOAD(row, transposed) __fp_warp_load(row, true, transposed, &meeting)
#define WARP_MULTIPLY(a, b, sums) __fp_warp_multiply(a, b, sums, &meeting)
#define STREAM_COPY(to, from, wanted) __fp_stream_copy(to, from, wanted, &stream)
#define STREAM_COMMIT() __fp_stream_commit(&stream)
#define STREAM_WAIT(pending) __fp_stream_wait(pending, &stream)
#define HALVES_OF(other) ((local half *)meeting->words[item / 32 * 32 + (other)])
#define FLOATS_OF(other, first) as_float4(vload4(0, meeting->words[item / 32 * 32 + (other)] + (first)) & ~0x1fffu)

INTRINSIC uint4 __fp_warp_load(const local uint4 *row, bool wanted, bool transposed, local meeting_t *meeting)
{
    const uint item = get_local_id(0) % ITEMS, line = item % 32 / 4, pair = item % 4 * 2;
    vstore4(wanted ? *row : (uint4)(0), 0, meeting->words[item]);
    barrier(CLK_LOCAL_MEM_FENCE);
    ushort halves[8];
    for (uint i = 0; i < 8; i++) {
        const uint along = pair + i % 2, other = i / 2 * 8 + (transposed ? along : line);
        const uint at = transposed ? line : along;
        halves[i] = meeting->words[item / 32 * 32 + other][at / 2] >> at % 2 * 16;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return as_uint4(vload8(0, halves));
}

INTRINSIC float4 __fp_warp_multiply(uint4 a, uint2 b, float4 sums, local meeting_t *meeting)
{
    const uint item = get_local_id(0) % ITEMS, line = item % 32 / 4, pair = item % 4 * 2;
    vstore4(a, 0, meeting->words[item]);
    vstore2(b, 2, meeting->words[item]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint quarter = 0; quarter < 4; quarter++) {
#if TF32
        const float4 rows = FLOATS_OF(4 * line + quarter, 0);
        const float2 left = FLOATS_OF(4 * pair + quarter, 2).zw, right = FLOATS_OF(4 * pair + 4 + quarter, 2).zw;
        sums += (float4)(dot(rows.xz, left), dot(rows.xz, right), dot(rows.yw, left), dot(rows.yw, right));
#else
        const float8 rows = vload_half8(0, HALVES_OF(4 * line + quarter));
        const float4 left = vload_half4(2, HALVES_OF(4 * pair + quarter));
        const float4 right = vload_half4(2, HALVES_OF(4 * pair + 4 + quarter));
        sums += (float4)(dot(rows.s0145, left), dot(rows.s0145, right), dot(rows.s2367, left), dot(rows.s2367, right));
#endif
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums;
}

INTRINSIC void __fp_stream_copy(local uint4 *to, const global uint4 *from, bool wanted, stream_t *stream)
{
    const uint slot = stream->started++ % MOST_COPIES;
    stream->chunks[slot] = wanted ? *from : (uint4)(0);
    stream->targets[slot] = (size_t)to;
    stream->sets[slot] = stream->committed;
}

INTRINSIC void __fp_stream_commit(stream_t *stream) { stream->committed++; }

INTRINSIC void __fp_stream_wait(uint pending, stream_t *stream)
{
    for (; stream->landed < stream->started; stream->landed++) {
        const uint slot = stream->landed % MOST_COPIES;
        if (stream->sets[slot] + pending >= stream->committed)
            break;
        *(local uint4 *)(size_t)stream->targets[slot] = stream->chunks[slot];
    }
}
#endif
