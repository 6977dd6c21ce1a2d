// The gradients of a depthwise convolution, from g, that of its result. Extents and strides are those of an image,
// a channel, a row and a column, so that one kernel serves both layouts. Pairs are (rows, columns).
//
//   T, G_T   how x and the weights are stored, and how g is
#include "common/indices.cl"

#define SHAPE_PARAMETERS                                                                                      \
    const index_t size, const index4 x_extents, const index4 x_strides, const index4 g_extents,               \
        const index4 g_strides, const index2 taps, const index2 stride, const index2 dilation,                \
        const index2 before, const global G_T *restrict g

// A work-item makes one element.
kernel void depthwise_derivative(SHAPE_PARAMETERS, const global T *restrict weights, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index4 at = id / x_strides % x_extents;
    const index_t multiplier = g_extents.y / x_extents.y;
    float total = 0.0f;
    for (index_t ky = 0; ky < taps.x; ky++)
        for (index_t kx = 0; kx < taps.y; kx++) {
            const index2 spread = at.zw + before - (index2)(ky, kx) * dilation, output = spread / stride;
            if (any(spread < 0 || output * stride != spread || output >= g_extents.zw))
                continue;
            for (index_t filter = at.y * multiplier; filter < (at.y + 1) * multiplier; filter++)
                total += LOAD(G_T, g, flat((index4)(at.x, filter, output), g_strides)) *
                         LOAD(T, weights, (filter * taps.x + ky) * taps.y + kx);
        }
    STORE(T, dst, id, total);
}

// A work-item makes one image's share of one weight's gradient: dst is [image][filter][ky][kx].
kernel void depthwise_gradient(SHAPE_PARAMETERS, const global T *restrict x, global float *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t plane = id / taps.y / taps.x, image = plane / g_extents.y, filter = plane % g_extents.y;
    const index_t channel = filter / (g_extents.y / x_extents.y);
    const index2 first = (index2)(id / taps.y % taps.x, id % taps.y) * dilation - before;
    float total = 0.0f;
    for (index_t oy = 0; oy < g_extents.z; oy++) {
        float of_row = 0.0f;
        for (index_t ox = 0; ox < g_extents.w; ox++) {
            const index2 input = first + (index2)(oy, ox) * stride;
            if (BELOW(input.x, x_extents.z) && BELOW(input.y, x_extents.w))
                of_row += LOAD(G_T, g, flat((index4)(image, filter, oy, ox), g_strides)) *
                          LOAD(T, x, flat((index4)(image, channel, input), x_strides));
        }
        total += of_row;
    }
    dst[id] = total;
}
