// A 3x3 depthwise convolution with stride 2 and no padding.
//
// Work-item (x, y, channel) makes pixels 2x and 2x + 1 of row y. Their windows share a column, so they span five
// floats of a source row, and five are what the caller reserves:
//
//   source    0 1 2 3 4
//   pixel 0   a b c
//   pixel 1       a b c
//
// Strides are in bytes, so that rows may be padded.

typedef struct {
    global uchar *bytes;
    uint row_stride;
} Plane;

// `strides` has the bytes from one row to the next, and from one channel to the next.
Plane plane_at(global uchar *tensor, uint2 strides, uint x, uint y, uint channel) {
    Plane plane = {tensor + channel * strides.y + y * strides.x + x * sizeof(float), strides.x};
    return plane;
}

float2 convolve_row(const Plane *window, uint row, float3 taps) {
    global const float *pixels = (global const float *)(window->bytes + row * window->row_stride);
    float4 head = vload4(0, pixels);
    float2 tail = vload2(0, pixels + 4);
    return head.s02 * taps.s0 + head.s13 * taps.s1 + (float2)(head.s2, tail.s0) * taps.s2;
}

float2 convolve(const Plane *window, const Plane *filter) {
    float2 sums = 0.0f;
    for (uint row = 0; row < 3; row++) {
        uchar offset = row * filter->row_stride;
        sums += convolve_row(window, row, vload3(0, (global const float *)(filter->bytes + offset)));
    }
    return sums;
}

kernel void depthwise(global uchar *src, uint2 src_strides,
                      global uchar *weights, uint2 weights_strides,
                      global uchar *dst, uint2 dst_strides) {
    uint x = 2 * get_global_id(0), y = get_global_id(1), channel = get_global_id(2);
    Plane window = plane_at(src, src_strides, 2 * x, 2 * y, channel);
    Plane filter = plane_at(weights, weights_strides, 0, 0, channel);
    Plane result = plane_at(dst, dst_strides, x, y, channel);
    vstore2(convolve(&window, &filter), 0, (global float *)result.bytes);
}
