// A MaxPool of floats with a small 2D window: x is [plane, height, width, inner], where `inner` is 1, or the channels
// of a tensor that has them last. The taps are unrolled, so that all their loads are under way together.
//
//   T                         how x and dst are stored
//   TAP_ROWS, TAP_COLUMNS     the window
//   FOURS                     a work-item makes four of `inner`, which then counts fours
//
// Pairs are (rows, columns).
#include "common/indices.cl"

#if FOURS
typedef float4 lanes_t;
#define READ(i) LOAD4(T, x, 4 * (i))
#define WRITE(i, v) STORE4(T, dst, 4 * (i), v)
#else
typedef float lanes_t;
#define READ(i) LOAD(T, x, i)
#define WRITE(i, v) STORE(T, dst, i, v)
#endif

kernel void max_pool(const index_t size, const divisor_t inner, const divisor_t rows, const divisor_t columns,
                     const index2 extent, const index2 stride, const index2 dilation, const index2 before,
                     const global T *restrict x, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t plane = id;
    TAKE(channel, plane, inner);
    TAKE(column, plane, columns);
    TAKE(row, plane, rows);
    lanes_t peak = -INFINITY;
    EACH(i, TAP_ROWS) EACH(j, TAP_COLUMNS)
    {
        const index_t down = row * stride.x - before.x + (index_t)i * dilation.x;
        const index_t across = column * stride.y - before.y + (index_t)j * dilation.y;
        const index_t line = plane * extent.x + clamp(down, (index_t)0, extent.x - 1);
        const lanes_t tap = READ((line * extent.y + clamp(across, (index_t)0, extent.y - 1)) * NUMBER(inner) + channel);
        // A NaN on either side is the result; fmax would drop it.
        if (BELOW(down, extent.x) & BELOW(across, extent.y))
            peak = peak > tap || peak != peak ? peak : tap;
    }
    WRITE(id, peak);
}
