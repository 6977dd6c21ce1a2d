// Random numbers, by Salmon and others' Philox4x32-10. A work-item makes one element, from a counter of its own, so
// the bits do not depend on the device.
//
//   UNIFORM       from `a` to `b`
//   NORMAL        of mean `a` and deviation `b`, by Box and Muller's transform
//   BERNOULLI     1 with the probability in x, and otherwise 0
//   MULTINOMIAL   a column of x, whose rows are running sums of weights; each row gives `draws` elements
//
// `seed` has the run's seed, whether its request gave that, and a number for the iteration of any loops. `stream` has
// a number for the node, whether the node has a seed of its own, and that seed.
#include "math/values.cl"

INLINE uint4 philox(uint4 counter, uint2 key)
{
    const uint2 multipliers = (uint2)(0xD2511F53u, 0xCD9E8D57u);
    EACH(round, 10) {
        const uint2 high = mul_hi(multipliers, counter.xz), low = multipliers * counter.xz;
        counter = (uint4)(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
        key += (uint2)(0x9E3779B9u, 0xBB67AE85u);
    }
    return counter;
}

// In [0, 1).
INLINE value_t fraction(uint2 bits)
{
#if IS_DOUBLE
    return (upsample(bits.x, bits.y) >> 11) * 0x1p-53;
#else
    return (bits.x >> 8) * 0x1p-24f;
#endif
}

kernel void draw(const index_t size, const global ulong *restrict seed, const uint4 stream,
#ifdef X_T
                 const global X_T *restrict x,
#else
                 const float a, const float b,
#endif
#ifdef MULTINOMIAL
                 const divisor_t draws, const index_t columns,
#endif
                 global DST_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const ulong key = stream.y && !seed[1] ? stream.z : seed[0], iteration = seed[2];
    const uint4 counter = (uint4)((uint)id, (uint)((ulong)id >> 32), stream.x, (uint)(iteration ^ iteration >> 32));
    const uint4 bits = philox(counter, (uint2)((uint)key, (uint)(key >> 32)));
    const value_t u = fraction(bits.xy);
#if defined(UNIFORM)
    // b - a might overflow, and rounding must not reach b.
    const value_t value = fma(u, (value_t)b, fma(-u, (value_t)a, (value_t)a));
    PUT(DST, dst, id, a < b && value >= b ? a : value);
#elif defined(NORMAL)
    PUT(DST, dst, id, a + b * sqrt(-2 * log(1 - u)) * cospi(2 * fraction(bits.zw)));
#elif defined(BERNOULLI)
    PUT(DST, dst, id, (value_t)(u < GET(X, x, id)));
#else
    const global X_T *sums = x + quotient(id, draws) * columns;
    const value_t target = u * sums[columns - 1];
    index_t low = 0, high = columns - 1;
    while (low < high) {
        const index_t middle = low + (high - low) / 2;
        if (sums[middle] > target)
            high = middle;
        else
            low = middle + 1;
    }
    dst[id] = low;
#endif
}
