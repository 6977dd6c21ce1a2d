// Chains together the positions that hold one index, so that a row can find all that is bound for it with no
// atomic on its values. A link is 1 + a position, and 0 ends a chain. `lowest`, `extent` and given_t are as in
// gather.cl.
#pragma once
#include "common/indices.cl"

kernel void chain_indices(const global given_t *restrict indices, const long lowest, const long extent,
                          const index_t count, volatile global uint *heads, global uint *restrict links)
{
    const index_t position = get_global_id(0);
    if (position >= count)
        return;
    const long index = indices[position];
    const bool valid = index >= lowest && index < extent;
    links[position] = valid ? atomic_xchg(heads + (index < 0 ? index + extent : index), position + 1) : 0;
}
