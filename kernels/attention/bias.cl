// What is added to attention's scores: dst is [batch, heads, queries, keys], with 1 for the axes that nothing varies
// along. A work-item makes one element. __init__.py makes the arguments.
//
//   EXCLUDED  what a key gets that `keep`, `ends` or `starts` leaves out
//   ALIGNS    the last query is at the last key before `ends`; otherwise the first is at `offset`
//   KEEP_T, ADDEND_T, ENDS_T, STARTS_T   defined if there is such a tensor
//
// A query sees the keys from `reach.x` before it to `reach.y` after it, and of those only the first `covered`.
#include "math/values.cl"

kernel void attention_bias(const index_t size, const divisor_t heads, const divisor_t queries, const divisor_t keys,
                           const index_t covered, const long offset, const long2 reach, const float filter,
#ifdef KEEP_T
                           const global KEEP_T *restrict keep, const index4 keep_strides,
#endif
#ifdef ADDEND_T
                           const global ADDEND_T *restrict addend, const index4 addend_strides,
#endif
#ifdef ENDS_T
                           const global ENDS_T *restrict ends,
#endif
#ifdef STARTS_T
                           const global STARTS_T *restrict starts,
#endif
                           global float *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t row = id;
    TAKE(key, row, keys);
    TAKE(query, row, queries);
    TAKE(head, row, heads);
    const index4 at = (index4)(row, head, query, key);
    long position = offset + query;
    bool kept = true;
#ifdef ENDS_T
    const long end = clamp((long)ends[row], 0L, (long)NUMBER(keys));
    kept = key < end;
    position += ALIGNS ? end : 0;
#endif
#ifdef STARTS_T
    kept = kept && key >= starts[row];
#endif
    float bias = -INFINITY;
    if (key < covered && position - key <= reach.x && key - position <= reach.y) {
#ifdef KEEP_T
        kept = kept && GET(KEEP, keep, flat(at, keep_strides)) > 0;
#endif
        bias = kept ? 0.0f : EXCLUDED;
#ifdef ADDEND_T
        bias += GET(ADDEND, addend, flat(at, addend_strides));
#endif
    }
    dst[id] = bias;
}
