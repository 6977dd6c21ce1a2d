// Depthwise convolution of [N, C, H, W]. A work-item makes a quad of 4 pixels in each of a band of ROWS rows.
//
// With a 3x3 kernel and no dilation, it reads each row of its window once, as vectors, and adds it to every row of
// results that it touches. A vector that would leave the row is read lane by lane, or not at all.
//
//   STRIDE_Y, STRIDE_X   defined for that case only: 1 to 3
//   WHOLE_X              rows are a multiple of 4 long, so an aligned vector is inside one or outside it
//   SHIFT                the window starts at this lane of its first vector
#include "depthwise/common.cl"

#ifdef STRIDE_X
#define VECTORS ((SHIFT + 3 * STRIDE_X + 3 + 3) / 4)

INLINE float4 fetch(const global T *restrict x, index_t row_start, index_t column, index_t width, float zero)
{
#if WHOLE_X
    return BELOW(column, width) ? LOAD4(T, x, row_start + column) : zero;
#else
    if (column >= 0 && column + 4 <= width)
        return LOAD_RUN(T, 4, x, row_start + column);
    const index4 at = row_start + column + LANES, inside = BELOW4(column + LANES, width);
    return LOAD_EACH(T, x, at, inside, zero);
#endif
}
#endif

kernel void depthwise_planes(WINDOW_PARAMETERS)
{
    index_t plane = get_global_id(0);
    if (plane >= size)
        return;
    TAKE(quad, plane, quads);
    TAKE(band, plane, bands);
    const index_t ox = 4 * quad, oy = ROWS * band;
    const index_t filter = plane - quotient(plane, filters) * NUMBER(filters);
    const index_t plane_start = quotient(plane, multiplier) * extent.x * extent.y;
    sums_t sums[ROWS];
    EACH(r, ROWS) sums[r] = 0;

#ifdef STRIDE_X
    float w[9];
    EACH(tap, 9) w[tap] = LOAD(T, weights, filter * 9 + tap) - w_zero;
    EACH(down, (ROWS - 1) * STRIDE_Y + 3)
    {
        const index_t row = oy * STRIDE_Y - before.x + (index_t)down, left = ox * STRIDE_X - before.y - SHIFT;
        const index_t width = BELOW(row, used.x) ? used.y : 0;
        float line[4 * VECTORS];
        EACH(v, VECTORS) vstore4(fetch(x, plane_start + row * extent.y, left + 4 * (int)v, width, x_zero) - x_zero, v, line);
        EACH(kx, 3)
        {
            const uint first = SHIFT + kx;
            const float4 met =
                (float4)(line[first], line[first + STRIDE_X], line[first + 2 * STRIDE_X], line[first + 3 * STRIDE_X]);
            EACH(r, ROWS)
            {
                const uint ky = down - r * STRIDE_Y;
                if (ky < 3)
                    ACCUMULATE(sums[r], met, w[3 * ky + kx]);
            }
        }
    }
#else
    const index4 left = min(ox + LANES, outputs.y - 1) * stride.y - before.y;
    for (index_t ky = 0; ky < taps.x; ky++)
        for (index_t kx = 0; kx < taps.y; kx++) {
            const float w = LOAD(T, weights, (filter * taps.x + ky) * taps.y + kx) - w_zero;
            const index4 column = left + kx * dilation.y;
            EACH(r, ROWS)
            {
                const index_t row = min(oy + (index_t)r, outputs.x - 1) * stride.x - before.x + ky * dilation.x;
                const index4 at = plane_start + row * extent.y + column;
                const index4 inside = BELOW4(column, BELOW(row, used.x) ? used.y : 0);
                ACCUMULATE(sums[r], LOAD_EACH(T, x, at, inside, x_zero) - x_zero, w);
            }
        }
#endif

    EACH(r, ROWS)
    {
        const index_t row = oy + (index_t)r;
        if (row < outputs.x)
            conclude(sums[r], (plane * outputs.x + row) * outputs.y + ox, filter, outputs.y - ox, false, RESULT_ARGUMENTS);
    }
}
