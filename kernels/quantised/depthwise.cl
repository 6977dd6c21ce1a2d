// A convolution with quantised weights and one channel in each group, in NCHW. A work-item makes four neighbours in a
// row. Pairs are (rows, columns), and the zero points are as in conv2d.cl.
//
//   X_T, W_T   how x and the weights are stored
#include "common/epilogue.cl"

kernel void quantised_depthwise(const index_t size, const divisor_t quads, const divisor_t rows, const divisor_t filters,
                                const divisor_t multiplier, const index_t columns, const index2 extent,
                                const index2 taps, const index2 stride, const index2 dilation, const index2 before,
                                const global X_T *restrict x, const global W_T *restrict weights,
#if EXACT_SUMS
                                const global X_T *restrict x_zero,
#endif
#if WEIGHT_ZEROS
                                const global W_T *restrict weight_zeros,
#endif
                                EPILOGUE_PARAMETERS)
{
    index_t id = get_global_id(0);
    if (id >= size)
        return;
    TAKE(quad, id, quads);
    TAKE(oy, id, rows);
    const index_t plane = id;
    TAKE(filter, id, filters);

    float padding = 0.0f, zero = 0.0f;
#if EXACT_SUMS
    padding = LOAD(X_T, x_zero, 0);
#endif
#if WEIGHT_ZEROS
    zero = LOAD(W_T, weight_zeros, filter);
#endif
    const index4 left = min(4 * quad + LANES, columns - 1) * stride.y - before.y;
    float4 sum = 0.0f;
    for (index_t ky = 0; ky < taps.x; ky++) {
        const index_t row = oy * stride.x - before.x + ky * dilation.x;
        for (index_t kx = 0; kx < taps.y; kx++) {
            const index4 column = left + kx * dilation.y;
            const index4 inside = BELOW4(column, extent.y) & BELOW4((index4)(row), extent.x);
            const index4 at = (quotient(plane, multiplier) * extent.x + row) * extent.y + column;
            const float weight = LOAD(W_T, weights, (filter * taps.x + ky) * taps.y + kx) - zero;
            sum += (LOAD_EACH(X_T, x, at, inside, padding) - padding) * weight;
        }
    }
    finish(EXACT_SUMS ? int_bits(sum) : sum, (plane * NUMBER(rows) + oy) * columns + 4 * quad, filter,
           columns - 4 * quad, EPILOGUE_ARGUMENTS);
}
