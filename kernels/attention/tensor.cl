// Fused attention on tensor cores: see scores.cl. Each warp has 16 queries, whose scores stay in its
// registers and become the left operand of the second product. A lane has two queries, 8 apart: see warps.cl.
//
// The starts, strides and widths of q, k and v count chunks of 16 bytes, and dst's strides count pairs.
//
//   TF32   the tensors are float32, and not float16
#include "attention/scores.cl"

#define PER_CHUNK (TF32 ? 4 : 8)
#define CHUNKS (WIDTH / PER_CHUNK)
// Odd, so that a column lies in all the banks.
#define PITCH (CHUNKS + 1)
#define MOST_COPIES ((TILE_Q + TILE_K) * CHUNKS / ITEMS)
#include "common/warps.cl"

#if TF32
typedef float2 pair_t;
#define ONES ((uint2)(0x3f800000u))
#define PAIRS(r) (r)
#define TWICE(pair) (pair).xyxy
#else
typedef uint pair_t;
#define ONES ((uint2)(0x3c003c00u))
#define PAIRS(r) as_uint2(to_halves(r))
#define TWICE(pair) from_halves(as_ushort4((uint2)(pair)))
#endif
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
#define SCORES_OF(j, is_plain)                                                                     \
    SCORES(s[j], query + (index4)(0, 0, 8, 8), k0 + (index_t)(lane % 4 * 2), (index_t)(8 * j) + (index4)(0, 1, 0, 1), \
           is_plain)
#define AWAIT_TILE  \
    STREAM_WAIT(0); \
    barrier(CLK_LOCAL_MEM_FENCE);

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend_in_warps(ATTENTION_PARAMETERS(uint4, pair_t))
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

    uint4 asked[CHUNKS / 2];
    EACH(d, CHUNKS / 2)
    {
        const uint4 left = WARP_LOAD(q_tile + ((16 * warp + lane % 16) * PITCH + 2 * d + lane / 16), false);
        asked[d] = WARP_ROUND(left);
    }
    float4 sums[WIDTH / 8], peak = -INFINITY, total = 0.0f;
    EACH(c, WIDTH / 8) sums[c] = 0.0f;

#pragma unroll 1
    for (index_t k0 = 0; k0 < keys; k0 += TILE_K) {
        COPY_TILE(v, TILE_K, k0, keys, v_width)
        float4 s[TILE_K / 8], highest = peak;
        EACH(j, TILE_K / 8) s[j] = 0.0f;
        EACH(d, CHUNKS / 2) EACH(j, TILE_K / 16)
        {
            const uint line = 16 * j + lane / 16 * 8 + lane % 8;
            const uint4 stored = WARP_LOAD(k_tile + (line * PITCH + 2 * d + lane / 8 % 2), false);
            const uint4 right = WARP_ROUND(stored);
            s[2 * j] = WARP_MULTIPLY(asked[d], right.xy, s[2 * j]);
            s[2 * j + 1] = WARP_MULTIPLY(asked[d], right.zw, s[2 * j + 1]);
        }
        // In a whole tile a mask's addresses are constant steps apart, which spares a third of the instructions.
        if (k0 + TILE_K <= keys && MASKS_ARE_DENSE) {
            EACH(j, TILE_K / 8) s[j] = SCORES_OF(j, true);
        } else {
            EACH(j, TILE_K / 8) s[j] = SCORES_OF(j, false);
        }
        EACH(j, TILE_K / 8) highest = fmax(highest, s[j]);
        peaks[item] = fmax(highest.xz, highest.yw);
        AWAIT_TILE

        COPY_TILE(k, TILE_K, k0 + TILE_K, keys, width)
        EACH(other, 4) highest = fmax(highest, peaks[item / 4 * 4 + other].xxyy);
        const float4 from = origin(highest), fading = EXP(peak - from);
        peak = highest;
        total *= fading;
        EACH(c, WIDTH / 8) sums[c] *= fading;
        // A product with ones adds up a query's weights as they were rounded, across the lanes that have them.
#if TF32
        // ldmatrix cannot transpose floats. The order of the keys is free, so a lane takes the two that it has weights for.
        EACH(j, TILE_K / 8)
        {
            const uint4 exact = as_uint4(EXP(s[j] - from).xzyw), weights = WARP_ROUND(exact);
            const local uint *values = (const local uint *)v_tile + ((8 * j + lane % 4 * 2) * 4 * PITCH + lane / 4);
            total = WARP_MULTIPLY(weights, ONES, total);
            EACH(d, WIDTH / 16)
            {
                const uint4 stored = (uint4)(values[16 * d], values[16 * d + 4 * PITCH], values[16 * d + 8],
                                             values[16 * d + 8 + 4 * PITCH]);
                const uint4 right = WARP_ROUND(stored);
                sums[2 * d] = WARP_MULTIPLY(weights, right.xy, sums[2 * d]);
                sums[2 * d + 1] = WARP_MULTIPLY(weights, right.zw, sums[2 * d + 1]);
            }
        }
#else
        EACH(j, TILE_K / 16)
        {
            const uint4 weights = (uint4)(PAIRS(EXP(s[2 * j] - from)), PAIRS(EXP(s[2 * j + 1] - from)));
            total = WARP_MULTIPLY(weights, ONES, total);
            EACH(d, WIDTH / 16)
            {
                const uint4 right = WARP_LOAD(v_tile + ((16 * j + lane % 16) * PITCH + 2 * d + lane / 16), true);
                sums[2 * d] = WARP_MULTIPLY(weights, right.xy, sums[2 * d]);
                sums[2 * d + 1] = WARP_MULTIPLY(weights, right.zw, sums[2 * d + 1]);
            }
        }
#endif
        AWAIT_TILE
    }

    EACH(c, WIDTH / 8)
    {
        const float4 r = (float4)(averaged(sums[c], total.x, zeroes).xy, averaged(sums[c], total.z, zeroes).zw);
        const index_t at = dst_start + (index_t)(4 * c + lane % 4);
        const bool is_inside = (index_t)(8 * c + lane % 4 * 2) < v_width * PER_CHUNK;
        if (is_inside && query < queries)
            dst[at + query * dst_strides.z] = PAIRS(r).lo;
        if (is_inside && query + 8 < queries)
            dst[at + (query + 8) * dst_strides.z] = PAIRS(r).hi;
    }

    const bool upper = IS_GUARDED(total.x), lower = IS_GUARDED(total.z);
    if (upper || lower) {
#pragma unroll 1
        for (index_t pair = lane % 4; pair < v_width * (PER_CHUNK / 2); pair += 4) {
            float4 r = 0.0f;
#pragma unroll 1
            for (index_t key = 0; key < keys; key++) {
                const pair_t two = ((const global pair_t *)v)[(v_start + key * v_strides.z) * (PER_CHUNK / 2) + pair];
                r += 0.0f * TWICE(two);
            }
            if (upper && query < queries)
                dst[dst_start + query * dst_strides.z + pair] = PAIRS(r).lo;
            if (lower && query + 8 < queries)
                dst[dst_start + (query + 8) * dst_strides.z + pair] = PAIRS(r).lo;
        }
    }
}
