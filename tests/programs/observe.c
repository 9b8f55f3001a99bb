// Prints all that a program can see of what a profiler does to its OpenCL objects.
#include "common.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>

#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))

static cl_kernel kernel;

static void show_queue(const char *title, cl_command_queue queue) {
    printf("# %s: created with status %d\n", title, status);
    if (!queue)
        return;
    cl_ulong flags = 0, list[8] = {0}, stamp;
    size_t size = 99;
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    SHOW(flags);
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, 1, &flags, NULL));
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
    printf("list of %zu bytes: %lx %lx %lx\n", size, list[0], list[1], list[2]);
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 1, list, NULL));

    cl_event event;
    LAUNCH(queue, kernel, 1, &event);
    LAUNCH(queue, kernel, 1, NULL);
    CHECK(clFinish(queue));
    SHOW(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof stamp, &stamp, NULL));
    CHECK(clReleaseEvent(event));
    CHECK(clReleaseCommandQueue(queue));
}

static void show_queues(void) {
    cl_queue_properties none[] = {0}, unknown[] = {0x7777, 1, 0};
    show_queue("1.2", clCreateCommandQueue(context, device, 0, &status));
    show_queue("1.2, profiled", clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status));
    show_queue("1.2, unknown flag", clCreateCommandQueue(context, device, 1 << 20, &status));
    show_queue("no list", clCreateCommandQueueWithProperties(context, device, NULL, &status));
    show_queue("empty list", clCreateCommandQueueWithProperties(context, device, none, &status));
    show_queue("unknown property", clCreateCommandQueueWithProperties(context, device, unknown, &status));
    show_queue("no device", clCreateCommandQueueWithProperties(context, NULL, NULL, &status));
    show_queue("no flags", new_queue(0));
    show_queue("out of order", new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
    show_queue("profiled", new_queue(CL_QUEUE_PROFILING_ENABLE));
}

// Runtimes drop their own references a moment after a command ends, so this is the lowest of several
// readings. They end before the collector's pause does, or they would miss a reference of the profiler's.
#define SETTLED_COUNT(query, object, name)                          \
    ({                                                              \
        cl_uint lowest = -1, count;                                 \
        for (int reading = 0; reading < 16; reading++) {            \
            usleep(2000);                                           \
            CHECK(query(object, name, sizeof count, &count, NULL)); \
            lowest = count < lowest ? count : lowest;               \
        }                                                           \
        lowest;                                                     \
    })

static volatile int destroyed, destroyed_by_the_profiler;

static void CL_CALLBACK note_destruction(cl_context dying, void *unused) {
    (void)dying, (void)unused;
    char thread_name[16];
    prctl(PR_GET_NAME, thread_name);
    destroyed_by_the_profiler = !strcmp(thread_name, "aiflame");
    destroyed = 1;
}

// The profiler must not hold the last reference to a context, be the program's last that of the
// context itself or that of an event.
static void show_destruction(int releases_event_last) {
    destroyed = 0;
    open_device();
    CHECK(clSetContextDestructorCallback(context, note_destruction, NULL));
    cl_command_queue queue = new_queue(0);
    cl_mem buffer = new_buffer(1 << 25);
    cl_event event;
    CHECK(clEnqueueFillBuffer(queue, buffer, "x", 1, 0, 1 << 25, 0, NULL, &event));
    CHECK(releases_event_last ? clFlush(queue) : clFinish(queue));
    CHECK(releases_event_last ? CL_SUCCESS : clReleaseEvent(event));
    CHECK(clReleaseMemObject(buffer));
    CHECK(clReleaseCommandQueue(queue));
    CHECK(clReleaseContext(context));
    if (releases_event_last) {
        CHECK(clWaitForEvents(1, &event));
        CHECK(clReleaseEvent(event));
    }
    for (int waited_ms = 0; !destroyed && waited_ms < 5000; waited_ms++)
        usleep(1000);
    SHOW(destroyed);
    SHOW(destroyed_by_the_profiler);
}

