// What `full` does for each access that is in bounds. It is one call, which keeps builds quick.

#define MASK(start) ((const __global uchar *)(c->shadow->sites + __fp_SITES) + (start))

INLINE uint __fp_union_of(const __global uchar *mask, ulong first, uint count, ulong period)
{
    uint found = 0;
    for (uint i = 0; i < count; i++)
        found |= mask[(first + i) % period];
    return found;
}

// What an access means by these bytes of itself: nothing, if they are not among its lanes, or are its type's padding.
INLINE uint __fp_means(CONTEXT, const __global __fp_site *site, ulong first, uint count, ulong bytes)
{
    return site->mask ? __fp_union_of(MASK(site->mask), first, count, bytes) : BYTE_NEEDED;
}

INLINE bool __fp_in_view(CONTEXT, const __global __fp_object_layout *layout, ulong offset)
{
    return !layout->view || ((__global uchar *)c->cells)[layout->view + (offset >> layout->element_shift)];
}

INLINE bool __fp_is_padding(CONTEXT, const __global __fp_object_layout *layout, ulong offset, uint count)
{
    return layout->mask && !__fp_union_of(MASK(layout->mask), offset, count, layout->period);
}

#if FOLLOW
OUTLINE void __fp_begin_access(CONTEXT, uint number, uint id, ulong offset, ulong bytes);
OUTLINE void __fp_label_unset(CONTEXT, ulong offset, uint count, uint meant, bool is_padding);
#endif

// What a read has met that nothing had written. The offsets are of bytes that it needs, and -1 if there are none.
typedef struct {
    long first, last;
    uint meant;
} __fp_unset;

// An object's padding counts where the access means those bytes. An async copy can only move structs as plain words.
OUTLINE void __fp_add_unset(CONTEXT, __private __fp_unset *unset, const __global __fp_object_layout *layout, ulong offset,
                            uint count, uint meant, uint access)
{
    const bool is_padding = __fp_is_padding(c, layout, offset, count);
    if ((is_padding && access & ACCESS_COPY) || !__fp_in_view(c, layout, offset))
        return;
#if FOLLOW
    __fp_label_unset(c, offset, count, meant, is_padding);
#endif
    unset->meant |= meant;
    if (meant & BYTE_NEEDED) {
        unset->first = unset->first < 0 ? offset : unset->first;
        unset->last = offset;
    }
}

#if PRIVATE_MEMORY
// Where a variable is declared. Each starts on a word of its own.
INLINE void __fp_declare(CONTEXT, uint first_word, uint words, bool initialised)
{
    for (uint i = 0; i < words; i++)
        c->written[first_word + i] = initialised ? ~0ul : 0;
}

INLINE void __fp_touch_private(CONTEXT, uint number, uint id, ulong offset, ulong bytes, __private __fp_unset *unset)
{
    const __global __fp_site *site = c->shadow->sites + number;
    const __global __fp_object_layout *layout = c->shadow->layouts + id;
    __private ulong *words = c->written + layout->start;
    if (!site->mask && offset % 64 + bytes <= 64) {
        const ulong bits = ~0ul >> (64 - bytes) << offset % 64;
        if (!(site->access & READS) || !(~words[offset / 64] & bits)) {
            words[offset / 64] |= bits;
            return;
        }
    }
    for (ulong at = offset; at < offset + bytes; at++) {
        const uint meant = __fp_means(c, site, at - offset, 1, bytes);
        if (meant && site->access & READS && !(words[at / 64] >> at % 64 & 1))
            __fp_add_unset(c, unset, layout, at, 1, meant, site->access);
        if (site->access & WRITES && (meant || site->access & ACCESS_FILLS))
            words[at / 64] |= 1ul << at % 64;
    }
}
#endif

// Of a variable with a mask of lanes.
OUTLINE void __fp_note_unwritten(CONTEXT, uint site, uint first_lane, uint last_lane)
{
    __fp_note(c, site, NOTHING, FAULT_UNWRITTEN, first_lane, last_lane);
}

