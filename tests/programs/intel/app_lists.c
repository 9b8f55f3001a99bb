// Cases: regular lists and graphs, which are recorded once and run many times.
#include "app.h"

#include <dlfcn.h>

// `dense` with the usual script, then `scale` for 2 ms.
static SITE void record_list(List list, Event signal) {
    LAUNCH(list, dense, &USUAL, signal);
    ZE(zeCommandListAppendBarrier, list, NO_EVENTS);
    LAUNCH(list, scale, LASTING(2), NULL);
    ZE(zeCommandListClose, list);
}

static SITE void record_again(List list) {
    LAUNCH(list, scale, LASTING(5), NULL);
    ZE(zeCommandListClose, list);
}

// Defines a function that runs a list several times, and waits after each.
#define DEFINE_RUN(name)                                                  \
    static SITE void name(Queue queue, List list, int runs) {             \
        for (int i = 0; i < runs; i++) {                                  \
            ZE(zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL); \
            ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);             \
        }                                                                 \
    }

DEFINE_RUN(run_list)
DEFINE_RUN(run_again)

static int count_or(int usual) { return arguments[0] ? atoi(arguments[0]) : usual; }

// regular [RUNS]: `record_list` records `dense` (usual) and `scale` (2 ms), and `run_list` runs them 10 times.
// `record_again` records a list that never runs.
CASE(regular) {
    List list = new_list(0, NULL);
    record_list(list, NULL);
    record_again(new_list(0, NULL));
    run_list(new_queue(), list, count_or(10));
}

// As `regular`, 10 times, but `dense` has an event that the program reads and resets after each run, which a fence
// tells it of. It also has the device copy the timestamps.
CASE(regular_with_events) {
    List list = new_list(0, NULL), query = new_list(0, NULL);
    Queue queue = new_queue();
    ze_fence_handle_t fence = new_fence(queue);
    Event event = new_event(TIMESTAMP);
    ze_kernel_timestamp_result_t *copied = new_memory(ZE_MEMORY_TYPE_HOST, sizeof *copied);
    record_list(list, event);
    ZE(zeCommandListAppendQueryKernelTimestamps, query, 1, &event, copied, NULL, NULL, 1, &event);
    ZE(zeCommandListClose, query);
    for (int i = 0; i < 10; i++) {
        ZE(zeCommandQueueExecuteCommandLists, queue, 2, (List[]){list, query}, fence);
        ZE(zeFenceHostSynchronize, fence, TIMEOUT_NS);
        EXPECT(event_duration_ns(event) == MILLISECOND && duration_ns(*copied) == MILLISECOND);
        ZE(zeEventHostReset, event);
        ZE(zeFenceReset, fence);
    }
}

static SITE void resubmit(Queue queue, List list, int runs) {
    for (int i = 0; i < runs; i++) ZE(zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL);
}

DEFINE_SITE(measured)

// As `regular`, but `resubmit` submits all 10 runs before the first can start. A wait between them is a deadlock.
// With an argument, `measured` first launches `dense` 4 times.
CASE(resubmitted) {
    if (arguments[0]) {
        measured(new_immediate_list(IN_ORDER), 4);
        usleep(200000);
    }
    List list = new_list(0, NULL);
    Queue queue = new_queue();
    Event open = new_event(PLAIN);
    ZE(zeCommandListAppendWaitOnEvents, list, 1, &open);
    record_list(list, NULL);
    resubmit(queue, list, 10);
    ZE(zeEventHostSignal, open);
    ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);
}

// 3 runs of `record_list` from `run_list`. After a reset, 2 of `record_again` (`scale`, 5 ms) from `run_again`.
CASE(rerecorded) {
    List list = new_list(0, NULL);
    Queue queue = new_queue();
    record_list(list, NULL);
    run_list(queue, list, 3);
    ZE(zeCommandListReset, list);
    record_again(list);
    run_again(queue, list, 2);
}

// 3 runs of `record_list` from `run_list`. After that list is destroyed, 2 of its clone from `run_again`.
CASE(cloned) {
    need("zeCommandListCreateCloneExp");
    List list = new_list(LIST_CLONEABLE, NULL), clone;
    Queue queue = new_queue();
    record_list(list, NULL);
    ZE(zeCommandListCreateCloneExp, list, &clone);
    run_list(queue, list, 3);
    drop(list);
    run_again(queue, clone, 2);
    ZE(zeCommandListDestroy, clone);
}

static SITE void swap_kernel(List list, uint64_t id, Event signal) {
    const Script *script = LASTING(4);
    MutableArgumentDesc argument = {.stype = STYPE_MUTABLE_ARGUMENT, .command_id = id, .size = 8, .value = &script};
    ZE(zeCommandListUpdateMutableCommandKernelsExp, list, 1, &id, &scale);
    ZE(zeCommandListUpdateMutableCommandsExp, list, &(FlagsDesc){.stype = STYPE_MUTABLE_COMMANDS, .pNext = &argument});
    ZE(zeCommandListUpdateMutableCommandSignalEventExp, list, id, signal);
    ZE(zeCommandListClose, list);
}

