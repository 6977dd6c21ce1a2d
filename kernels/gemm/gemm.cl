// dst[batch, m, n] = epilogue(sum over k of a[batch, m, k] * b[batch, k, n]), as a tiled product.
// Rows 0 and 1 of `batches` say which matrices of a and b go with each of dst.
//
//   A_T, B_T               how a and b are stored
//   A_ALONG_K, B_ALONG_K   k is the operand's last axis
//   WHOLE_A, WHOLE_B       that axis is a multiple of 4 long, and takes aligned vector loads
//
// For tensor cores, both are stored as chunks of 16 bytes, and their last axes are padded to that with zeros.
#include "common/epilogue.cl"
#include "gemm/fetch.cl"

#ifdef WARP_M
#define CHUNKS(extent) (((extent) + PER_CHUNK - 1) >> CHUNK_SHIFT)
#define MATRIX(along_k, X) ((along_k) ? (X) * CHUNKS(K) : K * CHUNKS(X))
#define CHUNK(along_k, x, k, X) \
    ((along_k) ? (x) * CHUNKS(K) + ((k) >> CHUNK_SHIFT) : (k) * CHUNKS(X) + ((x) >> CHUNK_SHIFT))
#define COPY_A(to, m, k, wanted) STREAM_COPY(to, a + CHUNK(A_ALONG_K, m, k, M), wanted)
#define COPY_B(to, n, k, wanted) STREAM_COPY(to, b + CHUNK(B_ALONG_K, n, k, N), wanted)
#else
#define MATRIX(along_k, X) ((X) * K)
DEFINE_FETCH(fetch_a, A_T, A_ALONG_K, WHOLE_A)
DEFINE_FETCH(fetch_b, B_T, B_ALONG_K, WHOLE_B)
#define FETCH_A(m, k, ragged) fetch_a(a, m, k, M, K, ragged)
#define FETCH_B(n, k, ragged) fetch_b(b, n, k, N, K, ragged)
#endif

#define KERNEL gemm
#define PARAMETERS                                                                    \
    const global A_T *restrict a, const global B_T *restrict b,                       \
        const global index_t *restrict batches, EPILOGUE_PARAMETERS
#define OPEN                                             \
    a += spot(batches, 0, batch) * MATRIX(A_ALONG_K, M); \
    b += spot(batches, 1, batch) * MATRIX(B_ALONG_K, N);
#define B_BY_LINES 0
#define FINISH(r, m, n, offset) finish(r, (offset) + (batch * M + (m)) * N + (n), n, N - (n), EPILOGUE_ARGUMENTS)
#include "common/tiles.cl"
