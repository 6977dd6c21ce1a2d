// Allocations of shared virtual memory. A program names one by any address inside it.
#include "fencepost.h"

#include <search.h>

struct extent {
    word start, size;
};
// A tree of them, under the objects' lock.
static void *extents;

// Two that overlap are equal.
static int compare(const void *left, const void *right)
{
    const struct extent *one = left, *other = right;
    return one->start + one->size <= other->start ? -1 : other->start + other->size <= one->start;
}

static struct extent *overlapping(word address, word size)
{
    struct extent **found = tfind(&(struct extent){address, size}, &extents, compare);
    return found ? *found : NULL;
}

word svm_start(word address)
{
    const struct extent *extent = overlapping(address, 1);
    return extent ? extent->start : 0;
}

// Forgets every allocation that has one of these bytes.
static void forget(word address, word size)
{
    for (;;) {
        pthread_mutex_lock(&objects_lock);
        struct extent *extent = overlapping(address, size);
        if (extent)
            tdelete(extent, &extents, compare);
        pthread_mutex_unlock(&objects_lock);
        if (!extent)
            return;
        release_memory(extent->start);
        free(extent);
    }
}

word allocate_svm(struct call *call)
{
    const word address = forward(call), size = call->a[2];
    if (!address)
        return address;
    // A driver may have freed an earlier one along with its context.
    forget(address, size);
    add_svm(address, call->a[1], size);
    struct extent *extent = reallocate(NULL, sizeof *extent);
    *extent = (struct extent){address, size};
    pthread_mutex_lock(&objects_lock);
    tsearch(extent, &extents, compare);
    pthread_mutex_unlock(&objects_lock);
    return address;
}

word free_svm(struct call *call)
{
    forget(call->a[1], 1);
    return forward(call);
}

// If the program gives a function of its own, that does the freeing.
word enqueue_svm_free(struct call *call)
{
    const word *addresses = (const word *)call->a[2];
    for (uint32_t i = 0; addresses && !call->a[3] && i < (uint32_t)call->a[1]; i++)
        forget(addresses[i], 1);
    return forward(call);
}

word copy_svm(struct call *call)
{
    const word result = transfer(call);
    if ((uint32_t)call->a[1])
        collect_launches();
    return result;
}

// For unmapping too.
word map_svm(struct call *call)
{
    const bool maps = call->function == clEnqueueSVMMap_;
    const word result = forward(call);
    pthread_mutex_lock(&objects_lock);
    const word start = svm_start(call->a[maps ? 3 : 1]);
    pthread_mutex_unlock(&objects_lock);
    count_map(start, failed(result) ? 0 : maps ? 1 : -1);
    report_call(call, result);
    if (maps && (uint32_t)call->a[1])
        collect_launches();
    return result;
}
