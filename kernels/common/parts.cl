// Adds up the parts into which a tiled product's sums were cut, and takes the totals through the epilogue.
// A work-item makes four neighbours.
//
//   SUM_T   how the parts are stored
#include "common/epilogue.cl"

kernel void add_parts(const index_t size, const index_t parts, const global SUM_T *restrict sums, EPILOGUE_PARAMETERS)
{
    const index_t at = 4 * (index_t)get_global_id(0), count = size - at;
    if (count <= 0)
        return;
    float4 total = 0.0f;
    for (index_t part = 0; part < parts; part++)
        ADD_TO(total, FETCH_FROM(SUM_T, sums, part * size + at));
    finish(total, at, 0, count, EPILOGUE_ARGUMENTS);
}
