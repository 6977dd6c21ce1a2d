// Adds up the parts into which a tiled product's sums were cut, and takes the totals through the epilogue.
// A work-item makes four neighbours.
#include "common/epilogue.cl"

kernel void add_parts(const index_t size, const index_t parts, const global float *restrict sums, EPILOGUE_PARAMETERS)
{
    const index_t at = 4 * (index_t)get_global_id(0), count = size - at;
    if (count <= 0)
        return;
    float4 total = 0.0f;
    for (index_t part = 0; part < parts; part++)
        total += FETCH_FROM(float, sums, part * size + at);
    finish(total, at, 0, count, EPILOGUE_ARGUMENTS);
}
