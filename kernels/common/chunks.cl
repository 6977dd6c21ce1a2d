// Gathers halves into the chunks of 8 that tensor cores take. A work-item makes one chunk.
//
// dst has five axes, of which the first is as long as it takes. `strides` and `outer_stride` are x's, for a step
// along each. Along the axis `cut`, a step is a chunk, whose halves lie `pitch` apart, and are 0 from `extent` on.
#include "common/indices.cl"

kernel void pack_chunks(const index_t size, const divisor_t second, const divisor_t third, const divisor_t fourth,
                        const divisor_t fifth, const index_t start, const index_t outer_stride, const index4 strides,
                        const index4 cut, const index_t pitch, const index_t extent, const global ushort *restrict x,
                        global ushort8 *restrict dst)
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
    const index_t at = start + outer * outer_stride + flat(place, strides), count = extent - 8 * flat(place, cut);
    ushort halves[8];
    EACH(i, 8) halves[i] = (index_t)i < count ? x[at + (index_t)i * pitch] : 0;
    dst[id] = vload8(0, halves);
}
