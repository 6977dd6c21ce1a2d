// How a K x N matrix of quantised weights lies on the device. Its columns are cut into panels of PANEL:
//
//   words    [panel][depth][PANEL]    a uint holds the codes of one column for PER_WORD values of k, the first lowest
//   scales   [panel][blocks][PANEL]   for each `block_size` values of k
//   zeros    the same, or one number for all
//
// So a uint4 has the same k for four neighbouring columns, and a panel is read from front to back.
//
//   BITS      the width of a code, which is unsigned: 2, 4 or 8
//   SCALE_T   how the scales are stored
//   ZERO_T    how the zero points are, if each block has one
#pragma once
#include "common/indices.cl"

#define PANEL 32
#define QUADS (PANEL / 4)
#define PER_WORD (32 / BITS)
#define CODE_MASK ((1u << BITS) - 1)

#ifdef ZERO_T
#define ZEROS_PARAMETER const global ZERO_T *restrict zeros
#define ZEROS_AT(i) LOAD4(ZERO_T, zeros, i)
#else
#define ZEROS_PARAMETER const float zeros
#define ZEROS_AT(i) (float4)(zeros)
#endif
#define PACKED_PARAMETERS                                                                              \
    const index_t depth, const index_t blocks, const divisor_t block_size, const global uint4 *restrict words, \
        const global SCALE_T *restrict scales, ZEROS_PARAMETER
#define PACKED_ARGUMENTS depth, blocks, block_size, words, scales, zeros

// Where a quad of a panel has its scales and zero points for k. The clamp is only for the proofs.
#define BLOCK_AT(panel, quad, k) \
    (((panel) * blocks + clamp(quotient(k, block_size), (index_t)0, blocks - 1)) * PANEL + 4 * (quad))
