// The program's memory, samplers, queues, kernels and events, as far as a launch depends on them.
#include "fencepost.h"

enum { MEM_TYPE = 0x1100, MEM_FLAGS, MEM_SIZE, MEM_ASSOCIATED = 0x1107, MEM_OFFSET, BUFFER = 0x10F0 };
enum { IMAGE_FORMAT = 0x1110, IMAGE_ELEMENT_SIZE, IMAGE_ROW_PITCH, IMAGE_WIDTH = 0x1114, IMAGE_HEIGHT, IMAGE_DEPTH };
enum { IMAGE_ARRAY_SIZE = 0x1117, SAMPLER_NORMALIZED = 0x1152 };
enum { QUEUE_PROPERTIES = 0x1093, QUEUE_PROPERTIES_ARRAY = 0x1098, PROFILING = 2, ON_DEVICE = 4, EVENT_QUEUE = 0x11D0 };
enum { KERNEL_NAME = 0x1190, KERNEL_ARGUMENTS, KERNEL_CONTEXT = 0x1193, KERNEL_PROGRAM };
enum { PROFILING_NOT_AVAILABLE = -7, INVALID_VALUE = -30, USE_HOST_POINTER = 8 };
#define MOST_PROPERTIES 64

pthread_mutex_t objects_lock = PTHREAD_MUTEX_INITIALIZER;
atomic_long pending_user_events;
static struct map objects;

struct object *object_of(word handle, int kind)
{
    struct object *object = find(&objects, &handle, sizeof handle);
    return object && (int)object->kind == kind ? object : NULL;
}

struct object *root_of(struct object *memory)
{
    struct object *parent = object_of(memory->traits[PARENT], MEMORY);
    return parent ? root_of(parent) : memory;
}

const char *name_of(const struct object *kernel) { return (const char *)(kernel->arguments + kernel->argument_count); }

static struct object *new_object(int kind, size_t extra_bytes)
{
    const size_t bytes = sizeof(struct object) + extra_bytes;
    struct object *object = memset(reallocate(NULL, bytes), 0, bytes);
    object->kind = kind;
    object->references = 1;
    object->bytes = bytes;
    return object;
}

static struct object *copy_of(const struct object *object, size_t extra_bytes)
{
    struct object *copy = memcpy(reallocate(NULL, object->bytes + extra_bytes), object, object->bytes);
    copy->bytes += extra_bytes;
    return copy;
}

// It replaces whatever had this handle before.
static void remember(word handle, struct object *object)
{
    pthread_mutex_lock(&objects_lock);
    store(&objects, &handle, sizeof handle, object);
    pthread_mutex_unlock(&objects_lock);
}

static void announce(const char *kind, word handle, struct object *object)
{
    struct message message = begin(kind);
    put_word(&message, handle);
    put(&message, 'b', object->traits, sizeof object->traits);
    if (object->kind == MEMORY) {
        static atomic_uintptr_t latest;
        put_word(&message, object->serial = ++latest);
        object->allocation = object->allocation ? object->allocation : object->serial;
        put_stack(&message);
    }
    remember(handle, object);
    notify(message);
}

// A buffer that uses an SVM allocation as its host memory is a part of that.
static void join_parent(struct object *memory, word host_pointer)
{
    pthread_mutex_lock(&objects_lock);
    const word start = svm_start(host_pointer);
    if (start) {
        memory->traits[PARENT] = start;
        memory->traits[OFFSET] = host_pointer - start;
    }
    const struct object *parent = object_of(memory->traits[PARENT], MEMORY);
    if (parent) {
        memory->traits[OFFSET] += parent->traits[OFFSET];
        memory->allocation = parent->allocation;
    }
    pthread_mutex_unlock(&objects_lock);
}

