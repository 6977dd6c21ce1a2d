// The kernel of tiles.cl for GPUs. A work-group makes one TILE_M x TILE_N tile, walking K in steps of
// TILE_K through two pairs of local tiles: while it multiplies one pair, the next is on its way from
// global memory. Both local tiles have k as their row, whatever the operands' own layout.
//
// A work-item holds ITEM_M x ITEM_N sums, as blocks of 4 x 4. The 32 work-items of a warp stand in a
// LANES_M x LANES_N grid, and a work-item's blocks are a whole grid apart, so that neighbours read
// neighbouring vectors of local memory:
//
//              n ->    lane 0   lane 1  ...  lane 7 | lane 0   lane 1  ...
//        m     lane 0  [4 x 4]  [4 x 4]      [4 x 4]| [4 x 4]  [4 x 4]
//        |     lane 8  [4 x 4]  [4 x 4]      [4 x 4]| ...
//
// Nothing depends on the device's real warp size but speed.
//
//   TILE_M, TILE_N, TILE_K, ITEM_M, ITEM_N, LANES_M   as above; all but LANES_M are multiples of 4
//   BAND               tiles are dealt out in bands of this many rows, which share operands in the cache
//   UNROLL_EPILOGUE    faster, but the code of the post-ops is repeated for each block

#define ITEMS ((TILE_M / ITEM_M) * (TILE_N / ITEM_N))
#define LANES_N (32 / LANES_M)
#define WARPS_N (TILE_N / (ITEM_N * LANES_N))
#define VECTORS_A (TILE_M * TILE_K / 4 / ITEMS)
#define VECTORS_B (TILE_N * TILE_K / 4 / ITEMS)
// An operand that is contiguous along k is stored a column at a time; one spare vector in each row
// spreads those stores over the banks.
#define PITCH_A (TILE_M / 4 + A_ALONG_K)
#define PITCH_B (TILE_N / 4 + B_ALONG_K)

// The line and the k of a vector of a tile. `along_k` and `tile_x` are constants, which the compiler folds.
INLINE uint2 place(uint vector, bool along_k, uint tile_x)
{
    return along_k ? (uint2)(vector / (TILE_K / 4), vector % (TILE_K / 4) * 4)
                   : (uint2)(vector % (tile_x / 4) * 4, vector / (tile_x / 4));
}

INLINE void stage(local float4 *tile, uint pitch, uint2 at, bool along_k, float4 v)
{
    if (along_k) {
        local float *column = (local float *)tile + at.y * pitch * 4 + at.x;
        column[0] = v.x;
        column[pitch * 4] = v.y;
        column[pitch * 8] = v.z;
        column[pitch * 12] = v.w;
    } else {
        tile[at.y * pitch + at.x / 4] = v;
    }
}

#define PLACE_A(v) place(item + (v) * ITEMS, A_ALONG_K, TILE_M)
#define PLACE_B(v) place(item + (v) * ITEMS, B_ALONG_K, TILE_N)

#define FETCH_TILES(k0, ragged)                                                                          \
    {                                                                                                    \
        EACH(v, VECTORS_A) next_a[v] = FETCH_A(m0 + PLACE_A(v).x, (k0) + PLACE_A(v).y, ragged);          \
        EACH(v, VECTORS_B) next_b[v] = FETCH_B(n0 + PLACE_B(v).x, (k0) + PLACE_B(v).y, ragged);          \
    }

#define STAGE_TILES(side)                                                                                \
    {                                                                                                    \
        EACH(v, VECTORS_A) stage(tile_a[side], PITCH_A, PLACE_A(v), A_ALONG_K, next_a[v]);               \
        EACH(v, VECTORS_B) stage(tile_b[side], PITCH_B, PLACE_B(v), B_ALONG_K, next_b[v]);               \
    }

// Row k of the local tiles goes to registers one turn before it is multiplied.
#define READ_ROW(side, k)                                                                                \
    {                                                                                                    \
        EACH(i, ITEM_M / 4) row_a[(k) & 1][i] = tile_a[side][(k) * PITCH_A + first_m + i * LANES_M];     \
        EACH(j, ITEM_N / 4) row_b[(k) & 1][j] = tile_b[side][(k) * PITCH_B + first_n + j * LANES_N];     \
    }

