// libfencepost: an OpenCL driver (ICD) that wraps the real ones, for `fencepost run`.
//
// It follows the program's objects, tells the session what the program does, and makes the calls that the session
// orders. Every decision is the session's. If the session is gone, each call goes straight to the real driver.
//
// Every parameter and result of OpenCL is an integer or a pointer, and the 64-bit ABIs of Linux give each a register
// or a stack slot of its own. So one function type serves for all, and no OpenCL header is needed. A 32-bit argument's
// upper half is undefined, and so are the arguments past a function's last.
//
// Locks are taken in this order: the conversation, the launches, the objects, the socket's sending side.
#pragma once
#define _GNU_SOURCE

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(void *) == 8, "only 64-bit programs are supported");

typedef uintptr_t word;
#define MOST_ARGUMENTS 14
typedef word (*entry)(word, word, word, word, word, word, word, word, word, word, word, word, word, word);

enum function {
#define X(name, ...) name##_,
#include "functions.h"
#undef X
    FUNCTION_COUNT
};

// A real driver's platforms that share one dispatch table.
struct vendor {
    entry *table;
    _Atomic(entry) real[FUNCTION_COUNT];
    entry extension_address, icd2_address, icd2_set_data;
};

// One call of the program's.
struct call {
    enum function function;
    struct vendor *vendor;
    word a[MOST_ARGUMENTS];
};

// icd.c
struct function_info {
    const char *name;
    int index;
    entry hook;
    const char *triples;
};
extern const struct function_info functions[FUNCTION_COUNT];
// During the program's clEnqueueTask. A launch of one work-item is then made as a task, so that its event says so.
extern _Thread_local bool in_task;
word invoke(struct vendor *vendor, enum function function, const word *arguments);
#define CL(vendor, name, ...) invoke(vendor, name##_, (const word[MOST_ARGUMENTS]){__VA_ARGS__})
word forward(struct call *call);
static inline bool failed(word result) { return (int32_t)result != 0; }
// A property of at most a word, by one of the clGet*Info functions. It is 0 if the driver does not answer.
word property(struct vendor *vendor, enum function query, word object, word name);

// containers.c. A message is a list of fields. Each is a word (its size << 8 | a tag) and its bytes, padded to a word.
struct message {
    char *data;
    size_t size, room;
};
struct field {
    char tag, *data;
    size_t size;
};
void *reallocate(void *memory, size_t size);
// Gives where the bytes go. With no `data` they are zeros.
void *put(struct message *message, char tag, const void *data, size_t size);
void put_word(struct message *message, word value);
void put_text(struct message *message, const char *text);
void put_fields(struct message *message, const struct message *fields);
// Its tag is 0 past the end.
struct field take(const struct message *message, size_t *position);
word take_word(const struct message *message, size_t *position);
struct message begin(const char *kind);

// A hash map from bytes to memory from malloc, which it owns.
struct map {
    struct node **buckets;
    size_t count, bucket_count;
};
void *find(const struct map *map, const void *key, size_t size);
// A null value removes the key.
void store(struct map *map, const void *key, size_t size, void *value);
void clear(struct map *map);

// channel.c
extern _Thread_local bool in_callback;
bool is_connected(void);
// Sends a message that gets no answer, and frees it.
void notify(struct message message);
// Not for a callback, since the thread that is conversing may be waiting for that to return.
void begin_conversation(void);
void end_conversation(void);
// Sends a message and frees it, and makes the calls that the session orders. Gives the session's answer, to be freed,
// which is empty if the session is gone. If it went after running the launch that it was asked about, that is the one
// field 'g'.
struct message exchange(struct vendor *vendor, struct message message);
// A conversation of one exchange.
struct message converse(struct vendor *vendor, struct message message);

// stack.c
#define MOST_FRAMES 48
struct stack {
    void *addresses[MOST_FRAMES];
    int count;
    struct message python;
};
// No lock may be held. A quick one leaves out the native frames where there are Python's.
void capture_stack(struct stack *stack, bool is_quick);
// Adds two fields, of native frames and of Python's.
void put_captured(struct message *message, const struct stack *stack);
// Does both, for the calling thread.
void put_stack(struct message *message);

// objects.c
struct argument {
    // 0 if it is not set, 'v' for a value, 'n' for a null value with a size, and 's' for an SVM pointer.
    char kind;
    size_t size, at;
};
// OFFSET counts from the start of the allocation, through every parent.
enum { TYPE, FLAGS, SIZE, PARENT, OFFSET, FORMAT, PIXEL_BYTES, ROW_PITCH, WIDTH, HEIGHT, DEPTH, LAYERS, TRAIT_COUNT };
// The TYPE of an SVM allocation, which is memory whose handle is its address.
#define SVM 1
struct object {
    enum { MEMORY, SAMPLER, KERNEL, PROGRAM, QUEUE, CONTEXT } kind;
    long references;
    // Of memory or a sampler: all that a check can depend on.
    word traits[TRAIT_COUNT];
    long maps;
    // Of a queue or a kernel.
    word context;
    // Of a queue. If it hides its profiling, the list of properties that it was made with follows `arguments`.
    word device;
    bool hides_profiling;
    // Of a program or a kernel: the number of its latest build. Of memory: a number that, unlike its handle, is never
    // used again.
    word build, serial;
    // Of memory: the serial number of its first ancestor, or its own, which outlasts that object.
    word allocation;
    // Of a kernel. Its name, and then its arguments' values, follow `arguments`.
    bool uses_svm;
    size_t bytes, argument_count;
    struct argument arguments[];
};
extern pthread_mutex_t objects_lock;
extern atomic_long pending_user_events;
// With the lock held.
struct object *object_of(word handle, int kind);
struct object *root_of(struct object *memory);
const char *name_of(const struct object *kernel);
word create_memory(struct call *), create_sampler(struct call *), create_queue(struct call *);
word create_kernel(struct call *), create_kernels(struct call *), clone_kernel(struct call *);
word set_argument(struct call *), set_svm_argument(struct call *), use_svm(struct call *);
word retain(struct call *), release(struct call *), retain_context(struct call *), release_context(struct call *);
word queue_info(struct call *), profiling_info(struct call *);
word create_user_event(struct call *), set_user_event(struct call *), set_callback(struct call *);
void add_svm(word address, word flags, word size);
// Drops a reference, and tells the session if it was the last.
void release_memory(word handle);
void count_map(word memory, long change);
// Of its latest build, or 0.
word build_of(word program);
void set_build(word program, word number);
word number_build(word program);

// programs.c
word create_from_source(struct call *), create_from_binary(struct call *), create_without_source(struct call *);
word build(struct call *), link_programs(struct call *), program_info(struct call *), device_info(struct call *);

// transfers.c
void report_call(const struct call *call, word result);
word transfer(struct call *), read_back(struct call *), map(struct call *), unmap(struct call *);
word unfollowed(struct call *), synchronise(struct call *);

// svm.c
// With the objects' lock held: the start of the allocation that has this address, or 0.
word svm_start(word address);
word allocate_svm(struct call *), free_svm(struct call *), enqueue_svm_free(struct call *);
word copy_svm(struct call *), map_svm(struct call *);

// launches.c
word launch(struct call *), launch_task(struct call *);
// Reads the results of the launches that have ended.
void collect_launches(void);
// Waits for all, and drops every template.
void forget_templates(void);
// Returns once the checks that other threads have begun need no more waiting. Not for a callback.
void await_checks(void);
void reset_launches_in_child(void);
