// normalise.cl for the usual case on a GPU: contiguous lines of floats, a multiple of 4 long, with a scale and a bias
// for each place in a line. A team holds a line in registers, which it reads and writes in vectors, and needs only two
// barriers. rows.py makes the arguments.
//
//   T                   how every tensor is stored
//   GROUP, TEAM, HELD   the work-items of a group and of a line, and the most fours that each of them has
//   CENTRES             otherwise the mean is taken to be 0
//   ADDS, SCALES, BIASES   there is an addend, whose `period` lines repeat; a scale, a bias
#include "common/indices.cl"

INLINE float across(float4 v) { return (v.x + v.y) + (v.z + v.w); }

// Gives each member the sum of the whole team's `own`.
#define ADD_UP(sum, own, shared)                        \
    ((local float *)shared)[item] = across(own);        \
    barrier(CLK_LOCAL_MEM_FENCE);                       \
    own = 0.0f;                                         \
    EACH(i, TEAM / 4) own += shared[item / TEAM * (TEAM / 4) + i]; \
    const float sum = across(own)

#define PLACE(i) ((index_t)(4 * (item % TEAM + (i) * TEAM)))
// A place past the line's end reads its last four, so that no load waits for a branch.
#define FOUR(p, first, i) LOAD4(T, p, (first) + min(PLACE(i), extent - 4))
#if ADDS
#define SOURCE(i) (FOUR(x, start, i) + FOUR(addend, line % period * extent, i))
#define FIRST (LOAD(T, x, start) + LOAD(T, addend, line % period * extent))
#else
#define SOURCE(i) FOUR(x, start, i)
#define FIRST LOAD(T, x, start)
#endif

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
normalise_rows(const index_t lines, const index_t extent, const float epsilon, const global T *restrict x,
#if ADDS
               const global T *restrict addend, const index_t period,
#endif
#if SCALES
               const global T *restrict scale,
#endif
#if BIASES
               const global T *restrict bias,
#endif
               global T *restrict dst)
{
    local float4 sums[GROUP / 4], squares[GROUP / 4];
    const uint item = (uint)get_local_id(0) % GROUP;
    const index_t line = (index_t)get_group_id(0) * (GROUP / TEAM) + (index_t)(item / TEAM);
    const index_t start = min(line, lines - 1) * extent;
    float4 held[HELD], gains[HELD], shifts[HELD], total = 0.0f;
    EACH(i, HELD)
    {
        held[i] = SOURCE(i);
#if SCALES
        gains[i] = FOUR(scale, 0, i);
#else
        gains[i] = 1.0f;
#endif
#if BIASES
        shifts[i] = FOUR(bias, 0, i);
#else
        shifts[i] = -0.0f;
#endif
    }
#if CENTRES
    // The mean is kept as an element and the rest, since a large one would round away more than the deviation.
    const float first = FIRST, pivot = isfinite(first) ? first : 0.0f;
    EACH(i, HELD) total += PLACE(i) < extent ? held[i] - pivot : (float4)(0.0f);
    ADD_UP(rest, total, sums);
    EACH(i, HELD) held[i] = held[i] - pivot - rest / extent;
    total = 0.0f;
#endif
    EACH(i, HELD) total += PLACE(i) < extent ? held[i] * held[i] : (float4)(0.0f);
    ADD_UP(spread, total, squares);
    const float inverse = rsqrt(spread / extent + epsilon);
    EACH(i, HELD)
    if (line < lines && PLACE(i) < extent)
        STORE4(T, dst, start + PLACE(i), held[i] * inverse * gains[i] + shifts[i]);
}
