// The gradient of gather: each row of x gets the sum of the rows of g that were taken from it.
// The positions that hold one index are first chained together, so that no float is added atomically.
// A link is 1 + a position, and 0 ends a chain. `lowest`, `extent` and given_t are as in gather.cl.
//
//   T   how g and dst are stored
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

kernel void gather_derivative(const index_t size, const long extent, const index_t count, const index_t inner,
                              const global uint *restrict heads, const global uint *restrict links,
                              const global T *restrict g, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t row = id / inner, start = row / (index_t)extent * count * inner + id % inner;
    float total = 0.0f;
    for (uint link = heads[row % (index_t)extent]; link; link = links[link - 1])
        total += LOAD(T, g, start + (index_t)(link - 1) * inner);
    STORE(T, dst, id, total);
}
