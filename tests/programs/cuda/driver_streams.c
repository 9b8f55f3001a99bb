// libcuda: streams, and the launches, transfers and waits on them.
#include "driver_private.h"

enum { LAUNCH_LATENCY_NS = 5000, MAX_BLOCK_THREADS = 1024 };

static _Thread_local uint32_t correlation;
static char *pinned_start, *pinned_end;

CUresult driver_enter(Call *call) {
    static atomic_uint count;
    call->correlation = ++count;
    TELL_TOOLS(call, call, driver_context, NULL);
    return driver_phase == RUNNING     ? (correlation = call->correlation, CUDA_SUCCESS)
           : driver_phase == TORN_DOWN ? CUDA_ERROR_DEINITIALIZED
                                       : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult driver_leave(Call *call, CUresult result) {
    TELL_TOOLS(call, call, driver_context, &result);
    return result;
}

CUstream driver_new_stream(CUcontext context) {
    static atomic_uint count = 6;
    CUstream stream = calloc(1, sizeof *stream);
    stream->id = ++count;
    stream->context = context;
    return stream;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    TRACED(cuStreamCreate, (*stream = driver_new_stream(driver_context), CUDA_SUCCESS), stream, flags);
}

void driver_run(const Work *work, CUstream stream, uint64_t node_id) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Run run = {.work = work, .stream = stream, .correlation = correlation, .node_id = node_id};
    pthread_mutex_lock(&lock);
    run.start_ns = now_ns() + LAUNCH_LATENCY_NS;
    uint64_t early_ns = work->may_start_early ? work->behaviour.early_ns : 0;
    if (run.start_ns + early_ns < stream->busy_until_ns)
        run.start_ns = stream->busy_until_ns - early_ns;
    run.end_ns = run.start_ns + (work->function ? work->behaviour.ns : work->bytes);
    REQUIRE(run.end_ns >= stream->busy_until_ns, "a kernel would end before the one that it waits for");
    stream->busy_until_ns = run.end_ns;
    if (stream->context->busy_until_ns < run.end_ns)
        stream->context->busy_until_ns = run.end_ns;
    pthread_mutex_unlock(&lock);
    TELL_TOOLS(run, &run);
}

static CUresult submit(const Work *work, CUstream stream) {
    stream = stream_or_default(stream);
    if (stream->capture)
        return driver_add_node(stream->capture, work, &(CUgraphNode){0});
    driver_run(work, stream, 0);
    return CUDA_SUCCESS;
}

static CUresult wait_until(uint64_t ns) {
    while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){ns / 1000000000, ns % 1000000000}, NULL))
        continue;
    return CUDA_SUCCESS;
}

static CUresult wait_for(CUstream stream) {
    stream = stream_or_default(stream);
    return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : wait_until(stream->busy_until_ns);
}

CUresult cuCtxSynchronize(void) {
    TRACED_WITHOUT_PARAMETERS(cuCtxSynchronize, wait_until(driver_context->busy_until_ns));
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    TRACED(cuCtxSynchronize_v2, wait_until((context ?: driver_context)->busy_until_ns), context);
}

CUresult cuStreamSynchronize(CUstream stream) {
    TRACED(cuStreamSynchronize, wait_for(stream), stream);
}

struct CUevent_st {
    uint64_t ns;
};

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    TRACED(cuEventCreate, (*event = calloc(1, sizeof **event), CUDA_SUCCESS), event, flags);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    TRACED(cuEventRecord, (event->ns = stream_or_default(stream)->busy_until_ns, CUDA_SUCCESS), event, stream);
}

CUresult cuEventSynchronize(CUevent event) {
    TRACED(cuEventSynchronize, wait_until(event->ns), event);
}

