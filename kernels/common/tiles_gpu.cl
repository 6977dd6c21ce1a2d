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
//   TILE_M, TILE_N, ITEM_M, ITEM_N, LANES_M   as above; all but LANES_M are multiples of 4
//   TILE_K            a multiple of 8, and of 2 * SLICES
//   SLICES            so many sets of work-items share each step, so that a small tile still makes a large group
//   UNROLL_EPILOGUE   1 is faster, but repeats the post-ops' code for each block. 2 adds a copy with no guards,
//                     in which the loads of all the blocks' operands can be under way together

#define SET ((TILE_M / ITEM_M) * (TILE_N / ITEM_N))
#define ITEMS (SET * SLICES)
#define DEPTH (TILE_K / SLICES)
#define BLOCKS (ITEM_M * ITEM_N / 4)
#define LANES_N ((SET < 32 ? SET : 32) / LANES_M)
#define WARPS_N (TILE_N / (ITEM_N * LANES_N))
#define VECTORS(tile_x) (((tile_x) * TILE_K / 4 + ITEMS - 1) / ITEMS)
#define EACH_VECTOR(v, tile_x) EACH(v, VECTORS(tile_x)) if (item + v * ITEMS < (tile_x) * TILE_K / 4)
// An operand that is contiguous along k is stored a column at a time; one spare vector in each row
// spreads those stores over the banks.
#define PITCH_A (TILE_M / 4 + A_ALONG_K)
#define PITCH_B (TILE_N / 4 + B_ALONG_K)
#define TILE_A(side) ((side) % 2 * (TILE_K * PITCH_A))
#define TILE_B(side) (2 * TILE_K * PITCH_A + (side) % 2 * (TILE_K * PITCH_B))
#define ROOM LARGER(2 * TILE_K * (PITCH_A + PITCH_B), (SLICES > 1) * ITEMS * BLOCKS)

#if EXACT_SUMS
#define TERMS(fetched) int_bits(fetched)
#define MAD int_mad
#else
#define TERMS(fetched) fetched
#define MAD fma
#endif

// The line and the k of a vector of a tile. `along_k` and `tile_x` are constants, which the compiler folds.
INLINE uint2 place(uint vector, bool along_k, uint tile_x)
{
    return along_k ? (uint2)(vector / 2 % tile_x, vector / (2 * tile_x) * 8 + vector % 2 * 4)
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
        EACH_VECTOR(v, TILE_M) next_a[v] = FETCH_A(m0 + PLACE_A(v).x, (k0) + PLACE_A(v).y, ragged);      \
        EACH_VECTOR(v, TILE_N) next_b[v] = FETCH_B(n0 + PLACE_B(v).x, (k0) + PLACE_B(v).y, ragged);      \
    }

#define STAGE_TILES(side)                                                                                \
    {                                                                                                    \
        EACH_VECTOR(v, TILE_M) stage(tiles + TILE_A(side), PITCH_A, PLACE_A(v), A_ALONG_K, TERMS(next_a[v])); \
        EACH_VECTOR(v, TILE_N) stage(tiles + TILE_B(side), PITCH_B, PLACE_B(v), B_ALONG_K, TERMS(next_b[v])); \
    }

// Row k of the slice goes to registers one turn before it is multiplied.
#define READ_ROW(side, k)                                                                                \
    {                                                                                                    \
        EACH(i, ITEM_M / 4) row_a[(k) & 1][i] = tiles[TILE_A(side) + own_a + (k) * PITCH_A + i * LANES_M]; \
        EACH(j, ITEM_N / 4) row_b[(k) & 1][j] = tiles[TILE_B(side) + own_b + (k) * PITCH_B + j * LANES_N]; \
    }

#define MULTIPLY_ROW(k)                                                                                  \
    EACH(i, ITEM_M / 4) EACH(j, ITEM_N / 4)                                                              \
    {                                                                                                    \
        const float4 left = row_a[(k) & 1][i], right = row_b[(k) & 1][j];                                \
        sum[4 * i][j] = MAD((float4)(left.x), right, sum[4 * i][j]);                                     \
        sum[4 * i + 1][j] = MAD((float4)(left.y), right, sum[4 * i + 1][j]);                             \
        sum[4 * i + 2][j] = MAD((float4)(left.z), right, sum[4 * i + 2][j]);                             \
        sum[4 * i + 3][j] = MAD((float4)(left.w), right, sum[4 * i + 3][j]);                             \
    }

