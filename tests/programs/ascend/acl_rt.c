// libacl_rt: contexts, streams, memory, launches and graphs.
#include <stdlib.h>
#include <string.h>

#include "sim.h"

enum { DEVICE_MEMORY_BYTES = 64 << 20 };

static char device_memory[DEVICE_MEMORY_BYTES];
static size_t used_bytes;

static bool has_context(void) { return sim_resolve(NULL); }

int aclrtGetDeviceCount(uint32_t *count) { return *count = DEVICES, 0; }
const char *aclrtGetSocName(void) { return getenv("SIM_CHIP") ? getenv("SIM_CHIP") : "Ascend910B4"; }

int aclrtSetDevice(int32_t device) {
    LOCKED;
    REQUIRE(device >= 0 && device < DEVICES, INVALID);
    *sim_current() = sim_default_context(device);
    return 0;
}

int aclrtResetDevice(int32_t device) {
    LOCKED;
    sim_end_context(sim_default_context(device));
    return 0;
}

int aclrtCreateContext(Context **context, int32_t device) {
    LOCKED;
    *context = *sim_current() = sim_new_context(device);
    return 0;
}

int aclrtDestroyContext(Context *context) {
    LOCKED;
    sim_end_context(context);
    return 0;
}

int aclrtGetCurrentContext(Context **context) {
    REQUIRE(has_context(), NO_CONTEXT);
    return *context = *sim_current(), 0;
}

int aclrtSetCurrentContext(Context *context) {
    REQUIRE(context && context->is_live, NO_CONTEXT);
    return *sim_current() = context, 0;
}

int aclrtGetDevice(int32_t *device) {
    REQUIRE(has_context(), NO_CONTEXT);
    return *device = (*sim_current())->device, 0;
}

int aclrtCreateStream(Stream **stream) {
    LOCKED;
    REQUIRE(has_context(), NO_CONTEXT);
    return *stream = sim_new_stream(*sim_current()), 0;
}

int aclrtDestroyStream(Stream *stream) {
    LOCKED;
    REQUIRE(stream && sim_resolve(stream) && !stream->first, INVALID);
    return stream->is_live = false, 0;
}

int aclrtSynchronizeStream(Stream *stream) { return sim_wait(stream); }
int aclrtSynchronizeStreamWithTimeout(Stream *stream, int32_t timeout_ms) { return sim_wait_within(stream, timeout_ms); }
int aclrtSynchronizeDevice(void) { return sim_wait_for_device(); }

int aclrtMalloc(void **memory, size_t bytes, int policy) {
    LOCKED;
    REQUIRE(has_context() && bytes > 0 && used_bytes + bytes <= DEVICE_MEMORY_BYTES, INVALID);
    *memory = device_memory + used_bytes;
    used_bytes += bytes;
    return 0;
}

static bool is_on_device(const void *memory) { return (size_t)((const char *)memory - device_memory) < DEVICE_MEMORY_BYTES; }

int aclrtFree(void *memory) {
    REQUIRE(is_on_device(memory), INVALID);
    return 0;
}

static int transfer(size_t bytes, Stream *stream) { return sim_submit(stream, (Task){.kernel.ns = bytes * NS_PER_BYTE}); }

int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind) {
    REQUIRE(has_context() && bytes <= room, INVALID);
    sim_sleep_ns(bytes * NS_PER_BYTE);
    return 0;
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, Stream *stream) {
    REQUIRE(bytes <= room, INVALID);
    return transfer(bytes, stream);
}

int aclrtMemcpy2dAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, int kind,
                       Stream *stream) {
    REQUIRE(width <= to_pitch && width <= from_pitch && kind <= BY_ADDRESSES, INVALID);
    return transfer(width * height, stream);
}

int aclrtMemsetAsync(void *memory, size_t room, int32_t value, size_t bytes, Stream *stream) {
    REQUIRE(is_on_device(memory) && bytes <= room, INVALID);
    return transfer(bytes, stream);
}

