// Follows uninitialised values, in a build with FOLLOW. abi/labels.py lays out the table, which is in `rows`.
//
// A label has a bit for each read that a byte was made from. A work-item keeps those of its variables and temporaries
// in `labels`, at slots that instrument/labels chooses. Those of local memory are in the table. Global memory has none,
// since a label that reaches it is reported. A suspended work-item changes nothing.

typedef struct {
    uint reads[LABEL_BITS], met, beyond_padding, local_labels;
    uint starts[__fp_IDS], readings[__fp_SITES], sinks[__fp_SINKS], of_local[1];
} __fp_label_table;

#define TABLE ((__global __fp_label_table *)c->rows)

OUTLINE uint __fp_join_labels(CONTEXT, uint slot, uint count)
{
    uint label = 0;
    for (uint i = 0; i < count; i++)
        label |= c->labels[slot + i];
    return label;
}

OUTLINE void __fp_fill_labels(CONTEXT, uint slot, uint count, uint label)
{
    for (uint i = 0; i < count && !c->waiting; i++)
        c->labels[slot + i] = label;
}

OUTLINE void __fp_copy_labels(CONTEXT, uint slot, uint source, uint count)
{
    for (uint i = 0; i < count && !c->waiting; i++)
        c->labels[slot + i] = c->labels[source + i];
}

OUTLINE void __fp_use_label(CONTEXT, uint sink, uint label)
{
    if (!c->waiting && label & ~TABLE->sinks[sink])
        atomic_or(TABLE->sinks + sink, label);
}

// Slots can hold a mask's bytes too.
OUTLINE void __fp_keep_bytes(CONTEXT, uint slot, const __private void *value, uint count)
{
    for (uint i = 0; i < count && !c->waiting; i++)
        c->labels[slot + i] = ((const __private uchar *)value)[i];
}

OUTLINE void __fp_mask_labels(CONTEXT, uint slot, uint mask, uint labels_of_mask, uint count, uint hiding)
{
    for (uint i = 0; i < count && !c->waiting; i++)
        if (c->labels[mask + i] == hiding && !c->labels[labels_of_mask + i])
            c->labels[slot + i] = 0;
}

OUTLINE void __fp_shuffle_labels(CONTEXT, uint slot, uint mask, uint source, uint count, uint choices, uint width)
{
    for (uint i = 0; i < count && !c->waiting; i++)
        c->labels[slot + i] = c->labels[source + c->labels[mask + i - i % width] * width % choices + i % width];
}

#if IMAGES
INLINE bool __fp_has_channel(int order, uint lane)
{
    const bool is_single = order == CLK_R || order == CLK_INTENSITY || order == CLK_LUMINANCE;
    return (is_single ? 1 : order == CLK_A ? 8 : order == CLK_RG ? 3 : order == CLK_RA ? 9 : 15) >> lane & 1;
}

// Of one lane of what has just been read. An image over a buffer may have only some channels of a pixel set.
OUTLINE uint __fp_label_of_channel(CONTEXT, int order, uint lane)
{
    uint first = order == CLK_ARGB ? (lane + 1) % 4 : order == CLK_BGRA && lane < 3 ? 2 - lane : lane, count = 1;
    if (order == CLK_RG || order == CLK_RA) {
        first = lane ? 2 : 0;
        count = 2;
    } else if (order != CLK_RGBA && order != CLK_BGRA && order != CLK_ARGB) {
        first = 0;
        count = 4;
    }
    const bool is_copied = order == CLK_INTENSITY || (order == CLK_LUMINANCE && lane < 3);
    return is_copied || __fp_has_channel(order, lane) ? __fp_join_labels(c, PIXEL_SLOT + first, count) : 0;
}
#endif

// 0 for a read that this run does not follow.
OUTLINE uint __fp_label_of(CONTEXT, uint site, uint id, bool is_padding)
{
    uint label = 0;
    for (uint bit = 0; bit < LABEL_BITS; bit++)
        label |= (uint)(TABLE->reads[bit] == 1 + site * __fp_IDS + id) << bit;
    if (label & ~TABLE->met)
        atomic_or(&TABLE->met, label);
    if (!is_padding && label & ~TABLE->beyond_padding)
        atomic_or(&TABLE->beyond_padding, label);
    return label;
}

