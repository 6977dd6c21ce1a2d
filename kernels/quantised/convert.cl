// Quantises or dequantises x, seen as [outer, extent, inner]. A work-item makes four neighbours. An element's scale and
// zero point are at outer * strides.x + (its place along the extent / block) * strides.y + inner * strides.z.
//
//   KERNEL          its name
//   X_T, SCALE_T    how x and the scales are stored
//   ZERO_T          how the zero points are, if there are any
//   PER_TENSOR      there is one scale for all
//   QUANTISES       dst has codes from `lowest` to `highest`; otherwise x has the codes
//   IN_HALF         the quotient has the precision of a half
//   OF_INTS         the codes are ints
#include "common/epilogue.cl"

#if PER_TENSOR
#define PARAMETER(T, p) (float4)(LOAD(T, p, 0))
#else
#define PARAMETER(T, p) LOAD_EACH(T, p, place, (index4)(1), 0.0f)
#endif
#if IN_HALF
#define ROUNDED(v) from_halves(to_halves(v))
#else
#define ROUNDED(v) (v)
#endif

kernel void KERNEL(const index_t size, const divisor_t extent, const divisor_t inner, const divisor_t block,
                   const index4 strides, const float lowest, const float highest, const global X_T *restrict x,
                   const global SCALE_T *restrict scales,
#ifdef ZERO_T
                   const global ZERO_T *restrict zeros,
#endif
                   EPILOGUE_PARAMETERS)
{
    const index_t at = 4 * (index_t)get_global_id(0), count = size - at;
    if (count <= 0)
        return;
#if !PER_TENSOR
    const index4 own = min(at + LANES, size - 1), line = quotient4(own, inner), outer = quotient4(line, extent);
    const index4 place = outer * strides.x + quotient4(line - outer * NUMBER(extent), block) * strides.y +
                         (own - line * NUMBER(inner)) * strides.z;
#endif
    const float4 values = FETCH_FROM(X_T, x, at), scale = PARAMETER(SCALE_T, scales);
#ifdef ZERO_T
    const float4 zero = PARAMETER(ZERO_T, zeros);
#else
    const float4 zero = 0.0f;
#endif
#if QUANTISES
    const float4 r = nearest_code(ROUNDED(divided(ROUNDED(values), ROUNDED(scale))), zero, lowest, highest);
#elif OF_INTS
    const float4 r = convert_float4(convert_long4(as_int4(values)) - convert_long4(as_int4(zero))) * scale;
#else
    const float4 r = (values - zero) * scale;
#endif
    finish(r, at, 0, count, EPILOGUE_ARGUMENTS);
}
