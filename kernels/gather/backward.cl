// The gradient of gather: each row of x gets the sum of the rows of g that were taken from it.
//
//   T   how g and dst are stored
#include "gather/chains.cl"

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
