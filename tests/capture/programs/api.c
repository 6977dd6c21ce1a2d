// Each function uses one part of OpenCL's API. Nothing that it prints depends on a fault.
#include "host.h"

#include <CL/cl_ext.h>
#include <semaphore.h>

static const char *source =
    "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }\n"
    "kernel void peek(global int *x, int at) { x[0] = x[at]; }\n"
    "kernel void gated(global int *x, int n) { x[0] = n; }\n"
    "kernel void called_back(global int *x, int n) { x[0] = n; }\n"
    "kernel void on_svm(global int *x, int n) { x[0] = n; }\n"
    "kernel void never(global int *x, int n) { x[0] = n; }\n";
static cl_program program;

#define INFO(function, object, name, type)                                \
    ({                                                                    \
        type answer;                                                      \
        REQUIRE(function(object, name, sizeof answer, &answer, NULL));    \
        answer;                                                           \
    })

static cl_mem unwritten(void) { return clCreateBuffer(context, 0, sizeof(int), NULL, NULL); }

static void cloned(void)
{
    cl_kernel original = with_arguments(program, "peek", zeros(context, 4), 4), clone = clCloneKernel(original, NULL);
    SET(original, 1, (int){3});
    REQUIRE(launch(queue, original, 1, NULL, NULL));
    clReleaseKernel(original);
    REQUIRE(launch(queue, clone, 1, NULL, NULL));
}

static void task(void)
{
    cl_kernel kernels[8];
    cl_uint count;
    cl_event event;
    cl_mem x = zeros(context, 4);
    REQUIRE(clCreateKernelsInProgram(program, 8, kernels, &count));
    for (cl_uint i = 0; i < count; i++) {
        char name[32];
        clGetKernelInfo(kernels[i], CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
        if (strcmp(name, "add"))
            continue;
        SET(kernels[i], 0, x);
        SET(kernels[i], 1, (int){7});
        REQUIRE(clEnqueueTask(queue, kernels[i], 0, NULL, &event));
    }
    printf("task: %d %d\n", element(queue, x, 0), element(queue, x, 1));
    printf("task's command: %d\n", INFO(clGetEventInfo, event, CL_EVENT_COMMAND_TYPE, int));
}

static void describe_queue(const char *name, cl_command_queue on)
{
    cl_event event;
    cl_ulong start = 0, end = 0, properties[16];
    size_t bytes = 0;
    REQUIRE(launch(on, with_arguments(program, "add", zeros(context, 4), 1), 4, NULL, &event));
    REQUIRE(clWaitForEvents(1, &event));
    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    const cl_int error = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    printf("%s: %d %d %d %d %d\n", name, error, end > start, INFO(clGetEventInfo, event, CL_EVENT_COMMAND_TYPE, int),
           INFO(clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE, cl_command_queue) == on,
           (int)INFO(clGetCommandQueueInfo, on, CL_QUEUE_PROPERTIES, cl_ulong));
    REQUIRE(clReleaseEvent(event));
    printf("%s properties: %d", name, clGetCommandQueueInfo(on, CL_QUEUE_PROPERTIES_ARRAY, 128, properties, &bytes));
    for (size_t i = 0; i < bytes / sizeof *properties; i++)
        printf(" %d", (int)properties[i]);
    puts("");
}

static cl_command_queue queue_with(cl_queue_properties flags)
{
    return clCreateCommandQueueWithProperties(context, device, (cl_ulong[]){CL_QUEUE_PROPERTIES, flags, 0}, NULL);
}

static void queries(void)
{
    describe_queue("plain queue", queue);
    describe_queue("bare queue", clCreateCommandQueueWithProperties(context, device, NULL, NULL));
    describe_queue("profiled queue", queue_with(CL_QUEUE_PROFILING_ENABLE));
    describe_queue("unordered queue", queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
    cl_kernel kernel = with_arguments(program, "add", zeros(context, 4), 1);
    char text[1024];
    REQUIRE(launch(queue, kernel, 4, NULL, NULL));
    REQUIRE(clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof text, text, NULL));
    printf("kernel: %d %d %d\n", INFO(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, int),
           INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM, cl_program) == program, !strcmp(text, source));
}

