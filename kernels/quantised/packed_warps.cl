// The product of packed_rows.cl on tensor cores, for up to 8 rows of float16 and codes of 4 bits.
//
// A work-group makes one panel, and each of its warps takes every WARPS-th run of 32 values of k, which lies in one
// block. The weights are the left operand of warps.cl's product: a lane has four columns, and 8 values of k.
// Two codes that are masked out of a word are already two halves, subnormal ones that are 2^24 times too small. The
// zero points are taken off afterwards, as their product with the sum of a.
//
//   WARPS   in a group, at least 2
//   AHEAD   the runs whose loads a warp has under way
#include "common/epilogue.cl"
#include "quantised/panels.cl"

#define ITEMS (32 * WARPS)
#define MOST_COPIES 1
#include "common/warps.cl"

#define ONES ((uint4)(0x3c003c00u))
// The codes at the places i and i + 4 of two columns' words, and then those at i + 1 and i + 5.
#define CODES(two, i) ((uint4)((two) >> 4 * (i), (two) >> (4 * (i) + 4)) & 0x000f000fu)
// The elements of a that go with those, from the words that have them.
#define PAIRS(low, high) (uint2)(((low) & 0xffffu) | (high) << 16, (low) >> 16 | ((high) & 0xffff0000u))
#define SUMS_OF(two) WARP_MULTIPLY(CODES(two, 2), later, WARP_MULTIPLY(CODES(two, 0), earlier, (float4)(0.0f)))

// A run past the last reads the last one again.
#define FETCH(slot, wanted)                                                 \
    {                                                                       \
        const index_t run = min(wanted, runs - 1);                          \
        const index_t at = BLOCK_AT(panel, quad, 32 * run);                 \
        codes[slot] = words[(panel * depth + 4 * run + part) * QUADS + quad]; \
        given[slot] = a[(min(quad, M - 1) * runs + run) * 4 + part];        \
        scale[slot] = LOAD4(SCALE_T, scales, at);                           \
        zero[slot] = ZEROS_AT(at);                                          \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void packed_warps(
    const index_t M, const index_t N, const index_t K, const global uint4 *restrict a, PACKED_PARAMETERS,
    EPILOGUE_PARAMETERS)
{
    local float4 shares[2 * ITEMS];
    OPEN_WARPS
    const index_t item = (uint)get_local_id(0) % ITEMS, warp = item / 32, quad = item % 32 / 4, part = item % 4;
    const index_t panel = get_group_id(0), runs = K >> 5;

    uint4 codes[AHEAD], given[AHEAD];
    // A lane's sums are for the rows 2 * part, and the next.
    float4 scale[AHEAD], zero[AHEAD], even = 0.0f, odd = 0.0f;
    EACH(slot, AHEAD) FETCH(slot, warp + (index_t)slot * WARPS)
#pragma unroll 1
    for (index_t first = 0; first < runs; first += AHEAD * WARPS) {
        EACH(slot, AHEAD)
        {
            const index_t own = first + warp + (index_t)slot * WARPS;
            const uint4 x = given[slot];
            const uint2 earlier = PAIRS(x.x, x.z), later = PAIRS(x.y, x.w);
            const float4 left = SUMS_OF(codes[slot].xy), right = SUMS_OF(codes[slot].zw);
            const float4 of_a = WARP_MULTIPLY(ONES, later, WARP_MULTIPLY(ONES, earlier, (float4)(0.0f)));
            if (own < runs) {
                even += scale[slot] * ((float4)(left.xz, right.xz) * 0x1p24f - zero[slot] * of_a.x);
                odd += scale[slot] * ((float4)(left.yw, right.yw) * 0x1p24f - zero[slot] * of_a.y);
            }
            FETCH(slot, own + AHEAD * WARPS)
        }
    }

    shares[item] = even;
    shares[ITEMS + item] = odd;
    barrier(CLK_LOCAL_MEM_FENCE);
    const index_t m = item / QUADS % 8, n = panel * PANEL + 4 * (item % QUADS);
    if (item < 8 * QUADS && m < M && n < N) {
        float4 sum = 0.0f;
        EACH(other, WARPS) sum += shares[m % 2 * ITEMS + (index_t)other * 32 + item % QUADS * 4 + m / 2];
        finish(sum, m * N + n, n, N - n, EPILOGUE_ARGUMENTS);
    }
}
