// Launches. A new kind goes to the session, which either runs it itself or answers with a template: a checked kernel
// and its hidden arguments. A launch that matches a template is enqueued at once, with no round trip and no wait. It
// takes the next mark and the next table of records of its device's ring, and those are read after it has ended.
#include "fencepost.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// These are also in templates.py.
#define TABLES 64
#define MARKS 16384
#define MARK_WORDS 8
#define MOST_VARYING 64
enum { EVENT_STATUS = 0x11D3, PROFILING_START = 0x1282, PROFILING_END, ACCESS_FLAGS = 7, FINE_GRAINED = 1 << 10 };
enum { WAS_REFUSED = 1, USES_SVM = 2, IS_MAPPED = 4, HAS_LOCAL_SIZE = 8 };

// In a file that every process maps, so that the session has them even if a process is killed.
struct counters {
    atomic_uintptr_t seen;
    struct {
        atomic_uintptr_t enqueued, collected, nanoseconds;
    } rows[];
};

struct pending {
    word event, template, row;
    bool is_first;
    struct message description;
    struct stack stack;
};

struct ring {
    struct ring *next;
    struct vendor *vendor;
    struct {
        word queue, marks, table_bytes, tables[TABLES];
    } device;
    // The launches from `first` up to `end` have not been collected.
    size_t first, end;
    struct pending pending[TABLES];
};

struct template {
    struct ring *ring;
    struct {
        word number, kernel, row, varying, local_size[3];
    } head;
    bool has_run;
    size_t size;
    // Fields: bytes ('b'), or the ring's marks ('m'), the launch's place in them ('s') or its table ('r').
    word hidden[];
};

static pthread_mutex_t launches_lock = PTHREAD_MUTEX_INITIALIZER;
// Templates by key, and by a kernel's build and name the scalar arguments that its keys leave out.
static struct map templates, varying;
static struct ring *rings;
static struct counters *counters;

static void map_counters(void)
{
    const char *folder = getenv("FENCEPOST_CAPTURE");
    char path[4096];
    struct stat facts;
    snprintf(path, sizeof path, "%s/counters", folder ? folder : "");
    const int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return;
    const size_t size = fstat(file, &facts) ? 0 : facts.st_size;
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    counters = mapped == MAP_FAILED ? NULL : mapped;
    close(file);
}

static void clear_buffer(const struct ring *ring, word buffer, size_t bytes)
{
    CL(ring->vendor, clEnqueueFillBuffer, ring->device.queue, buffer, (word) & (word){0}, sizeof(word), 0, bytes);
    CL(ring->vendor, clFinish, ring->device.queue);
}

static void report(const struct ring *ring, size_t number, const uint32_t *mark, word status)
{
    const struct pending *launch = ring->pending + number % TABLES;
    const word table = ring->device.tables[number % TABLES], bytes = mark[1] ? ring->device.table_bytes : 0;
    struct message message = begin("ended");
    put_word(&message, launch->template);
    put_word(&message, status);
    put(&message, 'b', mark, MARK_WORDS * sizeof *mark);
    void *records = put(&message, 'b', NULL, bytes);
    if (bytes) {
        CL(ring->vendor, clEnqueueReadBuffer, ring->device.queue, table, true, 0, bytes, (word)records);
        clear_buffer(ring, table, bytes);
    }
    put_captured(&message, &launch->stack);
    put_fields(&message, &launch->description);
    notify(message);
}

// Collects the launches that have ended, after waiting for the oldest `awaited`.
static void collect(struct ring *ring, size_t awaited)
{
    struct vendor *vendor = ring->vendor;
    int32_t statuses[TABLES];
    uint32_t marks[TABLES][MARK_WORDS];
    size_t count = 0;
    for (; ring->first + count < ring->end; count++) {
        const word *event = &ring->pending[(ring->first + count) % TABLES].event;
        if (count < awaited)
            CL(vendor, clWaitForEvents, 1, (word)event);
        if ((statuses[count] = property(vendor, clGetEventInfo_, *event, EVENT_STATUS)) > 0)
            break;
    }
    if (count && failed(CL(vendor, clEnqueueReadBuffer, ring->device.queue, ring->device.marks, true,
                           ring->first * sizeof *marks, count * sizeof *marks, (word)marks)))
        memset(marks, 0, sizeof marks);
    for (size_t i = 0; i < count; i++, ring->first++) {
        const struct pending *launch = ring->pending + ring->first % TABLES;
        if (launch->is_first || statuses[i] || marks[i][0] != 1 || marks[i][1])
            report(ring, ring->first, marks[i], statuses[i]);
        const word start = property(vendor, clGetEventProfilingInfo_, launch->event, PROFILING_START);
        const word end = property(vendor, clGetEventProfilingInfo_, launch->event, PROFILING_END);
        counters->rows[launch->row].nanoseconds += marks[i][0] && end > start ? end - start : 0;
        counters->rows[launch->row].collected++;
        CL(vendor, clReleaseEvent, launch->event);
    }
}