// Says whether the access may go ahead: a read outside a view does, and a write does not.
OUTLINE bool __fp_heeds_view(CONTEXT, uint number, uint id, ulong offset, ulong bytes)
{
    const __global __fp_site *site = c->shadow->sites + number;
    const __global __fp_object_layout *layout = c->shadow->layouts + id;
    const uint element = 1 << layout->element_shift;
    long first = -1, last = -1;
    for (ulong at = offset & -(ulong)element; at < offset + bytes; at += element) {
        if (!__fp_in_view(c, layout, at) && (at < offset || __fp_means(c, site, at - offset, element, bytes))) {
            first = first < 0 ? at : first;
            last = at;
        }
    }
    if (first >= 0)
        __fp_note(c, number, id, FAULT_OUTSIDE_VIEW, first, last);
    c->refusals += first >= 0 && site->access & WRITES;
    return first < 0 || !(site->access & WRITES);
}

// Nothing writes an input, so a byte for each element is enough to show where it was read.
INLINE void __fp_touch_input(CONTEXT, const __global __fp_object_layout *layout, ulong offset, ulong bytes)
{
    volatile __global uchar *cells = (volatile __global uchar *)c->cells + layout->start;
    for (ulong cell = offset >> layout->shift; cell <= (offset + bytes - 1) >> layout->shift; cell++)
        if (!(cells[cell] & CELL_READ))
            cells[cell] |= CELL_READ;
}

// For an atomic, where `word` was written: whether it reads a value that is only there because of the schedule. Atomics
// do not race, so nothing else would show that. The word names one writer, and a work-item remembers one store.
OUTLINE bool __fp_reads_too_early(CONTEXT, uint number, uint id, ulong offset, ulong cell, ulong word, ulong stamp)
{
    if (__fp_follows_first_write(c, word, stamp))
        return false;
    if (!(c->shadow->sites[number].access & READS)) {
        atom_or(c->cells + cell, SEVERAL_SETTERS);
        c->has_set_others |= c->last_set && c->last_set != cell + 1;
        c->last_set = cell + 1;
        return false;
    }
    if (!(word & SEVERAL_SETTERS))
        return true;
    const bool has_passed_barrier = (stamp & ((1ul << c->group_shift) - 1)) >> c->epoch_shift;
    const bool may_be_set = c->has_set_others || ((word ^ stamp) >> c->group_shift && has_passed_barrier);
    if (c->last_set != cell + 1 && may_be_set)
        __fp_note(c, number, id, FAULT_MAYBE_UNWRITTEN, offset, offset);
    return c->last_set != cell + 1 && !may_be_set;
}

// What a plain store of `value` puts in one granule.
INLINE uint __fp_stored(CONTEXT, const __global __fp_site *site, const __private uchar *value, ulong along, uint granule,
                        ulong bytes)
{
    uint stored = 0;
    for (uint i = 0; value && i < granule; i++)
        stored |= __fp_means(c, site, along + i, 1, bytes) ? (uint)value[along + i] << 8 * i : 0;
    return stored;
}

INLINE void __fp_touch_shared(CONTEXT, uint number, uint id, ulong offset, ulong bytes, const __private uchar *value,
                              __private __fp_unset *unset)
{
    const __global __fp_site *site = c->shadow->sites + number;
    const __global __fp_object_layout *layout = c->shadow->layouts + id;
    const bool is_local = LOCAL_MEMORY && layout->storage == STORAGE_LOCAL;
    const uint access = site->access, granule = 1 << layout->shift;
    const ulong base = is_local ? c->slot - c->cells + c->shadow->local_start : 0;
    bool counts = true;
    for (ulong along = 0; along < bytes; along += granule) {
        const uint meant = __fp_means(c, site, along, granule, bytes);
        if (!meant && !(access & ACCESS_FILLS))
            continue;
        const ulong cell = layout->start + ((offset + along) >> layout->shift);
        const ulong key = is_local ? c->shadow->local_races + cell : cell;
#if TRACE
        if (c->cells[key] & CELL_RACED)
            counts &= !__fp_trace(c, number, id, offset + along, key, value != 0,
                                  __fp_stored(c, site, value, along, granule, bytes), counts);
#else
        const uint flags = (access & READS ? CELL_READ : 0) | (access & WRITES ? CELL_WRITTEN : 0);
        const ulong word = __fp_enter(c, c->cells + base + cell, is_local, access, flags);
        bool is_unordered = __fp_clash(c, word, c->stamp[is_local], access) != __fp_ORDERED;
        bool is_unset = access & READS && !(word & (CELL_WRITTEN | CELL_INHERITED));
        const bool may_be_early =
            access & (ACCESS_ATOMIC_READ | ACCESS_ATOMIC_WRITE) && word & CELL_WRITTEN && layout->starts_unwritten;
#if LOGS
        const bool is_doubtful = may_be_early && access & READS && !__fp_follows_first_write(c, word, c->stamp[is_local]);
        is_unordered |= is_doubtful || access & ACCESS_NARROW;
#if FOLLOW
        // Only the sites that the host has found to read too early have labels.
        is_unset |= is_doubtful;
#endif
        if (c->shadow->logs) {
            const uint traits = (is_local ? OP_LOCAL : OP_GLOBAL) | (value ? OP_HAS_VALUE : 0) | (counts ? 0 : OP_CONTINUES);
            counts &= !__fp_log_access(c, number, id, key, along >> layout->shift, traits, is_doubtful,
                                       __fp_stored(c, site, value, along, granule, bytes));
        }
#else
        if (may_be_early)
            is_unset = __fp_reads_too_early(c, number, id, offset + along, base + cell, word, c->stamp[is_local]);
#endif
        if (is_unordered) {
            c->flags |= FLAG_RACED;
            if (!(c->cells[key] & CELL_RACED))
                atom_or(c->cells + key, CELL_RACED);
        }
        if (is_unset && layout->starts_unwritten)
            __fp_add_unset(c, unset, layout, offset + along, granule, meant, access);
#if COPIES
        if (c->copies)
            __fp_compare_with_copies(c, number, id, offset + along, base + cell, !along);
#endif
#endif
    }
}

