// dst[i] = start + i * delta.
//
//   T         how dst is stored
//   INTEGER   T is short, int or long, and not a real
//   DOUBLE    T is double
#include "common/indices.cl"

#if INTEGER
// Unsigned, since the product may overflow where the sum does not.
kernel void range(const index_t size, const long start, const long delta, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id < size)
        dst[id] = (T)as_long((ulong)start + (ulong)id * (ulong)delta);
}
#elif DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
kernel void range(const index_t size, const double start, const double delta, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id < size)
        dst[id] = fma((double)id, delta, start);
}
#else
kernel void range(const index_t size, const float start, const float delta, global T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id < size)
        STORE(T, dst, id, fma((float)id, delta, start));
}
#endif
