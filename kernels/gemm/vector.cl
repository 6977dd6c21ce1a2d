// dst[m, n] = epilogue(sum over k of a[m, k] * b[k, n]) in float16, where a has so few rows that the time is that of
// reading b. Each chunk of 8 halves of b is read once, straight into registers. A work-group makes a few columns: its
// work-items take turns along k, and then add up their sums. vector.py makes the arguments.
//
//   ROWS        of a, 1 to 4
//   B_ALONG_K   b is [n, k], and a group has 4 columns. Otherwise b is [k, n], and a group has ACROSS chunks of them
//   ITEMS       the size of a group, a power of two
#include "common/epilogue.cl"

// A work-item's columns, in fours.
#define FOURS (B_ALONG_K ? 1 : 2)
#define AHEAD 8
#define STEP (ITEMS / ACROSS)
#define FETCH_ROW(k) ((k) < K ? b[(k) * chunks + chunk] : (uint4)(0))

INLINE float8 from_chunk(uint4 chunk)
{
    return (float8)(from_halves(as_ushort4(chunk.lo)), from_halves(as_ushort4(chunk.hi)));
}

INLINE float added(float sum, float8 x, float8 y)
{
    return sum + x.s0 * y.s0 + x.s1 * y.s1 + x.s2 * y.s2 + x.s3 * y.s3 + x.s4 * y.s4 + x.s5 * y.s5 + x.s6 * y.s6 +
           x.s7 * y.s7;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void
gemv(const index_t N, const index_t K, const global A_T *restrict a, const global uint4 *restrict b, EPILOGUE_PARAMETERS)
{
    local float4 partial[ROWS * FOURS * ITEMS];
    const uint item = (uint)get_local_id(0) % ITEMS;
    const index_t n = ((index_t)get_group_id(0) * ACROSS + (index_t)(item % ACROSS)) * 4 * FOURS;
    float4 sums[ROWS * FOURS];
    EACH(i, ROWS * FOURS) sums[i] = 0.0f;

#if B_ALONG_K
    const index_t chunks = K >> 3;
#pragma unroll 2
    for (index_t k = item; k < chunks; k += ITEMS) {
        float8 columns[4];
        EACH(j, 4) columns[j] = from_chunk(b[min(n + (index_t)j, N - 1) * chunks + k]);
        EACH(m, ROWS)
        {
            const float8 x = from_chunk(a[(index_t)m * chunks + k]);
            sums[m] = (float4)(added(sums[m].x, x, columns[0]), added(sums[m].y, x, columns[1]),
                               added(sums[m].z, x, columns[2]), added(sums[m].w, x, columns[3]));
        }
    }
#else
    const index_t chunks = N >> 3, chunk = min(n >> 3, chunks - 1);
    // A turn's chunks are asked for one turn ahead, so that enough loads are under way to keep the memory busy.
    uint4 next[AHEAD], rows[AHEAD];
    EACH(i, AHEAD) next[i] = FETCH_ROW((index_t)(item / ACROSS + i * STEP));
#pragma unroll 1
    for (index_t first = item / ACROSS; first < K; first += AHEAD * STEP) {
        EACH(i, AHEAD)
        {
            rows[i] = next[i];
            next[i] = FETCH_ROW(first + (index_t)((AHEAD + i) * STEP));
        }
        EACH(i, AHEAD) EACH(m, ROWS)
        {
            const index_t k = first + (index_t)(i * STEP);
            const float8 row = from_chunk(rows[i]);
            const float x = k < K ? LOAD(half, a, (index_t)m * K + k) : 0.0f;
            sums[2 * m] += x * row.lo;
            sums[2 * m + 1] += x * row.hi;
        }
    }
#endif

    for (uint reach = ITEMS / 2; reach >= ACROSS; reach /= 2) {
        if (item >= reach && item < 2 * reach)
            EACH(i, ROWS * FOURS) partial[i * ITEMS + item] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < reach)
            EACH(i, ROWS * FOURS) sums[i] += partial[i * ITEMS + (item + reach) % ITEMS];
    }
    if (item < ACROSS && n < N)
        EACH(i, ROWS * FOURS)
        {
            const index_t column = n + (index_t)(i % FOURS * 4);
            finish(sums[i], (index_t)(i / FOURS) * N + column, column, N - column, EPILOGUE_ARGUMENTS);
        }
}
