// Shadow memory, for `full`: its tables, and the word that is kept for each granule of shared memory.
// abi/shadow.py lays these out.
//
// A word has flags in its low bits, and above them the stamp of an access:
//
//   | launch | group | epoch | work-item | flags |
//
// An epoch counts the barriers that fence this address space. Two accesses are ordered if they are of one
// work-item, of two epochs of one group, or of two launches. Until it has a race, all that a granule has met in an
// epoch is either one work-item's, or of kinds that do not conflict, so one stamp and a few flags can stand for it all.
//
// Where a kernel has sub-group barriers, the work-item is split, and there are five more flags:
//
//   | launch | group | epoch | sub-group | sub-epoch | lane | flags |
//
// A sub-epoch counts those barriers, and wraps around. That can only mark a granule too many, which the log then clears.

typedef struct {
    ulong start;
    // The byte of the cells at which a view has one for each element, or 0.
    ulong view;
    uint storage, shift;
    // The offsets and sizes that were not multiples of the granule, all ORed together.
    uint mismatch;
    ushort element_shift, starts_unwritten;
    // Where the mask of the bytes that are not padding starts, and after how many bytes it repeats.
    uint mask, period;
} __fp_object_layout;

typedef struct {
    uint access, mask, grain;
    // The kinds of storage that it has touched.
    uint seen;
    // While races are traced: 1 + this site's column, and the site that stands for the column of this number.
    uint column, of_column;
} __fp_site;

struct __fp_shadow_layout {
    ulong launch, launch_bits;
    ulong local_races, first_slot, slots, slot_words, local_start;
    ulong keys, global_keys, columns, logs;
    __fp_object_layout layouts[__fp_IDS];
    __fp_site sites[__fp_SITES];
    uchar masks[1];
};

#define EVER 4  // The kinds of access in this launch,
#define NOW 8   // and in the stamp's epoch.
#define KINDS 15
#define SEVERAL_ITEMS (1 << 12)
#define SEVERAL_GROUPS (1 << 13)
#define SETTLED (1 << 14)          // It was written before the stamp's epoch.
#define SEVERAL_SETTERS (1 << 15)  // More than one atomic store was the first that its work-item could know of.
#define SEVERAL_WARPS SETTLED      // In a column of races.cl, which is never marked as written.
#define SUB_EPOCHS (SUB_GROUPS && !TRACE)
#if SUB_EPOCHS
// While only one sub-group has come in the stamp's epoch, these kinds and SEVERAL_ITEMS are of the stamp's sub-epoch.
#define RECENT 16
#define SEVERAL_SUB_GROUPS (1 << 20)
#define SUB_EPOCH_BITS 6
#define STAMP_SHIFT 21
#else
#define STAMP_SHIFT 16
#endif
#define LASTING (CELL_WRITTEN | CELL_READ | CELL_RACED | CELL_INHERITED)

#define READS (ACCESS_READ | ACCESS_ATOMIC_READ)
#define WRITES (ACCESS_WRITE | ACCESS_ATOMIC_WRITE)

enum { __fp_ORDERED, __fp_WITHIN_GROUP, __fp_ACROSS_GROUPS };

INLINE uint __fp_conflicts(uint access)
{
    return (access & ACCESS_WRITE ? KINDS : 0) | (access & ACCESS_READ ? WRITES : 0) |
           (access & ACCESS_ATOMIC_READ ? ACCESS_WRITE : 0) |
           (access & ACCESS_ATOMIC_WRITE ? ACCESS_READ | ACCESS_WRITE : 0);
}

// What a word says to this work-item. Groups take turns with the words of local memory, which are never cleared.
INLINE ulong __fp_current(CONTEXT, ulong word, bool is_local)
{
    if (is_local)
        return (word ^ c->stamp[1]) >> c->group_shift ? 0 : word;
    return word < c->shadow->launch ? (word & LASTING) | (word & CELL_WRITTEN ? CELL_INHERITED : 0) : word;
}

