// Lays a matrix out in the panels of panels.cl, with zeros around it. A work-item makes one element of dst.
// `extents` and `strides` are the matrix's, for a column and a row, and `offset` is added to each value.
//
//   X_T      how x is stored
//   X_BITS   the width of a value, if several share a byte of x, the first lowest
//   DST_T    how dst is stored
//   BITS     defined if dst is the words, each of which takes PER_WORD rows
#include "common/codes.cl"
#include "quantised/panels.cl"

#ifdef X_BITS
#define VALUE(i) (float)(x[(i) / (8 / X_BITS)] >> (i) % (8 / X_BITS) * X_BITS & (1 << X_BITS) - 1)
#else
#define VALUE(i) LOAD(X_T, x, i)
#endif

INLINE float element(const global X_T *restrict x, index_t column, index_t row, index2 extents, index2 strides,
                     float offset)
{
    const index_t at = column * strides.x + row * strides.y;
    return column < extents.x && row < extents.y ? VALUE(at) + offset : 0.0f;
}

kernel void pack_panels(const index_t size, const index_t rows, const index2 extents, const index2 strides,
                        const float offset, const global X_T *restrict x, global DST_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t column = id / PANEL / rows * PANEL + id % PANEL, row = id / PANEL % rows;
#ifdef BITS
    uint word = 0;
    for (int place = 0; place < PER_WORD; place++)
        word |= (uint)element(x, column, row * PER_WORD + place, extents, strides, offset) << place * BITS;
    dst[id] = word;
#else
    STORE(DST_T, dst, id, element(x, column, row, extents, strides, offset));
#endif
}
