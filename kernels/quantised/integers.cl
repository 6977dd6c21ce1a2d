// The exact sums over k of (a[batch, m, k] - a_zero) * (b[batch, k, n] - b_zero), as a tiled product of 8-bit codes.
// `batches` and the macros of gemm.cl mean the same here.
//
//   A_BY_LINE, B_BY_LINE   each line of each matrix has a zero point of its own, and not all the same one
#include "common/epilogue.cl"
#include "gemm/fetch.cl"

#define DEFINE_CENTRED(name, T, along_k, whole, by_line)                                                       \
    DEFINE_FETCH(name##_codes, T, along_k, whole)                                                              \
    INLINE float4 name(const global T *restrict p, const global T *restrict zeros, index_t x, index_t k,       \
                       index_t X, index_t K, bool ragged)                                                      \
    {                                                                                                          \
        const float4 zero = by_line && !along_k ? PASTE(FOUR_, whole)(T, zeros, whole ? min(x, X - 4) : x, X - x) \
                                                : (float4)(LOAD(T, zeros, by_line ? min(x, X - 1) : 0));       \
        const float4 centred = name##_codes(p, x, k, X, K, ragged) - zero;                                     \
        return ragged ? select((float4)(0.0f), centred, convert_int4(k + LANES * along_k < K)) : centred;      \
    }
DEFINE_CENTRED(fetch_a, A_T, A_ALONG_K, WHOLE_A, A_BY_LINE)
DEFINE_CENTRED(fetch_b, B_T, B_ALONG_K, WHOLE_B, B_BY_LINE)
#define FETCH_A(m, k, ragged) fetch_a(a, a_zeros, m, k, M, K, ragged)
#define FETCH_B(n, k, ragged) fetch_b(b, b_zeros, n, k, N, K, ragged)

#define KERNEL integer_gemm
#define PARAMETERS                                                                                     \
    const global A_T *restrict a, const global A_T *restrict a_zeros, const global B_T *restrict b,    \
        const global B_T *restrict b_zeros, const global index_t *restrict batches, EPILOGUE_PARAMETERS
#define OPEN                                                                                           \
    const index_t first_row = spot(batches, 0, batch) * M, first_column = spot(batches, 1, batch) * N; \
    a += first_row * K;                                                                                \
    b += first_column * K;                                                                             \
    a_zeros += first_row * A_BY_LINE;                                                                  \
    b_zeros += first_column * B_BY_LINE;
#define B_BY_LINES 0
#define FINISH(r, m, n, offset) finish(r, (offset) + (batch * M + (m)) * N + (n), n, N - (n), EPILOGUE_ARGUMENTS)
#include "common/tiles.cl"