word create_memory(struct call *call)
{
    const word handle = forward(call), names[] = {MEM_TYPE, MEM_FLAGS, MEM_SIZE, MEM_ASSOCIATED, MEM_OFFSET};
    if (!handle)
        return handle;
    struct object *memory = new_object(MEMORY, 0);
    for (int i = TYPE; i < FORMAT; i++)
        memory->traits[i] = property(call->vendor, clGetMemObjectInfo_, handle, names[i]);
    const word of_images[] = {IMAGE_FORMAT, IMAGE_ELEMENT_SIZE, IMAGE_ROW_PITCH, IMAGE_WIDTH,
                              IMAGE_HEIGHT, IMAGE_DEPTH,        IMAGE_ARRAY_SIZE};
    for (int i = FORMAT; memory->traits[TYPE] != BUFFER && i < TRAIT_COUNT; i++)
        memory->traits[i] = property(call->vendor, clGetImageInfo_, handle, of_images[i - FORMAT]);
    // For a buffer over SVM, Intel's runtime answers the queries as for a sub-buffer of an object of its own.
    const bool is_buffer = call->function == clCreateBuffer_ || call->function == clCreateBufferWithProperties_;
    const word *given = call->a + (call->function == clCreateBufferWithProperties_);
    join_parent(memory, is_buffer && given[1] & USE_HOST_POINTER ? given[3] : 0);
    // Memory with properties may have been imported from another API, which initialises it as a host pointer does.
    const bool has_properties = call->function == clCreateBufferWithProperties_ ||
                                call->function == clCreateImageWithProperties_;
    if (has_properties && call->a[1] && *(const word *)call->a[1])
        memory->traits[FLAGS] |= USE_HOST_POINTER;
    announce("memory", handle, memory);
    return handle;
}

void add_svm(word address, word flags, word size)
{
    struct object *memory = new_object(MEMORY, 0);
    memory->traits[TYPE] = SVM;
    memory->traits[FLAGS] = flags;
    memory->traits[SIZE] = size;
    announce("memory", address, memory);
}

word create_sampler(struct call *call)
{
    const word handle = forward(call);
    if (!handle)
        return handle;
    struct object *sampler = new_object(SAMPLER, 0);
    for (int i = 0; i < 3; i++)
        sampler->traits[i] = property(call->vendor, clGetSamplerInfo_, handle, SAMPLER_NORMALIZED + i);
    announce("sampler", handle, sampler);
    return handle;
}

void count_map(word handle, long change)
{
    pthread_mutex_lock(&objects_lock);
    struct object *memory = object_of(handle, MEMORY);
    if (memory)
        root_of(memory)->maps += change;
    pthread_mutex_unlock(&objects_lock);
}

// Every queue gets profiling, for the table of times. One that did not ask for it is answered as if it had none.
word create_queue(struct call *call)
{
    word properties[MOST_PROPERTIES + 3] = {QUEUE_PROPERTIES}, *flags = properties + 1, *end = properties + 2;
    const word *given = (const word *)call->a[2];
    struct call profiled = *call;
    if (call->function == clCreateCommandQueue_) {
        flags = profiled.a + 2;
    } else {
        profiled.a[2] = (word)properties;
        for (; given && *given && end < properties + MOST_PROPERTIES; given += 2) {
            if (*given == QUEUE_PROPERTIES)
                *flags = given[1];
            else
                end = (word *)memcpy(end, given, 2 * sizeof(word)) + 2;
        }
    }
    const bool adds_profiling = !(*flags & (PROFILING | ON_DEVICE)) && end < properties + MOST_PROPERTIES;
    *flags |= PROFILING;
    const word handle = forward(adds_profiling ? &profiled : call);
    if (handle) {
        const bool has_list = adds_profiling && call->function != clCreateCommandQueue_ && given;
        const size_t bytes = has_list ? (word)(given + 1) - call->a[2] : 0;
        struct object *queue = new_object(QUEUE, bytes);
        if (bytes)
            memcpy(queue + 1, (const void *)call->a[2], bytes);
        queue->context = call->a[0];
        queue->device = call->a[1];
        queue->hides_profiling = adds_profiling;
        remember(handle, queue);
    }
    return handle;
}

static bool hides_profiling(word handle)
{
    pthread_mutex_lock(&objects_lock);
    const struct object *queue = object_of(handle, QUEUE);
    const bool hides = queue && queue->hides_profiling;
    pthread_mutex_unlock(&objects_lock);
    return hides;
}

