// Coordinates in an image. A sampler's companion holds its mode, as `size`; reading with no sampler is mode 0.
// An image's `size` describes its pixels, as in abi/samplers.py. In an extent or a place, `w` is an array's layer.

#define ADDRESSING(mode) ((mode) >> SAMPLER_ADDRESSING_SHIFT)

// From the constant that a kernel writes, whose bits differ between drivers.
INLINE __fp_object __fp_sampler(uint bits)
{
    const uint addressing = bits & (CLK_ADDRESS_NONE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_ADDRESS_CLAMP |
                                    CLK_ADDRESS_REPEAT | CLK_ADDRESS_MIRRORED_REPEAT);
    const uint ours = addressing == CLK_ADDRESS_CLAMP_TO_EDGE     ? ADDRESS_CLAMP_TO_EDGE
                      : addressing == CLK_ADDRESS_CLAMP           ? ADDRESS_CLAMP
                      : addressing == CLK_ADDRESS_REPEAT          ? ADDRESS_REPEAT
                      : addressing == CLK_ADDRESS_MIRRORED_REPEAT ? ADDRESS_MIRRORED_REPEAT
                                                                  : ADDRESS_NONE;
    const uint mode = (bits & CLK_NORMALIZED_COORDS_TRUE ? SAMPLER_NORMALIZED : 0) |
                      ((bits & (CLK_FILTER_NEAREST | CLK_FILTER_LINEAR)) == CLK_FILTER_LINEAR ? SAMPLER_LINEAR : 0);
    return __fp_describe(0, mode | ours << SAMPLER_ADDRESSING_SHIFT, 0, NOTHING, 128);
}

// `mode` is that of a sampler that is given integer coordinates.
INLINE void __fp_require_defined(CONTEXT, uint site, bool pixels_fit, uint mode)
{
    if (!pixels_fit || mode & (SAMPLER_NORMALIZED | SAMPLER_LINEAR) || ADDRESSING(mode) >= ADDRESS_REPEAT)
        __fp_note(c, site, NOTHING, FAULT_UNDEFINED_PIXEL, 0, 0);
}

// Repeating is defined for normalised coordinates alone.
INLINE bool __fp_allows_pixel(CONTEXT, uint site, __fp_object image, int4 extent, int4 at, uint mode)
{
    const bool repeats = ADDRESSING(mode) >= ADDRESS_REPEAT;
    if (repeats ? mode & SAMPLER_NORMALIZED : ADDRESSING(mode) != ADDRESS_NONE)
        return true;
    const int4 outside = as_uint4(at) >= as_uint4(extent);
    if (__builtin_expect(!(outside.x | outside.y | outside.z | outside.w), 1))
        return true;
    c->refusals++;
    const int index = outside.x ? at.x : outside.y ? at.y : outside.z ? at.z : at.w;
    __fp_note(c, site, image.id, FAULT_FIRST_AXIS + (outside.x ? 0 : outside.y ? 1 : 2), index, index);
    return false;
}

#if FULL || SCREEN
#if SCREEN
#define FOR_PIXELS INLINE
#else
#define FOR_PIXELS OUTLINE
#endif

// The pixel that a coordinate stands for, or -1 for the border.
FOR_PIXELS long __fp_wrap(long at, long extent, uint mode)
{
    if (ADDRESSING(mode) >= ADDRESS_REPEAT) {
        const long period = ADDRESSING(mode) == ADDRESS_REPEAT ? extent : 2 * extent;
        const long turn = (at % period + period) % period;
        return turn < extent ? turn : period - 1 - turn;
    }
    return at >= 0 && at < extent ? at : ADDRESSING(mode) == ADDRESS_CLAMP ? -1 : at < 0 ? 0 : extent - 1;
}

// `width` pixels along each axis, of `bytes` each in the shadow.
FOR_PIXELS void __fp_touch_corners(CONTEXT, uint site, uint id, uint bytes, int4 extent, int4 at, uint width, uint mode,
                                   const __private uint *digest)
{
    for (uint corner = 0; corner < (width == 1 ? 1 : 8); corner++) {
        const long x = __fp_wrap((long)at.x + (corner & 1), extent.x, mode);
        const long y = __fp_wrap((long)at.y + (corner >> 1 & 1), extent.y, mode);
        const long z = __fp_wrap((long)at.z + (corner >> 2), extent.z, mode);
        const bool inside = (x | y | z) >= 0;
        const ulong pixel = (((long)at.w * extent.z + z) * extent.y + y) * extent.x + x;
#if SCREEN
        if (inside)
            __fp_screen_pixel(c, id, pixel * PIXEL_BYTES, digest ? ACCESS_WRITE : ACCESS_READ);
#else
        __fp_touch(c, site, id, pixel * bytes, inside ? bytes : 0, digest);
#endif
    }
}
#endif

INLINE void __fp_touch_pixels(CONTEXT, uint site, __fp_object image, int4 extent, int4 at, uint width, uint mode,
                              const __private uint *digest)
{
#if FULL || SCREEN
    __fp_touch_corners(c, site, image.id, (uchar)(image.size >> 16), extent, at, width, mode, digest);
#endif
}

INLINE bool __fp_reads_pixel(CONTEXT, uint site, __fp_object image, int4 extent, int4 at, uint mode)
{
    if (!__fp_allows_pixel(c, site, image, extent, at, mode))
        return false;
    __fp_touch_pixels(c, site, image, extent, at, 1, mode, 0);
    return true;
}

// A linear filter may be asked for the very edge.
INLINE bool __fp_samples(CONTEXT, uint site, __fp_object image, int4 extent, float4 place, uint mode)
{
    const float4 edge = convert_float4(extent), scaled = mode & SAMPLER_NORMALIZED ? place * edge : place;
    const bool blends = mode & SAMPLER_LINEAR;
    const int layer = clamp(convert_int_sat(rint(place.w)), 0, extent.w - 1);
    const int4 nearest = convert_int4_sat(floor(scaled));
    int4 at = blends ? select(nearest, extent - 1, scaled == edge) : nearest;
    int4 first = blends ? convert_int4_sat(floor(scaled - 0.5f)) : nearest;
    at.w = first.w = layer;
    if (!__fp_allows_pixel(c, site, image, extent, at, mode))
        return false;
    __fp_touch_pixels(c, site, image, extent, first, 1 + blends, mode, 0);
    return true;
}

INLINE bool __fp_writes_pixel(CONTEXT, uint site, __fp_object image, int4 extent, int4 at, uint4 colour)
{
    if (!__fp_allows_pixel(c, site, image, extent, at, 0))
        return false;
    uint digest = colour.x;
    digest = rotate(digest * 0x9e3779b1u, 15u) + colour.y;
    digest = rotate(digest * 0x9e3779b1u, 15u) + colour.z;
    digest = rotate(digest * 0x9e3779b1u, 15u) + colour.w;
    // As many as the largest pixel has bytes for.
    const uint digests[4] = {digest, digest, digest, digest};
    __fp_touch_pixels(c, site, image, extent, at, 1, 0, digests);
    return true;
}