static void collect_all(size_t awaited)
{
    for (struct ring *ring = rings; ring; ring = ring->next)
        collect(ring, awaited);
}

void collect_launches(void)
{
    if (in_callback)
        return;
    pthread_mutex_lock(&launches_lock);
    collect_all(0);
    pthread_mutex_unlock(&launches_lock);
}

static void collect_at_exit(void)
{
    pthread_mutex_lock(&launches_lock);
    collect_all(TABLES);
    pthread_mutex_unlock(&launches_lock);
}

void forget_templates(void)
{
    pthread_mutex_lock(&launches_lock);
    collect_all(TABLES);
    for (struct ring *ring; (ring = rings); free(ring)) {
        rings = ring->next;
        for (int i = 0; i < TABLES; i++) {
            free(ring->pending[i].description.data);
            free(ring->pending[i].stack.python.data);
        }
    }
    clear(&templates);
    clear(&varying);
    pthread_mutex_unlock(&launches_lock);
}

// A check waits for the program's queue, and so must not overlap a user event that a command there may be waiting for.
void await_checks(void)
{
    begin_conversation();
    pthread_mutex_lock(&launches_lock);
    pthread_mutex_unlock(&launches_lock);
    end_conversation();
}

void reset_launches_in_child(void)
{
    launches_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    templates = varying = (struct map){0};
    rings = NULL;
}

// What a launch is: the session reads it as `LaunchCall`. `key` is all of it that a check can depend on.
struct launch {
    struct call *call;
    word number, flags;
    struct message description, key;
    struct stack stack;
    // The bytes of `key` that name the kernel, and where the arguments start in `description`.
    size_t name_bytes, arguments;
};

static void add_memory_to_key(struct launch *launch, struct object *memory, struct object **given, size_t position)
{
    word traits[TRAIT_COUNT];
    memcpy(traits, memory->traits, sizeof traits);
    traits[FLAGS] &= ACCESS_FLAGS | FINE_GRAINED;
    traits[PARENT] = traits[OFFSET] = 0;
    // Where it lies matters only beside an earlier argument in the same memory.
    for (size_t i = 0; i < position && !traits[PARENT]; i++) {
        if (given[i] && given[i]->allocation == memory->allocation) {
            traits[PARENT] = 2 * (i + 1) + (given[i] == memory);
            traits[OFFSET] = memory->traits[OFFSET] - given[i]->traits[OFFSET];
        }
    }
    given[position] = memory;
    launch->flags |= root_of(memory)->maps > 0 ? IS_MAPPED : 0;
    put(&launch->key, 'm', traits, sizeof traits);
}

static void add_arguments(struct launch *launch, const struct object *kernel, word ignored)
{
    struct object *given[kernel->argument_count + 1], *object;
    word serials[kernel->argument_count + 1];
    for (size_t i = 0; i < kernel->argument_count; i++) {
        const struct argument *argument = kernel->arguments + i;
        const bool has_value = argument->kind == 'v' || argument->kind == 's';
        const char *value = has_value ? (const char *)kernel + argument->at : (const char *)&argument->size;
        const size_t size = has_value ? argument->size : sizeof argument->size;
        word handle = 0;
        if (has_value && size == sizeof handle)
            memcpy(&handle, value, size);
        const word start = argument->kind == 's' ? svm_start(handle) : 0;
        given[i] = NULL;
        put(&launch->description, argument->kind ? argument->kind : 'u', value, size);
        if (start)
            put(&launch->key, 's', (const word[]){handle - start, start % 128}, 2 * sizeof(word));
        object = handle ? object_of(start ? start : handle, MEMORY) : NULL;
        // A number may well be an allocation's address.
        if (object && (object->traits[TYPE] == SVM) == (argument->kind == 's'))
            add_memory_to_key(launch, object, given, i);
        else if (handle && (object = object_of(handle, SAMPLER)))
            put(&launch->key, 'p', object->traits, sizeof object->traits);
        else
            put(&launch->key, argument->kind, i < MOST_VARYING && ignored >> i & 1 ? NULL : value, size);
        serials[i] = given[i] ? given[i]->serial : 0;
    }
    put(&launch->description, 'e', serials, kernel->argument_count * sizeof *serials);
}