static word copy_properties(const struct call *call)
{
    pthread_mutex_lock(&objects_lock);
    const struct object *queue = object_of(call->a[0], QUEUE);
    const size_t bytes = queue->bytes - sizeof *queue;
    const bool fits = !call->a[3] || call->a[2] >= bytes;
    if (fits && call->a[3])
        memcpy((void *)call->a[3], queue + 1, bytes);
    if (fits && call->a[4])
        *(size_t *)call->a[4] = bytes;
    pthread_mutex_unlock(&objects_lock);
    return fits ? 0 : INVALID_VALUE;
}

word queue_info(struct call *call)
{
    const word name = (uint32_t)call->a[1];
    if (!hides_profiling(call->a[0]))
        return forward(call);
    if (name == QUEUE_PROPERTIES_ARRAY) {
        const word result = CL(call->vendor, clGetCommandQueueInfo, call->a[0], name, 0, 0, (word) & (size_t){0});
        return failed(result) ? result : copy_properties(call);
    }
    const word result = forward(call);
    if (!failed(result) && call->a[3] && name == QUEUE_PROPERTIES)
        *(word *)call->a[3] &= ~PROFILING;
    return result;
}

word profiling_info(struct call *call)
{
    const word queue = property(call->vendor, clGetEventInfo_, call->a[0], EVENT_QUEUE);
    return hides_profiling(queue) ? (word)PROFILING_NOT_AVAILABLE : forward(call);
}

word build_of(word program)
{
    pthread_mutex_lock(&objects_lock);
    const struct object *built = object_of(program, PROGRAM);
    const word number = built ? built->build : 0;
    pthread_mutex_unlock(&objects_lock);
    return number;
}

void set_build(word program, word number)
{
    struct object *built = new_object(PROGRAM, 0);
    built->build = number;
    remember(program, built);
}

word number_build(word program)
{
    static atomic_uintptr_t latest;
    const word number = ++latest;
    set_build(program, number);
    return number;
}

static void add_kernel(struct vendor *vendor, word handle)
{
    const size_t count = property(vendor, clGetKernelInfo_, handle, KERNEL_ARGUMENTS);
    const word program = property(vendor, clGetKernelInfo_, handle, KERNEL_PROGRAM);
    size_t name_bytes = 0;
    CL(vendor, clGetKernelInfo, handle, KERNEL_NAME, 0, 0, (word)&name_bytes);
    struct object *kernel = new_object(KERNEL, count * sizeof(struct argument) + name_bytes + 1);
    kernel->argument_count = count;
    CL(vendor, clGetKernelInfo, handle, KERNEL_NAME, name_bytes, (word)name_of(kernel));
    kernel->context = property(vendor, clGetKernelInfo_, handle, KERNEL_CONTEXT);
    kernel->build = build_of(program);
    remember(handle, kernel);
}

word create_kernel(struct call *call)
{
    const word handle = forward(call);
    if (handle)
        add_kernel(call->vendor, handle);
    return handle;
}

word create_kernels(struct call *call)
{
    uint32_t own_count = 0, *count = call->a[3] ? (uint32_t *)call->a[3] : &own_count;
    call->a[3] = (word)count;
    const word result = forward(call), *kernels = (const word *)call->a[2];
    for (uint32_t i = 0; !failed(result) && kernels && i < *count; i++)
        add_kernel(call->vendor, kernels[i]);
    return result;
}

word clone_kernel(struct call *call)
{
    const word handle = forward(call);
    pthread_mutex_lock(&objects_lock);
    const struct object *original = object_of(call->a[0], KERNEL);
    if (handle && original) {
        struct object *clone = copy_of(original, 0);
        clone->references = 1;
        store(&objects, &handle, sizeof handle, clone);
    }
    pthread_mutex_unlock(&objects_lock);
    return handle;
}