#define ROW_OF(i) (m0 + (index_t)((first_m + (i) / 4 * LANES_M) * 4 + (i) % 4))
#define COLUMN_OF(j) (n0 + (index_t)((first_n + (j) * LANES_N) * 4))
#define FINISH_BLOCK(block, result, guard)                                                               \
    {                                                                                                    \
        const uint i = (block) / (ITEM_N / 4), j = (block) % (ITEM_N / 4);                               \
        const index_t m = ROW_OF(i), n = COLUMN_OF(j);                                                   \
        if (guard)                                                                                       \
            FINISH(result, m, n, part * PITCH);                                                          \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    local float4 tiles[ROOM];

    // The remainder changes nothing, but tells the compiler the range, so it drops the local checks.
    const uint item = (uint)get_local_id(0) % ITEMS;
    const uint slice = item / SET, warp = item % SET / 32, lane = item % SET % 32;
    const uint first_m = warp / WARPS_N * (LANES_M * ITEM_M / 4) + lane / LANES_N;
    const uint first_n = warp % WARPS_N * (LANES_N * ITEM_N / 4) + lane % LANES_N;
    const uint own_a = slice * DEPTH * PITCH_A + first_m, own_b = slice * DEPTH * PITCH_B + first_n;
    FIND_TILE
    OPEN

    float4 sum[ITEM_M][ITEM_N / 4], row_a[2][ITEM_M / 4], row_b[2][ITEM_N / 4];
    float4 next_a[VECTORS(TILE_M)], next_b[VECTORS(TILE_N)];
    EACH(i, ITEM_M) EACH(j, ITEM_N / 4) sum[i][j] = 0.0f;

    // The ragged step goes first, so that the loop itself fetches without a guard.
    const index_t first_k = part * SHARE;
    const index_t ragged_k = first_k + (clamp(K - first_k, (index_t)1, SHARE) - 1) / TILE_K * TILE_K;
    FETCH_TILES(ragged_k, true)
    STAGE_TILES(0)
    barrier(CLK_LOCAL_MEM_FENCE);
    READ_ROW(0, 0)

    uint side = 0;
#pragma unroll 1
    for (index_t k0 = first_k; k0 < ragged_k; k0 += TILE_K) {
        FETCH_TILES(k0, false)
        EACH(k, DEPTH - 1)
        {
            READ_ROW(side, k + 1)
            MULTIPLY_ROW(k)
        }
        side ^= 1;
        STAGE_TILES(side)
        barrier(CLK_LOCAL_MEM_FENCE);
        READ_ROW(side, 0)
        MULTIPLY_ROW(DEPTH - 1)
    }
    EACH(k, DEPTH)
    {
        if (k + 1 < DEPTH)
            READ_ROW(side, k + 1)
        MULTIPLY_ROW(k)
    }

#if SLICES > 1
    // Each set adds up, and finishes, its share of the blocks.
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(block, BLOCKS) tiles[block * ITEMS + item] = sum[block / (ITEM_N / 4)][block % (ITEM_N / 4)];
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
    for (uint block = slice; block < BLOCKS; block += SLICES) {
        float4 total = 0.0f;
        EACH(other, SLICES) ADD_TO(total, tiles[block * ITEMS + other * SET + item % SET]);
        FINISH_BLOCK(block, total, m < M && n < N)
    }
#elif UNROLL_EPILOGUE
#if UNROLL_EPILOGUE > 1
    if (ROW_OF(ITEM_M - 1) < M && COLUMN_OF(ITEM_N / 4 - 1) < N)
        EACH(block, BLOCKS) FINISH_BLOCK(block, sum[i][j], true)
    else
#endif
        EACH(block, BLOCKS) FINISH_BLOCK(block, sum[i][j], m < M && n < N)
#else
    // A copy, since an array that is indexed at run time cannot stay in registers.
    float4 results[ITEM_M][ITEM_N / 4];
    EACH(i, ITEM_M) EACH(j, ITEM_N / 4) results[i][j] = sum[i][j];
#pragma unroll 1
    for (uint block = 0; block < BLOCKS; block++)
        FINISH_BLOCK(block, results[i][j], m < M && n < N)
#endif
}
