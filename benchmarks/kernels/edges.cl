// A kernel of 200 lines, whose time to be checked is measured: it smooths a picture, finds its edges, thins them,
// and sums up each tile. SALT makes every build a new one.
#define TILE 16
#define HALO 3
#define SPAN (TILE + 2 * HALO)
#define DIRECTIONS 4

typedef struct {
    float strength;
    int direction;
} Edge;

typedef struct {
    float total;
    float peak;
    int count;
    int by_direction[DIRECTIONS];
} Summary;

constant float weights[3][3] = {
    {0.0625f, 0.125f, 0.0625f},
    {0.125f, 0.25f, 0.125f},
    {0.0625f, 0.125f, 0.0625f},
};

constant int2 steps[DIRECTIONS] = {(int2)(1, 0), (int2)(1, 1), (int2)(0, 1), (int2)(-1, 1)};

int mirror(int position, int length)
{
    if (position < 0)
        return -position;
    if (position >= length)
        return 2 * length - 2 - position;
    return position;
}

float luminance(global const uchar *picture, int x, int y, int width, int height)
{
    const int at = mirror(y, height) * width + mirror(x, width);
    const float3 colour = convert_float3(vload3(at, picture));
    return dot(colour, (float3)(0.299f, 0.587f, 0.114f)) / 255;
}

void order(float *low, float *high)
{
    const float smaller = fmin(*low, *high);
    *high = fmax(*low, *high);
    *low = smaller;
}

float median_of_cross(local const float *centre)
{
    float values[5];
    values[0] = centre[0];
    values[1] = centre[-1];
    values[2] = centre[1];
    values[3] = centre[-SPAN];
    values[4] = centre[SPAN];
    for (int pass = 0; pass < 3; pass++)
        for (int i = 0; i < 4 - pass; i++)
            order(&values[i], &values[i + 1]);
    return values[2];
}

float blur(local const float *centre)
{
    float sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += weights[dy + 1][dx + 1] * centre[dy * SPAN + dx];
    return sum;
}

float2 gradient(local const float *centre)
{
    float2 slope;
    slope.x = centre[1 - SPAN] + 2 * centre[1] + centre[1 + SPAN];
    slope.x -= centre[-1 - SPAN] + 2 * centre[-1] + centre[-1 + SPAN];
    slope.y = centre[SPAN - 1] + 2 * centre[SPAN] + centre[SPAN + 1];
    slope.y -= centre[-SPAN - 1] + 2 * centre[-SPAN] + centre[-SPAN + 1];
    return slope;
}

Edge classify(float2 slope)
{
    const float2 size = fabs(slope);
    Edge edge;
    edge.strength = size.x + size.y;
    if (size.y < 0.4142f * size.x)
        edge.direction = 0;
    else if (size.x < 0.4142f * size.y)
        edge.direction = 2;
    else if (slope.x * slope.y > 0)
        edge.direction = 1;
    else
        edge.direction = 3;
    return edge;
}

bool within(int x, int y, int margin)
{
    return x >= margin && x < SPAN - margin && y >= margin && y < SPAN - margin;
}

void merge(local Summary *into, local const Summary *from)
{
    into->total += from->total;
    into->peak = fmax(into->peak, from->peak);
    into->count += from->count;
    for (int direction = 0; direction < DIRECTIONS; direction++)
        into->by_direction[direction] += from->by_direction[direction];
}

Summary summarise(Edge edge, bool kept)
{
    Summary summary;
    summary.total = kept ? edge.strength : 0;
    summary.peak = summary.total;
    summary.count = kept;
    for (int direction = 0; direction < DIRECTIONS; direction++)
        summary.by_direction[direction] = kept && direction == edge.direction;
    return summary;
}

kernel void edges(global const uchar *picture,
                  global float *thinned,
                  global float *peaks,
                  global int *counts,
                  int width,
                  int height,
                  float threshold)
{
    local float raw[SPAN * SPAN];
    local float smooth[SPAN * SPAN];
    local Edge found[SPAN][SPAN];
    local Summary summaries[TILE * TILE];

    const int x = get_global_id(0);
    const int y = get_global_id(1);
    const int me = get_local_id(1) * TILE + get_local_id(0);
    const int left = get_group_id(0) * TILE - HALO;
    const int top = get_group_id(1) * TILE - HALO;

    for (int i = me; i < SPAN * SPAN; i += TILE * TILE)
        raw[i] = luminance(picture, left + i % SPAN, top + i / SPAN, width, height);
    barrier(CLK_LOCAL_MEM_FENCE);

    // A median takes out single bright pixels, which a blur would only spread.
    for (int i = me; i < SPAN * SPAN; i += TILE * TILE) {
        if (!within(i % SPAN, i / SPAN, 1))
            continue;
        const float middle = median_of_cross(raw + i);
        const float blurred = blur(raw + i);
        smooth[i] = fabs(raw[i] - middle) > 0.5f ? middle : blurred;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = me; i < SPAN * SPAN; i += TILE * TILE) {
        const int column = i % SPAN;
        const int row = i / SPAN;
        if (within(column, row, 2))
            found[row][column] = classify(gradient(smooth + i));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // An edge stays only where it is stronger than both its neighbours across it.
    const int column = get_local_id(0) + HALO;
    const int row = get_local_id(1) + HALO;
    const Edge own = found[row][column];
    const int2 across = steps[own.direction];
    const float ahead = found[row + across.y][column + across.x].strength;
    const float behind = found[row - across.y][column - across.x].strength;
    const bool inside = x < width && y < height;
    const bool kept = inside && own.strength > threshold + SALT * 1e-12f &&
                      own.strength >= ahead && own.strength > behind;
    if (inside)
        thinned[y * width + x] = kept ? own.strength : 0;

    summaries[me] = summarise(own, kept);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = TILE * TILE / 2; reach; reach /= 2) {
        if (me < reach)
            merge(&summaries[me], &summaries[me + reach]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const int tile = get_group_id(1) * get_num_groups(0) + get_group_id(0);
    if (me == 0) {
        const Summary whole = summaries[0];
        float2 levels;
        levels.x = whole.peak;
        levels.y = whole.count ? whole.total / whole.count : 0;
        vstore2(levels, tile, peaks);
    }
    if (me < DIRECTIONS) {
        const int count = summaries[0].by_direction[me];
        if (count)
            atomic_add(&counts[me], count);
    }
}
