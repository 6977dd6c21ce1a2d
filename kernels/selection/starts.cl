// Joins lists of different lengths. starts[i] is the number of entries in the lists before list i.

// One work-item does it all.
kernel void add_counts(const long size, const global long *restrict counts, global long *restrict starts,
                       global long *restrict total)
{
    long sum = 0;
    for (long i = 0; i < size; i++) {
        starts[i] = sum;
        sum += counts[i];
    }
    total[0] = sum;
}

// `chosen` is [lines, most], with a list for each image and class. A work-item makes one row of dst[total, 3].
kernel void list_boxes(const long total, const long lines, const long classes, const long most,
                       const global long *restrict starts, const global long *restrict chosen,
                       global long *restrict dst)
{
    const long row = get_global_id(0);
    if (row >= total)
        return;
    long line = 0, beyond = lines;
    while (beyond - line > 1) {
        const long middle = line + (beyond - line) / 2;
        if (starts[middle] <= row)
            line = middle;
        else
            beyond = middle;
    }
    dst[3 * row] = line / classes;
    dst[3 * row + 1] = line % classes;
    dst[3 * row + 2] = chosen[line * most + row - starts[line]];
}
