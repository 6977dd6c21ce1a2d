// Index arithmetic. indices.py makes the arguments.
//
//   WIDE   indices take 64 bits, since a tensor has 2^31 elements or nearly so
#pragma once
#include "common/storage.cl"

// A divisor is a number, and a multiplier and a shift that divide by it any index that is not negative.
#if WIDE
typedef long index_t;
typedef long2 index2;
typedef long4 index4;
typedef ulong4 divisor_t;
INLINE long quotient(long n, divisor_t d) { return n / (long)d.x; }
INLINE long4 quotient4(long4 n, divisor_t d) { return n / (long)d.x; }
#define BELOW(i, extent) ((ulong)(i) < (ulong)(extent))
#define BELOW4(i, extent) (as_ulong4(i) < (ulong)(extent))
#else
typedef int index_t;
typedef int2 index2;
typedef int4 index4;
typedef uint4 divisor_t;
INLINE int quotient(int n, divisor_t d) { return (mul_hi((uint)n, d.y) + n) >> d.z; }
INLINE int4 quotient4(int4 n, divisor_t d)
{
    return (int4)(quotient(n.x, d), quotient(n.y, d), quotient(n.z, d), quotient(n.w, d));
}
#define BELOW(i, extent) ((uint)(i) < (uint)(extent))
#define BELOW4(i, extent) (as_uint4(i) < (uint)(extent))
#endif

#define NUMBER(divisor) ((index_t)(divisor).x)
#define LANES ((index4)(0, 1, 2, 3))

// Takes a digit off a work-item's number. A function would need its address, and hide it from the proofs.
#define TAKE(digit, number, base)                                           \
    const index_t digit = number - quotient(number, base) * NUMBER(base); \
    number = quotient(number, base)

INLINE index_t flat(index4 at, index4 strides)
{
    at *= strides;
    return at.x + at.y + at.z + at.w;
}

// Where a broadcast operand holds the value for a result's flat index. Its row of `layout` has a number of runs of
// axes along which it varies, and for each of them the result's stride and the run's length.
#define LAYOUT_PITCH 33
INLINE index_t spot(const global index_t *restrict layout, int row, index_t flat)
{
    const global index_t *runs = layout + row * LAYOUT_PITCH;
    index_t at = 0;
    for (int run = 1; run < 2 * runs[0]; run += 2)
        at = at * runs[run + 1] + flat / runs[run] % runs[run + 1];
    return at;
}
