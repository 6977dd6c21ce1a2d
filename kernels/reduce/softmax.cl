// Exponentials of each line, less its greatest element so that none overflows.
//
//   SOFTMAX, LOG_SOFTMAX   dst is like x
//   LOG_SUM_EXP            dst is [outer, inner]
//   IS_HALF                x is float16
//   ATTENDS                if defined, the softmax is Attention's: 0 along a line whose elements, or addends, are all
//                          minus infinity, and with every step rounded
#include "reduce/source.cl"

#if IS_HALF
// ONNX defines Softmax by steps in its input's type, and expects their rounding. This keeps float16's 11 bits, to
// nearest even, but not its range, which a long line's terms and their sum would leave.
UNARY(as_step)
{
    const uint bits = as_uint(x);
    return isnan(x) ? x : as_float((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);
}
#else
#define as_step itself
#endif

kernel void KERNEL(SOURCE_PARAMETERS, global DST_T *restrict dst)
{
    SHARED(value_t, shared);
    OPEN_LINE;
    value_t peak = -INFINITY, total = 0;
    JOIN_ALL(peak, greatest, OWN, shared);
#ifdef SOFTMAX
#ifdef ATTENDS
#define EXPONENT as_step(as_step(OWN) - as_step(peak))
#else
#define EXPONENT (OWN - peak)
#endif
#if HELD
    EACH_OWN(OWN = as_step(exp(EXPONENT)));
#define POWER OWN
#else
#define POWER as_step(exp(EXPONENT))
#endif
    ADD_ALL(total, POWER, shared);
    const value_t share = over(1, as_step(total));
#ifdef ATTENDS
    value_t open = -INFINITY;
    JOIN_ALL(open, greatest, ADDEND(k), shared);
    EACH_OWN(PUT(DST, dst, AT(k), open == -INFINITY || peak == -INFINITY ? 0 : POWER * share));
#else
    EACH_OWN(PUT(DST, dst, AT(k), POWER * share));
#endif
#else
    // The peak's own 1 is kept out of the sum, where it would round away the others.
    value_t peaks = 0;
    ADD_ALL(peaks, OWN == peak, shared);
    ADD_ALL(total, OWN == peak ? 0 : exp(OWN - peak), shared);
    const value_t logarithm = log1p(peaks - 1 + total);
#ifdef LOG_SOFTMAX
    EACH_OWN(PUT(DST, dst, AT(k), OWN - peak - logarithm));
#else
    if (LEADS)
        PUT(DST, dst, line, peak + logarithm);
#endif
#endif
}
