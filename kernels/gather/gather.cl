// dst[outer, i, :] = x[outer, indices[i], :], or zeros where that index is outside the axis.
//
// Values are only copied, so a row is moved in the widest unit that divides its bytes, whatever the dtype.
// 2^lane_bits work-items share a piece of a row, each moving UNROLL units that are a set of lanes apart.
//
//   unit_t    uchar, ushort, uint, uint2 or uint4
//   given_t   the indices' type: int, uint or long
//   index_t   uint, or ulong where a tensor has 2^31 units or nearly so
//   UNROLL    units for each work-item
//   IN_STRIPS the first piece of every row goes before any second piece. So narrow a strip of x stays in a GPU's
//             cache, and an index that comes again reads it from there. Where none does, it costs about 3%
//   REPORTS   the copy also does the work of `find_bad_indices`
//
// An index is valid in [lowest, extent), where `lowest` is 0, or -extent for the policy `wrap`.
#include "gather/report.cl"

#define VALID(index) ((index) >= lowest && (index) < extent)

kernel void gather(const global unit_t *restrict x, const global given_t *restrict indices,
                   global unit_t *restrict dst, const long lowest, const long extent, const index_t count,
                   const index_t rows, const index_t row_units, const index_t pieces, const uint lane_bits
#if REPORTS
                   , volatile global uint *report
#endif
)
{
    const index_t piece = get_global_id(0) >> lane_bits;
    const index_t lane = get_global_id(0) & ((1u << lane_bits) - 1);
    if (piece >= rows * pieces)
        return;
    const index_t row = IN_STRIPS ? piece % rows : piece / pieces;
    const index_t first = ((IN_STRIPS ? piece / rows : piece % pieces) * UNROLL << lane_bits) + lane;
    const index_t outer = row / count;
    const long index = indices[row - outer * count];
    const bool valid = VALID(index);
    const index_t source = (outer * (index_t)extent + (index_t)(index < 0 ? index + extent : index)) * row_units;

    // All the loads are under way before the first store waits for one.
    unit_t moved[UNROLL];
#pragma unroll
    for (uint u = 0; u < UNROLL; u++) {
        const index_t column = first + (u << lane_bits);
        moved[u] = valid && column < row_units ? x[source + column] : (unit_t)(0);
    }
#pragma unroll
    for (uint u = 0; u < UNROLL; u++) {
        const index_t column = first + (u << lane_bits);
        if (column < row_units)
            dst[row * row_units + column] = moved[u];
    }
#if REPORTS
    if (!valid && !outer && !first)
        report_bad_index(report, row);
#endif
}

kernel void find_bad_indices(const global given_t *restrict indices, volatile global uint *report,
                             const long lowest, const long extent, const index_t count)
{
    const index_t position = get_global_id(0);
    if (position >= count)
        return;
    const long index = indices[position];
    if (!VALID(index))
        report_bad_index(report, position);
}
