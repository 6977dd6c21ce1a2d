// A batch of tiled products, result[m, n] = sum over k of a[m, k] * b[k, n], whose operands need not be matrices in
// memory. A line is a row of a, or a column of b. The file that includes this one first defines:
//
//   KERNEL, PARAMETERS       the kernel's name, and its parameters after those below
//   OPEN                     statements that run once `batch` is known
//   A_ALONG_K, B_ALONG_K     whether a fetch gives four values of k for one line, or one of k for four lines
//   FETCH_A(m, k, ragged)    that float4, from a multiple of 4. Lines past the last may have any values. If the
//   FETCH_B(n, k, ragged)    constant `ragged` is true, k may be past K, where there must be zeros
//   B_BY_LINES               a fetch spends most of its work on the line, and that should be done once for all k
//   FINISH(r, m, n, offset)  stores the results for n to n + 3, of which at least the first exists
//
// With EXACT_SUMS, a fetch gives whole numbers from -255 to 255, and the results are ints that wrap at 32 bits.
//
// Each sum is cut into PARTS of SHARE terms, a multiple of TILE_K. Part p is stored at the offset p * PITCH.
#define TILE_PARAMETERS \
    const index_t M, const index_t N, const index_t K, const index_t PARTS, const index_t SHARE, const index_t PITCH
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
// On a GPU, tiles are dealt out in bands of BAND rows, which share operands in the cache.
#define FIND_TILE                                                                                        \
    const index_t tiles_m = (M + TILE_M - 1) / TILE_M, tiles_n = (N + TILE_N - 1) / TILE_N;              \
    const index_t group = get_group_id(0), tile = group % (tiles_m * tiles_n);                           \
    const index_t band_start = tile / (BAND * tiles_n) * BAND, in_band = tile % (BAND * tiles_n);        \
    const index_t band_rows = min(tiles_m - band_start, (index_t)BAND);                                  \
    const index_t m0 = (band_start + in_band % band_rows) * TILE_M, n0 = in_band / band_rows * TILE_N;   \
    const index_t batch = group / (tiles_m * tiles_n) / PARTS, part = group / (tiles_m * tiles_n) % PARTS;
// The elements in a chunk of 16 bytes, as tensor cores take them.
#define CHUNK_SHIFT (TF32 ? 2 : 3)
#define PER_CHUNK (1 << CHUNK_SHIFT)
#ifdef PENDING
#include "common/tiles_warpgroup.cl"
#elif defined(WARP_M)
#include "common/tiles_tensor.cl"
#elif defined(ITEM_M)
#include "common/tiles_gpu.cl"
#else
#include "common/tiles_cpu.cl"
#endif
