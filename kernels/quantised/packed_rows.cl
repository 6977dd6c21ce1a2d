// The product of packed.cl for a few rows of a, where the time goes into reading the weights.
//
// A work-group makes ROWS rows of one panel. A work-item takes four columns, and every SLICES-th run of k. So each
// load is 16 bytes, 8 neighbours read 128 in a row, and a run's loads are all under way before the first is needed.
//
//   A_T, WHOLE_A    as in gemm.cl
//   ROWS            1 or 4
//   SLICES          at least ROWS, or 1, which takes no local memory
//   RUN             16 or 32, which divides a block
//   RAGGED          RUN does not divide K
//   WHOLE_ZEROS     the zero points are whole numbers
#include "common/epilogue.cl"
#include "gemm/fetch.cl"
#include "quantised/panels.cl"

#define ITEMS (QUADS * SLICES)
#define RUN_WORDS (RUN / PER_WORD)

DEFINE_FETCH(fetch_a, A_T, 1, WHOLE_A)

// The codes at a constant place of four words, less their zero points. A GPU converts an int to a float at an eighth
// of its speed, so each code stays where it is in its half of the word, under an exponent that makes its last bit 1.
INLINE float4 centred(uint4 word, uint place, float4 zero)
{
    const uint shift = place * BITS % 16, exponent = (127 + 23 - shift) << 23;
    const float4 raised = as_float4((word >> place * BITS / 16 * 16 & CODE_MASK << shift) | exponent);
    return WHOLE_ZEROS ? raised - (as_float(exponent) + zero) : raised - as_float(exponent) - zero;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void packed_rows(
    const index_t M, const index_t N, const index_t K, const global A_T *restrict a, PACKED_PARAMETERS,
    EPILOGUE_PARAMETERS)
{
    const index_t item = (uint)get_local_id(0) % ITEMS, quad = item % QUADS, slice = item / QUADS;
    const index_t bands = (M + ROWS - 1) / ROWS, group = get_group_id(0);
    const index_t panel = group / bands, m0 = group % bands * ROWS, n = panel * PANEL + 4 * quad;

    float4 total[ROWS];
    EACH(row, ROWS) total[row] = 0.0f;
#pragma unroll 1
    for (index_t run = slice; run < (K + RUN - 1) / RUN; run += SLICES) {
        uint4 held[RUN_WORDS];
        EACH(w, RUN_WORDS) held[w] = words[(panel * depth + run * RUN_WORDS + (index_t)w) * QUADS + quad];
        const index_t at = BLOCK_AT(panel, quad, run * RUN);
        const float4 scale = LOAD4(SCALE_T, scales, at), zero = ZEROS_AT(at);

        float4 sum[ROWS], four[ROWS];
        EACH(row, ROWS) sum[row] = 0.0f;
        EACH(step, RUN / 4)
        {
            EACH(row, ROWS) four[row] = fetch_a(a, m0 + (index_t)row, run * RUN + 4 * (index_t)step, M, K, RAGGED);
            EACH(lane, 4)
            {
                const uint k = 4 * step + lane;
                const float4 weights = centred(held[k / PER_WORD], k % PER_WORD, zero);
                EACH(row, ROWS)
                {
                    sum[row] += four[row].x * weights;
                    four[row] = four[row].yzwx;
                }
            }
        }
        EACH(row, ROWS) total[row] += sum[row] * scale;
    }

#if SLICES > 1
    local float4 shares[ROWS * ITEMS];
    EACH(row, ROWS) shares[row * ITEMS + item] = total[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    // The first few slices each add up, and finish, one row.
    if (slice < ROWS && m0 + slice < M && n < N) {
        float4 sum = 0.0f;
        EACH(other, SLICES) sum += shares[slice * ITEMS + (index_t)other * QUADS + quad];
        finish(sum, (m0 + slice) * N + n, n, N - n, EPILOGUE_ARGUMENTS);
    }
#else
    for (index_t row = 0; row < ROWS; row++)
        if (m0 + row < M && n < N)
            finish(total[row], (m0 + row) * N + n, n, N - n, EPILOGUE_ARGUMENTS);
#endif
}