#define MULTIPLY_ROW(k)                                                                                  \
    EACH(i, ITEM_M / 4) EACH(j, ITEM_N / 4)                                                              \
    {                                                                                                    \
        const float4 left = row_a[(k) & 1][i], right = row_b[(k) & 1][j];                                \
        sum[4 * i][j] = fma((float4)(left.x), right, sum[4 * i][j]);                                     \
        sum[4 * i + 1][j] = fma((float4)(left.y), right, sum[4 * i + 1][j]);                             \
        sum[4 * i + 2][j] = fma((float4)(left.z), right, sum[4 * i + 2][j]);                             \
        sum[4 * i + 3][j] = fma((float4)(left.w), right, sum[4 * i + 3][j]);                             \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    local float4 tile_a[2][TILE_K * PITCH_A], tile_b[2][TILE_K * PITCH_B];

    // The remainder changes nothing, but tells the compiler the range, so it drops the local checks.
    const uint item = (uint)get_local_id(0) % ITEMS;
    const uint warp = item / 32, lane = item % 32;
    const uint first_m = warp / WARPS_N * (LANES_M * ITEM_M / 4) + lane / LANES_N;
    const uint first_n = warp % WARPS_N * (LANES_N * ITEM_N / 4) + lane % LANES_N;

    const index_t tiles_m = (M + TILE_M - 1) / TILE_M, tiles_n = (N + TILE_N - 1) / TILE_N;
    const index_t group = get_group_id(0), tile = group % (tiles_m * tiles_n);
    const index_t band_start = tile / (BAND * tiles_n) * BAND, in_band = tile % (BAND * tiles_n);
    const index_t band_rows = min(tiles_m - band_start, (index_t)BAND);
    const index_t m0 = (band_start + in_band % band_rows) * TILE_M, n0 = in_band / band_rows * TILE_N;
    const index_t batch = group / (tiles_m * tiles_n) / PARTS, part = group / (tiles_m * tiles_n) % PARTS;
    OPEN

    float4 sum[ITEM_M][ITEM_N / 4], row_a[2][ITEM_M / 4], row_b[2][ITEM_N / 4];
    float4 next_a[VECTORS_A], next_b[VECTORS_B];
    EACH(i, ITEM_M) EACH(j, ITEM_N / 4) sum[i][j] = 0.0f;

    // The ragged step goes first, so that the loop itself fetches without a guard.
    const index_t first_k = part * SHARE, whole_steps = (clamp(K - first_k, (index_t)1, SHARE) - 1) / TILE_K;
    FETCH_TILES(first_k + whole_steps * TILE_K, true)
    STAGE_TILES(0)
    barrier(CLK_LOCAL_MEM_FENCE);
    READ_ROW(0, 0)

    for (index_t step = 0; step < whole_steps; step++) {
        const uint side = step & 1;
        FETCH_TILES(first_k + step * TILE_K, false)
        EACH(k, TILE_K - 1)
        {
            READ_ROW(side, k + 1)
            MULTIPLY_ROW(k)
        }
        STAGE_TILES(side ^ 1)
        barrier(CLK_LOCAL_MEM_FENCE);
        READ_ROW(side ^ 1, 0)
        MULTIPLY_ROW(TILE_K - 1)
    }
    EACH(k, TILE_K)
    {
        if (k + 1 < TILE_K)
            READ_ROW(whole_steps & 1, k + 1)
        MULTIPLY_ROW(k)
    }

#if UNROLL_EPILOGUE
#define results sum
#pragma unroll
#else
    // A copy, since an array that is indexed at run time cannot stay in registers.
    float4 results[ITEM_M][ITEM_N / 4];
    EACH(i, ITEM_M) EACH(j, ITEM_N / 4) results[i][j] = sum[i][j];
#pragma unroll 1
#endif
    for (uint block = 0; block < ITEM_M * ITEM_N / 4; block++) {
        const uint i = block / (ITEM_N / 4), j = block % (ITEM_N / 4);
        const index_t m = m0 + (first_m + i / 4 * LANES_M) * 4 + i % 4, n = n0 + (first_n + j * LANES_N) * 4;
        if (m < M && n < N)
            FINISH(results[i][j], m, n, part * PITCH);
    }
}
