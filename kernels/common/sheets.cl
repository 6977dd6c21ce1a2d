// How the results of tensor cores leave: 16 rows of WARP_N at a time, through a warp's `sheet` of local memory, so that
// they are stored as whole rows. The warp's columns start at n0 + first_n.
#define SHEET_PITCH (WARP_N + 8)
#define SHEET_CHUNKS (16 * SHEET_PITCH / 4)

// With a lane's four sums of the block of 8 columns `j`.
#define FILL_SHEET(j, sums)                                                     \
    {                                                                           \
        const uint at = lane / 4 * SHEET_PITCH + 8 * (j) + lane % 4 * 2;        \
        *(local float2 *)(sheet + at) = (sums).xy;                              \
        *(local float2 *)(sheet + (at + 8 * SHEET_PITCH)) = (sums).zw;          \
    }

#define FINISH_ROWS(guard)                                                                       \
    for (uint turn = 0; turn < WARP_N / 8; turn++) {                                             \
        const uint row = turn * (128 / WARP_N) + lane / (WARP_N / 4);                            \
        const uint column = lane % (WARP_N / 4) * 4;                                             \
        const index_t m = top + (index_t)row, n = n0 + (index_t)(first_n + column);              \
        if (guard)                                                                               \
            FINISH(*(local float4 *)(sheet + (row * SHEET_PITCH + column)), m, n, part * PITCH); \
    }

#define FINISH_SHEET(first_row)                                                             \
    {                                                                                       \
        const index_t top = (first_row);                                                    \
        if (UNROLL_EPILOGUE && top + 15 < M && n0 + (index_t)first_n + WARP_N <= N) {       \
            FINISH_WHOLE_ROWS                                                               \
        } else {                                                                            \
            _Pragma("unroll 1") FINISH_ROWS(m < M && n < N)                                 \
        }                                                                                   \
    }
#if UNROLL_EPILOGUE
#define FINISH_WHOLE_ROWS _Pragma("unroll") FINISH_ROWS(true)
#else
#define FINISH_WHOLE_ROWS
#endif
