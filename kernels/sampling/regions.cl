// RoiAlign: dst[region, channel, row, column] pools bilinear samples from one bin of a region of x[image, channel].
// A work-item makes one element. `regions` has the corners x1, y1, x2, y2 of each, and `images` its image.
//
//   MAXIMUM   takes the greatest of the samples' weighted pixels, in place of the samples' mean
#include "math/values.cl"

#pragma OPENCL FP_CONTRACT OFF

// The samples of one bin along one axis. Only `visited` of them, from `first`, may be near enough to x to count.
typedef struct {
    value_t start, length, count, first;
    index_t visited;
} Samples;

// However large a region is, the work stays in proportion to x: without a `ratio`, samples are over 1/2 apart.
INLINE Samples samples(value_t low, value_t high, index_t bin, index_t bins, index_t extent, int ratio, int shifted)
{
    Samples own;
    own.length = over(shifted ? high - low : greatest(high - low, 1), bins);
    own.start = low + bin * own.length;
    own.count = ratio ? ratio : fmax(ceil(own.length), 0);
    own.first = ratio ? 0 : fmax(floor((-1 - own.start) * own.count / own.length) - 1, 0);
    own.visited = ratio ? ratio : (index_t)fmin(fmax(own.count - own.first, 0), 2 * (value_t)extent + 8);
    return own;
}

INLINE value_t place(Samples own, index_t i) { return own.start + over((own.first + i + 0.5f) * own.length, own.count); }

#if MAXIMUM
#define JOIN greatest
#else
#define JOIN plus
#endif

INLINE value_t sample(const global X_T *plane, value_t y, value_t x, index_t height, index_t width)
{
    if (!(y >= -1 && y <= height && x >= -1 && x <= width))
        return 0;
    y = clipped(y, 0, height - 1);
    x = clipped(x, 0, width - 1);
    const index_t top = min((index_t)y, height - 1), bottom = min(top + 1, height - 1);
    const index_t left = min((index_t)x, width - 1), right = min(left + 1, width - 1);
    const value_t down = y - top, across = x - left;
    return JOIN(JOIN((1 - down) * (1 - across) * GET(X, plane, top * width + left),
                     (1 - down) * across * GET(X, plane, top * width + right)),
                JOIN(down * (1 - across) * GET(X, plane, bottom * width + left),
                     down * across * GET(X, plane, bottom * width + right)));
}

#define CORNER(i) ((value_t)GET(X, regions, 4 * region + (i)) * scale - (shifted ? 0.5f : 0))

kernel void align_regions(const index_t size, const divisor_t channels, const divisor_t rows, const divisor_t columns,
                          const index_t batch, const index_t height, const index_t width, const float scale,
                          const int ratio, const int shifted, const global X_T *restrict x,
                          const global X_T *restrict regions, const global IMAGES_T *restrict images,
                          global X_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t region = id;
    TAKE(column, region, columns);
    TAKE(row, region, rows);
    TAKE(channel, region, channels);
    const long image = images[region];
    const Samples across = samples(CORNER(0), CORNER(2), column, NUMBER(columns), width, ratio, shifted);
    const Samples down = samples(CORNER(1), CORNER(3), row, NUMBER(rows), height, ratio, shifted);
    const value_t count = across.count * down.count;
    value_t total = 0;
    if (!isfinite(across.start) || !isfinite(down.start)) {
        total = NAN;
    } else if (image >= 0 && image < batch && count > 0) {
        const global X_T *plane = x + ((index_t)image * NUMBER(channels) + channel) * height * width;
        // A sample that is not visited is 0.
        if (MAXIMUM && across.visited == across.count && down.visited == down.count)
            total = -INFINITY;
        for (index_t i = 0; i < down.visited; i++)
            for (index_t j = 0; j < across.visited; j++)
                total = JOIN(total, sample(plane, place(down, i), place(across, j), height, width));
        total = MAXIMUM ? total : total / count;
    }
    PUT(X, dst, id, total);
}
