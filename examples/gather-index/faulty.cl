// Picks rows of a table: dst[i] = table[indices[i]]. Work-item (column, i) copies one element.

kernel void gather(global const float *table, global const int *indices, global float *dst, int rows) {
    int column = get_global_id(0), i = get_global_id(1), width = get_global_size(0);
    int row = indices[i];
    dst[i * width + column] = table[row * width + column];
}