// Just before a read of a variable with a mask of lanes, or in place of a function's result.
OUTLINE void __fp_label_lanes(CONTEXT, uint site, uint slot, uint lanes, uint width)
{
    const uint label = __fp_label_of(c, site, NOTHING, false);
    for (uint lane = 0; lanes >> lane; lane++)
        if (lanes >> lane & 1)
            __fp_fill_labels(c, slot + lane * width, width, label);
}

// The labels of the latest access, if it is of local memory that has any.
INLINE volatile __global uint *__fp_local_labels(CONTEXT)
{
    const uint start = TABLE->starts[c->accessed.id];
    if (!LOCAL_MEMORY || !start || c->shadow->layouts[c->accessed.id].storage != STORAGE_LOCAL)
        return 0;
    return TABLE->of_local + ((ulong)c->slot_number * TABLE->local_labels + start - 1 + c->accessed.offset);
}

// Into the bytes of the latest access from `along` on. Each site is two sinks: global memory, and labels that are lost.
OUTLINE void __fp_store_labels(CONTEXT, uint along, uint source, uint count)
{
    const uint id = c->accessed.id, start = TABLE->starts[id];
    volatile __global uint *shared = __fp_local_labels(c);
    if (shared) {
        for (uint i = 0; i < count && !c->waiting; i++)
            shared[along + i] = c->labels[source + i];
    } else if (start) {
        __fp_copy_labels(c, start - 1 + c->accessed.offset + along, source, count);
    } else {
        const __global __fp_object_layout *layout = c->shadow->layouts + id;
        const bool is_lost = layout->storage != STORAGE_GLOBAL;
        // Padding may go to padding, as it does when a struct is copied word by word.
        const uint beyond_padding = *(volatile __global uint *)&TABLE->beyond_padding;
        uint label = 0;
        for (uint i = 0; i < count; i++) {
            const bool is_padding = __fp_is_padding(c, layout, c->accessed.offset + along + i, 1);
            label |= c->labels[source + i] & (is_padding ? beyond_padding : ~0u);
        }
        __fp_use_label(c, 2 * c->accessed.site + is_lost, label);
    }
}

// Before every access. A read leaves its labels from FIRST_LOADED on, where an async copy's write finds them.
OUTLINE void __fp_begin_access(CONTEXT, uint number, uint id, ulong offset, ulong bytes)
{
    const __global __fp_site *site = c->shadow->sites + number;
    const bool is_refused = c->refusal.state;
    c->accessed.site = number;
    c->accessed.id = is_refused ? NOTHING : id;
    c->accessed.offset = offset;
    c->accessed.bytes = bytes;
    if (is_refused) {
        __fp_fill_labels(c, FIRST_LOADED, __fp_LOADED, 0);
        return;
    }
    if (site->access & ACCESS_COPY && site->access & WRITES) {
        __fp_store_labels(c, 0, FIRST_LOADED, bytes);
        return;
    }
    const uint start = TABLE->starts[id], reading = TABLE->readings[number];
    volatile __global uint *shared = __fp_local_labels(c);
    uint lost = 0;
    for (ulong i = 0; i < bytes && site->access & READS; i++) {
        const bool has_label = start && __fp_means(c, site, i, 1, bytes);
        const uint label = !has_label ? 0 : shared ? shared[i] : c->labels[start - 1 + offset + i];
        if (reading == READING_LOADED && i < __fp_LOADED)
            c->labels[FIRST_LOADED + i] = label;
        else
            lost |= label;
    }
    if (lost)
        __fp_use_label(c, 2 * number + 1, lost);
    for (ulong i = 0; i < bytes && shared && site->access & ACCESS_ATOMIC_WRITE; i++)
        shared[i] = 0;
}

// The latest access has found that nothing had written these bytes.
OUTLINE void __fp_label_unset(CONTEXT, ulong offset, uint count, uint meant, bool is_padding)
{
    const uint site = c->accessed.site, reading = TABLE->readings[site];
    const uint label = meant & BYTE_NEEDED ? __fp_label_of(c, site, c->accessed.id, is_padding) : 0;
    const ulong along = offset - c->accessed.offset;
    if (reading == READING_PIXEL)
        for (uint quarter = 4 * along / c->accessed.bytes; quarter < 4; quarter++)
            c->labels[PIXEL_SLOT + quarter] |= quarter * c->accessed.bytes < 4 * (along + count) ? label : 0;
    else if (reading == READING_LOADED && along + count <= __fp_LOADED)
        __fp_fill_labels(c, FIRST_LOADED + along, count, label);
    else
        __fp_use_label(c, 2 * site + 1, label);
}
