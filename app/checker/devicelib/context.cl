// What every check shares: a work-item's context, and the table in which faults are counted.
//
//   EXPLAIN        0: a fault only raises a flag. 1: it is counted in `records`.
//   FULL           the level is `full`, which implies EXPLAIN and WIDE_ATOMICS
//   SCREEN         this is the screening build of `full`, which has neither FULL nor EXPLAIN
//   QUICK_BUILD    with FULL: the time of the build matters more than that of the kernel
//   FOLLOW         with FULL: uninitialised values are followed
//   WIDE_ATOMICS   the device has 64-bit atomics; without them, offsets saturate at 32 bits
//   OBJECTS        pointers are kept in memory, so there is a table of objects
//   RESTRICTED     some restrict pointer of a helper or a block may share its memory
//   MUTES_PRINTF   the host may mute printf, for a launch that runs again
//   LOGS           with FULL: atomics, fences or sub-group barriers may order work-items
//   STOPS_LOOPS    some loop might never end after a refused access
//
// Other names in capitals, such as FAULT_OUTSIDE, are the enumerations of records.py, sites.py and abi/shadow.py.

#define INLINE static inline __attribute__((always_inline))
// Such a function asks for no work-item id, or PoCL would inline it all the same.
#define OUTLINE static __attribute__((noinline))
// A context whose address reaches a real call must live in memory, not in registers. Under `full` it does anyway.
#if FULL
#define ON_FAULT OUTLINE
#else
#define ON_FAULT INLINE
#endif
#define BOTH_FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#if WIDE_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
typedef ulong __fp_word;
#define ATOMIC(verb) atom_##verb
#else
typedef uint __fp_word;
#define ATOMIC(verb) atomic_##verb
#endif

// Every pointer in a variable has one of these beside it, which says where the pointer came from.
// They are plain values, so the compiler folds them away wherever it can see the origin.
typedef struct {
    ulong base, size;
    // The part that this pointer may reach: all of it, or one array inside a struct.
    ulong start, readable, writable;
    uint id;
    // How far `base` is from a 128-byte boundary. It is apart from `base` so that it can be a constant.
    uint skew;
#if RESTRICTED
    // A bit for each restrict pointer that this one is based on. With VIA_MEMORY, it has been stored and lost some.
#define VIA_MEMORY (1u << 31)
    uint via;
#endif
} __fp_object;

// All zeros is an empty record: each minimum is kept as the maximum of the complements.
typedef struct {
    __fp_word key, not_first, last, not_item;
    // Of a race: 1 + each of two work-items that met in it.
    __fp_word racer, rival;
    uint count_low, count_high, detail, traits;
    // Each has the complement of a work-item above a word of its values, so that the maximum is the lowest one's.
    __fp_word values[VALUE_WORDS];
} __fp_record;

// What it takes, beside an access's offset and size, to say why it was refused.
typedef struct {
    ulong size, start, readable;
    long index;
    int dimension;
    uint state;
} __fp_refusal;

// The addresses that have been reached through one pointer: [0] in any way, and [1] by writing.
typedef struct {
    ulong first, end;
} __fp_interval;

typedef struct {
    // The latest run without a gap, and a range that holds them all.
    __fp_interval latest[2], hull[2];
    uint rivals;
} __fp_reach;

