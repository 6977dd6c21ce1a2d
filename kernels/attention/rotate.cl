// Rotary position embedding: turns the first `pairs` pairs of each head's elements. A work-item makes one element.
//
// x and dst are [batch, outer heads, tokens, inner heads, width], in which one of the numbers of heads is 1.
// `cosines` and `sines` are [batch, tokens, pairs], or [1, tokens, pairs] with a `batch_stride` of 0.
// A pair is two neighbours if `interleaved`, and otherwise two elements that are `pairs` apart.
#include "math/values.cl"

kernel void rotate_pairs(const index_t size, const divisor_t outer, const divisor_t tokens, const divisor_t inner,
                         const divisor_t width, const index_t pairs, const index_t batch_stride, const int interleaved,
                         const global X_T *restrict x, const global X_T *restrict cosines,
                         const global X_T *restrict sines, global X_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t rest = id;
    TAKE(k, rest, width);
    rest = quotient(rest, inner);
    TAKE(token, rest, tokens);
    value_t value = GET(X, x, id);
    if (k < 2 * pairs) {
        const bool second = interleaved ? k & 1 : k >= pairs;
        const index_t gap = interleaved ? 1 : pairs, pair = interleaved ? k >> 1 : k - second * pairs;
        const index_t angle = quotient(rest, outer) * batch_stride + token * pairs + pair;
        const value_t other = GET(X, x, second ? id - gap : id + gap);
        value = value * GET(X, cosines, angle) + (second ? other : -other) * GET(X, sines, angle);
    }
    PUT(X, dst, id, value);
}
