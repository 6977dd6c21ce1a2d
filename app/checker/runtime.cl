// The device's half of the checker. It is preprocessed and put in front of every instrumented kernel.
//
// Every pointer in a variable has an `__fp_object` beside it, which says where the pointer came from.
// These are plain values, so the compiler folds them away wherever it can see the origin.
//
//   EXPLAIN        0: a fault only raises a flag. 1: it is counted in `records`.
//   WIDE_ATOMICS   the device has 64-bit atomics; without them, offsets saturate at 32 bits
//   OBJECTS        the number of entries in the table of objects; 0 if no pointer is kept in memory
//   RECORDS        the number of records, a power of two
//   ID_LIMIT, PROBLEM_LIMIT   how a record's key is made of a site, an object and a problem

#define INLINE static inline __attribute__((always_inline))

#if WIDE_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
typedef ulong __fp_word;
#define ATOMIC(verb) atom_##verb
#else
typedef uint __fp_word;
#define ATOMIC(verb) atomic_##verb
#endif

enum { __fp_NOTHING, __fp_ANYTHING, __fp_FIRST_OBJECT };
enum { __fp_OUTSIDE, __fp_MISALIGNED, __fp_READ_ONLY, __fp_EXPIRED, __fp_UNTRACED, __fp_DIVERGED,
       __fp_OUTSIDE_MEMBER, __fp_FIRST_DIMENSION };

typedef struct {
    ulong base, size;
    // The part that this pointer may reach: all of it, or one array inside a struct.
    ulong start, readable, writable;
    uint id;
    // How far `base` is from a 128-byte boundary. It is apart from `base` so that it can be a constant.
    uint skew;
} __fp_object;

// All zeros is an empty record: each minimum is kept as the maximum of the complements.
typedef struct {
    uint key, count_low, count_high, member_bytes;
    __fp_word not_first, last, not_item;
} __fp_record;

typedef struct {
    __global __fp_record *records;
    __private __fp_object *objects;
    // What a bad read yields. The compiler must not know that it is 0: it would take a division by it
    // as proof that the read cannot be bad, and drop the check.
    uint zero;
    uint flags;
    // Only where barriers are predicated: where this work-item resumes, or 0 if it runs; and the group's counter.
    uint waiting;
    volatile __local uint *tally;
} __fp_context;

#define CONTEXT __private __fp_context *c
#define FAULTED 1
#define OUT_OF_RECORDS 2

INLINE __fp_object __fp_describe(ulong base, ulong size, ulong writable_size, uint id, uint known_alignment)
{
    const __fp_object object = {base, size, 0, size, writable_size, id, (uint)base & 127 & -known_alignment};
    return object;
}

INLINE __fp_object __fp_nothing(void) { return __fp_describe(0, 0, 0, __fp_NOTHING, 128); }
INLINE __fp_object __fp_anything(void) { return __fp_describe(0, ~0ul, ~0ul, __fp_ANYTHING, 128); }

// An index so large that its offset would wrap around to somewhere valid is held at 2^61 bytes.
INLINE long __fp_limit(long index, ulong stride)
{
    const long most = (1l << 61) / (long)(stride ? stride : 1);
    return index > most ? most : index < -most ? -most : index;
}

INLINE bool __fp_inside(long offset, ulong bytes, ulong size)
{
    return (ulong)offset < (size >= bytes ? size - bytes + 1 : 0);
}

// The low bits that make an offset misaligned.
INLINE uint __fp_askew(__fp_object object, long offset, uint alignment)
{
    return ((uint)offset + object.skew) & (alignment - 1) & 127;
}

INLINE bool __fp_allows(__fp_object object, long offset, ulong bytes, uint askew, bool writes)
{
    return __fp_inside(offset - object.start, bytes, writes ? object.writable : object.readable) & !askew;
}

// For a pointer made from an array in a struct. Where the struct itself lies outside, the object says more.
INLINE __fp_object __fp_narrow(__fp_object object, ulong address, ulong bytes)
{
    if (__fp_allows(object, address - object.base, bytes, 0, false)) {
        object.start = address - object.base;
        object.readable = bytes;
        object.writable = object.writable ? bytes : 0;
    }
    return object;
}

#if EXPLAIN
static __fp_word __fp_ordered(long value)
{
#if WIDE_ATOMICS
    return (ulong)value ^ (1ul << 63);
#else
    return (uint)(value > INT_MAX ? INT_MAX : value < INT_MIN ? INT_MIN : value) ^ (1u << 31);
#endif
}

