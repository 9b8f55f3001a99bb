// Cases: launches, graphs, transfers and waits.
#include "app.h"

DEFINE_SITE(eager)

static SITE void layer(void) {
    LAUNCH(work, &USUAL, stream);
}

static SITE void replay(CUgraphExec graph, int times) {
    for (int i = 0; i < times; i++)
        CHECK(cuGraphLaunch(graph, stream));
    CHECK(cuStreamSynchronize(stream));
}

SITE void eager_only(void) {
    open_device(0);
    eager(3);
}

SITE void graph_only(void) {
    open_device(0);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    layer();
    replay(end_capture(), 3);
}

static SITE void prologue(void) {
    CHECK(cuMemcpyHtoDAsync(0, "", 100, stream));
    CHECK(cuMemsetD8Async(0, 0, 200, stream));
    LAUNCH(other, &(Behaviour){.ns = 3000}, stream);
}

SITE void mixed_graph(void) {
    open_device(0);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    prologue();
    layer();
    layer();
    CUgraphExec graph = end_capture();
    replay(graph, 5);
    // Its records have yet to come.
    CHECK(cuGraphExecDestroy(graph));
}

static SITE void heavy(void) {
    Behaviour fourfold = USUAL;
    fourfold.ns *= 4;
    for (int i = 0; i < MAX_SAMPLES; i++)
        fourfold.samples[i].count *= 4;
    LAUNCH(work, &fourfold, NULL);
}

static SITE void light(void) {
    LAUNCH(work, &USUAL, NULL);
}

// Long enough for many drains.
SITE void split(void) {
    open_device(0);
    for (int round = 0; round < 200; round++) {
        heavy();
        light();
        if (round % 4 == 3)
            CHECK(cuCtxSynchronize());
    }
}

// Each takes a microsecond longer than the one before.
SITE void entry_points(void) {
    open_device(0);
    Behaviour behaviour = {0};
    void **values = ARGUMENTS(&behaviour);
#define NEXT(call) (behaviour.ns += 1000, CHECK(call))
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, stream, NULL, 0};
    NEXT(cuLaunchKernel(work, 1, 1, 1, 32, 1, 1, 0, stream, values, NULL));
    NEXT(cuLaunchKernel_ptsz(work, 1, 1, 1, 32, 1, 1, 0, NULL, values, NULL));
    NEXT(cuLaunchKernelEx(&config, other, values, NULL));
    NEXT(cuLaunchKernelEx_ptsz(&config, work, values, NULL));
    NEXT(cuLaunchCooperativeKernel(work, 1, 1, 1, 32, 1, 1, 0, stream, values));
    NEXT(cuLaunchCooperativeKernel_ptsz(work, 1, 1, 1, 32, 1, 1, 0, NULL, values));
    CHECK(cuParamSetv(work, 0, values[0], sizeof(void *)));
    NEXT(cuLaunch(work));
    NEXT(cuLaunchGrid(work, 2, 2));
    NEXT(cuLaunchGridAsync(work, 2, 2, stream));

    CUgraph graph;
    CUgraphNode node;
    CUgraphExec instance;
    CHECK(cuGraphCreate(&graph, 0));
    CUDA_KERNEL_NODE_PARAMS kernel = {work, 1, 1, 1, 32, 1, 1, 0, values, NULL, NULL, NULL};
    NEXT(cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    CHECK(cuGraphInstantiate(&instance, graph, 0));
    CHECK(cuGraphLaunch(instance, stream));
    CHECK(cuGraphLaunch_ptsz(instance, NULL));

    CUcontext first = context;
    CUDA_LAUNCH_PARAMS launches[DEVICES] = {{work, 1, 1, 1, 32, 1, 1, 0, stream, values}};
    open_device(1);
    launches[1] = (CUDA_LAUNCH_PARAMS){work, 1, 1, 1, 32, 1, 1, 0, stream, values};
    NEXT(cuLaunchCooperativeKernelMultiDevice(launches, DEVICES, 0));
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSynchronize_v2(first));
}

