// What the GEMM kernels share: their parameters, the batch layout and the epilogue.
//
//   dst[batch, m, n] = post_ops(alpha * sum over k of a[batch, m, k] * b[batch, k, n] + beta * c)
//
// Every operand has a slot: 0 is a, 1 is b, 2 is c, and the post-ops' arguments follow. `layout` holds
// the extents of the batch axes and then, for each slot, its stride along each batch axis and along m.
// A stride of 0 repeats the operand, which is all that broadcasting takes.
//
//   T             float or half: how a, b and dst are stored
//   index_t       int, or long where a tensor has 2^31 elements or nearly so
//   TRANSPOSE_A   a is [K, M]
//   TRANSPOSE_B   b is [N, K]
//   BATCH_RANK    the number of batch axes in `layout`
//   SLOTS         the number of slots
//   C_T, C_FORM   c's storage and its form, ALONG_ROW or SAME_IN_ROW; undefined where there is no c
//   WHOLE_DST     N is a multiple of 4, so that rows of dst and of the operands take aligned vectors
#pragma once
#include "common/activations.cl"
#include "post_ops.h"

#ifdef C_T
#define C_PARAMETERS , const global C_T *restrict c, const float beta
#define C_ARGUMENTS , c, beta
#else
#define C_PARAMETERS
#define C_ARGUMENTS
#endif

#define EPILOGUE_PARAMETERS global T *restrict dst, const float alpha C_PARAMETERS POST_OP_PARAMETERS
#define EPILOGUE_ARGUMENTS dst, alpha C_ARGUMENTS POST_OP_ARGUMENTS
#define GEMM_PARAMETERS                                                                              \
    const index_t M, const index_t N, const index_t K, const global T *restrict a,                   \
        const global T *restrict b, const global index_t *restrict layout, EPILOGUE_PARAMETERS

// Where one matrix of the batch starts in each operand, and how far apart its rows are.
typedef struct {
    index_t start[SLOTS], row_stride[SLOTS], dst;
} Origins;

INLINE Origins locate(const global index_t *restrict layout, index_t batch, index_t M, index_t N)
{
    Origins at;
    at.dst = batch * M * N;
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
        const global index_t *strides = layout + BATCH_RANK + slot * (BATCH_RANK + 1);
        index_t rest = batch, start = 0;
#pragma unroll
        for (int axis = BATCH_RANK - 1; axis >= 0; axis--) {
            start += rest % layout[axis] * strides[axis];
            rest /= layout[axis];
        }
        at.start[slot] = start;
        at.row_stride[slot] = strides[BATCH_RANK];
    }
    return at;
}

#define OPERAND(S, p, slot, form) PASTE(FETCH_, form)(S, p, at.start[slot] + m * at.row_stride[slot])
#define FETCH_SAME_IN_ROW(S, p, row) (float4)(LOAD(S, p, row))
#if WHOLE_DST
#define FETCH_ALONG_ROW(S, p, row) LOAD4(S, p, row + n)
#else
#define FETCH_ALONG_ROW(S, p, row) LOAD_LANES(S, p, row + n, N - n)
#endif

// Takes the sums for dst[m, n..n+3] through alpha, c and the post-ops, and stores those inside dst.
INLINE void finish(float4 r, index_t m, index_t n, index_t M, index_t N, const Origins at, EPILOGUE_PARAMETERS)
{
    if (m >= M || n >= N)
        return;
    r *= alpha;
#ifdef C_T
    r += beta * OPERAND(C_T, c, 2, C_FORM);
#endif
    APPLY_POST_OPS(r)
    const index_t first = at.dst + m * N + n;
#if WHOLE_DST
    STORE4(T, dst, first, r);
#else
    STORE(T, dst, first, r.x);
    if (n + 1 < N)
        STORE(T, dst, first + 1, r.y);
    if (n + 2 < N)
        STORE(T, dst, first + 2, r.z);
    if (n + 3 < N)
        STORE(T, dst, first + 3, r.w);
#endif
}