CUresult driver_kernel_work(Work *work, const CUDA_LAUNCH_PARAMS *launch, CUcontext context) {
    CUfunction function = launch->function;
    if (!name_of(function))
        return CUDA_ERROR_INVALID_HANDLE;
    driver_load_now(function->module, context);
    if (function->module->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (launch->blockDimX * launch->blockDimY * launch->blockDimZ > MAX_BLOCK_THREADS)
        return CUDA_ERROR_INVALID_VALUE;
    *work = (Work){
        .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
        .function = function,
        .grid = {launch->gridDimX, launch->gridDimY, launch->gridDimZ},
        .block = {launch->blockDimX, launch->blockDimY, launch->blockDimZ},
        .shared_bytes = launch->sharedMemBytes,
        .behaviour = **(const Behaviour **)launch->kernelParams[0],
    };
    return CUDA_SUCCESS;
}

static CUresult launch_with(CUDA_LAUNCH_PARAMS what, const CUlaunchAttribute *attributes, unsigned count) {
    Work work;
    CUresult result = driver_kernel_work(&work, &what, stream_or_default(what.hStream)->context);
    for (unsigned i = 0; i < count; i++)
        if (attributes[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            work.may_start_early = attributes[i].value.programmaticStreamSerializationAllowed;
    return result ?: submit(&work, what.hStream);
}

static CUresult launch(CUDA_LAUNCH_PARAMS what) {
    return launch_with(what, NULL, 0);
}

#define LAUNCH_PARAMETERS                                                                                \
    CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
        CUstream stream, void **arguments
#define LAUNCH_ARGUMENTS f, gx, gy, gz, bx, by, bz, shared, stream, arguments

// Each of these has a twin for the per-thread default stream.
#define DEFINE_LAUNCHES(suffix)                                                                                    \
    CUresult cuLaunchKernel##suffix(LAUNCH_PARAMETERS, void **extra) {                                             \
        TRACED_LAUNCH(cuLaunchKernel##suffix, f, launch((CUDA_LAUNCH_PARAMS){LAUNCH_ARGUMENTS}), LAUNCH_ARGUMENTS, \
                      extra);                                                                                      \
    }                                                                                                              \
    CUresult cuLaunchCooperativeKernel##suffix(LAUNCH_PARAMETERS) {                                                \
        TRACED_LAUNCH(cuLaunchCooperativeKernel##suffix, f, launch((CUDA_LAUNCH_PARAMS){LAUNCH_ARGUMENTS}),        \
                      LAUNCH_ARGUMENTS);                                                                           \
    }                                                                                                              \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *c, CUfunction f, void **arguments, void **extra) {     \
        CUDA_LAUNCH_PARAMS what = {f, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,           \
                                   c->blockDimZ, c->sharedMemBytes, c->hStream, arguments};                        \
        TRACED_LAUNCH(cuLaunchKernelEx##suffix, f, launch_with(what, c->attrs, c->numAttrs), c, f, arguments,      \
                      extra);                                                                                      \
    }
DEFINE_LAUNCHES()
DEFINE_LAUNCHES(_ptsz)

static CUresult launch_each(const CUDA_LAUNCH_PARAMS *launches, unsigned count) {
    return count ? launch(*launches) ?: launch_each(launches + 1, count - 1) : CUDA_SUCCESS;
}

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags) {
    TRACED_LAUNCH(cuLaunchCooperativeKernelMultiDevice, launches->function, launch_each(launches, count), launches,
                  count, flags);
}

CUresult cuParamSetv(CUfunction f, int offset, void *value, unsigned size) {
    TRACED(cuParamSetv, (f->legacy_argument = *(const Behaviour **)value, CUDA_SUCCESS), f, offset, value, size);
}

static CUresult launch_legacy(CUfunction f, int width, int height, CUstream stream) {
    return launch((CUDA_LAUNCH_PARAMS){f, width, height, 1, 1, 1, 1, 0, stream, (void *[]){&f->legacy_argument}});
}

CUresult cuLaunch(CUfunction f) {
    TRACED_LAUNCH(cuLaunch, f, launch_legacy(f, 1, 1, NULL), f);
}

CUresult cuLaunchGrid(CUfunction f, int width, int height) {
    TRACED_LAUNCH(cuLaunchGrid, f, launch_legacy(f, width, height, NULL), f, width, height);
}

CUresult cuLaunchGridAsync(CUfunction f, int width, int height, CUstream stream) {
    TRACED_LAUNCH(cuLaunchGridAsync, f, launch_legacy(f, width, height, stream), f, width, height, stream);
}

// Only the latest allocation counts as pinned.
static CUresult pin(void **memory, size_t bytes) {
    *memory = pinned_start = malloc(bytes);
    pinned_end = pinned_start + bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **memory, size_t bytes) {
    TRACED(cuMemAllocHost_v2, pin(memory, bytes), memory, bytes);
}

// No memory is touched. An empty copy never reaches the device.
static CUresult copy(CUpti_ActivityMemcpyKind direction, size_t bytes, CUstream stream, bool blocks) {
    Work work = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .direction = direction, .bytes = bytes};
    return bytes ? submit(&work, stream) ?: blocks ? wait_for(stream) : CUDA_SUCCESS : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    TRACED(cuMemcpyHtoD_v2, copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, NULL, true), to, from, bytes);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    TRACED(cuMemcpyDtoH_v2, copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, NULL, true), to, from, bytes);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    TRACED(cuMemcpyDtoD_v2, copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes, NULL, false), to, from, bytes);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    TRACED(cuMemcpyHtoDAsync_v2, copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, stream, false), to, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    bool is_pageable = (char *)to < pinned_start || (char *)to >= pinned_end;
    TRACED(cuMemcpyDtoHAsync_v2, copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, stream, is_pageable), to, from, bytes,
           stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext destination, CUdeviceptr from, CUcontext source, size_t bytes,
                           CUstream stream) {
    Work work = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .direction = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .bytes = bytes,
                 .source = source, .destination = destination};
    TRACED(cuMemcpyPeerAsync, submit(&work, stream), to, destination, from, source, bytes, stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes) {
    Work work = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes};
    TRACED(cuMemsetD8_v2, submit(&work, NULL), to, value, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    Work work = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes};
    TRACED(cuMemsetD8Async, submit(&work, stream), to, value, bytes, stream);
}
