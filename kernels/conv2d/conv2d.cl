// A convolution as a tiled product of swizzled weights and patches of x, which are never laid out in memory.
// Each product of the batch is one group of channels.
//
//   k       a tap of a channel: (channel, ky, kx), or with BY_CHANNEL (ky, kx, channel)
//   pixel   (image, oy, ox). Tap ky of oy reads x at oy * stride - before + ky * dilation
//   slab    `run` pixels that lie side by side in dst for each filter. Lines are padded to 4 for each slab
//
// Pairs are (rows, columns). `strides` are x's, for an image, a channel, a row and a column.
//
//   X_T, W_T       how x and the weights are stored
//   FACTOR         the weights are [group][filter / FACTOR][channel][ky][kx][filter % FACTOR]
//   FILTERS_LAST   dst is [pixel][filter], and not [slab][filter][pixel]
//   BY_CHANNEL     x has its channels last, and a group's are a multiple of 4
//   SPREAD         x is read as if its rows and columns were `spread` apart, with zeros between
//   POINTWISE      a slab's patches are its image's own pixels. 2 says that they take aligned vector loads
//   EXACT_SUMS     x has codes, with the one zero point `x_zero`
//   WEIGHT_ZEROS   the weights have codes, and `weight_zeros` a zero point for each filter
//
// For tensor cores, a channel is a chunk of 16 bytes, in which `strides` count too, and the weights are [group][filter][k].
#include "common/epilogue.cl"

#define SHAPE_PARAMETERS                                                                                     \
    const divisor_t channels, const divisor_t taps, const divisor_t tap_columns
#define SHAPE_ARGUMENTS channels, taps, tap_columns
#define PATCH_PARAMETERS                                                                                     \
    const index_t pixels, const index_t run, const divisor_t padded_run, const divisor_t plane,              \
        const divisor_t plane_columns, const index2 extent, const index4 strides, const index2 stride,       \
        const index2 dilation, const index2 before, const divisor_t spread_y, const divisor_t spread_x
#define PATCH_ARGUMENTS                                                                                      \
    pixels, run, padded_run, plane, plane_columns, extent, strides, stride, dilation, before, spread_y, spread_x

#if EXACT_SUMS
#define X_ZERO_PARAMETER const global X_T *restrict x_zero,
#define PADDING LOAD(X_T, x_zero, 0)
#else
#define X_ZERO_PARAMETER
#define PADDING 0.0f
#endif
#if WEIGHT_ZEROS
#define WEIGHT_ZEROS_PARAMETER const global W_T *restrict weight_zeros,
#define FILTER_ZEROS(line) \
    LOAD_EACH(W_T, weight_zeros, first_filter + min((index_t)(line) + LANES, filters - 1), (index4)(1), 0.0f)
#else
#define WEIGHT_ZEROS_PARAMETER
#define FILTER_ZEROS(line) 0.0f
#endif

// The channel of k, and its tap.
INLINE index2 unravel(index_t k, SHAPE_PARAMETERS)
{
#if BY_CHANNEL
    const index_t tap = quotient(k, channels);
    return (index2)(k - tap * NUMBER(channels), tap);
#else
    const index_t channel = quotient(k, taps);
    return (index2)(channel, k - channel * NUMBER(taps));
#endif
}

#if SPREAD
#define PLACE_TAPS                                                                                                  \
    const index4 row = quotient4(max(top + down, 0), spread_y), column = quotient4(max(left + across, 0), spread_x); \
    const index4 inside = (row * NUMBER(spread_y) == top + down) & (column * NUMBER(spread_x) == left + across) &   \
                          (row < extent.x) & (column < extent.y);                                                   \
    const index4 at = image * strides.x + tap.x * strides.y + row * strides.z + column * strides.w;
#else
// The first sum does not depend on k, and so is made once.
#define PLACE_TAPS                                                                                                  \
    const index4 inside = BELOW4(top + down, extent.x) & BELOW4(left + across, extent.y);                           \
    const index4 at = (image * strides.x + top * strides.z + left * strides.w) +                                    \
                      (tap.x * strides.y + down * strides.z + across * strides.w);
#endif

// Declares `at`, where x has k for four pixels, and `inside`, whether it does. The proofs follow no struct.
#define FIND_TAPS(line, k)                                                                                          \
    const index_t slab = FILTERS_LAST ? 0 : quotient(line, padded_run);                                             \
    const index4 pixel = min(slab * run + min((line) - slab * NUMBER(padded_run) + LANES, run - 1), pixels - 1);    \
    const index4 image = quotient4(pixel, plane), in_plane = pixel - image * NUMBER(plane);                         \
    const index4 oy = quotient4(in_plane, plane_columns), ox = in_plane - oy * NUMBER(plane_columns);               \
    const index4 top = oy * stride.x - before.x, left = ox * stride.y - before.y;                                   \
    const index2 tap = unravel(k, SHAPE_ARGUMENTS);                                                                 \
    const index_t ky = quotient(tap.y, tap_columns), kx = tap.y - ky * NUMBER(tap_columns);                         \
    const index_t down = ky * dilation.x, across = kx * dilation.y;                                                 \
    PLACE_TAPS

