#include "../ascend/app.h"
#include "work.h"

static Stream *streams[LANES];

// Each thread has a device of its own choosing.
static void choose_device(void) {
    static _Thread_local int has_chosen;
    if (!has_chosen++) CALL(aclrtSetDevice, 0);
}

void open_runtime(void) {
    CALL(aclInit, NULL);
    choose_device();
    for (int lane = 0; lane < LANES; lane++) CALL(aclrtCreateStream, &streams[lane]);
}

SITE enqueue(int lane) {
    choose_device();
    RUN(aclnnAdd, streams[lane]);
}

void wait_for(int lane) { CALL(aclrtSynchronizeStream, streams[lane]); }
