// A case for the test driver itself, to be run without a profiler.
#include "app.h"

static int misuses;

#define REFUSED(error, name, ...) (misuses++, EXPECT(FUNCTION(name)(__VA_ARGS__) == ZE_RESULT_##error))
#define REFUSED_LAUNCH(error, list, kernel, signal) \
    REFUSED(error, zeCommandListAppendLaunchKernel, list, kernel, &GROUPS, signal, 0, NULL)

static void misuse_handles(List list) {
    ze_device_properties_t untyped = {0};
    REFUSED(ERROR_INVALID_ARGUMENT, zeDeviceGetProperties, device, &untyped);
    REFUSED_LAUNCH(ERROR_INVALID_NULL_HANDLE, list, NULL, NULL);
    REFUSED_LAUNCH(ERROR_INVALID_ARGUMENT, list, (Kernel)&untyped, NULL);
    Event gone = new_event(PLAIN);
    drop(gone);
    REFUSED(ERROR_INVALID_ARGUMENT, zeEventQueryStatus, gone);

    ze_context_handle_t own = context, other = new_context();
    context = other;
    Event foreign = new_event(PLAIN);
    context = own;
    REFUSED_LAUNCH(ERROR_INVALID_SYNCHRONIZATION_OBJECT, list, dense, foreign);
    REFUSED(ERROR_HANDLE_OBJECT_IN_USE, zeContextDestroy, other);
}

static void misuse_events(List list) {
    Event open = new_event(PLAIN), done = new_event(PLAIN), counter = new_event(POOL_COUNTER);
    LAUNCH_AFTER(list, dense, NULL, done, 1, &open);
    REFUSED(ERROR_HANDLE_OBJECT_IN_USE, zeEventDestroy, open);
    REFUSED(ERROR_HANDLE_OBJECT_IN_USE, zeEventHostReset, done);
    REFUSED(ERROR_HANDLE_OBJECT_IN_USE, zeCommandListDestroy, list);
    ZE(zeEventHostSignal, open);
    WAIT(done);

    ze_kernel_timestamp_result_t timestamps;
    REFUSED(SUCCESS, zeEventQueryKernelTimestamp, done, &timestamps);
    REFUSED(ERROR_INVALID_SYNCHRONIZATION_OBJECT, zeCommandListAppendQueryKernelTimestamps, list, 1, &done, &timestamps,
            NULL, NO_EVENTS);
    REFUSED(ERROR_UNSUPPORTED_FEATURE, zeEventHostReset, counter);
    REFUSED(ERROR_UNSUPPORTED_FEATURE, zeEventHostSignal, counter);
    REFUSED(ERROR_INVALID_ARGUMENT, zeCommandListAppendEventReset, list, counter);
    REFUSED_LAUNCH(ERROR_INVALID_ARGUMENT, list, dense, counter);
}

static void misuse_lists(void) {
    List list = new_list(0, NULL);
    Queue queue = new_queue();
    Event event = new_event(PLAIN);
    LAUNCH(list, dense, NULL, event);
    REFUSED(ERROR_INVALID_ARGUMENT, zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL);
    ZE(zeCommandListClose, list);
    REFUSED_LAUNCH(ERROR_INVALID_ARGUMENT, list, dense, NULL);
    drop(event);
    REFUSED(ERROR_INVALID_SYNCHRONIZATION_OBJECT, zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL);
}

// Breaks the driver's rules one by one, and prints how many violations it should have reported.
CASE(misuse) {
    List list = new_immediate_list(OUT_OF_ORDER);
    misuse_handles(list);
    misuse_events(list);
    misuse_lists();
    printf("%d violations\n", misuses);
}