static void show_references(void) {
    cl_command_queue queue = new_queue(0);
    cl_event gate = clCreateUserEvent(context, &status), event;
    CHECK(clEnqueueTask(queue, kernel, 1, &gate, &event));
    SHOW(SETTLED_COUNT(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT));
    CHECK(clRetainEvent(event));
    SHOW(SETTLED_COUNT(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT));
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(clFinish(queue));
    SHOW(SETTLED_COUNT(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT));
    CHECK(clReleaseEvent(event));
    CHECK(clReleaseEvent(event));
    CHECK(clReleaseEvent(gate));
    for (int i = 0; i < 5; i++) {
        LAUNCH(queue, kernel, 1, NULL);
        CHECK(clFinish(queue));
        SHOW(SETTLED_COUNT(clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT));
        LAUNCH(queue, kernel, 1, NULL);
        CHECK(clFinish(queue));
        SHOW(SETTLED_COUNT(clGetContextInfo, context, CL_CONTEXT_REFERENCE_COUNT));
    }
}

static void show_errors(void) {
    cl_command_queue queue = new_queue(0);
    cl_event untouched = (cl_event)0x1234;
    size_t items = 1;
    char byte;
    SHOW(clEnqueueNDRangeKernel(NULL, kernel, 1, NULL, &items, NULL, 0, NULL, &untouched));
    SHOW(clEnqueueNDRangeKernel(queue, kernel, 9, NULL, &items, NULL, 0, NULL, &untouched));
    SHOW(clEnqueueReadBuffer(queue, new_buffer(4), CL_TRUE, 8, 1, &byte, 0, NULL, &untouched));
    SHOW(clEnqueueReadBufferRect(queue, new_buffer(4), CL_TRUE, NULL, NULL, NULL, 0, 0, 0, 0, &byte, 0, NULL, NULL));
    SHOW(clEnqueueMapBuffer(queue, new_buffer(4), CL_TRUE, CL_MAP_READ, 8, 1, 0, NULL, NULL, &status) == NULL);
    SHOW(status);
    SHOW(untouched == (cl_event)0x1234);
    SHOW(clFinish(NULL));
    SHOW(clWaitForEvents(0, NULL));
    SHOW(clGetEventProfilingInfo(NULL, CL_PROFILING_COMMAND_END, 0, NULL, NULL));
    SHOW(clGetEventInfo(NULL, CL_EVENT_REFERENCE_COUNT, 0, NULL, NULL));
    SHOW(clGetCommandQueueInfo(NULL, CL_QUEUE_PROPERTIES_ARRAY, 0, NULL, NULL));
    SHOW(clBuildProgram(NULL, 0, NULL, NULL, NULL, NULL));
    SHOW(clGetExtensionFunctionAddressForPlatform(platform, "clNoSuchFunction") == NULL);
    errno = EDOM;
    LAUNCH(queue, kernel, 1, NULL);
    SHOW(errno);
    CHECK(clFinish(queue));
}

static void show_build(const char *source, const char *options) {
    char text[4096] = "";
    size_t size = 0;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    SHOW(clBuildProgram(program, 0, NULL, options, NULL, NULL));
    if (clCreateKernel(program, "k", NULL))
        SHOW(clBuildProgram(program, 0, NULL, "-DREFUSED", NULL, NULL));
    SHOW(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, &size));
    printf("options of %zu bytes: '%s'\n", size, text);
}

int main(void) {
    open_device();
    show_build("kernel void k(void) {}", NULL);
    show_build("kernel void k(void) {}", "-DX=1  -cl-mad-enable");
    show_build("kernel void k(void) {}", "-no-such-option");
    show_build("kernel void k(void) { oops }", "");
    kernel = empty_kernel();
    show_queues();
    show_errors();
    show_references();
    for (int i = 0; i < 6; i++)
        show_destruction(i % 2);
    SHOW(open("/dev/null", O_RDONLY));
}