// `value` is what a plain store stores, or null. Says whether the access may go ahead.
OUTLINE bool __fp_touch(CONTEXT, uint number, uint id, ulong offset, ulong bytes, const __private void *value)
{
#if FOLLOW
    __fp_begin_access(c, number, id, offset, bytes);
#endif
    if (c->refusal.state) {
        const uint on_path = __fp_on_path(c, number);
        c->flags |= __fp_explain(c->records, c->item, on_path, id, offset, bytes, MEMBERS(c->refusal), c->values);
        c->refusal.state = 0;
        return false;
    }
    __global __fp_site *site = c->shadow->sites + number;
    __global __fp_object_layout *layout = c->shadow->layouts + id;
    const uint storage = layout->storage;
    if (!(site->seen & storage))
        atomic_or(&site->seen, storage);
    if (storage == STORAGE_UNTRACKED || !bytes)
        return true;
    if (layout->view && !__fp_heeds_view(c, number, id, offset, bytes))
        return false;
    const uint mismatch = (offset | bytes | site->grain) & ((1 << layout->shift) - 1);
    __fp_unset unset = {-1, -1, 0};
    if (storage == STORAGE_INPUT)
        __fp_touch_input(c, layout, offset, bytes);
#if PRIVATE_MEMORY
    else if (storage == STORAGE_PRIVATE)
        __fp_touch_private(c, number, id, offset, bytes, &unset);
#endif
    else if (!mismatch)
        __fp_touch_shared(c, number, id, offset, bytes, value, &unset);
    else if (~layout->mismatch & mismatch)
        atomic_or(&layout->mismatch, mismatch);  // The host starts again, with finer granules.
    if (unset.meant)
        __fp_note(c, number, id, unset.first < 0 ? FAULT_PART_OF_UNION : FAULT_UNWRITTEN, unset.first, unset.last);
    return true;
}

// Every check of an access through a pointer, at `first + elements * stride`. Where a build is QUICK_BUILD, each such
// access is this one call. Compilers are quicker with an object's members than with the struct, and NVIDIA's is slow
// with many such products in one function.
#if QUICK_BUILD
OUTLINE
#else
INLINE
#endif
bool __fp_admit(CONTEXT, uint site, ulong size, ulong start, ulong readable, ulong writable, uint id, uint skew,
                long first, long elements, long stride, ulong bytes, uint misalignment, bool writes,
                const __private void *value)
{
    const __fp_object object = {0, size, start, readable, writable, id, skew};
    const long offset = first + elements * stride;
    if (__builtin_expect(__fp_allows(object, offset, bytes, misalignment, writes), 1))
        return __fp_touch(c, site, id, offset, bytes, value);
    __fp_fault(c, site, object, offset, bytes, misalignment, 0, 0);
    return false;
}
