// dst is x, but for the rows that `updates` has rows for. Each element follows its row's chain, so that no two
// work-items write one element, even where indices repeat.
//
//   unit_t      for `scatter`: an unsigned type as wide as an element
//   T           for `scatter_reduce`: how the tensors are stored
//   REDUCTION   one of the macros REDUCE_*
#include "gather/chains.cl"

#ifndef REDUCTION
// Of several updates for one row, the last wins.
kernel void scatter(const index_t size, const divisor_t inner, const global uint *restrict heads,
                    const global uint *restrict links, const global unit_t *restrict x,
                    const global unit_t *restrict updates, global unit_t *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t row = quotient(id, inner);
    uint last = 0;
    for (uint link = heads[row]; link; link = links[link - 1])
        last = max(last, link);
    dst[id] = last ? updates[((index_t)(last - 1) - row) * NUMBER(inner) + id] : x[id];
}
#else
#define REDUCE_add(a, b) (a + b)
#define REDUCE_mean(a, b) (a + b)
#define REDUCE_mul(a, b) (a * b)
#define REDUCE_max(a, b) (a > b || isnan(a) ? a : b)
#define REDUCE_min(a, b) (a < b || isnan(a) ? a : b)

kernel void scatter_reduce(const index_t size, const divisor_t inner, const int averages,
                           const global uint *restrict heads, const global uint *restrict links,
                           const global T *restrict x, const global T *restrict updates, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t row = quotient(id, inner);
    float total = LOAD(T, x, id);
    uint terms = 1;
    for (uint link = heads[row]; link; link = links[link - 1], terms++) {
        const float update = LOAD(T, updates, ((index_t)(link - 1) - row) * NUMBER(inner) + id);
        total = REDUCTION(total, update);
    }
    STORE(T, dst, id, averages && terms > 1 ? total / terms : total);
}
#endif