int aclrtLaunchKernel(const Kernel *kernel, uint32_t blocks, const void *arguments, size_t bytes, Stream *stream) {
    return rtKernelLaunch(kernel, blocks, NULL, 0, NULL, stream);
}

#ifndef OLD
int aclrtGetLogicDevIdByUserDevId(int32_t device, int32_t *in_driver) { return *in_driver = device + HIDDEN_DEVICES, 0; }

int aclrtPointerGetAttributes(const void *memory, uint32_t attributes[7]) {
    REQUIRE(memory, INVALID);
    memset(attributes, 0, 28);
    return attributes[1] = is_on_device(memory) ? 1 : 2, 0;
}

int aclrtMemcpyBatchAsync(void **to, size_t *room, void **from, size_t *sizes, size_t count, BatchAttributes *attributes,
                          size_t *indexes, size_t attribute_count, size_t *failed, Stream *stream) {
    REQUIRE(attribute_count == 1 && failed, INVALID);
    int status = 0;
    for (size_t index = 0; index < count; index++) status |= transfer(sizes[index], stream);
    return status;
}

int aclrtGetFunctionName(const Kernel *kernel, uint32_t room, char *name) {
    REQUIRE(kernel && strlen(kernel->name) < room, INVALID);
    return strcpy(name, kernel->name), 0;
}

int aclrtLaunchKernelWithHostArgs(const Kernel *kernel, uint32_t blocks, Stream *stream, void *options, void *arguments,
                                  size_t bytes, void *holes, size_t hole_count) {
    REQUIRE(bytes == 64 && hole_count == 0, INVALID);
    return rtKernelLaunchWithHandleV2(kernel, 0, blocks, NULL, NULL, stream, NULL);
}

int aclrtLaunchSIMTKernelWithArgsArray(const Kernel *kernel, Dimensions grid, Dimensions block, size_t buffer_bytes,
                                       Stream *stream, void *options, void **arguments) {
    REQUIRE(grid.z == 3 && block.x == 4 && block.z == 6 && buffer_bytes == 7 && arguments, INVALID);
    return sim_submit(stream, (Task){.kernel = *kernel});
}

int aclmdlRICaptureBegin(Stream *stream, int mode) {
    LOCKED;
    REQUIRE(stream && sim_resolve(stream) && !stream->capture, INVALID);
    stream->capture = sim_new_graph();
    stream->capture->is_captured = true;
    return stream->capture->stream = sim_new_stream(stream->context), 0;
}

int aclmdlRICaptureGetInfo(Stream *stream, int *status, Graph **graph) {
    LOCKED;
    REQUIRE(stream && stream->is_live, INVALID);
    REQUIRE(!getenv("SIM_CHIP"), UNSUPPORTED);
    return *status = stream->capture != NULL, *graph = stream->capture, 0;
}

int aclmdlRICaptureEnd(Stream *stream, Graph **graph) {
    LOCKED;
    REQUIRE(stream && stream->capture, INVALID);
    *graph = stream->capture;
    for (Stream *other = stream - stream->number; other < stream - stream->number + 64; other++)
        if (other->capture == *graph) other->capture = NULL;
    return 0;
}

int aclmdlRICaptureTaskUpdateBegin(Stream *stream, void *tasks) { return stream->is_updating = true, 0; }
int aclmdlRICaptureTaskUpdateEnd(Stream *stream) { return stream->is_updating = false, 0; }
int aclmdlRIExecuteAsync(Graph *graph, Stream *stream) { return rtModelExecute(graph, stream, 0); }
int aclmdlRIDestroy(Graph *graph) { return graph->is_live = graph->stream->is_live = false, 0; }

#ifndef NO_GRAPH_STREAMS
int aclmdlRIGetStreams(Graph *graph, Stream **streams, uint32_t *count) {
    REQUIRE(graph && graph->is_live && (!streams || *count > 0), INVALID);
    if (streams) *streams = graph->stream;
    return *count = 1, 0;
}
#endif
#endif
