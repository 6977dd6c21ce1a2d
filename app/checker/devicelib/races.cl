// Names both sides of each race.
//
// A cell only shows that its granule has one. The kernel then runs again with TRACE, and each such granule has a
// row, with a column for each place in the source. So the pairs that are found do not depend on who came first.
//
//   rows:    the cells' numbers, ascending | for each, whether its race came again | the rows
//   column:  a word as in cells.cl | the first value stored in that word's epoch | the first in the launch
//
// An async copy is on its group's list until it is waited for, and every access meanwhile is compared with it.

#if TRACE || COPIES
// `rival` is a stamp, or 0.
OUTLINE void __fp_note_race(CONTEXT, uint site, uint other, uint id, uint fault, ulong offset, ulong rival,
                            uint traits, bool counts)
{
    volatile __global __fp_record *record =
        __fp_count(c, (other + 1ul) << 32 | __fp_key(__fp_on_path(c, site), id, fault), offset, offset, counts);
    if (record && ~record->traits & traits)
        atomic_or(&record->traits, traits);
    if (!record || record->racer || atom_cmpxchg(&record->racer, 0, c->item + 1))
        return;
    const ulong group = (rival & (~0ul >> c->shadow->launch_bits)) >> c->group_shift;
    const ulong item = (rival & ((1ul << c->epoch_shift) - 1)) >> STAMP_SHIFT;
    record->rival = rival ? 1 + (group << GROUP_BITS | item) : 0;
}
#endif

#if TRACE
#define MIXED_NOW (1 << 15)
#define MIXED_EVER CELL_RACED

// Keeps the first value that comes with this tag, and says whether `value` is another.
INLINE bool __fp_differs_from_first(volatile __global ulong *first, ulong tag, uint value)
{
    ulong old = *first;
    while (old >> 32 != tag) {
        const ulong seen = atom_cmpxchg(first, old, tag << 32 | value);
        old = seen == old ? tag << 32 | value : seen;
    }
    return (uint)old != value;
}

// `plain` says that this is a store of `value` and nothing more. Says whether it races.
OUTLINE bool __fp_trace(CONTEXT, uint number, uint id, ulong offset, ulong key, bool plain, uint value, bool counts)
{
    const __global struct __fp_shadow_layout *shadow = c->shadow;
    const __global __fp_site *site = shadow->sites + number;
    ulong row = 0;
    for (ulong above = shadow->keys; above - row > 1;) {
        const ulong middle = (row + above) / 2;
        if (c->rows[middle] <= key)
            row = middle;
        else
            above = middle;
    }
    if (c->rows[row] != key || !site->column)
        return false;

    const bool is_local = row >= shadow->global_keys;
    const ulong stamp = c->stamp[is_local];
    const ulong skipped = is_local ? c->slot_number * (shadow->keys - shadow->global_keys) : 0;
    volatile __global ulong *columns = c->rows + 2 * shadow->keys + 3 * shadow->columns * (row + skipped);
    volatile __global ulong *own = columns + 3 * (site->column - 1);
    const uint epoch = (stamp >> c->epoch_shift) + (stamp >> c->group_shift) * 0x9e3779b1u;
    const bool mixed_now = !plain || __fp_differs_from_first(own + 1, epoch | 1u << 31, value);
    const bool mixed_ever = !plain || (!is_local && __fp_differs_from_first(own + 2, 1, value));
    // Each enters its own column before it looks at the others, so of two at once, at least one sees the other.
    const ulong before =
        __fp_enter(c, own, is_local, site->access, (mixed_now ? MIXED_NOW : 0) | (mixed_ever ? MIXED_EVER : 0));
    bool races = false;
    for (uint column = 0; column < shadow->columns; column++) {
        volatile __global ulong *other = columns + 3 * column;
        const ulong word = other == own ? before : __fp_current(c, *other, is_local);
        const uint clash = __fp_clash(c, word, stamp, site->access);
        if (clash == __fp_ORDERED)
            continue;
        const bool same = plain && !(word & (clash == __fp_WITHIN_GROUP ? MIXED_NOW : MIXED_EVER)) &&
                          (uint)other[clash] == value;
        const bool is_known = (word ^ stamp) >> STAMP_SHIFT && word >> NOW & KINDS;
        const bool across_warps = word & SEVERAL_WARPS || ((word ^ stamp) & ((1ul << c->epoch_shift) - 1)) >> c->warp_shift;
        const uint traits = clash == __fp_ACROSS_GROUPS ? TRAIT_ACROSS_GROUPS | TRAIT_ACROSS_WARPS
                                                        : across_warps ? TRAIT_ACROSS_WARPS : 0;
        __fp_note_race(c, number, shadow->sites[column].of_column, id, same ? FAULT_SAME_STORE : FAULT_RACE,
                       offset, is_known ? word : 0, traits, counts && !races);
        races = true;
    }
    if (races && !c->rows[shadow->keys + row])
        c->rows[shadow->keys + row] = 1;
    return races;
}
#endif

