// dst[outer, i, inner] is made from x[outer, sources[tap, i], inner], or is `outside` where the first source is -1.
//
//   unit_t       for `pick`: an unsigned type as wide as an element
//   X_T, DST_T   for `blend`: how x and dst are stored
#include "common/indices.cl"

#ifndef X_T
kernel void pick(const index_t size, const divisor_t length, const divisor_t inner, const index_t extent,
                 const global index_t *restrict sources, const global unit_t *restrict outside,
                 const global unit_t *restrict x, global unit_t *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t line = quotient(id, inner), outer = quotient(line, length);
    const index_t source = sources[line - outer * NUMBER(length)];
    dst[id] = source < 0 ? outside[0] : x[(outer * extent + source - line) * NUMBER(inner) + id];
}
#else
kernel void blend(const index_t size, const divisor_t length, const divisor_t inner, const index_t extent,
                  const int taps, const global index_t *restrict sources, const global float *restrict weights,
                  const float outside, const global X_T *restrict x, global DST_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t line = quotient(id, inner), outer = quotient(line, length), i = line - outer * NUMBER(length);
    const bool inside = sources[i] >= 0;
    float total = inside ? 0.0f : outside;
    for (int tap = 0; inside && tap < taps; tap++) {
        const index_t at = tap * NUMBER(length) + i;
        const float weight = weights[at];
        // A tap that does not count must not turn an infinite neighbour into a NaN.
        if (weight != 0.0f)
            total += weight * LOAD(X_T, x, (outer * extent + sources[at] - line) * NUMBER(inner) + id);
    }
    STORE(DST_T, dst, id, total);
}
#endif
