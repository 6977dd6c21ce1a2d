// Defines a fetch for tiles.cl from a matrix in memory.
//
//   along_k   k is the matrix's last axis
//   whole     that axis is a multiple of 4 long, and takes aligned vector loads
#pragma once
#include "common/indices.cl"

// x stands for m or n, and X for M or N. Past X it is clamped, which needs no branch.
#define DEFINE_FETCH(name, T, along_k, whole)                                                              \
    INLINE float4 name(const global T *restrict p, index_t x, index_t k, index_t X, index_t K, bool ragged) \
    {                                                                                                      \
        if (ragged && k >= K)                                                                              \
            return 0.0f;                                                                                   \
        const index_t i = along_k ? min(x, X - 1) * K + k : k * X + (whole ? min(x, X - 4) : x);           \
        return PASTE(FOUR_, whole)(T, p, i, !along_k ? X - x : ragged ? K - k : 4);                        \
    }
#define FOUR_1(T, p, i, count) LOAD4(T, p, i)
#define FOUR_0(T, p, i, count) LOAD_LANES(T, p, i, count)