// Its arrays are members, since PoCL gives a whole group one copy of a variable that, after a barrier, is only reached
// through a pointer in memory.
typedef struct {
    __global __fp_record *records;
    // What a bad read yields. The compiler must not know that it is 0: it would take a division by it
    // as proof that the read cannot be bad, and drop the check.
#if QUICK_BUILD
    // Otherwise NVIDIA's compiler looks back from each read of it, past every call, for a value to reuse.
    volatile
#endif
    uint zero;
    uint flags;
#if MUTES_PRINTF
    uint muted;
#endif
    // Only where barriers are predicated: where this work-item resumes, or 0 if it runs.
    uint waiting;
    // The last event that an async copy was given.
    uint event;
    // Where the group counts and compares.
    volatile __local ulong *ballot;
    ulong item;
    // The number of the path of calls that has led here.
    uint path;
    // The words of the variables that an index was made from, set just before a check that may fail. A struct would be
    // passed to a call by its address, which would put the whole context in memory.
    uint8 values;
    // How many of its accesses were refused, in all and up to the last turn of a loop, and what its loops may spend.
    uint refusals, earlier_refusals, allowance;
#if RESTRICTED
    __fp_reach reaches[__fp_RESTRICTED];
#endif
#if FULL
    __global struct __fp_shadow_layout *shadow;
    volatile __global ulong *cells, *rows, *slot;
    // Who this is and when, for global memory and for local.
    ulong stamp[2];
    uint epoch_shift, group_shift, warp_shift, slot_number, copies;
    __fp_refusal refusal;
    // 1 + the cell of its last atomic store, and whether it has made one to any other.
    ulong last_set;
    bool has_set_others;
    // A bit for each byte of private memory that starts unwritten.
    ulong written[__fp_PRIVATE_WORDS];
#endif
#if SCREEN
    __global uchar *cells;
    LOCAL_SHADOW uchar *local_cells;
    // Where each shared object's cells start, and what of it is unset.
    ulong2 regions[__fp_REGIONS];
    // Who this is in global memory; who and when in local memory, and what one epoch adds to that.
    uint owner, stamp, epoch;
    // The words of local memory that it has read, all ANDed together.
    uint all_set;
    uint seen[(__fp_SITES + 31) / 32], written[__fp_PRIVATE_WORDS];
#endif
#if FOLLOW
    // For labels.cl: the latest access, and the work-item's labels.
    struct {
        uint site, id, bytes;
        ulong offset;
    } accessed;
    uint labels[__fp_LABELS];
#endif
#if LOGS
    __fp_log_state log;
#endif
#if OBJECTS
    __fp_object objects[__fp_IDS];
    // How often each variable has ended.
    uchar lives[__fp_IDS];
#endif
} __fp_context;

#define CONTEXT __private __fp_context *c

INLINE uint __fp_group_size(void) { return get_local_size(0) * get_local_size(1) * get_local_size(2); }

INLINE uint __fp_place_in_group(void)
{
    return get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
}

INLINE bool __fp_leads_group(void) { return !(get_local_id(0) | get_local_id(1) | get_local_id(2)); }

#if EXPLAIN
// What a loop pays for a turn with a refused access. After the first of those, any other turn costs 1.
#define REFUSED_TURN 32

INLINE void __fp_start(CONTEXT)
{
#if STOPS_LOOPS
    // About 2^24 such turns in the whole launch.
    const ulong share = (1ul << 24) / ((ulong)get_global_size(0) * get_global_size(1) * get_global_size(2));
    c->allowance = REFUSED_TURN * (share < 16 ? 16 : share > 65536 ? 65536 : share);
#endif
    const ulong x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    c->item = x + get_global_size(0) * (y + get_global_size(1) * (ulong)(get_global_id(2) - get_global_offset(2)));
}

INLINE __fp_word __fp_ordered(long value)
{
#if WIDE_ATOMICS
    return (ulong)value ^ (1ul << 63);
#else
    return (uint)(value > INT_MAX ? INT_MAX : value < INT_MIN ? INT_MIN : value) ^ (1u << 31);
#endif
}

OUTLINE void __fp_raise(volatile __global __fp_word *slot, __fp_word value)
{
    if (*slot < value)
        ATOMIC(max)(slot, value);
}

// A site, as it has been reached.
INLINE uint __fp_on_path(CONTEXT, uint site) { return __fp_PATHS > 1 ? site * __fp_PATHS + c->path : site; }

INLINE uint __fp_key(uint on_path, uint id, uint fault) { return 1 + (on_path * __fp_IDS + id) * FAULT_LIMIT + fault; }

// An open-addressed table, so that a million faults take no more room than one. Gives the record, if there was room.
OUTLINE volatile __global __fp_record *__fp_enter_fault(__global __fp_record *records, ulong item, __fp_word key,
                                                        long first, long last, bool counts, uint8 values)
{
    const uint hash = ((uint)key + (uint)((ulong)key >> 32) * 40503u) * 2654435761u >> 16;
    for (uint probe = 0; probe < RECORDS; probe++) {
        volatile __global __fp_record *record = records + (hash + probe) % RECORDS;
        __fp_word owner = record->key;
        if (!owner)
            owner = ATOMIC(cmpxchg)(&record->key, 0, key);
        if (owner && owner != key)
            continue;
        if (counts && atomic_inc(&record->count_low) == ~0u)
            atomic_inc(&record->count_high);
        __fp_raise(&record->not_first, ~__fp_ordered(first));
        __fp_raise(&record->last, __fp_ordered(last));
        if (record->not_item >= ~(__fp_word)item)
            return record;
        ATOMIC(max)(&record->not_item, ~(__fp_word)item);
#if WIDE_ATOMICS
        for (uint i = 0; i < VALUE_WORDS; i++)
            __fp_raise(record->values + i, item >> 32 ? 0 : ~item << 32 | values[i]);
#endif
        return record;
    }
    return 0;
}

