// Each kind of work.
#include "app.h"

SITE nest(void) { RUN(aclnnAddmm, stream); }
SITE search(void) { RUN(aclnnNonzero, stream); }
SITE do_nothing(void) { RUN(aclnnEmpty, stream); }
SITE duplicate(void) { RUN(aclnnInplaceCopy, stream); }
SITE use_another(void) { RUN(aclnnOther777, NULL); }

SITE operators(void) {
    REQUIRE(FUNCTION(aclnnInit)(1, 2, 3, 4, 5) == 15);
    for (int round = 0; round < 3; round++) add(stream), multiply(stream);
    nest(), do_nothing(), duplicate(), use_another(), finish();
}

SITE compile(void) {
    CALL(aclopCompileAndExecute, "Relu", 1, NULL, NULL, 2, NULL, NULL, NULL, 3, 4, NULL, stream);
    finish();
}

SITE kernels(void) {
    static const Kernel TRITON = {"triton_fused", "KERNEL_MIX_AIC", 60000};
    CALL(aclrtLaunchKernel, &SCALE, 8, NULL, 0, stream);
    CALL(rtFunctionRegister, NULL, &TRITON, TRITON.name, NULL, 0);
    CALL(rtKernelLaunch, &TRITON, 8, NULL, 0, NULL, stream);
#ifndef OLD
    CALL(aclrtLaunchKernelWithHostArgs, &SCALE, 8, stream, NULL, NULL, 64, NULL, 0);
    CALL(aclrtLaunchSIMTKernelWithArgsArray, &SCALE, (Dimensions){1, 2, 3}, (Dimensions){4, 5, 6}, 7, stream, NULL, &(void *){0});
#endif
    expected_failures++;
    REQUIRE(FUNCTION(aclrtLaunchKernel)(&SCALE, 0, NULL, 0, stream) == 107000);
    finish();
}

SITE exchanges(void) {
    void *ranks = &stream;
    CALL(HcclAllReduce, NULL, NULL, 250000, HCCL_FLOAT, 0, ranks, stream);
    CALL(HcclGroupStart);
    for (uint32_t peer = 0; peer < 3; peer++) CALL(HcclSend, NULL, 50000, HCCL_HALF, peer, ranks, stream);
    CALL(HcclGroupEnd);
    finish();
}

SITE copies(void) {
    static char host[100000];
    void *first, *second;
    CALL(aclrtMalloc, &first, 100000, 0);
    CALL(aclrtMalloc, &second, 30000, 0);
    CALL(aclrtMemcpy, first, 100000, host, 100000, HOST_TO_DEVICE);
    CALL(aclrtMemcpyAsync, host, 100000, first, 7000, DEVICE_TO_HOST, stream);
    CALL(aclrtMemcpy2dAsync, second, 100, first, 200, 50, 60, BY_ADDRESSES, stream);
    CALL(aclrtMemsetAsync, second, 30000, 0, 900, stream);
#ifndef OLD
    BatchAttributes upwards = {.to_place = 1};
    CALL(aclrtMemcpyBatchAsync, NULL, NULL, NULL, (size_t[]){100, 300}, 2, &upwards, &(size_t){0}, 1, &(size_t){0}, stream);
#endif
    CALL(aclrtSynchronizeStreamWithTimeout, stream, -1);
    CALL(aclrtFree, first);
    CALL(aclrtMalloc, &first, 5000, 0);
}

SITE times_out(void) {
    static const Kernel LONG = {"long", "KERNEL_AIVEC", 1000000000};
    CALL(rtKernelLaunch, &LONG, 1, NULL, 0, NULL, stream);
    REQUIRE(FUNCTION(aclrtSynchronizeStreamWithTimeout)(stream, 20) == STREAM_TIMEOUT);
    finish();
}

// The second stream has to wait for the first.
SITE ordered(void) {
    Stream *second;
    Event *event;
    CALL(aclrtCreateStream, &second);
    CALL(aclrtCreateEventExWithFlag, &event, 1);
    for (int round = 0; round < 100; round++) multiply(stream);
    CALL(aclrtRecordEvent, event, stream);
    CALL(aclrtStreamWaitEvent, second, event);
    add(second);
    CALL(aclrtSynchronizeStream, second);
    CALL(aclrtSynchronizeEvent, event);
}

SITE many(void) {
    for (int round = 0; round < 30; round++) {
        for (int launch = 0; launch < 1000; launch++) CALL(aclrtLaunchKernel, &(Kernel){"tiny", "KERNEL_AIVEC", 1000}, 1, NULL, 0, stream);
        finish();
    }
}

SITE absent(void) {
    const char *names[] = {"aclrtLaunchKernelWithConfig", "aclmdlExecuteV2", "aclnnMissing", "HcclBroadcast", "aclrtMallocPhysical"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) REQUIRE(!look_up(names[index]));
    add(stream), finish();
}