// An async copy is no work-item's, so not even this one's own accesses are ordered with it.
INLINE uint __fp_clash(CONTEXT, ulong word, ulong stamp, uint access)
{
    const ulong apart = word ^ stamp;
    if (word & SEVERAL_GROUPS || apart >> c->group_shift)
        return word >> EVER & __fp_conflicts(access) ? __fp_ACROSS_GROUPS : __fp_ORDERED;
    const bool others = word & SEVERAL_ITEMS || apart >> STAMP_SHIFT || access & ACCESS_COPY;
#if SUB_EPOCHS
    if (!(word & SEVERAL_SUB_GROUPS || apart >> c->warp_shift >> SUB_EPOCH_BITS || access & ACCESS_COPY))
        return others && !(apart >> c->warp_shift) && word >> RECENT & __fp_conflicts(access) ? __fp_WITHIN_GROUP
                                                                                              : __fp_ORDERED;
    const bool unordered = !(apart >> c->epoch_shift);
#else
    const bool unordered = others && !(apart >> c->epoch_shift);
#endif
    return unordered && word >> NOW & __fp_conflicts(access) ? __fp_WITHIN_GROUP : __fp_ORDERED;
}

// A copy leaves nothing in NOW: until it is waited for, it is on the group's list.
INLINE ulong __fp_join(CONTEXT, ulong word, ulong stamp, uint access)
{
    const ulong apart = word ^ stamp;
    uint kinds = (access & KINDS) << EVER | (access & ACCESS_COPY ? 0 : (access & KINDS) << NOW);
#if SUB_EPOCHS
    kinds |= (kinds >> NOW) << RECENT;
#endif
    if (word >> EVER & KINDS && (word & SEVERAL_GROUPS || apart >> c->group_shift))
        return word | SEVERAL_GROUPS | kinds;
    if (!(word >> NOW & KINDS) || apart >> c->epoch_shift)
        return (word & (LASTING | KINDS << EVER)) | (word & CELL_WRITTEN ? SETTLED : 0) | stamp | kinds;
#if TRACE
    word |= (apart & ((1ul << c->epoch_shift) - 1)) >> c->warp_shift ? SEVERAL_WARPS : 0;
#elif SUB_EPOCHS
    if (access & ACCESS_COPY)
        return word | kinds;
    if (word & SEVERAL_SUB_GROUPS || apart >> c->warp_shift >> SUB_EPOCH_BITS)
        return word | SEVERAL_SUB_GROUPS | kinds;
    if (apart >> c->warp_shift)
        return (word & ((1 << RECENT) - 1) & ~SEVERAL_ITEMS) | stamp | kinds;
#endif
    return word | kinds | (apart >> STAMP_SHIFT && !(access & ACCESS_COPY) ? SEVERAL_ITEMS : 0);
}

// Whether the first write to a word that says it was written is ordered before this work-item's access. A plain write
// that is not has a race, which says more.
INLINE bool __fp_follows_first_write(CONTEXT, ulong word, ulong stamp)
{
    const ulong apart = word ^ stamp;
    if (word & (CELL_INHERITED | ACCESS_WRITE << EVER))
        return true;
    return !(apart >> c->group_shift) && (word & SETTLED || apart >> c->epoch_shift || !(apart >> STAMP_SHIFT));
}

// Adds an access and `flags` to a word, and gives what the word said before.
INLINE ulong __fp_enter(CONTEXT, volatile __global ulong *cell, bool is_local, uint access, uint flags)
{
    for (ulong old = *cell;;) {
        const ulong word = __fp_current(c, old, is_local);
        const ulong next = __fp_join(c, word, c->stamp[is_local], access) | flags;
        const ulong seen = next == old ? old : atom_cmpxchg(cell, old, next);
        if (seen == old)
            return word;
        old = seen;
    }
}

INLINE uint __fp_bits_for(ulong count) { return 64 - clz(count - 1); }

// A stamp has one layout in every group, since a work-item reads those of others.
INLINE uint __fp_full_group_size(void)
{
#if NON_UNIFORM_GROUPS
    return get_enqueued_local_size(0) * get_enqueued_local_size(1) * get_enqueued_local_size(2);
#else
    return __fp_group_size();
#endif
}

#if LOCAL_MEMORY
// There is shadow for only so many groups' local memory. Where there are more groups, each takes any slot that is free,
// and never waits for one, since OpenCL does not promise that another group makes progress meanwhile. A slot's first
// word has its group's number, above a count that each work-item lowers as it ends.
#define USERS ((1ul << GROUP_BITS) - 1)
#define MOST_PROBES 64

INLINE volatile __global ulong *__fp_slot_at(CONTEXT, ulong number)
{
    return c->cells + c->shadow->first_slot + number * c->shadow->slot_words;
}

// The step is a prime, so the probes all differ, and it is long, since neighbouring groups run together.
INLINE uint __fp_probe(CONTEXT, ulong group, uint probe) { return (group + probe * 2654435761ul) % c->shadow->slots; }