INLINE uint __fp_flags_of(volatile __global __fp_record *record)
{
    return record ? FLAG_FAULTED : FLAG_FAULTED | FLAG_OUT_OF_RECORDS;
}

ON_FAULT volatile __global __fp_record *__fp_count(CONTEXT, __fp_word key, long first, long last, bool counts)
{
    volatile __global __fp_record *record = __fp_enter_fault(c->records, c->item, key, first, last, counts, c->values);
    c->flags |= __fp_flags_of(record);
    return record;
}

INLINE void __fp_note(CONTEXT, uint site, uint id, uint fault, long first, long last)
{
    __fp_count(c, __fp_key(__fp_on_path(c, site), id, fault), first, last, true);
}

INLINE void __fp_note_with(CONTEXT, uint site, uint id, uint fault, long first, long last, uint detail)
{
    volatile __global __fp_record *record = __fp_count(c, __fp_key(__fp_on_path(c, site), id, fault), first, last, true);
    if (record && record->detail < detail)
        atomic_max(&record->detail, detail);
}

INLINE uint __fp_mix(ulong offset) { return (offset * MIX_FACTOR ^ offset * MIX_FACTOR >> 32) * MIX_FACTOR >> 32; }

// The sum in `detail` telescopes if the accesses leave no gap, which `Record.is_dense` tests.
ON_FAULT void __fp_note_range(CONTEXT, uint site, uint id, long first, long end)
{
    const uint key = __fp_key(__fp_on_path(c, site), id, FAULT_RESTRICTED);
    volatile __global __fp_record *record = __fp_count(c, key, first, end - 1, true);
    if (record)
        atomic_add(&record->detail, __fp_mix(end) - __fp_mix(first));
}

// After an earlier fault the operands may be ours, such as the 0 of a bad read, so those are counted apart.
ON_FAULT void __fp_undefined(CONTEXT, uint site, long value)
{
    __fp_note(c, site, c->flags & FLAG_FAULTED ? ANYTHING : NOTHING, FAULT_UNDEFINED, value, value);
}

// A refused read yields 0 and a refused write is dropped, so a loop that waits for a value might never end.
INLINE bool __fp_may_go_on(CONTEXT, uint site)
{
    const uint cost = c->refusals != c->earlier_refusals ? REFUSED_TURN : c->refusals != 0;
    c->earlier_refusals = c->refusals;
    c->allowance -= cost < c->allowance ? cost : c->allowance;
    if (!c->allowance)
        __fp_note(c, site, NOTHING, FAULT_LOOP_STOPPED, 0, 0);
    return c->allowance;
}
#else
INLINE void __fp_start(CONTEXT) {}
INLINE void __fp_note(CONTEXT, uint site, uint id, uint fault, long first, long last) { c->flags = FLAG_FAULTED; }
INLINE void __fp_note_with(CONTEXT, uint site, uint id, uint fault, long first, long last, uint detail)
{
    c->flags = FLAG_FAULTED;
}
INLINE void __fp_note_range(CONTEXT, uint site, uint id, long first, long end) { c->flags = FLAG_FAULTED; }
INLINE void __fp_undefined(CONTEXT, uint site, long value) { c->flags = FLAG_FAULTED; }
// The pass that explains will run it all again.
INLINE bool __fp_may_go_on(CONTEXT, uint site) { return !c->refusals; }
#endif

INLINE bool __fp_note_if(CONTEXT, bool applies, uint site, uint id, uint fault, long offset, ulong bytes)
{
    if (applies && bytes && fault == FAULT_RESTRICTED)
        __fp_note_range(c, site, id, offset, offset + bytes);
    else if (applies && bytes)
        __fp_note(c, site, id, fault, offset, offset + bytes - 1);
    return true;
}

INLINE void __fp_finish(CONTEXT, __global uint *mark)
{
    if (c->flags)
        atomic_or(mark + 1, c->flags);
    __fp_mark(mark);
}
