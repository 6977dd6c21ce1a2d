// The first k elements of each line of x[outer, extent, inner], by a merge sort that keeps only k of each run.
//
// A run stands for `span` neighbouring elements of a line, and lists the places of the first k of them in order.
// A line's runs follow each other, and have `entries` places in all. Runs of one element are not stored.
#include "math/values.cl"

#define LINE_START(line) ((line) / inner * extent * inner + (line) % inner)
#define ELEMENT(place) ((value_t)GET(X, x, start + (place) * inner))

// As in NumPy, a NaN is the largest.
INLINE bool above(value_t a, value_t b) { return a > b || (a != a && b == b); }

// A work-item takes one entry. Its place among the `ways` runs that are merged is the number of entries before it.
kernel void merge_runs(const index_t size, const index_t extent, const index_t inner, const index_t k,
                       const index_t span, const index_t ways, const index_t entries, const index_t merged_entries,
                       const int largest, const global X_T *restrict x, const global index_t *restrict runs,
                       global index_t *restrict merged)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t line = id / entries, entry = id % entries, start = LINE_START(line);
    const index_t pitch = min(span, k), run = entry / pitch, first_run = run - run % ways;
    const index_t place = span == 1 ? entry : runs[id];
    const value_t own = ELEMENT(place);
    index_t rank = entry % pitch;
    for (index_t other = first_run; other < first_run + ways && other * pitch < entries && rank < k; other++) {
        index_t low = 0, high = other == run ? 0 : min(pitch, entries - other * pitch);
        while (low < high) {
            const index_t middle = low + (high - low) / 2;
            const value_t rival = ELEMENT(span == 1 ? other : runs[line * entries + other * pitch + middle]);
            const bool ahead = largest ? above(rival, own) : above(own, rival);
            const bool behind = largest ? above(own, rival) : above(rival, own);
            if (ahead || (!behind && other < run))
                low = middle + 1;
            else
                high = middle;
        }
        rank += low;
    }
    if (rank < k)
        merged[line * merged_entries + run / ways * min(span * ways, k) + rank] = place;
}

// `order` has one run for each line. The results are [outer, k, inner].
kernel void take_top(const index_t size, const index_t extent, const index_t inner, const index_t k,
                     const global unit_t *restrict x, const global index_t *restrict order,
                     global unit_t *restrict values, global long *restrict indices)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    const index_t line = id / inner / k * inner + id % inner, place = order[line * k + id / inner % k];
    values[id] = x[LINE_START(line) + place * inner];
    indices[id] = place;
}
