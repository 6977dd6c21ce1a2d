// Finds the scale and the zero point that spread a tensor's range, with 0 in it, over the codes 0 to 255.
// A range is kept as how far it reaches below 0 and above it, so that a maximum joins both. NaN is left out.
//
//   WHOLE   x is a multiple of 4 long
//   GROUP   the work-items that join the shares
#include "common/codes.cl"
#include "common/indices.cl"

// dst[side][share]. A share is `turns` vectors of x, which start at share * spacing and are `step` apart.
kernel void partial_ranges(const index_t size, const index_t shares, const index_t turns, const index_t spacing,
                           const index_t step, const global float *restrict x, global float *restrict dst)
{
    const index_t share = get_global_id(0);
    if (share >= shares)
        return;
    float4 low = 0.0f, high = 0.0f;
    for (index_t turn = 0; turn < turns; turn++) {
        const index_t at = 4 * (share * spacing + turn * step);
        const float4 four = at >= size ? 0.0f : WHOLE ? LOAD4(float, x, at) : LOAD_LANES(float, x, at, size - at);
        low = four < low ? four : low;
        high = four > high ? four : high;
    }
    dst[share] = -fmin(fmin(low.x, low.y), fmin(low.z, low.w));
    dst[shares + share] = fmax(fmax(high.x, high.y), fmax(high.z, high.w));
}

// One work-group of GROUP joins them.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void choose_scale(
    const index_t shares, const global float *restrict ranges, global float *restrict scale, global uchar *restrict zero)
{
    local float2 found[GROUP];
    const index_t item = (uint)get_local_id(0) % GROUP;
    float2 range = 0.0f;
    for (index_t share = item; share < shares; share += GROUP)
        range = fmax(range, (float2)(ranges[share], ranges[shares + share]));
    found[item] = range;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item)
        return;
    for (index_t other = 1; other < GROUP; other++)
        range = fmax(range, found[other]);
    const float width = range.x + range.y, step = width == 0.0f ? 1.0f : divided(width, 255.0f).x;
    *scale = step;
    *zero = (uchar)nearest_code(divided(range.x, step), 0.0f, 0.0f, 255.0f).x;
}