SITE void failures(void) {
    open_device(0);
    EXPECT(cuLaunchKernel(work, 1, 1, 1, 2048, 1, 1, 0, NULL, ARGUMENTS(&USUAL), NULL) == CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuLaunchKernel(NULL, 1, 1, 1, 32, 1, 1, 0, NULL, ARGUMENTS(&USUAL), NULL) == CUDA_ERROR_INVALID_HANDLE);
    EXPECT(cuModuleGetFunction(&other, module, "absent") == CUDA_ERROR_NOT_FOUND);
    EXPECT(cuModuleLoadData(&module, "no cubin") == CUDA_ERROR_INVALID_IMAGE);
    eager(1);
}

SITE void transfers(void) {
    static char host[8000];
    open_device(1);
    CUcontext peer = context;
    open_device(0);
    CHECK(cuMemcpyHtoD(0, host, 1000));
    CHECK(cuMemcpyDtoH(host, 0, 2000));
    CHECK(cuMemcpyDtoD(0, 0, 3000));
    CHECK(cuMemcpyHtoDAsync(0, host, 4000, stream));
    CHECK(cuMemcpyDtoHAsync(host, 0, 5000, stream));
    CHECK(cuMemcpyPeerAsync(0, peer, 0, context, 6000, stream));
    CHECK(cuMemsetD8(0, 0, 7000));
    CHECK(cuMemsetD8Async(0, 0, 8000, stream));
    CHECK(cuMemcpyHtoD(0, host, 0));
    CHECK(cuCtxSynchronize());
}

static SITE void to_pageable(void) {
    CHECK(cuMemcpyDtoHAsync(malloc(20 * MILLISECOND), 0, 20 * MILLISECOND, stream));
}

static SITE void to_pinned(void) {
    void *pinned;
    CHECK(cuMemAllocHost(&pinned, 1000));
    CHECK(cuMemcpyDtoHAsync(pinned, 0, 1000, stream));
}

SITE void waits(void) {
    open_device(0);
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuMemcpyHtoD(0, "", 10 * MILLISECOND));
    to_pageable();
    LAUNCH(work, &(Behaviour){.ns = 500 * MILLISECOND}, stream);
    to_pinned();
    CHECK(cuMemcpyHtoDAsync(0, "", 1000, stream));
    CHECK(cuMemsetD8(0, 0, 1000));
    CHECK(cuEventRecord(event, stream));
    CHECK(cuEventSynchronize(event));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuCtxSynchronize());
}

SITE void shapes(void) {
    open_device(0);
    for (int i = 0; i < 3; i++)
        CHECK(cuLaunchKernel(work, 2, 3, 4, 5, 6, 7, 1024, NULL, ARGUMENTS(&USUAL), NULL));
    LAUNCH(work, &USUAL, NULL);
    LAUNCH(function_of(module, "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LLPf"), &(Behaviour){.ns = 5000}, stream);
    CHECK(cuCtxSynchronize());
}

// On 132 multiprocessors: a grid that fills them, one for a quarter of them, and a copy.
SITE void filling(void) {
    open_device(0);
    for (int i = 0; i < 2; i++) {
        CHECK(cuLaunchKernel(work, 132, 8, 1, 256, 1, 1, 0, NULL, ARGUMENTS(&(Behaviour){.ns = 10 * MILLISECOND}), NULL));
        CHECK(cuLaunchKernel(work, 33, 1, 1, 128, 1, 1, 0, NULL, ARGUMENTS(&(Behaviour){.ns = 30 * MILLISECOND}), NULL));
        CHECK(cuMemcpyHtoDAsync(0, "", 10 * MILLISECOND, NULL));
    }
    CHECK(cuCtxSynchronize());
}

// Thread N makes 1000 * N launches, which fills several buffers.
static SITE void *worker(void *number) {
    CUstream own;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < 1000 * (size_t)number; i++)
        LAUNCH(work, (&(Behaviour){.ns = 1000, .samples = {{0x60, "wait", 1}}}), own);
    CHECK(cuStreamSynchronize(own));
    return NULL;
}

SITE void threads(void) {
    open_device(0);
    pthread_t workers[8];
    for (size_t i = 0; i < 8; i++)
        EXPECT(!pthread_create(&workers[i], NULL, worker, (void *)(i + 1)));
    for (size_t i = 0; i < 8; i++)
        pthread_join(workers[i], NULL);
}

SITE void unfinished(void) {
    open_device(0);
    eager(2);
    LAUNCH(other, &(Behaviour){.ns = 3600000ull * MILLISECOND}, NULL);
}
