// dst[m, n] = epilogue(sum over k of a[m, k] * weights[k, n]), as a tiled product that unpacks the weights of
// panels.cl as it fetches them. A_T, A_ALONG_K and WHOLE_A are as in gemm.cl.
#include "common/epilogue.cl"
#include "gemm/fetch.cl"
#include "quantised/panels.cl"

DEFINE_FETCH(fetch_a, A_T, A_ALONG_K, WHOLE_A)

INLINE float4 fetch_weights(index_t n, index_t k, index_t N, PACKED_PARAMETERS)
{
    const index_t column = min(n, N - 1), panel = column / PANEL, quad = column % PANEL / 4;
    const uint4 word = words[(panel * depth + k / PER_WORD) * QUADS + quad];
    const float4 codes = convert_float4(as_int4(word >> (uint)(k % PER_WORD * BITS) & CODE_MASK));
    const index_t at = BLOCK_AT(panel, quad, k);
    return (codes - ZEROS_AT(at)) * LOAD4(SCALE_T, scales, at);
}

#define FETCH_A(m, k, ragged) fetch_a(a, m, k, M, K, ragged)
#define FETCH_B(n, k, ragged) ((ragged) && (k) >= K ? 0.0f : fetch_weights(n, k, N, PACKED_ARGUMENTS))
#define KERNEL packed_gemm
#define PARAMETERS const global A_T *restrict a, PACKED_PARAMETERS, EPILOGUE_PARAMETERS
#define OPEN
#define B_ALONG_K 0
#define B_BY_LINES 0
#define FINISH(r, m, n, offset) finish(r, (offset) + (m) * N + (n), n, N - (n), EPILOGUE_ARGUMENTS)
#include "common/tiles.cl"