static word keep_argument(struct call *call, char kind, size_t size, const void *value)
{
    const word result = forward(call), index = (uint32_t)call->a[1];
    struct message refusal = {0};
    pthread_mutex_lock(&objects_lock);
    struct object *kernel = object_of(call->a[0], KERNEL);
    if (failed(result)) {
        refusal = begin("argument_refused");
        put_word(&refusal, kernel ? kernel->build : 0);
        put_text(&refusal, kernel ? name_of(kernel) : NULL);
        put(&refusal, 'b', (const word[]){index, size, kind == 'n', result}, 4 * sizeof(word));
    } else if (kernel && index < kernel->argument_count) {
        if (value && (!kernel->arguments[index].at || kernel->arguments[index].size < size)) {
            store(&objects, call->a, sizeof(word), kernel = copy_of(kernel, size));
            kernel->arguments[index].at = kernel->bytes - size;
        }
        struct argument *argument = kernel->arguments + index;
        if (value)
            memcpy((char *)kernel + argument->at, value, size);
        // A null pointer must not be taken for more room than its place has.
        else if (argument->size < size)
            argument->at = 0;
        argument->kind = kind;
        argument->size = size;
    }
    pthread_mutex_unlock(&objects_lock);
    if (refusal.size) {
        put_stack(&refusal);
        notify(refusal);
    }
    return result;
}

word set_argument(struct call *call)
{
    return keep_argument(call, call->a[3] ? 'v' : 'n', call->a[2], (const void *)call->a[3]);
}

word set_svm_argument(struct call *call) { return keep_argument(call, 's', sizeof(word), call->a + 2); }

word use_svm(struct call *call)
{
    pthread_mutex_lock(&objects_lock);
    struct object *kernel = object_of(call->a[0], KERNEL);
    if (kernel)
        kernel->uses_svm = true;
    pthread_mutex_unlock(&objects_lock);
    return forward(call);
}

// Says whether the program has dropped its last reference to an object of this kind.
static bool count_reference(word handle, long change, int kind)
{
    pthread_mutex_lock(&objects_lock);
    struct object *object = object_of(handle, kind);
    // A context is not seen until its count first changes.
    if (!object && kind == CONTEXT)
        store(&objects, &handle, sizeof handle, object = new_object(CONTEXT, 0));
    const bool is_last = object && !(object->references += change);
    if (is_last)
        store(&objects, &handle, sizeof handle, NULL);
    pthread_mutex_unlock(&objects_lock);
    return is_last;
}

word retain(struct call *call)
{
    count_reference(call->a[0], 1, call->function == clRetainKernel_ ? KERNEL : MEMORY);
    return forward(call);
}

// The session hears of it before the driver can give the handle to another object.
void release_memory(word handle)
{
    if (count_reference(handle, -1, MEMORY)) {
        struct message message = begin("released");
        put_word(&message, handle);
        notify(message);
    }
}

word release(struct call *call)
{
    if (call->function == clReleaseKernel_)
        count_reference(call->a[0], -1, KERNEL);
    else
        release_memory(call->a[0]);
    return forward(call);
}

word retain_context(struct call *call)
{
    count_reference(call->a[0], 1, CONTEXT);
    return forward(call);
}

// The session's own kernels and buffers would otherwise keep the context alive.
word release_context(struct call *call)
{
    if (count_reference(call->a[0], -1, CONTEXT) && !in_callback) {
        struct message message = begin("context_released");
        put_word(&message, call->a[0]);
        free(converse(call->vendor, message).data);
    }
    return forward(call);
}

word create_user_event(struct call *call)
{
    const word event = forward(call);
    pending_user_events += event != 0;
    if (event && !in_callback)
        await_checks();
    return event;
}

// It is counted first, since another thread may go on as soon as the driver has it.
word set_user_event(struct call *call)
{
    pending_user_events--;
    const word result = forward(call);
    pending_user_events += failed(result);
    return result;
}

struct callback {
    void (*function)(word, int32_t, word);
    word data;
};

static void run_callback(word event, int32_t status, struct callback *given)
{
    const struct callback callback = *given;
    const bool was_in_callback = in_callback;
    free(given);
    in_callback = true;
    callback.function(event, status, callback.data);
    in_callback = was_in_callback;
}

// OpenCL forbids a callback to block, so a launch has to know whether it is in one.
word set_callback(struct call *call)
{
    if (!call->a[2])
        return forward(call);
    struct callback *callback = reallocate(NULL, sizeof *callback);
    *callback = (struct callback){(void (*)(word, int32_t, word))call->a[2], call->a[3]};
    call->a[2] = (word)run_callback;
    call->a[3] = (word)callback;
    const word result = forward(call);
    if (failed(result))
        free(callback);
    return result;
}