// With `launches_lock` if `may_match`.
static void describe(struct launch *launch, bool may_match)
{
    const word *a = launch->call->a;
    const uint32_t axes = a[2];
    word range[10] = {axes};
    for (int part = 0; part < 3; part++)
        if (a[3 + part] && axes <= 3)
            memcpy(range + 1 + 3 * part, (const void *)a[3 + part], axes * sizeof(word));
    launch->flags |= a[5] ? HAS_LOCAL_SIZE : 0;
    launch->description.size = launch->key.size = 0;
    pthread_mutex_lock(&objects_lock);
    const struct object *kernel = object_of(a[1], KERNEL), *queue = object_of(a[0], QUEUE);
    put_word(&launch->key, kernel ? kernel->build : 0);
    put_text(&launch->key, kernel ? name_of(kernel) : NULL);
    const word *found = may_match ? find(&varying, launch->key.data, launch->key.size) : NULL;
    const word ignored = found ? *found : 0;
    launch->name_bytes = launch->key.size;
    // The driver refuses a kernel of another context, but would not refuse our copy of it.
    queue = kernel && queue && kernel->context == queue->context ? queue : NULL;
    put(&launch->key, 'b', (const word[]){queue ? queue->context : 0, queue ? queue->device : 0}, 2 * sizeof(word));
    put(&launch->key, 'b', range, sizeof range);
    put_word(&launch->description, launch->number);
    put_fields(&launch->description, &launch->key);
    launch->arguments = launch->description.size;
    put_word(&launch->key, ignored);
    if (kernel) {
        launch->flags |= kernel->uses_svm ? USES_SVM : 0;
        add_arguments(launch, kernel, ignored);
    }
    pthread_mutex_unlock(&objects_lock);
    put_word(&launch->key, launch->flags & (USES_SVM | HAS_LOCAL_SIZE | IS_MAPPED));
    put_word(&launch->description, launch->flags);
}

static bool set_arguments(const struct launch *launch, const struct template *template)
{
    const struct ring *ring = template->ring;
    const struct message hidden = {(char *)template->hidden, template->size, 0};
    const uint32_t slot = ring->end * MARK_WORDS;
    word index = 0, refused = 0;
    size_t position = launch->arguments;
    for (struct field own; (own = take(&launch->description, &position)).tag != 'e'; index++) {
        const word size = own.tag == 'v' ? own.size : *(word *)own.data, value = own.tag == 'v' ? (word)own.data : 0;
        const word kernel = template->head.kernel;
        refused |= failed(own.tag == 's' ? CL(ring->vendor, clSetKernelArgSVMPointer, kernel, index, *(word *)own.data)
                                         : CL(ring->vendor, clSetKernelArg, kernel, index, size, value));
    }
    position = 0;
    for (struct field field; (field = take(&hidden, &position)).tag; index++) {
        const void *value = field.tag == 'm'   ? (const void *)&ring->device.marks
                            : field.tag == 'r' ? (const void *)(ring->device.tables + ring->end % TABLES)
                            : field.tag == 's' ? (const void *)&slot
                                               : field.data;
        refused |= failed(CL(ring->vendor, clSetKernelArg, template->head.kernel, index, field.size, (word)value));
    }
    return !refused;
}

static bool enqueue(struct launch *launch, struct template *template)
{
    struct ring *ring = template->ring;
    if (ring->end == MARKS) {
        collect(ring, TABLES);
        clear_buffer(ring, ring->device.marks, MARKS * MARK_WORDS * sizeof(uint32_t));
        ring->first = ring->end = 0;
    } else if (ring->end - ring->first == TABLES) {
        collect(ring, TABLES / 2);
    }
    struct pending *pending = ring->pending + ring->end % TABLES;
    const word *a = launch->call->a, local_size = template->head.local_size[0] ? (word)template->head.local_size : 0;
    if (ring->end - ring->first == TABLES || !set_arguments(launch, template) ||
        failed(CL(ring->vendor, clEnqueueNDRangeKernel, a[0], template->head.kernel, a[2], a[3], a[4], local_size, a[6],
                  a[7], (word)&pending->event)))
        return false;
    if (a[8])
        CL(ring->vendor, clRetainEvent, *(word *)a[8] = pending->event);
    pending->template = template->head.number;
    pending->row = template->head.row;
    pending->is_first = !template->has_run;
    pending->description.size = 0;
    put_fields(&pending->description, &launch->description);
    const struct stack earlier = pending->stack;
    pending->stack = launch->stack;
    launch->stack = earlier;
    template->has_run = true;
    counters->rows[pending->row].enqueued++;
    ring->end++;
    return true;
}