OUTLINE void __fp_take_slot(CONTEXT, ulong group, bool shares, uint items)
{
    for (uint probe = 0; probe < MOST_PROBES; probe++) {
        volatile __global ulong *slot = __fp_slot_at(c, __fp_probe(c, group, probe));
        const ulong old = slot[SLOT_USERS];
        if (!shares || (!(old & USERS) && atom_cmpxchg(slot + SLOT_USERS, old, group << GROUP_BITS | items) == old)) {
            slot[SLOT_COPIES] = 0;
            return;
        }
    }
}

// A group that has none uses another's, and the host discards the run.
OUTLINE uint __fp_find_slot(CONTEXT, ulong group)
{
    for (uint probe = 0; probe < MOST_PROBES; probe++) {
        const uint number = __fp_probe(c, group, probe);
        const ulong word = __fp_slot_at(c, number)[SLOT_USERS];
        if (word & USERS && word >> GROUP_BITS == group)
            return number;
    }
    c->flags |= FLAG_OUT_OF_SLOTS;
    return 0;
}
#endif

INLINE void __fp_open(CONTEXT, __global ulong *shadow, __global ulong *cells, __global ulong *rows)
{
    c->shadow = (__global struct __fp_shadow_layout *)shadow;
    c->cells = cells;
    c->rows = rows;
    const ulong groups = (ulong)get_num_groups(0) * get_num_groups(1) * get_num_groups(2);
    const ulong group =
        get_group_id(0) + get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * (ulong)get_group_id(2));
#if SUB_EPOCHS
    const uint lane_bits = __fp_bits_for(get_max_sub_group_size());
    const ulong item = (ulong)get_sub_group_id() << SUB_EPOCH_BITS << lane_bits | get_sub_group_local_id();
    c->warp_shift = STAMP_SHIFT + lane_bits;
    c->epoch_shift = c->warp_shift + SUB_EPOCH_BITS + __fp_bits_for(get_num_sub_groups());
#else
    const ulong item = __fp_place_in_group();
    c->epoch_shift = STAMP_SHIFT + __fp_bits_for(__fp_full_group_size());
#endif
#if TRACE && USES_SUB_GROUPS
    c->warp_shift = STAMP_SHIFT + __fp_bits_for(get_max_sub_group_size());
#elif TRACE
    c->warp_shift = STAMP_SHIFT + __fp_bits_for(WARP);
#endif
#if LOGS
    c->log.member = __fp_place_in_group();
#if USES_SUB_GROUPS
    c->log.sub_group = get_sub_group_id();
#else
    c->log.sub_group = c->log.member / WARP;
#endif
#endif
    c->group_shift = 64 - c->shadow->launch_bits - __fp_bits_for(groups);
    c->stamp[0] = c->stamp[1] = c->shadow->launch | group << c->group_shift | item << STAMP_SHIFT;
#if LOCAL_MEMORY
    const bool shares = groups > c->shadow->slots;
    if (__fp_leads_group())
        __fp_take_slot(c, group, shares, __fp_group_size());
    barrier(BOTH_FENCES);
    c->slot_number = shares ? __fp_find_slot(c, group) : group;
    c->slot = __fp_slot_at(c, c->slot_number);
#endif
}

// After a barrier.
INLINE void __fp_advance(CONTEXT, uint flags)
{
    const ulong group = c->stamp[0] >> c->group_shift;
    c->stamp[0] += (ulong)((flags & CLK_GLOBAL_MEM_FENCE) != 0) << c->epoch_shift;
    c->stamp[1] += (ulong)((flags & CLK_LOCAL_MEM_FENCE) != 0) << c->epoch_shift;
    if (c->stamp[0] >> c->group_shift != group || c->stamp[1] >> c->group_shift != group)
        c->flags |= FLAG_OUT_OF_EPOCHS;
}

#if SUB_GROUPS
INLINE void __fp_advance_sub_group(CONTEXT, uint flags)
{
    __fp_advance(c, get_num_sub_groups() == 1 ? flags : 0);
#if SUB_EPOCHS
    const ulong field = ((1ul << SUB_EPOCH_BITS) - 1) << c->warp_shift;
    for (uint is_local = 0; is_local < 2; is_local++) {
        c->log.sub_epochs[is_local] += (flags & (is_local ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE)) != 0;
        c->stamp[is_local] = (c->stamp[is_local] & ~field) | ((ulong)c->log.sub_epochs[is_local] << c->warp_shift & field);
    }
#endif
}
#endif
