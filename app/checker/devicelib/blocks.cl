// Intel's block reads and writes, which a whole sub-group makes with one pointer or one coordinate.
//
//   BLOCKS_LEAVE_IMAGES   the driver does not stop a block at an image's edge, even where it should

// Says whether this work-item takes part. One that is suspended has been counted already.
INLINE bool __fp_enter_block(CONTEXT, uint site, ulong place)
{
    const bool is_whole = sub_group_all(!c->waiting), differs = place != sub_group_broadcast(place, 0);
    if (is_whole && get_sub_group_size() < get_max_sub_group_size() && !get_sub_group_local_id())
        __fp_note(c, site, NOTHING, FAULT_DIVERGED, get_sub_group_size(), get_sub_group_size());
    if (is_whole && differs)
        __fp_note(c, site, NOTHING, FAULT_DISAGREED, 0, 0);
    return !c->waiting;
}

#if IMAGES
// `at.x` counts bytes, of which a work-item moves `bytes` in each row. `stored` has a write's value for each row.
// Only with pixels of 4 bytes is the outside defined: a read is clamped to the edge, and a write is dropped.
INLINE bool __fp_allows_block(CONTEXT, uint site, __fp_object image, int4 extent, int2 at, uint bytes, uint rows,
                              const __private ulong *stored, bool runs)
{
    const uint pixel = (uchar)(image.size >> 8), shift = 31 - clz(pixel);
    const bool has_edge = pixel == 4 && !BLOCKS_LEAVE_IMAGES;
    const uint addressing = !has_edge ? ADDRESS_NONE : stored ? ADDRESS_CLAMP : ADDRESS_CLAMP_TO_EDGE;
    const uint mode = addressing << SAMPLER_ADDRESSING_SHIFT;
    const long first = (long)at.x + get_sub_group_local_id() * bytes;
    bool allowed = runs;
    if (runs)
        __fp_require_defined(c, site, pixel <= 4 && !(stored && at.x % 4), 0);
    for (uint row = 0; row < rows && allowed; row++) {
        // A pixel is written by the work-item that has its first byte.
        for (long x = (first + (stored ? pixel - 1 : 0)) >> shift; x <= (first + bytes - 1) >> shift && allowed; x++) {
            const int4 place = (int4)(convert_int_sat(x), add_sat(at.y, (int)row), 0, 0);
            const uint digests[4] = {stored ? stored[row] >> 8 * (x * pixel - first) : 0};
            if ((allowed = __fp_allows_pixel(c, site, image, extent, place, mode)))
                __fp_touch_pixels(c, site, image, extent, place, 1, mode, stored ? digests : (const __private uint *)0);
        }
    }
    return sub_group_all(allowed);
}
#endif
