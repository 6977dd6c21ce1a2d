// One pass of a sum over the middle axis of x[outer, extent, inner], into dst[outer, parts, inner].
// Part p adds up the rows from p * spacing, `step` apart, within `reach` of the first.
//
//   X_T, DST_T   how they are stored
//   TIMES_T      if defined, each element is first multiplied by its fellow in `times`
#include "common/indices.cl"

// OpenCL's division may be 2.5 ulp out. With its remainder put back, the mean of equal values is that value.
INLINE float divided(float total, float divisor)
{
    const float rough = total / divisor;
    return isfinite(rough) ? rough + fma(-rough, divisor, total) / divisor : rough;
}

kernel void sum(const index_t size, const index_t extent, const index_t inner, const index_t parts,
                const index_t spacing, const index_t step, const index_t reach, const float scale,
                const float divisor, const global X_T *restrict x,
#ifdef TIMES_T
                const global TIMES_T *restrict times,
#endif
                global DST_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t first = id / inner % parts * spacing, start = id / inner / parts * extent * inner + id % inner;
    // Adding to -0 changes nothing, so the sum of one element is a copy.
    float total = extent ? -0.0f : 0.0f;
    for (index_t row = first; row < min(extent, first + reach); row += step) {
#ifdef TIMES_T
        total += LOAD(X_T, x, start + row * inner) * LOAD(TIMES_T, times, start + row * inner);
#else
        total += LOAD(X_T, x, start + row * inner);
#endif
    }
    STORE(DST_T, dst, id, divisor == 1.0f ? total * scale : divided(total, divisor));
}
