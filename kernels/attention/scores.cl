// What the two kernels of fused attention share. Each makes dst = softmax(masked(q k^T * scale)) v for a tile of
// queries of one head. It goes over the keys a tile at a time, with a running peak and total for each query, and so
// never stores the scores. fused.py makes the arguments.
//
// Strides are for a row of the batch, a head, a token and an element; a mask's last two are for a query and a key.
// `starts` are those of q, k and v. Each head of k and v serves `sharing` heads of q.
//
//   ITEMS, TILE_Q, TILE_K   the size of a work-group, its queries, and the keys that it takes at a time
//   WIDTH                   at least the width of q and of v; the rest is zeros
//   KEEP                    a score becomes the float whose bits are `filler`, where `keep` is not `kept`
//   ADDEND_T                if defined, `addend` is then added
//   ROUNDS                  and that sum is rounded to float16
//   BY_QUERY                a mask may differ from one query to the next
#pragma once
#include "common/indices.cl"

#if KEEP
#define KEEP_PARAMETERS const global uchar *restrict keep, const index4 keep_strides, const int kept, const uint filler,
#define KEEP_IS_DENSE (keep_strides.w == 1)
#define KEEP_ARGUMENTS keep, keep_strides, kept, filler,
#else
#define KEEP_PARAMETERS
#define KEEP_IS_DENSE true
#define KEEP_ARGUMENTS
#endif
#ifdef ADDEND_T
#define ADDEND_PARAMETERS const global ADDEND_T *restrict addend, const index4 addend_strides,
#define ADDEND_IS_DENSE (addend_strides.w == 1)
#define ADDEND_ARGUMENTS addend, addend_strides,
#else
#define ADDEND_PARAMETERS
#define ADDEND_IS_DENSE true
#define ADDEND_ARGUMENTS
#endif
#define MASKS_ARE_DENSE (KEEP_IS_DENSE && ADDEND_IS_DENSE)
#define SCORE_PARAMETERS KEEP_PARAMETERS ADDEND_PARAMETERS const index_t queries, const index_t keys, const float scale
#define SCORES(products, query, first, steps, is_plain) \
    scores(products, row, head, query, first, steps, is_plain, KEEP_ARGUMENTS ADDEND_ARGUMENTS queries, keys, scale)

#define ATTENTION_PARAMETERS(T, DST_T)                                                                              \
    const global T *restrict q, const global T *restrict k, const global T *restrict v, const index4 starts,        \
        const index4 q_strides, const index4 k_strides, const index4 v_strides, const index_t heads,                \
        const index_t sharing, const index_t width, const index_t v_width, const int zeroes, SCORE_PARAMETERS,      \
        const index4 dst_strides, global DST_T *restrict dst

#define FIND_QUERIES                                                                             \
    const index_t tiles = (queries + TILE_Q - 1) / TILE_Q, group = get_group_id(0);              \
    const index_t q0 = group % tiles * TILE_Q, head = group / tiles % heads, row = group / tiles / heads; \
    const index_t q_start = starts.x + row * q_strides.x + head * q_strides.y;                   \
    const index_t k_start = starts.y + row * k_strides.x + head / sharing * k_strides.y;         \
    const index_t v_start = starts.z + row * v_strides.x + head / sharing * v_strides.y;         \
    const index_t dst_start = row * dst_strides.x + head * dst_strides.y;

#define IN_MASK(strides)                                                                                    \
    (row * strides.x + head * strides.y + (BY_QUERY ? min(query, queries - 1) * strides.z : (index4)(0)) + \
     (is_plain ? first + steps : min(first + steps, keys - 1) * strides.w))

// Four scores, from their products, for the keys so many `steps` after the `first`. A key past the last gets minus
// infinity. The constant `is_plain` says that there is none such, and that MASKS_ARE_DENSE.
INLINE float4 scores(float4 products, index_t row, index_t head, index4 query, index_t first, index4 steps,
                     bool is_plain, SCORE_PARAMETERS)
{
    float4 s = products * scale;
#if KEEP
    const index4 flag = IN_MASK(keep_strides);
    const float4 flags = LOAD_EACH(uchar, keep, flag, (index4)(1), 0.0f);
    s = (flags != 0.0f) == -kept ? s : (float4)(as_float(filler));
#endif
#ifdef ADDEND_T
    const index4 at = IN_MASK(addend_strides);
    const float4 added = LOAD_EACH(ADDEND_T, addend, at, (index4)(1), 0.0f);
    s += added;
#if ROUNDS
    // A mask of -65504 absorbs a score, which decides the weights of a query whose keys are all masked.
    s = added == 0.0f ? s : from_halves(to_halves(s));
#endif
#endif
    if (is_plain)
        return s;
    return convert_int4(first + steps < keys) != 0 ? s : (float4)(-INFINITY);
}

// What the exponents are counted from. Until a query has met a key, that must not be minus infinity.
INLINE float4 origin(float4 peak) { return peak == -INFINITY ? (float4)(0.0f) : peak; }

// A query with no key has weights and a total of 0, and so gets NaN. If `zeroes` is 1 or 2 it keeps its sums of 0 * v,
// which are NaN where v is not finite.
INLINE float4 averaged(float4 sums, float total, int zeroes)
{
    return sums * (((zeroes > 0) & (total == 0.0f)) ? 1.0f : 1.0f / total);
}

// With `zeroes` of 2, weights that are NaN count as 0 too. They have spoilt the sums, so 0 * v must be added up anew.
#define IS_GUARDED(total) (zeroes > 1 && isnan(total))
