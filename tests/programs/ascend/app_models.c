// Offline models and graphs.
#include <pthread.h>

#include "app.h"

static Graph *graph;

SITE infer(uint32_t model) { CALL(aclmdlExecuteAsync, model, NULL, NULL, stream); }
SITE infer_again(uint32_t model) { CALL(aclmdlExecuteAsync, model, NULL, NULL, stream); }

SITE models(void) {
    uint32_t model;
    CALL(aclmdlLoadFromFile, "models/resnet.om", &model);
    infer(model), infer(model), infer_again(model), finish();
    CALL(aclmdlUnload, model);
}

SITE blocking_model(void) {
    uint32_t model;
    CALL(aclmdlLoadFromFile, "resnet.om", &model);
    for (int round = 0; round < 2; round++) CALL(aclmdlExecute, model, NULL, NULL);
}

// As a graph engine does, with no call of ACL's around it.
SITE built(void) {
    Stream *bound;
    CALL(aclrtCreateStream, &bound);
    CALL(rtModelCreate, &graph, 0);
    CALL(rtModelBindStream, graph, bound, 0);
    add(bound), multiply(bound);
    CALL(rtModelExecute, graph, stream, 0);
    finish();
}

#ifndef OLD
SITE reduce(void) { CALL(HcclAllReduce, NULL, NULL, 50000, HCCL_FLOAT, 0, &graph, stream); }

// A second stream joins in, by waiting for an event.
SITE capture(void) {
    Stream *joining;
    Event *event;
    CALL(aclrtCreateStream, &joining);
    CALL(aclrtCreateEventExWithFlag, &event, 1);
    CALL(aclmdlRICaptureBegin, stream, 0);
    multiply(stream), reduce();
    CALL(aclrtRecordEvent, event, stream);
    CALL(aclrtStreamWaitEvent, joining, event);
    add(joining);
    CALL(aclmdlRICaptureEnd, stream, &graph);
}

static void *capture_for(void *context) {
    CALL(aclrtSetCurrentContext, context);
    return capture(), NULL;
}

// As torch_npu's queue thread does.
SITE capture_elsewhere(void) {
    Context *context;
    pthread_t thread;
    CALL(aclrtGetCurrentContext, &context);
    pthread_create(&thread, NULL, capture_for, context);
    pthread_join(thread, NULL);
}

SITE decode(void) { CALL(aclmdlRIExecuteAsync, graph, stream); }
SITE verify(void) { CALL(aclmdlRIExecuteAsync, graph, stream); }

SITE replay(void) {
    decode(), verify(), decode();
    CALL(aclmdlRICaptureTaskUpdateBegin, stream, NULL);
    multiply(stream);
    CALL(aclmdlRICaptureTaskUpdateEnd, stream);
    decode(), finish();
}

SITE destroy(void) { CALL(aclmdlRIDestroy, graph); }
#endif