static void two_queues(void)
{
    static int values[1 << 20] = {5};
    cl_command_queue other = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_mem x = clCreateBuffer(context, 0, sizeof values, NULL, NULL);
    cl_event written, first, second;
    REQUIRE(clEnqueueWriteBuffer(queue, x, CL_FALSE, 0, sizeof values, values, 0, NULL, &written));
    clFlush(queue);
    REQUIRE(launch(other, with_arguments(program, "add", x, 1), 4, written, &first));
    clFlush(other);
    REQUIRE(launch(queue, with_arguments(program, "add", x, 10), 4, first, &second));
    printf("two queues: %d\n", element(queue, x, 0));
}

static void CL_CALLBACK count_destroyed(cl_context destroyed, void *semaphore) { sem_post(semaphore); }

// It hangs if anything keeps the context alive.
static void another_context(void)
{
    static sem_t destroyed;
    sem_init(&destroyed, 0, 0);
    cl_context own = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue on = clCreateCommandQueue(own, device, 0, NULL);
    cl_program built = build(own, source, "");
    cl_mem x = zeros(own, 4);
    cl_kernel kernel = with_arguments(built, "add", x, 3);
    REQUIRE(clSetContextDestructorCallback(own, count_destroyed, &destroyed));
    REQUIRE(launch(on, kernel, 4, NULL, NULL));
    printf("another context: %d\n", element(on, x, 0));
    clReleaseKernel(kernel);
    clReleaseMemObject(x);
    clReleaseProgram(built);
    clReleaseCommandQueue(on);
    clReleaseContext(own);
    sem_wait(&destroyed);
}

static void user_event(void)
{
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_mem x = unwritten();
    REQUIRE(launch(queue, with_arguments(program, "gated", x, 8), 1, gate, NULL));
    REQUIRE(clSetUserEventStatus(gate, CL_COMPLETE));
    REQUIRE(launch(queue, with_arguments(program, "add", x, 1), 1, NULL, NULL));
    printf("user event: %d\n", element(queue, x, 0));
}

static sem_t has_launched;

static void CL_CALLBACK launch_in_callback(cl_event event, cl_int status, void *kernel)
{
    REQUIRE(launch(queue, kernel, 1, NULL, NULL));
    sem_post(&has_launched);
}

static void callback(void)
{
    cl_mem x = unwritten();
    cl_event marker;
    sem_init(&has_launched, 0, 0);
    REQUIRE(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
    REQUIRE(clSetEventCallback(marker, CL_COMPLETE, launch_in_callback, with_arguments(program, "called_back", x, 6)));
    clFlush(queue);
    sem_wait(&has_launched);
    printf("callback: %d\n", element(queue, x, 0));
}

static void svm(void)
{
    int *x = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, sizeof *x, 0), value;
    if (!x)
        return;
    cl_kernel kernel = clCreateKernel(program, "on_svm", NULL);
    REQUIRE(clSetKernelArgSVMPointer(kernel, 0, x));
    SET(kernel, 1, (int){4});
    REQUIRE(launch(queue, kernel, 1, NULL, NULL));
    REQUIRE(clEnqueueSVMMemcpy(queue, CL_TRUE, &value, x, sizeof value, 0, NULL, NULL));
    printf("svm: %d\n", value);
}

#define EXTENSION(name) ((name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name))

