// Winograd's F(2x2, 3x3), in which a tile of 2 x 2 results takes 16 products for each channel in place of 36.
// These kernels come before and after a batch of 16 GEMMs, one for each point of a tile's 4 x 4 transform:
//
//     sums [point][filter][tile] = weights [point][channel][filter] x patches [point][channel][tile]
//
// A work-item has a pair of tiles, 2 rows of 4 pixels, of one channel or filter. `pairs` is padded to be even.
// Pairs of numbers are (rows, columns). `strides` are for an image or filter, a channel, a row and a column.
#ifdef DST_T
#include "common/epilogue.cl"
#else
#include "common/indices.cl"
#endif

#define WEIGHT_PARAMETERS \
    const index_t channels, const index_t start, const index4 weight_strides, const global float *restrict weights
#define WEIGHT(filter, channel, ky, kx) weights[start + flat((index4)(filter, channel, ky, kx), weight_strides)]
#define X_PARAMETERS                                                                                           \
    const index_t size, const divisor_t pairs, const divisor_t bands, const divisor_t quads, const index_t images, \
        const index2 extent, const index4 strides, const index2 before, const global float *restrict x
#define FIND_PAIR                                                     \
    const index_t id = get_global_id(0);                              \
    if (id >= size)                                                   \
        return;                                                       \
    const index_t plane = quotient(id, pairs);                        \
    index_t image = id - plane * NUMBER(pairs);                       \
    TAKE(quad, image, quads);                                         \
    TAKE(band, image, bands);                                         \
    const index_t ox = 4 * quad, oy = 2 * band;

INLINE float pixel(const global float *restrict x, index4 at, index_t images, index2 extent, index4 strides)
{
    return at.x < images && BELOW(at.z, extent.x) && BELOW(at.w, extent.y) ? x[flat(at, strides)] : 0.0f;
}
#define PIXEL(channel, row, column) \
    pixel(x, (index4)(image, channel, oy - before.x + (row), ox - before.y + (column)), images, extent, strides)

#define SPREAD_TAPS(type, a, b, c) {a, (a + b + c) * (type)(0.5f), (a - b + c) * (type)(0.5f), c}

kernel void winograd_weights(const index_t size, const divisor_t filters, WEIGHT_PARAMETERS, global float *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t channel = id;
    TAKE(filter, channel, filters);
    float3 taps[3];
    EACH(ky, 3)
    taps[ky] = (float3)(WEIGHT(filter, channel, ky, 0), WEIGHT(filter, channel, ky, 1), WEIGHT(filter, channel, ky, 2));
    const float3 rows[4] = SPREAD_TAPS(float3, taps[0], taps[1], taps[2]);
    EACH(i, 4)
    {
        const float points[4] = SPREAD_TAPS(float, rows[i].x, rows[i].y, rows[i].z);
        EACH(j, 4) dst[(index_t)(4 * i + j) * size + id] = points[j];
    }
}

kernel void winograd_patches(X_PARAMETERS, global float2 *restrict dst)
{
    FIND_PAIR
    float2 across[4][4];
    EACH(i, 4)
    {
        float line[6];
        EACH(j, 6) line[j] = PIXEL(plane, (index_t)i, (index_t)j);
        const float2 a = (float2)(line[0], line[2]), b = (float2)(line[1], line[3]);
        const float2 c = (float2)(line[2], line[4]), d = (float2)(line[3], line[5]);
        across[i][0] = a - c, across[i][1] = b + c, across[i][2] = c - b, across[i][3] = b - d;
    }
    EACH(j, 4)
    {
        const float2 a = across[0][j], b = across[1][j], c = across[2][j], d = across[3][j];
        const float2 points[4] = {a - c, b + c, c - b, b - d};
        EACH(i, 4) dst[(index_t)(4 * i + j) * size + id] = points[i];
    }
}

#ifdef DST_T
kernel void winograd_results(X_PARAMETERS, WEIGHT_PARAMETERS, const index_t filters, const index2 outputs,
                             const global float2 *restrict sums, EPILOGUE_PARAMETERS)
{
    FIND_PAIR
    if (image >= images)
        return;
    float4 across[4];
    EACH(i, 4)
    {
        float2 points[4];
        EACH(j, 4) points[j] = sums[(index_t)(4 * i + j) * size + id];
        const float2 left = points[0] + points[1] + points[2], right = points[1] - points[2] - points[3];
        across[i] = (float4)(left.x, right.x, left.y, right.y);
    }
    EACH(row, 2)
    {
        float4 r = row ? across[1] - across[2] - across[3] : across[0] + across[1] + across[2];
        // The transforms turn an infinity into NaN, and may overflow where the sum itself does not.
        if (!all(isfinite(r))) {
            r = 0.0f;
#pragma unroll 1
            for (index_t k = 0; k < 9 * channels; k++) {
                const index_t channel = k / 9, ky = k / 3 % 3, kx = k % 3, down = (index_t)row + ky;
                const float4 met = (float4)(PIXEL(channel, down, kx), PIXEL(channel, down, kx + 1),
                                            PIXEL(channel, down, kx + 2), PIXEL(channel, down, kx + 3));
                r += WEIGHT(plane, channel, ky, kx) * met;
            }
        }
        const index_t at = ((image * filters + plane) * outputs.x + oy + (index_t)row) * outputs.y + ox;
        if (oy + (index_t)row < outputs.x)
            finish(r, at, plane, outputs.y - ox, EPILOGUE_ARGUMENTS);
    }
}
#endif
