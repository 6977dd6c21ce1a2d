// Counts the elements of x that are not zero, and then lists them. A work-item takes `chunk` neighbouring elements.
#include "math/values.cl"

#define IS_SET(at) ((value_t)GET(X, x, at) != (value_t)0)

kernel void count_non_zero(const index_t size, const index_t chunk, const global X_T *restrict x,
                           global long *restrict counts)
{
    const index_t id = get_global_id(0), first = id * chunk;
    if (first >= size)
        return;
    index_t count = 0;
    for (index_t at = first; at < min(first + chunk, size); at++)
        count += IS_SET(at);
    counts[id] = count;
}

// dst is [rank, total]. `starts` has the number of elements that earlier chunks list.
kernel void list_non_zero(const index_t size, const index_t chunk, const int rank, const long total,
                          const global X_T *restrict x, const global long *restrict extents,
                          const global long *restrict starts, global long *restrict dst)
{
    const index_t id = get_global_id(0), first = id * chunk;
    if (first >= size)
        return;
    long column = starts[id];
    for (index_t at = first; at < min(first + chunk, size); at++) {
        if (!IS_SET(at))
            continue;
        index_t rest = at;
        for (int axis = rank - 1; axis >= 0; axis--) {
            const index_t extent = extents[axis];
            dst[axis * total + column] = rest % extent;
            rest /= extent;
        }
        column++;
    }
}
