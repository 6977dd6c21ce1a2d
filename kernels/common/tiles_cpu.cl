// The kernel of tiles.cl for CPUs. A work-group is one work-item, which makes a TILE_M x TILE_N tile with no
// local memory and no barrier. For each step of TILE_K it packs b into panels two vectors wide and a into
// blocks of 12 rows, both as float, so that the inner loop reads consecutive memory from the cache:
//
//     strip [STRIP][TILE_K]  x  panel [TILE_K][WIDTH]  ->  sums that fill three quarters of the vector registers
//
//   TILE_M         a multiple of 12
//   TILE_N         a multiple of WIDTH
//   TILE_K         a multiple of 8, up to 256
//   LONG_VECTORS   defined for 32 registers of 16 floats, as in AVX-512; otherwise there are 16 of 8

#ifdef LONG_VECTORS
#define STRIP 12
#define WIDTH 32
#define VECTOR_LANES 16
// LLVM cuts such vectors in two unless a call passes one.
#define ADD_PRODUCT(sum, factor, terms) fma((float16)(factor), terms, sum)
#else
#define STRIP 6
#define WIDTH 16
#define VECTOR_LANES 8
#define ADD_PRODUCT(sum, factor, terms) ((sum) + (factor) * (terms))
#endif
#define VECTOR PASTE(float, VECTOR_LANES)
#if EXACT_SUMS
// One step's sum is below 2^24, so floats make it exactly. Only then is it added to the ints.
#define CAST(name, v) PASTE(name, VECTOR_LANES)(v)
#define START_STEP(sum) 0.0f
#define END_STEP(sum, step) sum = CAST(as_float, CAST(as_uint, sum) + CAST(as_uint, CAST(convert_int, step)))
#else
#define START_STEP(sum) sum
#define END_STEP(sum, step) sum = step
#endif
#define BLOCK 12
#define PANELS (TILE_N / WIDTH)
// Only then is it worth a longer build to unroll the packing.
#define IS_LARGE (TILE_M > 256)

#define EACH_K(along_k) for (uint k = 0; k < k_count; k += (along_k) ? 4 : 1)
#define EACH_LINE(count, along_k) for (uint line = 0; line < (count); line += (along_k) ? 1 : 4)
#define IN_PANEL(k, line) ((float *)panel[(line) / WIDTH][k] + (line) % WIDTH)
#if A_ALONG_K
#define IN_BLOCK(k, line) block[line][k]
#else
#define IN_BLOCK(k, line) block[k][line]
#endif

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    const index_t tiles_m = (M + TILE_M - 1) / TILE_M, tiles_n = (N + TILE_N - 1) / TILE_N;
    const index_t group = get_group_id(0), batch = group / tiles_n / tiles_m / PARTS;
    const index_t part = group / tiles_n / tiles_m % PARTS, end_k = min(K, (part + 1) * SHARE);
    const index_t m0 = group / tiles_n % tiles_m * TILE_M, n0 = group % tiles_n * TILE_N;
    const uint rows = min(M - m0, (index_t)TILE_M), strips = (rows + STRIP - 1) / STRIP;
    const uint columns = min(N - n0, (index_t)TILE_N), panels = (columns + WIDTH - 1) / WIDTH;
    OPEN

    // The spare vectors keep rows, and panels, out of each other's sets in the cache.
    VECTOR sums[TILE_M][2 * PANELS + 2], panel[PANELS][TILE_K + 1][2];
    float block[A_ALONG_K ? BLOCK : TILE_K][A_ALONG_K ? TILE_K : BLOCK];
    for (uint row = 0; row < strips * STRIP; row++)
        for (uint v = 0; v < 2 * panels; v++)
            sums[row][v] = 0.0f;

    for (index_t k0 = part * SHARE; k0 < end_k; k0 += TILE_K) {
        const uint k_count = min((ulong)(K - k0), (ulong)TILE_K);
#if B_ALONG_K || B_BY_LINES
        EACH_LINE(WIDTH * panels, B_ALONG_K) EACH_K(B_ALONG_K)
#else
        // Eight rows are read side by side, so that their misses in the cache overlap.
        for (uint top = 0; top < k_count; top += 8)
            for (uint p = 0; p < panels; p++)
                for (uint k = top; k < top + 8; k++)
#if IS_LARGE
#pragma unroll
#endif
                    for (uint line = WIDTH * p; line < WIDTH * p + WIDTH; line += 4)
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
            if (s % (BLOCK / STRIP) == 0)
#if IS_LARGE
                EACH_K(A_ALONG_K) _Pragma("unroll") EACH_LINE(BLOCK, A_ALONG_K)
#else
                EACH_LINE(BLOCK, A_ALONG_K) EACH_K(A_ALONG_K)
#endif
                    vstore4(FETCH_A(m0 + s * STRIP + line, k0 + k, true), 0, &IN_BLOCK(k, line));
            for (uint p = 0; p < min(panels, (uint)PANELS); p++) {
                VECTOR left[STRIP], right[STRIP];
                EACH(r, STRIP)
                {
                    left[r] = START_STEP(sums[s * STRIP + r][2 * p]);
                    right[r] = START_STEP(sums[s * STRIP + r][2 * p + 1]);
                }
                for (uint k = 0; k < k_count; k++) {
                    const VECTOR low = panel[p][k][0], high = panel[p][k][1];
                    EACH(r, STRIP)
                    {
                        const float factor = IN_BLOCK(k, s % (BLOCK / STRIP) * STRIP + r);
                        left[r] = ADD_PRODUCT(left[r], factor, low);
                        right[r] = ADD_PRODUCT(right[r], factor, high);
                    }
                }
                EACH(r, STRIP)
                {
                    END_STEP(sums[s * STRIP + r][2 * p], left[r]);
                    END_STEP(sums[s * STRIP + r][2 * p + 1], right[r]);
                }
            }
        }
    }

    for (uint row = 0; row < rows; row++)
        for (uint column = 0; column < columns; column += 4) {
            const float4 four = ((float4 *)sums[row])[column / 4];
            FINISH(four, m0 + (index_t)row, n0 + (index_t)column, part * PITCH);
        }
}