// The answer's fields are the template's head, its ring, and its hidden arguments.
static struct template *add_template(struct launch *launch, const struct message *answer)
{
    static int exit_handlers;
    size_t position = 0;
    const struct field head = take(answer, &position), device = take(answer, &position);
    struct ring *ring = rings;
    while (ring && memcmp(&ring->device, device.data, sizeof ring->device))
        ring = ring->next;
    if (!ring) {
        ring = reallocate(NULL, sizeof *ring);
        *ring = (struct ring){.next = rings, .vendor = launch->call->vendor};
        memcpy(&ring->device, device.data, sizeof ring->device);
        rings = ring;
    }
    struct template *template = reallocate(NULL, sizeof *template + answer->size - position);
    *template = (struct template){.ring = ring, .size = answer->size - position};
    memcpy(&template->head, head.data, sizeof template->head);
    memcpy(template->hidden, answer->data + position, template->size);
    store(&varying, launch->key.data, launch->name_bytes,
          memcpy(reallocate(NULL, sizeof(word)), &template->head.varying, sizeof(word)));
    describe(launch, true);
    store(&templates, launch->key.data, launch->key.size, template);
    // Handlers run last first, and ours must come before those that the driver has added while building.
    if (exit_handlers++ < 1000)
        atexit(collect_at_exit);
    return template;
}

// `answer` is a new template, or empty. Says whether the launch is enqueued.
static bool try_template(struct launch *launch, const struct message *answer)
{
    pthread_mutex_lock(&launches_lock);
    struct template *template = NULL;
    if (answer->size) {
        template = add_template(launch, answer);
    } else {
        describe(launch, true);
        template = launch->flags & IS_MAPPED ? NULL : find(&templates, launch->key.data, launch->key.size);
    }
    template = pending_user_events > 0 ? NULL : template;
    const bool is_enqueued = template && enqueue(launch, template);
    launch->flags |= template && !is_enqueued ? WAS_REFUSED : 0;
    pthread_mutex_unlock(&launches_lock);
    return is_enqueued;
}

// For a launch that may not wait, neither for the device nor for another thread's conversation.
static word run_as_it_is(struct launch *launch)
{
    describe(launch, false);
    const word result = forward(launch->call);
    struct message message = begin("ran");
    put_word(&message, result);
    put_captured(&message, &launch->stack);
    put_fields(&message, &launch->description);
    notify(message);
    return result;
}

static word check(struct launch *launch)
{
    const word *a = launch->call->a;
    const bool may_wait = !in_callback && pending_user_events <= 0;
    capture_stack(&launch->stack, may_wait);
    if (!may_wait)
        return run_as_it_is(launch);
    if (try_template(launch, &(struct message){0}))
        return 0;
    if (!launch->stack.count)
        capture_stack(&launch->stack, false);
    for (;;) {
        begin_conversation();
        if (pending_user_events > 0) {
            end_conversation();
            return run_as_it_is(launch);
        }
        struct message question = begin("launch");
        put(&question, 'b', a, sizeof launch->call->a);
        put_captured(&question, &launch->stack);
        put_fields(&question, &launch->description);
        *(word *)(question.data + question.size - sizeof(word)) = launch->flags;
        const struct message answer = exchange(launch->call->vendor, question);
        const char kind = take(&answer, &(size_t){0}).tag;
        // No other conversation may have the session drop this template before it is in place.
        const bool is_done = kind != 'b' || try_template(launch, &answer);
        end_conversation();
        // A launch that the session has run is answered with its result, and its event if the program asked for one.
        size_t position = 0;
        const word result = kind == 'w' ? take_word(&answer, &position) : 0;
        const word event = kind == 'w' ? take_word(&answer, &position) : 0;
        if (event)
            *(word *)a[8] = event;
        free(answer.data);
        if (kind == 'g')
            return CL(launch->call->vendor, clEnqueueMarkerWithWaitList, a[0], 0, 0, a[8]);
        if (is_done)
            return kind ? result : forward(launch->call);
    }
}

word launch(struct call *call)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_counters);
    if (!counters)
        return forward(call);
    struct launch launch = {.call = call, .number = ++counters->seen};
    const word result = is_connected() ? check(&launch) : forward(call);
    free(launch.description.data);
    free(launch.key.data);
    free(launch.stack.python.data);
    return result;
}

word launch_task(struct call *call)
{
    static const size_t one = 1;
    const word *a = call->a;
    const word size = (word)&one;
    struct call range = {clEnqueueNDRangeKernel_, call->vendor, {a[0], a[1], 1, 0, size, size, a[2], a[3], a[4]}};
    in_task = true;
    const word result = launch(&range);
    in_task = false;
    return result;
}