#if COPIES
// In cells: `count` runs of `width`, `stride` apart.
typedef struct {
    ulong event, site, id, first, count, stride, width;
} __fp_copy;

#define LISTED(position) ((volatile __global __fp_copy *)(c->slot + SLOT_LIST) + (position))

OUTLINE void __fp_add_copy(CONTEXT, ulong event, uint site, uint id, ulong offset, ulong count, ulong stride,
                           ulong width)
{
    const __global __fp_object_layout *layout = c->shadow->layouts + id;
    const ulong position = c->slot[SLOT_COPIES];
    if (position >= MOST_COPIES) {
        c->flags |= FLAG_OUT_OF_COPIES;
        return;
    }
    const ulong base = layout->storage == STORAGE_LOCAL ? c->slot - c->cells + c->shadow->local_start : 0;
    volatile __global __fp_copy *copy = LISTED(position);
    copy->event = event;
    copy->site = site;
    copy->id = id;
    copy->first = base + layout->start + (offset >> layout->shift);
    copy->count = layout->storage & (STORAGE_GLOBAL | STORAGE_LOCAL) ? count : 0;
    copy->stride = stride >> layout->shift;
    copy->width = width >> layout->shift;
    c->slot[SLOT_COPIES] = position + 1;
}

OUTLINE void __fp_remove_copies(CONTEXT, ulong event)
{
    ulong kept = 0;
    for (ulong position = 0; position < c->slot[SLOT_COPIES]; position++)
        if (LISTED(position)->event != event)
            *LISTED(kept++) = *LISTED(position);
    c->slot[SLOT_COPIES] = kept;
}

OUTLINE void __fp_compare_with_copies(CONTEXT, uint site, uint id, ulong offset, ulong cell, bool counts)
{
    const uint conflicts = __fp_conflicts(c->shadow->sites[site].access);
    for (uint position = 0; position < c->copies; position++) {
        volatile __global __fp_copy *copy = LISTED(position);
        const ulong along = cell - copy->first, stride = copy->stride ? copy->stride : ~0ul;
        if (cell >= copy->first && along / stride < copy->count && along % stride < copy->width &&
            c->shadow->sites[copy->site].access & conflicts)
            __fp_note_race(c, site, copy->site, id, FAULT_RACE_WITH_COPY, offset, 0, 0, counts);
    }
}
#endif

INLINE void __fp_close(CONTEXT)
{
#if COPIES
    if (__fp_leads_group())
        for (uint position = 0; position < c->copies; position++)
            if (c->shadow->sites[LISTED(position)->site].access & ACCESS_WRITE)
                __fp_note(c, LISTED(position)->site, LISTED(position)->id, FAULT_UNWAITED, 0, 0);
#endif
#if LOCAL_MEMORY
    const ulong groups = (ulong)get_num_groups(0) * get_num_groups(1) * get_num_groups(2);
    if (groups > c->shadow->slots && !(c->flags & FLAG_OUT_OF_SLOTS))
        atom_dec(c->slot + SLOT_USERS);
#endif
}
