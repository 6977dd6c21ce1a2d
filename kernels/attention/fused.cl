// Fused attention for any device: see scores.cl. Eight work-items share four queries, which are the lanes of a float4.
// Each of them makes the scores of every eighth key of a tile, and every eighth float4 of the result.
//
//   T       how q, k, v and dst are stored
//   WHOLE   their elements lie side by side, in aligned fours
#include "attention/scores.cl"

#define TEAMS (TILE_Q / 4)
#define FOURS (WIDTH / 4)
// Odd, so that a column lies in all the banks.
#define PITCH (FOURS + 1)
#define OWN_KEYS (TILE_K / 8)
#define OWN_FOURS (FOURS / 8)
#define HELD (TILE_K * FOURS / ITEMS)

// Four elements of a token, with zeros past the last of either.
INLINE float4 fetch(const global T *restrict x, index_t start, index4 strides, index_t token, index_t tokens,
                    index_t element, index_t width)
{
    if (token >= tokens || element >= width)
        return 0.0f;
#if WHOLE
    return LOAD4(T, x, start + token * strides.z + element);
#else
    const index4 at = start + token * strides.z + min(element + LANES, width - 1) * strides.w;
    return LOAD_EACH(T, x, at, element + LANES < width, 0.0f);
#endif
}

// A tile goes to registers one step before it goes to local memory, so that the arithmetic hides the wait.
#define HOLD(x, first, extent)                                                                                   \
    EACH(i, HELD)                                                                                                \
    held[i] = fetch(x, x##_start, x##_strides, (first) + (index_t)((item + i * ITEMS) / FOURS), keys,            \
                    (item + i * ITEMS) % FOURS * 4, extent)
#define SHARE_HELD EACH(i, HELD) tile[(item + i * ITEMS) / FOURS * PITCH + (item + i * ITEMS) % FOURS] = held[i]

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend(ATTENTION_PARAMETERS(T, T))
{
    local float4 asked[WIDTH * TEAMS], tile[TILE_K * PITCH], weights[TILE_K * (TEAMS + 1)], partial[ITEMS];
    const uint item = (uint)get_local_id(0) % ITEMS, team = item / 8, member = item % 8;
    FIND_QUERIES
    const index_t query = q0 + (index_t)(4 * team);

    float4 held[HELD], sums[4][OWN_FOURS], peak = -INFINITY, total = 0.0f;
    HOLD(k, 0, width);
    EACH(c, OWN_FOURS)
    {
        const uint element = 4 * (member + 8 * c), at = element * TEAMS + team;
        float4 rows[4];
        EACH(i, 4) rows[i] = fetch(q, q_start, q_strides, query + (index_t)i, queries, element, width);
        asked[at] = (float4)(rows[0].x, rows[1].x, rows[2].x, rows[3].x);
        asked[at + TEAMS] = (float4)(rows[0].y, rows[1].y, rows[2].y, rows[3].y);
        asked[at + 2 * TEAMS] = (float4)(rows[0].z, rows[1].z, rows[2].z, rows[3].z);
        asked[at + 3 * TEAMS] = (float4)(rows[0].w, rows[1].w, rows[2].w, rows[3].w);
        EACH(i, 4) sums[i][c] = 0.0f;
    }

    for (index_t k0 = 0; k0 < keys; k0 += TILE_K) {
        SHARE_HELD;
        HOLD(v, k0, v_width);
        barrier(CLK_LOCAL_MEM_FENCE);
        float4 s[OWN_KEYS], highest = peak;
        EACH(j, OWN_KEYS) s[j] = 0.0f;
#pragma unroll 4
        for (uint four = 0; four < FOURS; four++) {
            const uint at = 4 * four * TEAMS + team;
            const float4 x = asked[at], y = asked[at + TEAMS], z = asked[at + 2 * TEAMS], w = asked[at + 3 * TEAMS];
            EACH(j, OWN_KEYS)
            {
                const float4 key = tile[(member + 8 * j) * PITCH + four];
                s[j] = s[j] + x * key.x + y * key.y + z * key.z + w * key.w;
            }
        }
        EACH(j, OWN_KEYS)
        {
            s[j] = SCORES(s[j], query + LANES, k0 + (index_t)member, (index4)(8 * j), false);
            highest = fmax(highest, s[j]);
        }
        partial[item] = highest;
        barrier(CLK_LOCAL_MEM_FENCE);

        SHARE_HELD;
        HOLD(k, k0 + TILE_K, width);
        EACH(other, 8) highest = fmax(highest, partial[8 * team + other]);
        const float4 from = origin(highest), fading = exp(peak - from);
        peak = highest;
        total *= fading;
        EACH(j, OWN_KEYS)
        {
            const float4 weight = exp(s[j] - from);
            weights[(member + 8 * j) * (TEAMS + 1) + team] = weight;
            total += weight;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        EACH(c, OWN_FOURS)
        {
            sums[0][c] *= fading.x;
            sums[1][c] *= fading.y;
            sums[2][c] *= fading.z;
            sums[3][c] *= fading.w;
        }
#pragma unroll 8
        for (uint key = 0; key < TILE_K; key++) {
            const float4 weight = weights[key * (TEAMS + 1) + team];
            EACH(c, OWN_FOURS)
            {
                const float4 value = tile[key * PITCH + member + 8 * c];
                sums[0][c] += weight.x * value;
                sums[1][c] += weight.y * value;
                sums[2][c] += weight.z * value;
                sums[3][c] += weight.w * value;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    partial[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0.0f;
    EACH(other, 8) total += partial[8 * team + other];
    const float totals[4] = {total.x, total.y, total.z, total.w};
    EACH(i, 4) EACH(c, OWN_FOURS)
    {
        const index_t element = 4 * (member + 8 * c), token = query + (index_t)i;
        if (token < queries && element < v_width) {
            const index_t at = dst_start + token * dst_strides.z + element;
            float4 r = averaged(sums[i][c], totals[i], zeroes);
            if (IS_GUARDED(totals[i])) {
                r = 0.0f;
#pragma unroll 1
                for (index_t key = 0; key < keys; key++)
                    r += 0.0f * fetch(v, v_start, v_strides, key, keys, element, v_width);
            }
#if WHOLE
            STORE4(T, dst, at, r);
#else
            const float lanes[4] = {r.x, r.y, r.z, r.w};
            EACH(lane, 4) if (element + (index_t)lane < v_width) STORE(T, dst, at + (index_t)lane, lanes[lane]);
#endif
        }
    }
}
