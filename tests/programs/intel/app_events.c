// Cases: every kind of event that a launch can have, and the order that events give.
#include "app.h"

#include <inttypes.h>

enum { ROUNDS = 4 };

static void expect_duration(Event event, const char *site, const Script *script) {
    uint64_t measured_ns = event_duration_ns(event);
    printf("%s %" PRIu64 " ns\n", site, measured_ns);
    EXPECT(measured_ns == script->duration_ns);
}

// The launch is held back, so that an event which is signalled too early shows.
#define WITH_EVENT(name, kind, milliseconds, timestamps)                       \
    static SITE void name(List list) {                                         \
        const Script *script = LASTING(milliseconds);                          \
        for (int i = 0; i < ROUNDS; i++) {                                     \
            Event open = new_event(PLAIN), done = new_event(kind);             \
            LAUNCH_AFTER(list, dense, script, done, 1, &open);                 \
            EXPECT(FUNCTION(zeEventQueryStatus)(done) == ZE_RESULT_NOT_READY); \
            ZE(zeEventHostSignal, open);                                       \
            WAIT(done);                                                        \
            if (timestamps) expect_duration(done, __func__, script);           \
        }                                                                      \
    }

static SITE void no_event(List list) {
    for (int i = 0; i < ROUNDS; i++) LAUNCH(list, dense, LASTING(1), NULL);
    drain(list);
}

WITH_EVENT(plain_event, PLAIN, 2, false)
WITH_EVENT(timestamp_event, TIMESTAMP, 3, true)
WITH_EVENT(ipc_event, IPC, 4, false)

static SITE void device_only_event(List list) {
    for (int i = 0; i < ROUNDS; i++) {
        Event done = new_event(DEVICE_ONLY);
        LAUNCH(list, dense, LASTING(5), done);
        ZE(zeCommandListAppendWaitOnEvents, list, 1, &done);
    }
    drain(list);
}

static SITE void reset_on_host(List list, Event event) {
    for (int i = 0; i < ROUNDS; i++) {
        LAUNCH(list, dense, LASTING(6), event);
        WAIT(event);
        ZE(zeEventHostReset, event);
    }
}

// The host never sees the event signalled.
static SITE void reset_on_device(List list, Event event) {
    for (int i = 0; i < ROUNDS; i++) {
        LAUNCH(list, dense, LASTING(7), event);
        ZE(zeCommandListAppendWaitOnEvents, list, 1, &event);
        ZE(zeCommandListAppendEventReset, list, event);
    }
    drain(list);
    EXPECT(FUNCTION(zeEventQueryStatus)(event) == ZE_RESULT_NOT_READY);
}

// The host learns of the end by polling, and so makes no call that waits.
static SITE void destroyed_at_once(List list, EventKind kind) {
    for (int i = 0; i < ROUNDS; i++) {
        Event done = new_event(kind);
        LAUNCH(list, dense, LASTING(8), done);
        while (FUNCTION(zeEventQueryStatus)(done) == ZE_RESULT_NOT_READY) usleep(20);
        drop(done);
    }
}

// events [in-order] [timestamps]: `dense` 4 times from each site, for this many milliseconds each time: no_event 1,
// plain_event 2, timestamp_event 3 (printed), ipc_event 4, device_only_event 5, reset_on_host 6, reset_on_device 7,
// destroyed_at_once 8. With `timestamps`, the events of the last three have them.
CASE(events) {
    Order order = OUT_OF_ORDER;
    EventKind kind = PLAIN;
    for (char **word = arguments; *word; word++) {
        if (!strcmp(*word, "in-order")) order = IN_ORDER;
        else if (!strcmp(*word, "timestamps")) kind = TIMESTAMP;
        else EXPECT(!"a known argument");
    }
    List list = new_immediate_list(order);
    no_event(list);
    plain_event(list);
    timestamp_event(list);
    ipc_event(list);
    device_only_event(list);
    reset_on_host(list, new_event(kind));
    reset_on_device(list, new_event(kind));
    destroyed_at_once(list, kind);
}

static EventKind counter_kind;

WITH_EVENT(counter_event, counter_kind, 1, false)
WITH_EVENT(counter_timestamp_event, counter_kind + 1, 2, true)

// Such an event needs no reset, and may be taken again or destroyed while its launch runs.
static SITE void reused_while_running(List list, Event event, const Script *script) {
    for (int i = 0; i < ROUNDS; i++) LAUNCH(list, dense, script, event);
    WAIT(event);
}

static SITE void timestamps_reused_while_running(List list, Event event) {
    for (int i = 0; i < ROUNDS; i++) LAUNCH(list, dense, LASTING(4), event);
    WAIT(event);
    expect_duration(event, __func__, LASTING(4));
}

static SITE void destroyed_while_running(List list) {
    for (int i = 0; i < ROUNDS; i++) {
        Event event = new_event(counter_kind + i % 2);
        LAUNCH(list, dense, LASTING(5), event);
        drop(event);
    }
    drain(list);
}

// counter_events pool|zex|core: counter-based events made in that way. `dense` 4 times from each site, for this many
// milliseconds each time: counter_event 1, counter_timestamp_event 2 (printed), reused_while_running 3,
// timestamps_reused_while_running 4 (the last is printed), destroyed_while_running 5.
CASE(counter_events) {
    const char *maker = arguments[0] ?: "pool";
    counter_kind = !strcmp(maker, "core") ? CORE_COUNTER : !strcmp(maker, "zex") ? ZEX_COUNTER : POOL_COUNTER;
    EXPECT(counter_kind != POOL_COUNTER || !strcmp(maker, "pool"));
    List list = new_immediate_list(IN_ORDER);
    counter_event(list);
    counter_timestamp_event(list);
    reused_while_running(list, new_event(counter_kind), LASTING(3));
    timestamps_reused_while_running(list, new_event(counter_kind + 1));
    destroyed_while_running(list);
}

