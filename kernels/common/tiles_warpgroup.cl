// The kernel of tiles.cl for Hopper's warpgroups. A work-group makes one TILE_M x TILE_N tile, and each four of its
// warps 64 rows of that. The op defines COPY_A and COPY_B, as for tiles_tensor.cl.
//
//   TILE_M, TILE_N    multiples of 64, up to 256. TILE_K is a row of 8 chunks, WARP_M is 16, and WARP_N is 64
//   STAGES            2 to 8 sets of panels, through which the operands stream
//   PENDING           0 or 1: the products that stay under way while the next one starts. Each holds a stage
//   ROUNDED_A, ROUNDED_B   with TF32: the operand needs no rounding
//   UNROLL_EPILOGUE   as in tiles_gpu.cl

#define ITEMS (2 * TILE_M)
#define CHUNKS_A (8 * TILE_M)
#define STAGE_CHUNKS (8 * (TILE_M + TILE_N))
#define SHEETS (TILE_N / WARP_N)
#define MOST_COPIES (STAGES * STAGE_CHUNKS / ITEMS)
// How many turns the copies are ahead of the products.
#define AHEAD (STAGES - 1 - PENDING)
#include "common/warps.cl"
#include "common/warpgroups.cl"
#include "common/sheets.cl"

// As in tiles_tensor.cl, lines and k are clamped only for the proofs.
#define COPY_PANELS(COPY, start, along_k, tile_x, x0, X, k0)                                          \
    EACH(v, 8 * (tile_x) / ITEMS)                                                                     \
    {                                                                                                 \
        const uint skip = v * (ITEMS / 8), row = item / 8 + skip % 64, column = item % 8 * PER_CHUNK; \
        const index_t line = (x0) + (index_t)(skip / 64 * 64 + ((along_k) ? row : column));           \
        const index_t k = (k0) + (index_t)((along_k) ? column : row);                                 \
        COPY(tiles + ((start) + own_chunk + 8 * skip), min(line, X - 1), min(k, K - 1), line < X && k < end_k); \
    }

#define COPY_TILES(stage, k0)                                                                         \
    {                                                                                                 \
        COPY_PANELS(COPY_A, (stage) * STAGE_CHUNKS, A_ALONG_K, TILE_M, m0, M, k0)                     \
        COPY_PANELS(COPY_B, (stage) * STAGE_CHUNKS + CHUNKS_A, B_ALONG_K, TILE_N, n0, N, k0)          \
        STREAM_COMMIT();                                                                              \
    }

// A work-item rounds the chunks that it copied itself, so no barrier need come between.
#define ROUND_PANELS(start, tile_x)                                 \
    EACH(v, 8 * (tile_x) / ITEMS)                                   \
    {                                                               \
        local uint4 *chunk = tiles + ((start) + own_chunk + v * ITEMS); \
        const uint4 exact = *chunk;                                 \
        *chunk = WARP_ROUND(exact);                                 \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    local uint4 __attribute__((aligned(1024))) tiles[LARGER(STAGES * STAGE_CHUNKS, ITEMS / 32 * SHEETS * SHEET_CHUNKS)];
    OPEN_STREAM
    OPEN_GROUPS
    const uint item = (uint)get_local_id(0) % ITEMS, warp = item / 32, lane = item % 32;
    const uint own_chunk = item / 8 * 8 + (item ^ item / 8) % 8;
    FIND_TILE
    OPEN

    sums_t sums = {{0}};
    const index_t first_k = part * SHARE, end_k = min(K, first_k + SHARE);
    EACH(stage, AHEAD) COPY_TILES(stage, first_k + (index_t)stage * TILE_K)
    uint stage = 0;
#pragma unroll 1
    for (index_t k0 = first_k; k0 < end_k; k0 += TILE_K) {
        const uint current = min(stage, STAGES - 1u), vacant = (current + AHEAD) % STAGES;
        stage = current == STAGES - 1 ? 0 : current + 1;
        STREAM_WAIT(AHEAD - 1);
#if TF32 && !ROUNDED_A
        ROUND_PANELS(current * STAGE_CHUNKS, TILE_M)
#endif
#if TF32 && !ROUNDED_B
        ROUND_PANELS(current * STAGE_CHUNKS + CHUNKS_A, TILE_N)
#endif
        GROUP_PUBLISH();
        barrier(CLK_LOCAL_MEM_FENCE);
        sums = GROUP_MULTIPLY(sums, tiles + (current * STAGE_CHUNKS + item / 128 * PANEL_CHUNKS),
                              tiles + (current * STAGE_CHUNKS + CHUNKS_A));
        COPY_TILES(vacant, k0 + AHEAD * TILE_K)
        sums = GROUP_WAIT(sums, PENDING);
    }
    sums = GROUP_WAIT(sums, 0);
    STREAM_WAIT(0);

    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(j, TILE_N / 8)
    {
        local float *sheet = (local float *)(tiles + (warp * SHEETS + j / 8) * SHEET_CHUNKS);
        const uint4 four = (uint4)(sums.words[4 * j], sums.words[4 * j + 1], sums.words[4 * j + 2], sums.words[4 * j + 3]);
        FILL_SHEET(j % 8, as_float4(four))
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
    for (uint pass = 0; pass < SHEETS; pass++) {
        local float *sheet = (local float *)(tiles + (warp * SHEETS + pass) * SHEET_CHUNKS);
        const uint first_n = pass * WARP_N;
        FINISH_SHEET(m0 + (index_t)(16 * warp))
    }
}