#ifdef WARP_M
#define GROUP_WEIGHTS (filters * (K >> CHUNK_SHIFT))
#define TAKE_FILTERS(to, line, k, wanted) \
    STREAM_COPY(to, weights + ((line) * (K >> CHUNK_SHIFT) + ((k) >> CHUNK_SHIFT)), wanted)
#define TAKE_PATCHES(to, line, k, wanted)                                                   \
    do {                                                                                    \
        FIND_TAPS(line, (k) >> CHUNK_SHIFT)                                                 \
        STREAM_COPY(to, x + at.x, (wanted) && inside.x);                                    \
    } while (0)
#else
INLINE float4 fetch_filters(const global W_T *restrict weights, index_t filter, index_t k, index_t filters, index_t K,
                            SHAPE_PARAMETERS)
{
    const index2 at = unravel(k, SHAPE_ARGUMENTS);
    const index_t row = BY_CHANNEL ? at.x * NUMBER(taps) + at.y : k;
    filter = min(filter, (filters - 1) & -4);
    return LOAD4(W_T, weights, (filter & -FACTOR) * K + (filter & (FACTOR - 1)) + row * FACTOR);
}

// Four pixels, or with BY_CHANNEL four channels of one.
INLINE float4 fetch_patches(const global X_T *restrict x, index_t line, index_t k, float padding, SHAPE_PARAMETERS,
                            PATCH_PARAMETERS)
{
#if POINTWISE
    const index_t slab = quotient(line, padded_run), pixel = line - slab * NUMBER(padded_run);
    const index_t start = min(slab, quotient(pixels - 1, plane)) * strides.x;
    const index4 at = (start + min(pixel + LANES, run - 1)) + k * strides.y;
    return POINTWISE > 1 ? LOAD4(X_T, x, at.x) : LOAD_EACH(X_T, x, at, (index4)(1), 0.0f);
#else
    FIND_TAPS(line, k)
#if BY_CHANNEL
    return inside.x ? LOAD4(X_T, x, at.x) : padding;
#else
    return LOAD_EACH(X_T, x, at, inside, padding);
#endif
#endif
}

#define GROUP_WEIGHTS (((filters + FACTOR - 1) & -FACTOR) * K)
#define TAKE_FILTERS(line, k, ragged) \
    ((ragged) && (k) >= K ? 0.0f : fetch_filters(weights, line, k, filters, K, SHAPE_ARGUMENTS) - FILTER_ZEROS(line))
#define TAKE_PATCHES(line, k, ragged) \
    ((ragged) && (k) >= K ? 0.0f : fetch_patches(x, line, k, PADDING, SHAPE_ARGUMENTS, PATCH_ARGUMENTS) - PADDING)
#endif

#define KERNEL conv2d
#define PARAMETERS                                                                                           \
    const index_t groups, const index_t filters, const index_t group_stride, const global X_T *restrict x,   \
        const global W_T *restrict weights, X_ZERO_PARAMETER WEIGHT_ZEROS_PARAMETER SHAPE_PARAMETERS,        \
        PATCH_PARAMETERS, EPILOGUE_PARAMETERS
#define OPEN                                      \
    const index_t first_filter = batch * filters; \
    x += batch * group_stride;                    \
    weights += batch * GROUP_WEIGHTS;

#ifdef WARP_M
#define A_ALONG_K 1
#define B_ALONG_K 1
#define COPY_A FETCH_A
#define COPY_B FETCH_B
#else
#define A_ALONG_K BY_CHANNEL
#define B_ALONG_K 0
#endif
#if FILTERS_LAST
#define B_BY_LINES 0
#define FETCH_A TAKE_PATCHES
#define FETCH_B TAKE_FILTERS
#define FINISH(r, m, n, offset)                                                                      \
    finish(r, (offset) + (m) * groups * filters + first_filter + (n), first_filter + (n), filters - (n), \
           EPILOGUE_ARGUMENTS)
#else
#define B_BY_LINES 1
#define FETCH_A TAKE_FILTERS
#define FETCH_B TAKE_PATCHES
#define FINISH(r, m, n, offset)                                                                              \
    do {                                                                                                     \
        const index_t slab = quotient(n, padded_run), pixel = (n) - slab * NUMBER(padded_run);               \
        const index_t filter = first_filter + (m);                                                           \
        finish(r, (offset) + (slab * groups * filters + filter) * run + pixel, filter, run - pixel,          \
               EPILOGUE_ARGUMENTS);                                                                          \
    } while (0)
#endif
#include "common/tiles.cl"