// 3 runs of `record_list` from `run_list`. Then `dense` becomes `scale` for 4 ms, with another event, and there are 2
// runs from `run_again`. In all: `dense` 3 times and 3 ms; `scale` 7 times and 18 ms.
CASE(mutated) {
    need("zeCommandListUpdateMutableCommandKernelsExp");
    List list = new_list(0, &(FlagsDesc){.stype = STYPE_MUTABLE_LIST});
    Queue queue = new_queue();
    Event before = new_event(PLAIN), after = new_event(PLAIN);
    FlagsDesc changes = {STYPE_MUTABLE_COMMAND_ID, NULL, MUTABLE_ARGUMENTS | MUTABLE_SIGNAL | MUTABLE_KERNEL};
    uint64_t id;
    ZE(zeCommandListGetNextCommandIdWithKernelsExp, list, &changes, 2, (Kernel[]){dense, scale}, &id);
    record_list(list, before);
    for (int i = 0; i < 3; i++) {
        run_list(queue, list, 1);
        ZE(zeEventQueryStatus, before);
        ZE(zeEventHostReset, before);
    }
    swap_kernel(list, id, after);
    for (int i = 0; i < 2; i++) {
        run_again(queue, list, 1);
        ZE(zeEventQueryStatus, after);
        ZE(zeEventHostReset, after);
    }
    EXPECT(FUNCTION(zeEventQueryStatus)(before) == ZE_RESULT_NOT_READY);
}

static SITE void append_list(List immediate, List list, Event done) {
    ZE(zeCommandListImmediateAppendCommandListsExp, immediate, 1, &list, done, 0, NULL);
}

static SITE void append_with_parameters(List immediate, List list, Event done) {
    ZE(zeCommandListImmediateAppendCommandListsWithParameters, immediate, 1, &list, NULL, done, 0, NULL);
}

// An in-order `record_list`, whose `dense` has a counter-based event, runs on an immediate list: 3 times from
// `append_list`, and 2 from `append_with_parameters`.
CASE(appended) {
    need("zeCommandListImmediateAppendCommandListsWithParameters");
    List list = new_list(LIST_IN_ORDER, NULL), immediate = new_immediate_list(IN_ORDER);
    Event done = new_event(ZEX_COUNTER);
    record_list(list, new_event(ZEX_COUNTER));
    for (int i = 0; i < 5; i++) {
        (i < 3 ? append_list : append_with_parameters)(immediate, list, done);
        WAIT(done);
    }
}

// `scale` is on a second list, which joins the capture by waiting for an event of the first.
static SITE void capture(List list, List branch) {
    Event forked = new_event(ZEX_COUNTER), joined = new_event(ZEX_COUNTER);
    LAUNCH(list, dense, &USUAL, forked);
    LAUNCH_AFTER(branch, scale, LASTING(2), joined, 1, &forked);
    ZE(zeCommandListAppendWaitOnEvents, list, 1, &joined);
}

static SITE void after_capture(List list) { LAUNCH(list, scale, LASTING(3), NULL); }

static SITE void replay_graph(List list, ze_executable_graph_handle_t instance, bool experimental) {
    for (int i = 0; i < 5; i++) {
        if (experimental) ZEX(zeCommandListAppendGraphExp, list, instance, NULL, NO_EVENTS);
        else ZE(zeCommandListAppendGraphExt, list, instance, NULL, NO_EVENTS);
        drain(list);
    }
}

// `capture` records `dense` (usual) and `scale` (2 ms), which do not run then. `replay_graph` runs them 5 times.
// `after_capture` launches `scale` for 3 ms on each of the two lists.
CASE(graph) {
    need("zeCommandListAppendGraphExt");
    List list = new_immediate_list(IN_ORDER), branch = new_immediate_list(IN_ORDER);
    ze_graph_handle_t captured;
    ze_executable_graph_handle_t instance;
    ZE(zeCommandListBeginGraphCaptureExt, list, NULL);
    capture(list, branch);
    ZE(zeCommandListEndGraphCaptureExt, list, NULL, &captured);
    ZE(zeGraphInstantiateExt, captured, NULL, &instance);
    after_capture(list);
    after_capture(branch);
    drain(branch);
    replay_graph(list, instance, false);
    ZE(zeExecutableGraphDestroyExt, instance);
    ZE(zeGraphDestroyExt, captured);
}

// As `graph`, through the driver's own functions, and into a graph that was made beforehand.
CASE(experimental_graph) {
    List list = new_immediate_list(IN_ORDER), branch = new_immediate_list(IN_ORDER);
    ze_graph_handle_t captured;
    ze_executable_graph_handle_t instance;
    ZEX(zeGraphCreateExp, context, &captured, NULL);
    ZEX(zeCommandListBeginCaptureIntoGraphExp, list, captured, NULL);
    capture(list, branch);
    ZEX(zeCommandListEndGraphCaptureExp, list, &captured, NULL);
    ZEX(zeCommandListInstantiateGraphExp, captured, &instance, NULL);
    after_capture(list);
    after_capture(branch);
    drain(branch);
    replay_graph(list, instance, true);
    ZEX(zeExecutableGraphDestroyExp, instance);
    ZEX(zeGraphDestroyExp, captured);
}

DEFINE_SITE(before)
DEFINE_SITE(inside)
DEFINE_SITE(after)

// Everything is made, and `record_list` recorded, before aiflame_start. Until aiflame_stop there are 2 launches from
// `inside`, and 3 runs from `run_list`. Outside there are 1 from `before`, 4 from `after`, and 2 runs from `run_again`.
CASE(window) {
    int (*start)(const void *config) = dlsym(RTLD_DEFAULT, "aiflame_start");
    int (*stop)(void) = dlsym(RTLD_DEFAULT, "aiflame_stop");
    if (!start || !stop) {
        puts("skipped: there is no aiflame_start");
        exit(77);
    }
    List immediate = new_immediate_list(OUT_OF_ORDER), list = new_list(0, NULL);
    Queue queue = new_queue();
    record_list(list, NULL);
    before(immediate, 1);
    run_again(queue, list, 1);
    EXPECT(start(NULL) == 0);
    inside(immediate, 2);
    run_list(queue, list, 3);
    EXPECT(stop() == 0);
    after(immediate, 4);
    run_again(queue, list, 1);
}
