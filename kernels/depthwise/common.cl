// What the forward kernels share. Output channel o reads input channel o / multiplier. Pairs are (rows, columns).
// `used` is how much of a plane of x may be read: no tap that counts lies beyond it, and there the kernels take zeros.
//
// Quantised values are small whole numbers, which a float holds, multiplies and adds exactly.
//
//   T           how x and the weights are stored
//   QUANTISED   they are uchar, and the sums are rescaled
//   LONG_SUMS   those sums may pass 2^24
#pragma once
#include "common/epilogue.cl"

#if LONG_SUMS
typedef long4 sums_t;
#define ACCUMULATE(sums, x, w) ((sums) += convert_long4((x) * (w)))
#else
typedef float4 sums_t;
#define ACCUMULATE(sums, x, w) ((sums) += (x) * (w))
#endif

#if QUANTISED
#define RESULT_PARAMETERS \
    const float x_zero, const float w_zero, const int4 rescale, const global int *restrict bias, EPILOGUE_PARAMETERS
#define RESULT_ARGUMENTS x_zero, w_zero, rescale, bias, EPILOGUE_ARGUMENTS

// `rescale` has the multiplier Q, the shifts to the left and to the right, and dst's zero point.
INLINE float4 requantise(long4 sums, int4 rescale)
{
    // With a shift to the left, anything this large ends up clamped, whatever its exact value.
    if (rescale.y)
        sums = clamp(sums, -4096L, 4096L) * (1L << rescale.y);
    // floor((sums * Q + 2^30) / 2^31), in two halves, since the product may not fit.
    const long4 high = (sums >> 31) * (long)rescale.x + (((sums & 0x7fffffffL) * (long)rescale.x + (1L << 30)) >> 31);
    const long4 magnitude = (max(high, -high) + (1L << rescale.z >> 1)) >> (long)rescale.z;
    return convert_float4(clamp((high < 0L ? -magnitude : magnitude) + (long)rescale.w, 0L, 255L));
}
#else
#define RESULT_PARAMETERS EPILOGUE_PARAMETERS
#define RESULT_ARGUMENTS EPILOGUE_ARGUMENTS
#define x_zero 0.0f
#define w_zero 0.0f
#endif

#define WINDOW_PARAMETERS                                                                                     \
    const index_t size, const divisor_t filters, const divisor_t multiplier, const divisor_t bands,           \
        const divisor_t quads, const index2 extent, const index2 used, const index2 outputs, const index2 taps, \
        const index2 stride, const index2 dilation, const index2 before, const global T *restrict x,          \
        const global T *restrict weights, RESULT_PARAMETERS

// `four_channels` says that the lanes are channels, and not pixels.
INLINE void conclude(sums_t sums, index_t at, index_t channel, index_t count, bool four_channels, RESULT_PARAMETERS)
{
#if QUANTISED
    const index4 lane = channel + min(LANES, four_channels ? count - 1 : 0);
    const long4 biases = (long4)(bias[lane.x], bias[lane.y], bias[lane.z], bias[lane.w]);
    finish(requantise(convert_long4(sums) + biases, rescale), at, channel, count, EPILOGUE_ARGUMENTS);
#else
    finish(sums, at, channel, count, EPILOGUE_ARGUMENTS);
#endif
}
