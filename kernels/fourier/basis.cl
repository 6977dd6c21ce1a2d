// The matrix of a discrete Fourier transform with a window: dst is [length, parts, bins, 2], where a sample has 1 part
// if it is real, and 2 if it is complex. A work-item makes one element.
//
//   WINDOW_T   defined if there is a window
#include "math/values.cl"

kernel void fourier_basis(const index_t size, const divisor_t parts, const divisor_t bins, const long length,
#ifdef WINDOW_T
                          const global WINDOW_T *restrict window,
#endif
                          global float *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t sample = id >> 1;
    TAKE(bin, sample, bins);
    TAKE(part, sample, parts);
    // Whole turns are taken off in integers, and the rest is at most half a turn either way, so none of it is lost.
    const long rest = (long)sample * bin % length;
    const float angle = over(2 * (2 * rest > length ? rest - length : rest), length);
    float value = (id & 1) == part ? cospi(angle) : part ? sinpi(angle) : -sinpi(angle);
#ifdef WINDOW_T
    value *= GET(WINDOW, window, sample);
#endif
    dst[id] = value;
}
