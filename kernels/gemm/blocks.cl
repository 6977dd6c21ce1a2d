// The reshaped GEMM. A work-item makes an M0 x N0 block of dst, from one block of each packed operand for each
// step of K0. The blocks are padded with zeros, so no load needs a guard. `batches` is as in gemm.cl.
//
//   T            how the operands are stored
//   M0, N0, K0   the extents of the blocks
//   ALONG_K      a row of either side's block runs along k; otherwise it runs along m or n
#include "common/epilogue.cl"

#if ALONG_K
#define BLOCK(lines) [lines][K0]
#define AT(block, line, k) block[line][k]
#define READ_BLOCK(block, lines, p, row_stride) READ_ROWS(block, lines, K0, p, row_stride)
#else
#define BLOCK(lines) [K0][lines]
#define AT(block, line, k) block[k][line]
#define READ_BLOCK(block, lines, p, row_stride) READ_ROWS(block, K0, lines, p, row_stride)
#endif
#define READ_ROWS(block, height, width, p, row_stride) \
    for (int row = 0; row < height; row++)             \
        PASTE(vstore, width)(LOAD_RUN(T, width, p, row * (row_stride)), 0, block[row])

// A packing has: how many blocks share a packed row, the stride between two of them, the stride between a block's
// rows, and the number of packed rows.
INLINE index_t first_block(index_t matrix, index_t block, index4 packing, index_t stacks, int elements)
{
    const index_t row = matrix * packing.w + block / packing.x;
    return row * stacks * packing.x * elements + block % packing.x * packing.y;
}

kernel void gemm_reshaped(const index_t size, const index_t M, const index_t N, const index_t steps,
                          const index4 lhs_packing, const index4 rhs_packing, const global T *restrict lhs,
                          const global T *restrict rhs, const global index_t *restrict batches, EPILOGUE_PARAMETERS)
{
    const index_t id = get_global_id(0), blocks_m = (M + M0 - 1) / M0, blocks_n = (N + N0 - 1) / N0;
    if (id >= size)
        return;
    const index_t batch = id / blocks_n / blocks_m, y = id / blocks_n % blocks_m, x = id % blocks_n;
    lhs += first_block(spot(batches, 0, batch), y, lhs_packing, steps, M0 * K0);
    rhs += first_block(spot(batches, 1, batch), x, rhs_packing, steps, N0 * K0);

    float sums[M0][(N0 + 3) / 4 * 4] = {{0.0f}}, left BLOCK(M0), right BLOCK(N0);
    for (index_t step = 0; step < steps; step++) {
        READ_BLOCK(left, M0, lhs + step * lhs_packing.x * (M0 * K0), lhs_packing.z);
        READ_BLOCK(right, N0, rhs + step * rhs_packing.x * (N0 * K0), rhs_packing.z);
        for (int k = 0; k < K0; k++)
            for (int i = 0; i < M0; i++)
                for (int j = 0; j < N0; j++)
                    sums[i][j] += AT(left, i, k) * AT(right, j, k);
    }

    for (int i = 0; i < M0; i++)
        for (int j = 0; j < N0; j += 4) {
            const index_t m = y * M0 + i, n = x * N0 + j;
            if (m < M && n < N)
                finish(vload4(0, &sums[i][j]), (batch * M + m) * N + n, n, min(N - n, (index_t)(N0 - j)),
                       EPILOGUE_ARGUMENTS);
        }
}
