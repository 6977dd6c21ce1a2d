// dst is whatever the epilogue's steps make of their operands. A work-item makes four neighbours.
//
//   KERNEL   its name
#include "common/formulas.cl"
#include "common/epilogue.cl"

kernel void KERNEL(const index_t size, EPILOGUE_PARAMETERS)
{
    const index_t at = 4 * (index_t)get_global_id(0);
    if (at < size)
        finish(0.0f, at, 0, size - at, EPILOGUE_ARGUMENTS);
}