static void command_buffer(void)
{
    static char extensions[1 << 14];
    clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL);
    if (!strstr(extensions, "cl_khr_command_buffer"))
        return;
    cl_mem x = unwritten();
    cl_int error;
    cl_command_buffer_khr commands = EXTENSION(clCreateCommandBufferKHR)(1, &queue, NULL, &error);
    REQUIRE(error);
    cl_kernel kernel = with_arguments(program, "gated", x, 9);
    const size_t one = 1;
    REQUIRE(EXTENSION(clCommandNDRangeKernelKHR)(commands, 0, 0, kernel, 1, NULL, &one, &one, 0, NULL, NULL, NULL));
    REQUIRE(EXTENSION(clFinalizeCommandBufferKHR)(commands));
    REQUIRE(EXTENSION(clEnqueueCommandBufferKHR)(0, NULL, commands, 0, NULL, NULL));
    printf("command buffer: %d\n", element(queue, x, 0));
}

static void CL_CALLBACK store_two(void *arguments) { **(int **)arguments = 2; }

static void native_kernel(void)
{
    if (!(INFO(clGetDeviceInfo, device, CL_DEVICE_EXECUTION_CAPABILITIES, cl_ulong) & CL_EXEC_NATIVE_KERNEL))
        return;
    cl_mem x = unwritten(), argument = x;
    const void *place = &argument;
    REQUIRE(clEnqueueNativeKernel(queue, store_two, &argument, sizeof argument, 1, &x, &place, 0, NULL, NULL));
    printf("native kernel: %d\n", element(queue, x, 0));
}

static void unset_argument(void)
{
    cl_kernel kernel = clCreateKernel(program, "never", NULL);
    cl_mem x = zeros(context, 4);
    SET(kernel, 0, x);
    printf("unset argument: %d\n", launch(queue, kernel, 1, NULL, NULL));
}

static void wrong_size(void)
{
    printf("wrong size: %d\n", clSetKernelArg(clCreateKernel(program, "never", NULL), 1, 8, &(long){0}));
}

static void huge_group(void)
{
    cl_kernel kernel = with_arguments(program, "add", zeros(context, 4), 1);
    const size_t items = 1 << 20;
    printf("huge group: %d\n", clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &items, 0, NULL, NULL));
}

static void long_read(void)
{
    int values[5];
    printf("long read: %d\n", clEnqueueReadBuffer(queue, zeros(context, 4), CL_TRUE, 0, 20, values, 0, NULL, NULL));
}

static void foreign_kernel(void)
{
    cl_context other = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_kernel kernel = with_arguments(build(other, source, ""), "add", NULL, 1);
    printf("foreign kernel: %d\n", launch(queue, kernel, 1, NULL, NULL));
}

// A program that has kernels cannot be built again, and keeps its first options.
static void refused_rebuild(void)
{
    cl_program own = build(context, "kernel void rebuilt(global int *x, int n) { x[0] = n * FACTOR; }", "-DFACTOR=2");
    cl_mem x = zeros(context, 1);
    clCreateKernel(own, "rebuilt", NULL);
    const cl_int error = clBuildProgram(own, 1, &device, "-DFACTOR=3", NULL, NULL);
    REQUIRE(launch(queue, with_arguments(own, "rebuilt", x, 5), 1, NULL, NULL));
    printf("refused rebuild: %d %d\n", error, element(queue, x, 0));
}

// Drivers differ in whether they run a launch that waits for a failed command.
static void after_failure(void)
{
    cl_event failure = clCreateUserEvent(context, NULL);
    cl_mem x = zeros(context, 1);
    REQUIRE(clSetUserEventStatus(failure, -1));
    cl_command_queue own = queue_with(0);
    launch(own, with_arguments(program, "never", x, 1), 1, failure, NULL);
    clFinish(own);
    printf("after failure: %d\n", element(queue, x, 0));
}

int main(void)
{
    open_device();
    program = build(context, source, "");
    cloned();
    task();
    queries();
    two_queues();
    another_context();
    user_event();
    callback();
    svm();
    command_buffer();
    native_kernel();
    unset_argument();
    wrong_size();
    huge_group();
    long_read();
    foreign_kernel();
    refused_rebuild();
    after_failure();
}
