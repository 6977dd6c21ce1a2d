// Depthwise convolution of [N, H, W, C]. A work-item makes a quad of 4 channels for each of a band of ROWS pixels
// of a column. The weights are swizzled by 4.
//
//   WHOLE_X   the multiplier is 1 and the channels are a multiple of 4, so that a quad reads one aligned vector
#include "depthwise/common.cl"

kernel void depthwise_pixels(const divisor_t columns, WINDOW_PARAMETERS)
{
    index_t image = get_global_id(0);
    if (image >= size)
        return;
    TAKE(quad, image, quads);
    TAKE(ox, image, columns);
    TAKE(band, image, bands);
    const index_t oy = ROWS * band, filter = 4 * quad, channels = quotient(NUMBER(filters), multiplier);
    const index4 channel = quotient4(min(filter + LANES, NUMBER(filters) - 1), multiplier);
    sums_t sums[ROWS];
    EACH(r, ROWS) sums[r] = 0;

    for (index_t ky = 0; ky < taps.x; ky++)
        for (index_t kx = 0; kx < taps.y; kx++) {
            const float4 w = LOAD4(T, weights, 4 * ((quad * taps.x + ky) * taps.y + kx)) - w_zero;
            const index_t column = ox * stride.y - before.y + kx * dilation.y;
            EACH(r, ROWS)
            {
                const index_t row = min(oy + (index_t)r, outputs.x - 1) * stride.x - before.x + ky * dilation.x;
                const index4 at = ((image * extent.x + row) * extent.y + column) * channels + channel;
                float4 met = x_zero;
                if (BELOW(row, used.x) && BELOW(column, used.y))
#if WHOLE_X
                    met = LOAD4(T, x, at.x);
#else
                    met = (float4)(LOAD(T, x, at.x), LOAD(T, x, at.y), LOAD(T, x, at.z), LOAD(T, x, at.w));
#endif
                ACCUMULATE(sums[r], met - x_zero, w);
            }
        }

    EACH(r, ROWS)
    {
        const index_t row = oy + (index_t)r, pixel = (image * outputs.x + row) * outputs.y + ox;
        if (row < outputs.x)
            conclude(sums[r], pixel * NUMBER(filters) + filter, filter, NUMBER(filters) - filter, true, RESULT_ARGUMENTS);
    }
}
