// The kernel of tiles.cl for CPUs. A work-group is one work-item, which makes a TILE_M x TILE_N tile with no
// local memory and no barrier. For each step of TILE_K it packs b into panels 16 columns wide and a into
// pairs of strips of 6 rows, both as float, so that the inner loop reads consecutive memory from the cache:
//
//     strip [6][TILE_K]  x  panel [TILE_K][16]  ->  6 x 16 sums, which fill 12 vector registers
//
//   TILE_M   a multiple of 12
//   TILE_N   a multiple of 16
//   TILE_K   a multiple of 8

#define STRIP 6
#define PAIR (2 * STRIP)
#define PANELS (TILE_N / 16)
// Only then is it worth a longer build to unroll the packing.
#define IS_LARGE (TILE_M > 256)

#define EACH_K(along_k) for (uint k = 0; k < k_count; k += (along_k) ? 4 : 1)
#define EACH_LINE(count, along_k) for (uint line = 0; line < (count); line += (along_k) ? 1 : 4)
#define IN_PANEL(k, line) ((float *)panel[(line) / 16][k] + (line) % 16)
#if A_ALONG_K
#define IN_PAIR(k, line) pair[line][k]
#else
#define IN_PAIR(k, line) pair[k][line]
#endif

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    const index_t tiles_m = (M + TILE_M - 1) / TILE_M, tiles_n = (N + TILE_N - 1) / TILE_N;
    const index_t group = get_group_id(0), batch = group / tiles_n / tiles_m / PARTS;
    const index_t part = group / tiles_n / tiles_m % PARTS, end_k = min(K, (part + 1) * SHARE);
    const index_t m0 = group / tiles_n % tiles_m * TILE_M, n0 = group % tiles_n * TILE_N;
    const uint rows = min(M - m0, (index_t)TILE_M), strips = (rows + STRIP - 1) / STRIP;
    const uint columns = min(N - n0, (index_t)TILE_N), panels = (columns + 15) / 16;
    OPEN

    // The spare vectors keep rows, and panels, out of each other's sets in the cache.
    float8 sums[TILE_M][2 * PANELS + 2], panel[PANELS][TILE_K + 1][2];
    float pair[A_ALONG_K ? PAIR : TILE_K][A_ALONG_K ? TILE_K : PAIR];
    for (uint row = 0; row < strips * STRIP; row++)
        for (uint v = 0; v < 2 * panels; v++)
            sums[row][v] = 0.0f;

    for (index_t k0 = part * SHARE; k0 < end_k; k0 += TILE_K) {
        const uint k_count = min((ulong)(K - k0), (ulong)TILE_K);
#if B_ALONG_K || B_BY_LINES
        EACH_LINE(16 * panels, B_ALONG_K) EACH_K(B_ALONG_K)
#else
        // Eight rows are read side by side, so that their misses in the cache overlap.
        for (uint top = 0; top < k_count; top += 8)
            for (uint p = 0; p < panels; p++)
                for (uint k = top; k < top + 8; k++)
#if IS_LARGE
#pragma unroll 4
#endif
                    for (uint line = 16 * p; line < 16 * p + 16; line += 4)
#endif
        {
            float4 four = FETCH_B(n0 + line, k0 + k, true);
#if B_ALONG_K
            for (uint lane = 0; lane < 4; lane++, four = four.yzwx)
                *IN_PANEL(k + lane, line) = four.x;
#else
            *(float4 *)IN_PANEL(k, line) = four;
#endif
        }

        for (uint s = 0; s < strips; s++) {
            if (s % 2 == 0)
#if IS_LARGE
                EACH_K(A_ALONG_K) _Pragma("unroll") EACH_LINE(PAIR, A_ALONG_K)
#else
                EACH_LINE(PAIR, A_ALONG_K) EACH_K(A_ALONG_K)
#endif
                    vstore4(FETCH_A(m0 + s * STRIP + line, k0 + k, true), 0, &IN_PAIR(k, line));
            for (uint p = 0; p < min(panels, (uint)PANELS); p++) {
                float8 left[STRIP], right[STRIP];
                EACH(r, STRIP)
                {
                    left[r] = sums[s * STRIP + r][2 * p];
                    right[r] = sums[s * STRIP + r][2 * p + 1];
                }
                for (uint k = 0; k < k_count; k++) {
                    const float8 low = panel[p][k][0], high = panel[p][k][1];
                    EACH(r, STRIP)
                    {
                        const float factor = IN_PAIR(k, s % 2 * STRIP + r);
                        left[r] += factor * low;
                        right[r] += factor * high;
                    }
                }
                EACH(r, STRIP)
                {
                    sums[s * STRIP + r][2 * p] = left[r];
                    sums[s * STRIP + r][2 * p + 1] = right[r];
                }
            }
        }
    }

    for (uint row = 0; row < rows; row++)
        for (uint column = 0; column < columns; column += 4) {
            const float8 eight = sums[row][column / 8];
            FINISH(column % 8 ? eight.hi : eight.lo, m0 + (index_t)row, n0 + (index_t)column, part * PITCH);
        }
}
