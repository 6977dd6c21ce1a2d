// Exponentials of each line, less its greatest element so that none overflows.
//
//   SOFTMAX, LOG_SOFTMAX   dst is like x
//   LOG_SUM_EXP            dst is [outer, inner]
#include "lines/lines.cl"

kernel void KERNEL(LINE_PARAMETERS, const global X_T *restrict x, global DST_T *restrict dst)
{
    SHARED(value_t, shared);
    FIND_LINE;
    value_t peak = -INFINITY, total = 0;
    JOIN_ALL(peak, greatest, ELEMENT(k), shared);
#ifdef LOG_SUM_EXP
    peak = isfinite(peak) ? peak : 0;
#endif
    ADD_ALL(total, exp(ELEMENT(k) - peak), shared);
#ifdef LOG_SUM_EXP
    if (LEADS)
        PUT(DST, dst, line, peak + log(total));
#elif defined(LOG_SOFTMAX)
    const value_t logarithm = log(total);
    EACH_OWN(k) PUT(DST, dst, AT(k), ELEMENT(k) - peak - logarithm);
#else
    const value_t share = over(1, total);
    EACH_OWN(k) PUT(DST, dst, AT(k), exp(ELEMENT(k) - peak) * share);
#endif
}
