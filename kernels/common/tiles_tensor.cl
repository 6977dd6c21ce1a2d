// The kernel of tiles.cl for tensor cores. A work-group makes one TILE_M x TILE_N tile, and each of its warps
// WARP_M x WARP_N of that, as blocks of 16 x 8. The operands stream through STAGES pairs of local tiles, each
// TILE_K deep, in chunks of 8 halves that keep the direction which they have in global memory.
//
// In place of FETCH_A and FETCH_B, the op defines:
//
//   COPY_A(to, m, k, wanted)   a STREAM_COPY of the chunk that holds this element
//   COPY_B(to, n, k, wanted)
//
//   TILE_M, TILE_N, TILE_K, WARP_M, WARP_N   powers of two, from 16. Each tile has a chunk for every work-item
//   STAGES                                   2 to 4
//   TF32                                     a chunk is 4 floats, and both operands are ALONG_K
//   ROUNDED_A, ROUNDED_B                     the operand needs no rounding
//   UNROLL_EPILOGUE                          as in tiles_gpu.cl

#define WARPS_N (TILE_N / WARP_N)
#define ITEMS (TILE_M / WARP_M * WARPS_N * 32)
#define CHUNKS_A (TILE_M * TILE_K / PER_CHUNK)
#define CHUNKS_B (TILE_N * TILE_K / PER_CHUNK)
#define SLICES (TILE_K / PER_CHUNK / 2)
#define STAGE_CHUNKS (CHUNKS_A + CHUNKS_B)
#define MOST_COPIES (STAGES * STAGE_CHUNKS / ITEMS)
#include "common/warps.cl"
#include "common/sheets.cl"

// The chunks in a row of a local tile.
#define WIDTH(along_k, tile_x) (((along_k) ? TILE_K : (tile_x)) / PER_CHUNK)
#define ROOM LARGER(STAGES * STAGE_CHUNKS, ITEMS / 32 * SHEET_CHUNKS)

// Each row's chunks are shuffled, so that a column of 8 lies in all the banks. The pattern repeats after 8 rows.
INLINE uint swizzled(uint row, uint column, uint width)
{
    return row * width + (column ^ (width < 8 ? row * width / 8 % width : row % 8)) % width;
}

// Lines past the last are not read, since they would all queue for one place in the cache. They are clamped, as k is,
// only for the proofs, which take every copy to be wanted.
#define COPY_TILE(COPY, start, along_k, tile_x, x0, X, k0)                                                   \
    EACH(v, (tile_x) * TILE_K / PER_CHUNK / ITEMS)                                                           \
    {                                                                                                        \
        const uint width = WIDTH(along_k, tile_x), skip = v * (ITEMS / width);                               \
        const uint2 own = (uint2)(item / width + skip, item % width * PER_CHUNK);                            \
        const index_t line = (x0) + (index_t)((along_k) ? own.x : own.y);                                    \
        const index_t k = (k0) + (index_t)((along_k) ? own.y : own.x);                                       \
        const uint to = (start) + swizzled(item / width + skip % 8, item % width, width) + skip / 8 * 8 * width; \
        COPY(tiles + to, min(line, X - 1), min(k, K - 1), line < X && k < end_k);                            \
    }

#define COPY_TILES(stage, k0)                                                                                \
    {                                                                                                        \
        COPY_TILE(COPY_A, (stage) * STAGE_CHUNKS, A_ALONG_K, TILE_M, m0, M, k0)                              \
        COPY_TILE(COPY_B, (stage) * STAGE_CHUNKS + CHUNKS_A, B_ALONG_K, TILE_N, n0, N, k0)                   \
        STREAM_COMMIT();                                                                                     \
    }

// A lane's row of the block of 16 lines from `first` + 16 * `i`, and of the two chunks of k from 2 * `slice`.
// `far` says in which half of the lines, and of k, that lies.
INLINE uint block_row(uint first, uint i, uint slice, uint lane, uint2 far, bool along_k, uint width)
{
    return along_k ? swizzled(first + 8 * far.x + lane % 8, 2 * slice + far.y, width) + 16 * i * width
                   : swizzled(8 * far.y + lane % 8, first / 8 + 2 * i + far.x, width) + 16 * slice * width;
}

