// Cases: programmatic dependent launch. `work` takes 990 us, and `other` 900 us from 100 us into it.
#include "app.h"

enum { PAIRS = 10 };

static SITE void primary(void) {
    LAUNCH(work, &(Behaviour){.ns = 990000}, stream);
}

static SITE void *dependent(void *its_stream) {
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, its_stream, &attribute, 1};
    Behaviour behaviour = {.ns = 900000, .early_ns = 890000};
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuLaunchKernelEx(&config, other, ARGUMENTS(&behaviour), NULL));
    return NULL;
}

// The launches queue up behind a fill of half a second, so their times do not depend on the host's.
static void hold_up(CUstream held) {
    CHECK(cuMemsetD8Async(0, 0, 500 * MILLISECOND, held));
}

SITE void dependent_eager(void) {
    open_device(0);
    hold_up(stream);
    for (int i = 0; i < PAIRS; i++) {
        primary();
        dependent(stream);
    }
    CHECK(cuCtxSynchronize());
}

SITE void dependent_graph(void) {
    open_device(0);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    primary();
    dependent(stream);
    CUgraphExec graph = end_capture();
    hold_up(stream);
    for (int i = 0; i < PAIRS; i++)
        CHECK(cuGraphLaunch(graph, stream));
    CHECK(cuCtxSynchronize());
}

// A fill on another stream holds back this thread's records, so those of `other` come rounds earlier.
SITE void dependent_reported_first(void) {
    open_device(0);
    CHECK(cuMemsetD8Async(0, 0, 1000 * MILLISECOND, NULL));
    hold_up(stream);
    for (int i = 0; i < PAIRS; i++) {
        pthread_t thread;
        primary();
        EXPECT(!pthread_create(&thread, NULL, dependent, stream) && !pthread_join(thread, NULL));
    }
    CHECK(cuCtxSynchronize());
}

// Each pair runs side by side, on streams of its own. There are more of them than a recording tells apart.
SITE void independent_streams(void) {
    open_device(0);
    for (int i = 0; i < 600; i++) {
        CUstream second;
        CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        CHECK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
        primary();
        dependent(second);
    }
    CHECK(cuCtxSynchronize());
}
