// Fused attention of float16 on tensor cores: see scores.cl. Each warp has 16 queries, whose scores stay in its
// registers and become the left operand of the second product. A lane has two queries, 8 apart: see warps.cl.
//
// The starts, strides and widths of q, k and v count chunks of 8 halves, and dst's strides count pairs.
#include "attention/scores.cl"

#define CHUNKS (WIDTH / 8)
// Odd, so that a column lies in all the banks.
#define PITCH (CHUNKS + 1)
#define MOST_COPIES ((TILE_Q + TILE_K) * CHUNKS / ITEMS)
#include "common/warps.cl"

#define ONES ((uint2)(0x3c003c00u))
#if NATIVE
#define EXP native_exp
#else
#define EXP exp
#endif

// The clamps are for the proofs, which take every copy to be wanted.
#define COPY_TILE(x, rows, first, tokens, extent)                                                              \
    EACH(i, (rows) * CHUNKS / ITEMS)                                                                           \
    {                                                                                                          \
        const uint line = (item + i * ITEMS) / CHUNKS, chunk = (item + i * ITEMS) % CHUNKS;                    \
        const index_t token = (first) + (index_t)line;                                                         \
        const index_t at = x##_start + min(token, tokens - 1) * x##_strides.z + min((index_t)chunk, extent - 1); \
        STREAM_COPY(x##_tile + (line * PITCH + chunk), x + at, token < tokens && (index_t)chunk < extent);     \
    }                                                                                                          \
    STREAM_COMMIT();
#define AWAIT_TILE  \
    STREAM_WAIT(0); \
    barrier(CLK_LOCAL_MEM_FENCE);

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend_in_warps(ATTENTION_PARAMETERS(uint4, uint))
{
    local uint4 q_tile[TILE_Q * PITCH], k_tile[TILE_K * PITCH], v_tile[TILE_K * PITCH];
    local float2 peaks[ITEMS];
    OPEN_WARPS
    const uint item = (uint)get_local_id(0) % ITEMS, warp = item / 32, lane = item % 32;
    FIND_QUERIES
    const index_t query = q0 + (index_t)(16 * warp + lane / 4);
    COPY_TILE(q, TILE_Q, q0, queries, width)
    COPY_TILE(k, TILE_K, 0, keys, width)
    AWAIT_TILE

    uint4 asked[WIDTH / 16];
    EACH(d, WIDTH / 16) asked[d] = WARP_LOAD(q_tile + ((16 * warp + lane % 16) * PITCH + 2 * d + lane / 16), false);
    float4 sums[CHUNKS], peak = -INFINITY, total = 0.0f;
    EACH(c, CHUNKS) sums[c] = 0.0f;

#pragma unroll 1
    for (index_t k0 = 0; k0 < keys; k0 += TILE_K) {
        COPY_TILE(v, TILE_K, k0, keys, v_width)
        float4 s[TILE_K / 8], highest = peak;
        EACH(j, TILE_K / 8) s[j] = 0.0f;
        EACH(d, WIDTH / 16) EACH(j, TILE_K / 16)
        {
            const uint line = 16 * j + lane / 16 * 8 + lane % 8;
            const uint4 right = WARP_LOAD(k_tile + (line * PITCH + 2 * d + lane / 8 % 2), false);
            s[2 * j] = WARP_MULTIPLY(asked[d], right.xy, s[2 * j]);
            s[2 * j + 1] = WARP_MULTIPLY(asked[d], right.zw, s[2 * j + 1]);
        }
        EACH(j, TILE_K / 8)
        {
            const index_t key = k0 + (index_t)(8 * j + lane % 4 * 2);
            s[j] = SCORES(s[j], query + (index4)(0, 0, 8, 8), key + (index4)(0, 1, 0, 1));
            highest = fmax(highest, s[j]);
        }
        peaks[item] = fmax(highest.xz, highest.yw);
        AWAIT_TILE

        COPY_TILE(k, TILE_K, k0 + TILE_K, keys, width)
        EACH(other, 4) highest = fmax(highest, peaks[item / 4 * 4 + other].xxyy);
        const float4 from = origin(highest), fading = EXP(peak - from);
        peak = highest;
        total *= fading;
        EACH(c, CHUNKS) sums[c] *= fading;
        EACH(j, TILE_K / 16)
        {
            const uint4 weights = (uint4)(as_uint2(to_halves(EXP(s[2 * j] - from))),
                                          as_uint2(to_halves(EXP(s[2 * j + 1] - from))));
            // A product with ones adds up a query's weights as they were rounded, across the lanes that have them.
            total = WARP_MULTIPLY(weights, ONES, total);
            EACH(d, WIDTH / 16)
            {
                const uint4 right = WARP_LOAD(v_tile + ((16 * j + lane % 16) * PITCH + 2 * d + lane / 16), true);
                sums[2 * d] = WARP_MULTIPLY(weights, right.xy, sums[2 * d]);
                sums[2 * d + 1] = WARP_MULTIPLY(weights, right.zw, sums[2 * d + 1]);
            }
        }
        AWAIT_TILE
    }

    EACH(c, CHUNKS)
    {
        const float4 r = (float4)(averaged(sums[c], total.x, zeroes).xy, averaged(sums[c], total.z, zeroes).zw);
        const uint2 pairs = as_uint2(to_halves(r));
        const index_t at = dst_start + (index_t)(4 * c + lane % 4);
        if ((index_t)c < v_width && query < queries)
            dst[at + query * dst_strides.z] = pairs.x;
        if ((index_t)c < v_width && query + 8 < queries)
            dst[at + (query + 8) * dst_strides.z] = pairs.y;
    }
}