static void __fp_raise(volatile __global __fp_word *slot, __fp_word value)
{
    if (*slot < value)
        ATOMIC(max)(slot, value);
}

// An open-addressed table, so that a million faults take no more room than one.
static __attribute__((noinline)) uint __fp_count(volatile __global __fp_record *records, uint key, long first,
                                                 long last, uint member_bytes, ulong item)
{
    for (uint probe = 0; probe < RECORDS; probe++) {
        volatile __global __fp_record *record = records + ((key * 2654435761u >> 16) + probe) % RECORDS;
        uint owner = record->key;
        if (!owner)
            owner = atomic_cmpxchg(&record->key, 0, key);
        if (owner && owner != key)
            continue;
        if (atomic_inc(&record->count_low) == ~0u)
            atomic_inc(&record->count_high);
        __fp_raise(&record->not_first, ~__fp_ordered(first));
        __fp_raise(&record->last, __fp_ordered(last));
        __fp_raise(&record->not_item, ~(__fp_word)item);
        if (member_bytes)
            atomic_max(&record->member_bytes, member_bytes);
        return FAULTED;
    }
    return FAULTED | OUT_OF_RECORDS;
}

INLINE ulong __fp_item(void)
{
    const ulong x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    return x + get_global_size(0) * (y + get_global_size(1) * (ulong)(get_global_id(2) - get_global_offset(2)));
}

INLINE void __fp_note(CONTEXT, uint site, uint id, uint problem, long first, long last, uint member_bytes)
{
    const uint key = 1 + (site * ID_LIMIT + id) * PROBLEM_LIMIT + problem;
    c->flags |= __fp_count(c->records, key, first, last, member_bytes, __fp_item());
}

// `dimension` is 0, or 1 + the position of a subscript that left its declared extent with `index`.
// It is negated where that says more than a place outside the whole object would.
INLINE void __fp_fault(CONTEXT, uint site, __fp_object object, long offset, ulong bytes, uint askew,
                       int dimension, long index)
{
    const bool inside = __fp_inside(offset, bytes, object.size);
    uint problem = askew ? __fp_MISALIGNED : __fp_READ_ONLY, member_bytes = 0;
    long first = offset, last = offset + bytes - 1;
    if (object.skew == 128) {
        problem = __fp_EXPIRED;
    } else if (dimension < 0 || (dimension && inside)) {
        problem = __fp_FIRST_DIMENSION + (dimension < 0 ? -dimension : dimension) - 1;
        first = last = index;
    } else if (!__fp_allows(object, offset, bytes, 0, false)) {
        const bool by_member = object.readable != object.size;
        const long size = by_member ? object.readable : object.size, start = by_member ? object.start : 0;
        problem = by_member ? __fp_OUTSIDE_MEMBER : __fp_OUTSIDE;
        member_bytes = by_member ? size : 0;
        first -= start;
        last -= start;
        first = first < 0 || first > size ? first : size;
        last = last >= size || last < -1 ? last : -1;
    }
    __fp_note(c, site, object.id, problem, first, last, member_bytes);
}
#else
INLINE void __fp_note(CONTEXT, uint site, uint id, uint problem, long first, long last, uint member_bytes)
{
    c->flags = FAULTED;
}

INLINE void __fp_fault(CONTEXT, uint site, __fp_object object, long offset, ulong bytes, uint askew,
                       int dimension, long index)
{
    c->flags = FAULTED;
}
#endif

INLINE bool __fp_leads_group(void) { return !(get_local_id(0) | get_local_id(1) | get_local_id(2)); }

// Every work-item of the group calls this, and all get the same answer.
INLINE uint __fp_count_running(CONTEXT)
{
    if (__fp_leads_group())
        *c->tally = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (!c->waiting)
        atomic_inc(c->tally);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint running = *c->tally;
    barrier(CLK_LOCAL_MEM_FENCE);
    return running;
}

// In place of a predicated barrier. Either the whole group is really there, or none of it.
INLINE void __fp_meet(CONTEXT, uint site)
{
    const uint running = __fp_count_running(c);
    if (running && c->waiting)
        __fp_note(c, site, __fp_NOTHING, __fp_DIVERGED, running, running, 0);
}

// One side of an async copy. The group makes the copy together, so one work-item reports it.
INLINE bool __fp_allows_copy(CONTEXT, uint site, __fp_object object, long offset, ulong count, ulong stride,
                             ulong element, bool writes)
{
    const ulong most = 1ul << 48;
    const ulong span = count - 1 >= most || (stride && count - 1 > most / stride) ? most : (count - 1) * stride + 1;
    const uint askew = __fp_askew(object, offset, element);
    const bool allowed = !count || __fp_allows(object, offset, span * element, askew, writes);
    if (!allowed && __fp_leads_group())
        __fp_fault(c, site, object, offset, span * element, askew, 0, 0);
    return allowed;
}