// A slice goes to registers one turn before it is multiplied.
#define READ_SLICE(stage, slice)                                                                             \
    {                                                                                                        \
        EACH(i, WARP_M / 16)                                                                                 \
        next_a[i] = WARP_LOAD(tiles + ((stage) * STAGE_CHUNKS +                                              \
            block_row(first_m, i, slice, lane, quarter, A_ALONG_K, WIDTH(A_ALONG_K, TILE_M))), !A_ALONG_K);  \
        EACH(j, WARP_N / 16)                                                                                 \
        next_b[j] = WARP_LOAD(tiles + ((stage) * STAGE_CHUNKS + CHUNKS_A +                                   \
            block_row(first_n, j, slice, lane, quarter.yx, B_ALONG_K, WIDTH(B_ALONG_K, TILE_N))), !B_ALONG_K); \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void KERNEL(TILE_PARAMETERS, PARAMETERS)
{
    local uint4 __attribute__((aligned(128))) tiles[ROOM];
    OPEN_WARPS
    const uint item = (uint)get_local_id(0) % ITEMS, warp = item / 32, lane = item % 32;
    const uint first_m = warp / WARPS_N * WARP_M, first_n = warp % WARPS_N * WARP_N;
    const uint2 quarter = (uint2)(lane / 8 % 2, lane / 16);
    FIND_TILE
    OPEN

    float4 sum[WARP_M / 16][WARP_N / 8];
    uint4 next_a[WARP_M / 16], next_b[WARP_N / 16], left[WARP_M / 16], right[WARP_N / 16];
    EACH(i, WARP_M / 16) EACH(j, WARP_N / 8) sum[i][j] = 0.0f;

    const index_t first_k = part * SHARE, end_k = min(K, first_k + SHARE);
    EACH(stage, STAGES) COPY_TILES(stage, first_k + (index_t)stage * TILE_K)
    STREAM_WAIT(STAGES - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    READ_SLICE(0, 0)

    uint stage = 0;
#pragma unroll 1
    for (index_t k0 = first_k; k0 < end_k; k0 += TILE_K) {
        const uint current = min(stage, STAGES - 1u);
        stage = current == STAGES - 1 ? 0 : current + 1;
        EACH(slice, SLICES)
        {
            EACH(i, WARP_M / 16) left[i] = ROUNDED_A ? next_a[i] : WARP_ROUND(next_a[i]);
            EACH(j, WARP_N / 16) right[j] = ROUNDED_B ? next_b[j] : WARP_ROUND(next_b[j]);
            // Once its last slice is in registers, a stage is free for the next copies.
            const bool is_last = slice == SLICES - 1;
            if (is_last) {
                STREAM_WAIT(STAGES - 2);
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            READ_SLICE(is_last ? stage : current, is_last ? 0 : slice + 1)
            if (is_last) COPY_TILES(current, k0 + STAGES * TILE_K)
            EACH(i, WARP_M / 16) EACH(turn, WARP_N / 8)
            {
                const uint j = i % 2 ? WARP_N / 8 - 1 - turn : turn;
                sum[i][j] = WARP_MULTIPLY(left[i], j % 2 ? right[j / 2].zw : right[j / 2].xy, sum[i][j]);
            }
        }
    }
    STREAM_WAIT(0);

    local float *sheet = (local float *)(tiles + warp * SHEET_CHUNKS);
#pragma unroll 1
    for (uint pass = 0; pass < WARP_M / 16; pass++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH(j, WARP_N / 8)
        {
            FILL_SHEET(j, sum[0][j])
            // The rest move up, since an array that is indexed at run time cannot stay in registers.
            EACH(i, WARP_M / 16 - 1) sum[i][j] = sum[i + 1][j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FINISH_SHEET(m0 + (index_t)(first_m + 16 * pass))
    }
}
