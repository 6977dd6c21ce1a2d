// GEMM for CPUs. A work-group is one work-item, which makes a TILE_M x TILE_N tile of dst with no local
// memory and no barrier. For each step of TILE_K it packs b into panels 16 columns wide and a into
// strips of 6 rows, both as float, so that the inner loop reads consecutive memory from the cache:
//
//     strip [6][TILE_K]  x  panel [TILE_K][16]  ->  6 x 16 sums, which fill 12 vector registers
//
//   TILE_M   a multiple of 6
//   TILE_N   a multiple of 16
//   TILE_K   a multiple of 8
#include "gemm/common.cl"

#define STRIP 6
#define PANELS (TILE_N / 16)

// Eight values of a matrix, `stride` apart, with zeros from `count` on.
INLINE float8 fetch8(const global T *restrict p, index_t first, index_t stride, index_t count)
{
    if (stride == 1 && count >= 8)
        return LOAD8(T, p, first);
    float lanes[8];
    for (int lane = 0; lane < 8; lane++)
        lanes[lane] = lane < count ? LOAD(T, p, first + lane * stride) : 0.0f;
    return vload8(0, lanes);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void gemm(GEMM_PARAMETERS)
{
    const index_t tiles_m = (M + TILE_M - 1) / TILE_M, tiles_n = (N + TILE_N - 1) / TILE_N;
    const index_t group = get_group_id(0);
    const index_t m0 = group / tiles_n % tiles_m * TILE_M, n0 = group % tiles_n * TILE_N;
    const Origins at = locate(layout, group / tiles_n / tiles_m, M, N);
    const index_t a_m = TRANSPOSE_A ? 1 : K, a_k = TRANSPOSE_A ? M : 1;
    const index_t b_k = TRANSPOSE_B ? 1 : N, b_n = TRANSPOSE_B ? K : 1;
    const uint rows = min(M - m0, (index_t)TILE_M), strips = (rows + STRIP - 1) / STRIP;
    const uint columns = min(N - n0, (index_t)TILE_N), panels = (columns + 15) / 16;

    float8 sums[TILE_M][2 * PANELS], panel[PANELS][TILE_K][2];
    float strip[STRIP][TILE_K];
    for (uint row = 0; row < strips * STRIP; row++)
        for (uint v = 0; v < 2 * panels; v++)
            sums[row][v] = 0.0f;

    for (index_t k0 = 0; k0 < K; k0 += TILE_K) {
        const uint depth = min((ulong)(K - k0), (ulong)TILE_K);
        for (uint k = 0; k < depth; k++)
            for (uint v = 0; v < 2 * panels; v++) {
                const index_t n = n0 + 8 * v;
                panel[v / 2][k][v % 2] = fetch8(b, at.start[1] + (k0 + k) * b_k + min(n, N) * b_n, b_n, N - n);
            }

        for (uint s = 0; s < strips; s++) {
            for (uint r = 0; r < STRIP; r++) {
                // Rows past M repeat the last one; their sums are never stored.
                const index_t row_start = at.start[0] + min(m0 + (index_t)(s * STRIP + r), M - 1) * a_m;
                for (uint k = 0; k < depth; k += 8)
                    vstore8(fetch8(a, row_start + (k0 + k) * a_k, a_k, depth - k), 0, &strip[r][k]);
            }
            for (uint p = 0; p < min(panels, (uint)PANELS); p++) {
                float8 left[STRIP], right[STRIP];
#pragma unroll
                for (uint r = 0; r < STRIP; r++) {
                    left[r] = sums[s * STRIP + r][2 * p];
                    right[r] = sums[s * STRIP + r][2 * p + 1];
                }
                for (uint k = 0; k < depth; k++) {
                    // The remainder changes nothing, but lets the compiler drop this loop's checks.
                    const uint row = k % TILE_K;
#pragma unroll
                    for (uint r = 0; r < STRIP; r++) {
                        left[r] += strip[r][row] * panel[p][row][0];
                        right[r] += strip[r][row] * panel[p][row][1];
                    }
                }
#pragma unroll
                for (uint r = 0; r < STRIP; r++) {
                    sums[s * STRIP + r][2 * p] = left[r];
                    sums[s * STRIP + r][2 * p + 1] = right[r];
                }
            }
        }
    }

    for (uint row = 0; row < rows; row++)
        for (uint column = 0; column < columns; column += 4) {
            const float8 eight = sums[row][column / 8];
            finish(column % 8 ? eight.hi : eight.lo, m0 + row, n0 + column, M, N, at, EPILOGUE_ARGUMENTS);
        }
}
