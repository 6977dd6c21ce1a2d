// dst[image, channel, point] is x[image, channel] at the coordinates grid[image, point], which run from -1 to 1 and
// name the last axis first. A work-item makes one element.
//
//   RANK      1 to 3 spatial axes, whose lengths are in `extents`, the last first
//   TAPS      along each of them: 1 for nearest, 2 for linear and 4 for cubic
//   ZEROS, BORDER, REFLECTION   one is defined, and says what lies outside x
#include "math/values.cl"

// Whether a coordinate is half way between two pixels must not depend on the compiler.
#pragma OPENCL FP_CONTRACT OFF

// Keys's cubic convolution with a = -0.75, at a distance of up to 1, and of 1 to 2.
UNARY(cubic_near) { return (1.25f * x - 2.25f) * x * x + 1; }
UNARY(cubic_far) { return ((-0.75f * x + 3.75f) * x - 6) * x + 3; }

INLINE value_t weight(uint tap, value_t fraction)
{
    if (TAPS < 4)
        return TAPS == 1 ? 1 : tap ? fraction : 1 - fraction;
    const value_t distance = fabs(fraction + 1 - tap);
    return tap == 1 || tap == 2 ? cubic_near(distance) : cubic_far(distance);
}

// With aligned corners, the mirrors stand on the outer pixels, and otherwise beside them.
#define PERIOD (aligned ? max(2 * extent - 2, (index_t)1) : 2 * extent)

// In pixels, and near enough to x to fit an index. It is NaN where there is no such place.
INLINE value_t coordinate(value_t given, index_t extent, int aligned)
{
    value_t at = aligned ? (given + 1) * 0.5f * (extent - 1) : ((given + 1) * extent - 1) * 0.5f;
    at = TAPS == 1 ? rint(at) : at;
#if defined(REFLECTION)
    return fmod(at, (value_t)PERIOD);
#else
    return clipped(at, -4, extent + 3);
#endif
}

// -1 for a pixel that is 0.
INLINE index_t pixel(index_t i, index_t extent, int aligned)
{
#if defined(REFLECTION)
    const index_t folded = (i % PERIOD + PERIOD) % PERIOD;
    return folded < extent ? folded : PERIOD - folded - !aligned;
#elif defined(BORDER)
    return clamp(i, (index_t)0, extent - 1);
#else
    return BELOW(i, extent) ? i : -1;
#endif
}

#define TAPS_ALONG(axis) ((axis) < RANK ? TAPS : 1)

kernel void grid_sample(const index_t size, const divisor_t channels, const divisor_t points, const index4 extents,
                        const int aligned, const global X_T *restrict x, const global GRID_T *restrict grid,
                        global X_T *restrict dst)
{
    const index_t id = get_global_id(0);
    if (id >= size)
        return;
    index_t plane = id;
    TAKE(point, plane, points);
    const index_t first = (quotient(plane, channels) * NUMBER(points) + point) * RANK;
    const index_t lengths[3] = {extents.x, extents.y, extents.z};
    index_t pixels[3][TAPS] = {{0}};
    value_t weights[3][TAPS] = {{1}, {1}, {1}}, total = 0;
    EACH(axis, RANK) {
        const value_t at = coordinate(GET(GRID, grid, first + axis), lengths[axis], aligned);
        const value_t whole = floor(number_or_0(at));
        total += isnan(at) ? at : 0;
        EACH(tap, TAPS) {
            pixels[axis][tap] = pixel((index_t)whole + (index_t)tap - (TAPS == 4), lengths[axis], aligned);
            weights[axis][tap] = weight(tap, at - whole);
        }
    }
    for (int slice = 0; slice < TAPS_ALONG(2); slice++) {
        EACH(row, TAPS_ALONG(1)) {
            const index_t start = ((plane * extents.z + pixels[2][slice]) * extents.y + pixels[1][row]) * extents.x;
            EACH(column, TAPS) {
                if ((pixels[2][slice] | pixels[1][row] | pixels[0][column]) >= 0)
                    total += weights[2][slice] * weights[1][row] * weights[0][column] *
                             GET(X, x, start + pixels[0][column]);
            }
        }
    }
    PUT(X, dst, id, total);
}
