// Objects, and whether an access stays inside the one that its pointer came from.

INLINE __fp_object __fp_describe(ulong base, ulong size, ulong writable_size, uint id, uint known_alignment)
{
    const __fp_object object = {base, size, 0, size, writable_size, id, (uint)base & 127 & -known_alignment};
    return object;
}

INLINE __fp_object __fp_nothing(void) { return __fp_describe(0, 0, 0, NOTHING, 128); }
INLINE __fp_object __fp_anything(void) { return __fp_describe(0, ~0ul, ~0ul, ANYTHING, 128); }

// An index or a step so large that its offset could wrap around to somewhere valid is held at 2^61 bytes. The kernel
// then goes on with that, so that it accesses what is checked. It is no longer the caller's, so the run is not `clean`.
INLINE long __fp_hold(CONTEXT, long index, ulong stride)
{
    const long most = (1l << 61) / (long)(stride ? stride : 1);
    const long held = index > most ? most : index < -most ? -most : index;
    c->flags |= held == index ? 0 : FLAG_HELD;
    return held;
}

INLINE bool __fp_inside(long offset, ulong bytes, ulong size)
{
    return (ulong)offset < (size >= bytes ? size - bytes + 1 : 0);
}

// The low bits that make an offset misaligned.
INLINE uint __fp_misalignment(uint skew, long offset, uint alignment)
{
    return ((uint)offset + skew) & (alignment - 1) & 127;
}

INLINE bool __fp_allows(__fp_object object, long offset, ulong bytes, uint misalignment, bool writes)
{
    return __fp_inside(offset - object.start, bytes, writes ? object.writable : object.readable) & !misalignment;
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

// For a pointer made from a struct's trailing array of one element, which runs on to the end of the object.
INLINE __fp_object __fp_narrow_start(__fp_object object, ulong address, ulong bytes)
{
    const ulong left = object.start + object.readable - (address - object.base);
    return __fp_allows(object, address - object.base, bytes, 0, false) ? __fp_narrow(object, address, left) : object;
}

#if EXPLAIN
#define IS_MISALIGNED 1
#define IS_EXPIRED 2
#define IS_WRITABLE 4
#define IS_REFUSED 8
#define SKEW_SHIFT 8

// As one argument, a refusal would need a frame on the stack.
#define MEMBERS(r) r.size, r.start, r.readable, r.index, r.dimension, r.state

// Gives the flags to raise.
OUTLINE uint __fp_explain(__global __fp_record *records, ulong item, uint on_path, uint id, long offset, ulong bytes,
                          ulong size, ulong start, ulong readable, long index, int dimension, uint whole_state,
                          uint8 values)
{
    const uint state = whole_state & (IS_REFUSED - 1);
    uint fault = state & IS_MISALIGNED ? FAULT_MISALIGNED : FAULT_READ_ONLY, traits = 0;
    uint detail = whole_state >> SKEW_SHIFT;
    long first = offset, last = offset + bytes - 1;
    if (state & IS_EXPIRED) {
        fault = FAULT_EXPIRED;
    } else if (dimension < 0 || (dimension && __fp_inside(offset, bytes, size))) {
        fault = FAULT_FIRST_DIMENSION + (dimension < 0 ? -dimension : dimension) - 1;
        first = last = index;
    } else if (!__fp_inside(offset - start, bytes, readable)) {
        const bool by_member = readable != size;
        const long end = readable;
        fault = by_member ? FAULT_OUTSIDE_MEMBER : FAULT_OUTSIDE;
        detail = by_member ? end : 0;
        first -= start;
        last -= start;
        traits = first >= 0 && first < end ? TRAIT_HANGS_OVER : 0;
        first = first < 0 || first > end ? first : end;
        last = last >= end || last < -1 ? last : -1;
    } else if (state == IS_WRITABLE) {
        return 0;  // It was the shadow that refused it, and has said why.
    }
    const uint key = __fp_key(on_path, id, fault);
    volatile __global __fp_record *record = __fp_enter_fault(records, item, key, first, last, true, values);
    if (record && record->detail < detail)
        atomic_max(&record->detail, detail);
    if (record && ~record->traits & traits)
        atomic_or(&record->traits, traits);
    return __fp_flags_of(record);
}
#endif

#if FULL
OUTLINE bool __fp_touch(CONTEXT, uint number, uint id, ulong offset, ulong bytes, const __private void *value);
#endif

// `dimension` is 0, or 1 + the position of a subscript that left its declared extent with `index`.
// It is negated where that says more than a place outside the whole object would.
INLINE void __fp_fault(CONTEXT, uint site, __fp_object object, long offset, ulong bytes, uint misalignment,
                       int dimension, long index)
{
#if STOPS_LOOPS
    c->refusals++;
#endif
#if EXPLAIN
    const uint state = IS_REFUSED | (misalignment ? IS_MISALIGNED : 0) | (object.skew == 128 ? IS_EXPIRED : 0) |
                       (object.writable ? IS_WRITABLE : 0) | object.skew << SKEW_SHIFT;
    const __fp_refusal refusal = {object.size, object.start, object.readable, index, dimension, state};
#if FULL
    // PoCL inlines whatever is small, even if asked not to, which doubles a build's time. This is large.
    c->refusal = refusal;
    __fp_touch(c, site, object.id, offset, bytes, 0);
#else
    const uint on_path = __fp_on_path(c, site);
    c->flags |= __fp_explain(c->records, c->item, on_path, object.id, offset, bytes, MEMBERS(refusal), c->values);
    // Otherwise they would take registers until the next check.
    c->values = 0;
#endif
#else
    c->flags = FLAG_FAULTED;
#endif
}

INLINE void __fp_clear(CONTEXT, __private void *value, uint bytes)
{
    for (uint i = 0; i < bytes; i++)
        ((__private uchar *)value)[i] = c->zero;
}

// Local memory keeps what an earlier kernel left in it. The caller follows this with a barrier.
INLINE void __fp_wipe(__local void *memory, uint bytes)
{
    const uint items = __fp_group_size(), item = __fp_place_in_group();
    typedef uint __attribute__((may_alias)) word;
    const uint words = (size_t)memory % 4 ? 0 : bytes / 4;
    for (uint i = item; i < words; i += items)
        ((__local word *)memory)[i] = 0;
    for (uint i = 4 * words + item; i < bytes; i += items)
        ((__local uchar *)memory)[i] = 0;
}

// A variable whose block has ended. No real skew is 128.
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
    // Intel's compiler can give a local variable a second address, if its own is stored as a constant.
    object.base += c->zero;
#if RESTRICTED
    object.via = VIA_MEMORY;
#endif
    object.start = 0;
    object.readable = object.size;
    object.writable = object.writable ? object.size : 0;
    c->objects[object.id] = object;
}