INLINE void __fp_clear(CONTEXT, __private void *value, uint bytes)
{
    for (uint i = 0; i < bytes; i++)
        ((__private uchar *)value)[i] = c->zero;
}

// Local memory keeps what an earlier kernel left in it. The caller follows this with a barrier.
INLINE void __fp_wipe(__local void *memory, uint bytes)
{
    const uint items = get_local_size(0) * get_local_size(1) * get_local_size(2);
    const uint item = get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2));
    typedef uint __attribute__((may_alias)) word;
    const uint words = (size_t)memory % 4 ? 0 : bytes / 4;
    for (uint i = item; i < words; i += items)
        ((__local word *)memory)[i] = 0;
    for (uint i = 4 * words + item; i < bytes; i += items)
        ((__local uchar *)memory)[i] = 0;
}

// An object whose function has returned. No real skew is 128.
INLINE __fp_object __fp_expired(__fp_object object, uint first_id, uint ids)
{
    if (object.id - first_id < ids) {
        object.size = object.readable = object.writable = 0;
        object.skew = 128;
    }
    return object;
}

#if OBJECTS
// The table has one entry for an object, so it is the whole of it.
INLINE void __fp_register(CONTEXT, __fp_object object)
{
    object.start = 0;
    object.readable = object.size;
    object.writable = object.writable ? object.size : 0;
    c->objects[object.id] = object;
}

INLINE void __fp_start_table(CONTEXT)
{
    for (uint id = 0; id < OBJECTS; id++)
        c->objects[id] = __fp_nothing();
    __fp_register(c, __fp_anything());
}

INLINE void __fp_expire(CONTEXT, uint first_id, uint ids)
{
    for (uint id = first_id; id < first_id + ids; id++)
        c->objects[id] = __fp_expired(c->objects[id], first_id, ids);
}

// A pointer in memory has no room for an object beside it. It is stored as the object's id, in its top
// bits, and a signed offset. Copies of the bytes then carry the origin along, and null stays 0.
#define OFFSET_BITS(width) ((width) == 8 ? 48 : 24)

INLINE long __fp_offset_in(ulong packed, uint width)
{
    return (long)(packed << (64 - OFFSET_BITS(width))) >> (64 - OFFSET_BITS(width));
}

INLINE ulong __fp_pack(CONTEXT, uint site, ulong address, __fp_object object, uint width)
{
    const ulong offset = address - object.base, bits = OFFSET_BITS(width);
    if (__fp_offset_in(offset, width) != (long)offset || object.id >> (8 * width - bits)) {
        __fp_note(c, site, __fp_NOTHING, __fp_UNTRACED, 0, 0, 0);
        return 0;
    }
    __fp_register(c, object);
    return (ulong)object.id << bits | (offset & ((1ul << bits) - 1));
}

INLINE ulong __fp_unpack(CONTEXT, ulong packed, uint width, __private __fp_object *origin)
{
    const ulong id = packed >> OFFSET_BITS(width);
    *origin = c->objects[id < OBJECTS ? id : __fp_NOTHING];
    return origin->base + __fp_offset_in(packed, width);
}

// The origin of a pointer made from an integer. Where the integer has none, the run is not `clean`, and
// the best guess is the argument that the address lies in.
INLINE __fp_object __fp_recover(CONTEXT, uint site, ulong address, __fp_object origin, bool is_global)
{
    if (origin.id != __fp_NOTHING || !address)
        return origin;
    __fp_note(c, site, __fp_NOTHING, __fp_UNTRACED, 0, 0, 0);
    if (!is_global)
        return __fp_anything();
    for (uint id = __fp_FIRST_OBJECT; id < OBJECTS; id++)
        if (address - c->objects[id].base < c->objects[id].size)
            return c->objects[id];
    return origin;
}
#else
INLINE void __fp_register(CONTEXT, __fp_object object) {}
INLINE void __fp_start_table(CONTEXT) {}
INLINE void __fp_expire(CONTEXT, uint first_id, uint ids) {}
#endif

INLINE void __fp_finish(CONTEXT, __global uint *mark)
{
    if (c->flags)
        atomic_or(mark + 1, c->flags);
    __fp_mark(mark);
}
