// Gathers elements into the chunks of 16 bytes that tensor cores take. A work-item makes one chunk.
//
// dst has five axes, of which the first is as long as it takes. `strides` and `outer_stride` are x's, for a step
// along each. Along the axis `cut`, a step is a chunk, whose elements lie `pitch` apart, and are 0 from `extent` on.
//
//   T, PER_CHUNK   ushort and 8, or uint and 4. Floats are rounded to TF32
#include "common/indices.cl"

kernel void pack_chunks(const index_t size, const divisor_t second, const divisor_t third, const divisor_t fourth,
                        const divisor_t fifth, const index_t start, const index_t outer_stride, const index4 strides,
                        const index4 cut, const index_t pitch, const index_t extent, const global T *restrict x,
                        global PASTE(T, PER_CHUNK) *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t outer = id;
    TAKE(last, outer, fifth);
    TAKE(inner, outer, fourth);
    TAKE(middle, outer, third);
    TAKE(first, outer, second);
    const index4 place = (index4)(first, middle, inner, last);
    const index_t at = start + outer * outer_stride + flat(place, strides), count = extent - PER_CHUNK * flat(place, cut);
    T elements[PER_CHUNK];
    EACH(i, PER_CHUNK) elements[i] = (index_t)i < count ? x[at + (index_t)i * pitch] : 0;
#if PER_CHUNK == 4
    const uint4 exact = vload4(0, elements);
    dst[id] = select(ROUND_TO_TF32(exact) & ~0x1fffu, (uint4)(INT_MAX), isnan(as_float4(exact)));
#else
    dst[id] = vload8(0, elements);
#endif
}
