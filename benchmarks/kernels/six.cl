// Callers' kernels, written as people write them. Groups have 256 work-items, or 16 x 16.
#define TILE 16
#define BINS 256

kernel void stream(global const float *a, global const float *b, global float *y, int n)
{
    const int i = get_global_id(0);
    if (i < n)
        y[i] = 2 * a[i] + b[i];
}

kernel void stencil(global const float *a, global float *y, int n)
{
    const int column = get_global_id(0), row = get_global_id(1);
    const int left = max(column - 1, 0), right = min(column + 1, n - 1);
    const int above = max(row - 1, 0), below = min(row + 1, n - 1);
    y[row * n + column] = a[row * n + left] + a[row * n + right] + a[above * n + column] + a[below * n + column] -
                          4 * a[row * n + column];
}

kernel void naive_matmul(global const float *a, global const float *b, global float *y, int n)
{
    const int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    y[row * n + column] = sum;
}

kernel void tiled_matmul(global const float *a, global const float *b, global float *y, int n)
{
    local float left[TILE][TILE], right[TILE][TILE];
    const int column = get_global_id(0), row = get_global_id(1), x = get_local_id(0), z = get_local_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[z][x] = a[row * n + start + x];
        right[z][x] = b[(start + z) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += left[z][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[row * n + column] = sum;
}

kernel void reduction(global const float *a, global float *y, int n)
{
    local float partial[256];
    const int i = get_global_id(0), me = get_local_id(0);
    partial[me] = i < n ? a[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = get_local_size(0) / 2; reach; reach /= 2) {
        if (me < reach)
            partial[me] += partial[me + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (!me)
        y[get_group_id(0)] = partial[0];
}

kernel void histogram(global const uchar *a, global uint *y, int n)
{
    local uint bins[BINS];
    const int me = get_local_id(0);
    bins[me] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_inc(&bins[a[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&y[me], bins[me]);
}