static SITE void held_back(List list, Event open, Event done) { LAUNCH_AFTER(list, dense, LASTING(2), done, 1, &open); }
static SITE void overtakes(List list, Event done) { LAUNCH(list, scale, LASTING(1), done); }

static void overtake(List first, List second, bool first_has_event) {
    Event open = new_event(PLAIN), passed = new_event(PLAIN);
    held_back(first, open, first_has_event ? new_event(PLAIN) : NULL);
    overtakes(second, passed);
    WAIT(passed);
    ZE(zeEventHostSignal, open);
    drain(first);
}

// `dense` from `held_back` cannot start until the host has seen the end of a later `scale` from `overtakes`: twice on
// one out-of-order list, and twice on two in-order lists. So 4 launches of 2 ms, and 4 of 1 ms. A barrier or a wait
// that a profiler adds is a deadlock.
CASE(ordering) {
    List list = new_immediate_list(OUT_OF_ORDER);
    for (int with_event = 0; with_event < 2; with_event++) {
        overtake(list, list, with_event);
        overtake(new_immediate_list(IN_ORDER), new_immediate_list(IN_ORDER), with_event);
    }
}

static SITE void long_one(List list) { LAUNCH(list, dense, LASTING(300), NULL); }

// On one out-of-order list, `dense` from `long_one` for 300 ms, and within that `scale` from `overtakes` for 1 ms. The
// log shows whether they overlapped.
CASE(overlap) {
    List list = new_immediate_list(OUT_OF_ORDER);
    Event passed = new_event(PLAIN);
    long_one(list);
    overtakes(list, passed);
    drain(list);
}

// On an in-order list, each for 1 ms and with a counter-based event: `quiet` once, and `talks` once.
CASE(printing) {
    List list = new_immediate_list(IN_ORDER);
    Module module = new_module("printing");
    Event done = new_event(POOL_COUNTER);
    LAUNCH(list, new_kernel(module, "quiet"), LASTING(1), done);
    LAUNCH(list, new_kernel(module, "talks"), LASTING(1), done);
    WAIT(done);
}

static SITE void reads_result(List list, Queue queue, EventKind kind) {
    uint32_t *result = new_memory(ZE_MEMORY_TYPE_HOST, sizeof *result);
    Script script = {.duration_ns = MILLISECOND, .result = result};
    Event done = new_event(kind), was_read = new_event(PLAIN);
    LAUNCH(list, dense, &script, done);
    ZE(zeCommandListAppendWaitOnEvents, list, 1, &was_read);
    if (queue) {
        ZE(zeCommandListClose, list);
        ZE(zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL);
    }
    WAIT(done);
    printf("result %u\n", *result);
    ZE(zeEventHostSignal, was_read);
    if (queue) ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);
    else drain(list);
}

// The host prints what a kernel of 1 ms wrote, as soon as its event is signalled: 6 times on an immediate list in order,
// and twice on a regular one. `no_event` launches 4 times between the two.
CASE(results) {
    List list = new_immediate_list(IN_ORDER);
    const EventKind kinds[] = {PLAIN, IPC, POOL_COUNTER, ZEX_COUNTER, CORE_COUNTER, DEFAULT_COUNTER};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) reads_result(list, NULL, kinds[i]);
    no_event(list);
    reads_result(new_list(LIST_IN_ORDER, NULL), new_queue(), PLAIN);
    reads_result(new_list(LIST_IN_ORDER, NULL), new_queue(), ZEX_COUNTER);
}

static SITE void before_extension(List list, Event event) {
    LAUNCH(list, dense, LASTING(2), event);
    WAIT(event);
}

static void on_host(void *data) { (void)data; }

static SITE void with_variable(List list) {
    ZEX(zexCommandListAppendVariableLaunchKernel, list, scripted(dense, LASTING(3)), list, NO_EVENTS);
}

// On one event with timestamps, `dense` 6 times for 2 ms from `before_extension`. After each, a command from another of
// the driver's own functions takes the event. Then a regular list runs `dense` for 3 ms from `with_variable`.
CASE(extensions) {
    List list = new_immediate_list(IN_ORDER);
    Event event = new_event(ZEX_COUNTER_TIMESTAMP);
    uint64_t *word = new_memory(ZE_MEMORY_TYPE_HOST, sizeof *word);
    const uint32_t is_equal[2] = {1};
    before_extension(list, event);
    ZEX(zeCommandListAppendHostFunction, list, on_host, word, NULL, event, 0, NULL);
    before_extension(list, event);
    ZEX(zexCommandListAppendHostFunction, list, on_host, word, NULL, event, 0, NULL);
    before_extension(list, event);
    ZEX(zexCommandListAppendWaitOnMemory, list, is_equal, word, 0, event);
    before_extension(list, event);
    ZEX(zexCommandListAppendWaitOnMemory64, list, is_equal, word, 0, event);
    before_extension(list, event);
    ZEX(zexCommandListAppendCustomOperation, list, NULL, event, 0, NULL);
    before_extension(list, event);
    ZE(zeCommandListAppendSignalEventWithParameters, list, NULL, event);
    WAIT(event);

    Queue queue = new_queue();
    with_variable(list = new_list(0, NULL));
    ZE(zeCommandListClose, list);
    ZE(zeCommandQueueExecuteCommandLists, queue, 1, &list, NULL);
    ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);
}
