// How every op's results reach dst: four neighbours at a time, through the steps that epilogue.py has listed.
//
//   DST_T       how dst is stored
//   WHOLE_DST   each four are all inside dst, and start at a multiple of 4
//   WITH_CODES  the kernel or its steps need codes.cl
//   EXACT_SUMS  the kernel's results are ints, as codes.cl passes them
#pragma once
#include "common/activations.cl"
#include "common/indices.cl"
#if WITH_CODES
#include "common/codes.cl"
#endif
#include "steps.h"

// The four lanes of an operand that go with `r`, by its form. `row` is the operand's own in `layout`.
#define OPERAND(form, T, p, row) PASTE(FETCH_, form)(T, p, row)
#if WHOLE_DST
#define FETCH_FROM(T, p, i) LOAD4(T, p, i)
#else
#define FETCH_FROM(T, p, i) LOAD_LANES(T, p, i, count)
#endif
#define FETCH_LIKE_DST(T, p, row) FETCH_FROM(T, p, at)
#define FETCH_FOUR_CHANNELS(T, p, row) FETCH_FROM(T, p, channel)
#define FETCH_ONE_CHANNEL(T, p, row) (float4)(LOAD(T, p, channel))
#define FETCH_NEIGHBOURS(T, p, row) LOAD4(T, p, spot(layout, row, at))
#define FETCH_REPEATED(T, p, row) (float4)(LOAD(T, p, spot(layout, row, at)))
#define FETCH_SCATTERED(T, p, row) PASTE(scattered_, T)(p, layout, row, at, count)

#define DEFINE_SCATTERED(T)                                                                                       \
    INLINE float4 scattered_##T(const global T *p, const global index_t *layout, int row, index_t at, index_t count) \
    {                                                                                                             \
        float4 lanes = 0.0f;                                                                                      \
        for (int lane = 3; lane >= 0; lane--)                                                                     \
            lanes = (float4)(lane < count ? LOAD(T, p, spot(layout, row, at + lane)) : 0.0f, lanes.xyz);          \
        return lanes;                                                                                             \
    }
DEFINE_SCATTERED(float)
DEFINE_SCATTERED(half)
DEFINE_SCATTERED(uchar)
#if WITH_CODES
DEFINE_SCATTERED(char)
DEFINE_SCATTERED(int)
#endif

#if EXACT_SUMS
#define ADD_TO(total, more) total = int_plus(total, more)
#else
#define ADD_TO(total, more) total += more
#endif

// `r` is for the flat index `at` and those after it. `count`, at least 1, says how many of them exist.
INLINE void finish(float4 r, index_t at, index_t channel, index_t count, EPILOGUE_PARAMETERS)
{
    APPLY_STEPS
#if WHOLE_DST
    STORE4(DST_T, dst, at, r);
#else
    STORE(DST_T, dst, at, r.x);
    if (count > 1)
        STORE(DST_T, dst, at + 1, r.y);
    if (count > 2)
        STORE(DST_T, dst, at + 2, r.z);
    if (count > 3)
        STORE(DST_T, dst, at + 3, r.w);
#endif
}