INLINE void __fp_start_table(CONTEXT)
{
    for (uint id = 0; id < __fp_IDS; id++)
        c->objects[id] = __fp_nothing();
    __fp_register(c, __fp_anything());
}

INLINE void __fp_expire(CONTEXT, uint first_id, uint ids)
{
    for (uint id = first_id; id < first_id + ids; id++) {
        c->objects[id] = __fp_expired(c->objects[id], first_id, ids);
        c->lives[id]++;
    }
}

// A pointer in memory has no room for an object beside it. It is stored as the object's id, in its top bits, then
// which of a variable's lives it points into, and a signed offset. Copies of the bytes then carry the origin along,
// and null stays 0.
#define OFFSET_BITS(width) ((width) == 8 ? 44 : 24)
#define LIFE_BITS(width) ((width) == 8 ? 6 : 0)
#define LIFE(width, count) ((ulong)(count) & ((1 << LIFE_BITS(width)) - 1))

INLINE long __fp_offset_in(ulong packed, uint width)
{
    return (long)(packed << (64 - OFFSET_BITS(width))) >> (64 - OFFSET_BITS(width));
}

INLINE ulong __fp_pack(CONTEXT, uint site, ulong address, __fp_object object, uint width)
{
    const ulong offset = address - object.base, bits = OFFSET_BITS(width);
    if (__fp_offset_in(offset, width) != (long)offset || object.id >> (8 * width - bits - LIFE_BITS(width))) {
        __fp_note(c, site, NOTHING, FAULT_UNTRACED, 0, 0);
        return 0;
    }
    // One that has ended must not take the place of the same variable's present life.
    const bool has_ended = object.skew == 128 && LIFE_BITS(width);
    if (!has_ended)
        __fp_register(c, object);
    const ulong life = LIFE(width, c->lives[object.id] - has_ended);
    return ((ulong)object.id << LIFE_BITS(width) | life) << bits | (offset & ((1ul << bits) - 1));
}

INLINE ulong __fp_unpack(CONTEXT, ulong packed, uint width, __private __fp_object *origin)
{
    const ulong given = packed >> OFFSET_BITS(width) >> LIFE_BITS(width), id = given < __fp_IDS ? given : NOTHING;
    *origin = c->objects[id];
    if (id >= FIRST_OBJECT && LIFE(width, packed >> OFFSET_BITS(width)) != LIFE(width, c->lives[id])) {
        origin->id = id;
        *origin = __fp_expired(*origin, id, 1);
    }
    return origin->base + __fp_offset_in(packed, width);
}

// The origin of a pointer made from an integer. Where the integer has none, the run is not `clean`, and
// the best guess is the argument that the address lies in.
INLINE __fp_object __fp_recover(CONTEXT, uint site, ulong address, __fp_object origin, bool is_global)
{
    if (origin.id != NOTHING || !address)
        return origin;
    __fp_note(c, site, NOTHING, FAULT_UNTRACED, 0, 0);
    if (!is_global)
        return __fp_anything();
    for (uint id = FIRST_OBJECT; id < __fp_IDS; id++)
        if (address - c->objects[id].base < c->objects[id].size)
            return c->objects[id];
    return origin;
}
#else
INLINE void __fp_register(CONTEXT, __fp_object object) {}
INLINE void __fp_start_table(CONTEXT) {}
INLINE void __fp_expire(CONTEXT, uint first_id, uint ids) {}
#endif
