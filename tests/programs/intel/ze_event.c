// Event pools and events.
#include "ze_private.h"

// What Intel's driver leaves in the fields of an event: before it is written, and when it has no timestamps.
enum { CLEARED = UINT32_MAX, SIGNALLED = 2 };
// A context's clock stands while others run, so it is behind the global one.
enum { CONTEXT_LAG_TICKS = 0x1000000 };
static const uint64_t TIMESTAMP_TIMEOUT_NS = 5000000000;

Signal *new_signal(void) {
    return duplicate(&(Signal){.references = 1, .start_ticks = CLEARED, .end_ticks = CLEARED}, sizeof(Signal));
}

void release_signal(Signal *signal) {
    if (--signal->references == 0) free(signal);
}

void renew_signal(Event *event) {
    release_signal(event->signal);
    event->signal = new_signal();
}

ze_kernel_timestamp_result_t timestamps_of(const Signal *signal) {
    if (!signal->stamped)
        return (ze_kernel_timestamp_result_t){{CLEARED, CLEARED}, {CLEARED, signal->signalled ? SIGNALLED : CLEARED}};
    uint64_t mask = kernel_timestamp_mask(), start = signal->start_ticks, end = signal->end_ticks;
    return (ze_kernel_timestamp_result_t){
        .global = {start & mask, end & mask},
        .context = {(start - CONTEXT_LAG_TICKS) & mask, (end - CONTEXT_LAG_TICKS) & mask},
    };
}

CALL(zeEventPoolCreate, ze_context_handle_t handle, const ze_event_pool_desc_t *desc, uint32_t device_count,
     ze_device_handle_t *devices, ze_event_pool_handle_t *out) {
    ENTER;
    GET(Context, context, handle);
    TYPED(desc, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    GIVEN(out);
    REQUIRE(desc->flags < 2 * POOL_MAPPED_TIMESTAMP, INVALID_ENUMERATION, "there is no such flag");
    REQUIRE(desc->count && (devices || !device_count), INVALID_SIZE, "there are no events, or no devices");
    for (uint32_t i = 0; i < device_count; i++) {
        GET(Device, device, devices[i]);
    }
    const FlagsDesc *counter = extension(desc->pNext, STYPE_COUNTER_BASED_POOL);
    bool shared = desc->flags & ZE_EVENT_POOL_FLAG_IPC;
    REQUIRE(!shared || !counter, UNSUPPORTED_FEATURE, "an IPC pool cannot be counter-based");
    // Later specifications allow this, but the oldest loader's does not.
    REQUIRE(!shared || !(desc->flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP), INVALID_ARGUMENT,
            "an IPC pool cannot have timestamps");
    Pool *pool = CREATE(Pool, context);
    pool->flags = desc->flags;
    pool->counter_flags = counter ? counter->flags ?: COUNTER_IMMEDIATE : 0;
    pool->size = desc->count;
    pool->taken = calloc(desc->count, sizeof(bool));
    *out = (void *)pool;
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventPoolDestroy, ze_event_pool_handle_t handle) {
    ENTER;
    GET(Pool, pool, handle);
    REQUIRE(!memchr(pool->taken, true, pool->size), HANDLE_OBJECT_IN_USE, "an event of the pool is left");
    free(pool->taken);
    destroy(pool);
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventPoolGetFlags, ze_event_pool_handle_t handle, ze_event_pool_flags_t *flags) {
    ENTER;
    GET(Pool, pool, handle);
    GIVEN(flags);
    *flags = pool->flags;
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventPoolGetContextHandle, ze_event_pool_handle_t handle, ze_context_handle_t *context) {
    ENTER;
    GET(Pool, pool, handle);
    GIVEN(context);
    *context = (void *)pool->object.context;
    return ZE_RESULT_SUCCESS;
}

static Event *new_event(Context *context, uint32_t counter_flags, bool timestamps) {
    Event *event = CREATE(Event, context);
    event->counter_flags = counter_flags;
    event->timestamps = timestamps;
    event->signal = new_signal();
    // A counter-based event that no command has taken counts as complete.
    event->signal->signalled = counter_flags;
    return event;
}

CALL(zeEventCreate, ze_event_pool_handle_t handle, const ze_event_desc_t *desc, ze_event_handle_t *out) {
    ENTER;
    GET(Pool, pool, handle);
    TYPED(desc, ZE_STRUCTURE_TYPE_EVENT_DESC);
    GIVEN(out);
    REQUIRE(desc->signal <= 7 && desc->wait <= 7, INVALID_ENUMERATION, "there is no such scope");
    REQUIRE(desc->index < pool->size && !pool->taken[desc->index], INVALID_ARGUMENT, "the index is taken or too high");
    Event *event = new_event(pool->object.context, pool->counter_flags,
                             pool->flags & (ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP | POOL_MAPPED_TIMESTAMP));
    event->pool = pool;
    event->signal_scope = desc->signal;
    event->index = desc->index;
    pool->taken[desc->index] = true;
    *out = (void *)event;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_counter_based(ze_context_handle_t handle, ze_device_handle_t device_handle,
                                        const CounterEventDesc *desc, ze_structure_type_t type,
                                        ze_event_handle_t *out) {
    GET(Context, context, handle);
    GET(Device, device, device_handle);
    GIVEN(out);
    REQUIRE(!desc || desc->stype == type, INVALID_ARGUMENT, "desc has the wrong stype");
    uint32_t flags = desc ? desc->flags : COUNTER_IMMEDIATE | COUNTER_REGULAR | COUNTER_HOST_VISIBLE;
    uint32_t timestamps = flags & (COUNTER_TIMESTAMP | COUNTER_MAPPED_TIMESTAMP);
    REQUIRE(flags < 2 * COUNTER_GRAPH_EXTERNAL, INVALID_ENUMERATION, "there is no such flag");
    REQUIRE(__builtin_popcount(timestamps | (flags & COUNTER_IPC)) <= 1, INVALID_ARGUMENT, "the flags conflict");
    if (!(flags & COUNTER_REGULAR)) flags |= COUNTER_IMMEDIATE;
    Event *event = new_event(context, flags, timestamps);
    event->signal_scope = desc ? desc->signal : ZE_EVENT_SCOPE_FLAG_HOST;
    *out = (void *)event;
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventCounterBasedCreate, ze_context_handle_t context, ze_device_handle_t device, const CounterEventDesc *desc,
     ze_event_handle_t *out) {
    ENTER;
    return create_counter_based(context, device, desc, STYPE_COUNTER_BASED_EVENT, out);
}

CALL(zexCounterBasedEventCreate2, ze_context_handle_t context, ze_device_handle_t device, const CounterEventDesc *desc,
     ze_event_handle_t *out) {
    ENTER;
    return create_counter_based(context, device, desc, STYPE_ZEX_COUNTER_BASED_EVENT, out);
}

CALL(zexCounterBasedEventCreate, ze_context_handle_t context, ze_device_handle_t device, uint64_t *device_address,
     uint64_t *host_address, UNUSED uint64_t value, const ze_event_desc_t *desc, ze_event_handle_t *out) {
    ENTER;
    GIVEN(desc);
    if (device_address || host_address) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    return create_counter_based(context, device, NULL, 0, out);
}

static ze_result_t check_unused(const Event *event) {
    REQUIRE(!event->signal->pending, HANDLE_OBJECT_IN_USE, "the device still refers to the event");
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventDestroy, ze_event_handle_t handle) {
    ENTER;
    GET(Event, event, handle);
    // A counter-based event owns no memory of the device's.
    if (!event->counter_flags) TRY(check_unused(event));
    if (event->pool) event->pool->taken[event->index] = false;
    release_signal(event->signal);
    destroy(event);
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventHostReset, ze_event_handle_t handle) {
    ENTER;
    GET(Event, event, handle);
    REQUIRE(!event->counter_flags, UNSUPPORTED_FEATURE, "a counter-based event cannot be reset");
    TRY(check_unused(event));
    event->signal->signalled = event->signal->stamped = false;
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventHostSignal, ze_event_handle_t handle) {
    ENTER;
    GET(Event, event, handle);
    REQUIRE(!event->counter_flags, UNSUPPORTED_FEATURE, "the host cannot signal a counter-based event");
    event->signal->signalled = true;
    event->signal->stamped = event->timestamps;
    event->signal->start_ticks = event->signal->end_ticks = ticks_at(host_ns());
    advance();
    return ZE_RESULT_SUCCESS;
}

// The first call to find it signalled writes to its list's queue in Intel's driver.
static ze_result_t await_event(Event *event, uint64_t timeout_ns) {
    Weak list = event->signalled_on, self = weak(event);
    TRY(await_signal(event->signal, timeout_ns));
    if (list.handle && !upgrade(list, IS_List)) violation(ZE_RESULT_SUCCESS, "the event's list has been freed");
    if (upgrade(self, IS_Event)) event->signalled_on = weak(NULL);
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventQueryStatus, ze_event_handle_t handle) {
    ENTER;
        GET(Event, event, handle);
    if (event->spins && !event->signal->signalled) log_call("spin", 0);
    return await_event(event, 0);
}

CALL(zeEventHostSynchronize, ze_event_handle_t handle, uint64_t timeout_ns) {
    ENTER;
    GET(Event, event, handle);
    const Graph *graph = upgrade(event->graph, IS_Graph);
    if (graph && !graph->closed) return violation(RESULT_GRAPH_CAPTURE_UNSUPPORTED, "the event is being captured");
    if (timeout_ns) log_call("block", 0);
    return await_event(event, timeout_ns);
}

CALL(zeEventQueryKernelTimestamp, ze_event_handle_t handle, ze_kernel_timestamp_result_t *result) {
    ENTER;
    GET(Event, event, handle);
    GIVEN(result);
    // Intel's driver does not refuse this: it returns what happens to be there.
    if (!event->timestamps) violation(ZE_RESULT_SUCCESS, "the event has no timestamps");
    // For a counter-based event it does not look at the status, but spins until the timestamps come.
    bool spins = event->counter_flags && event->timestamps && !event->signal->signalled;
    if (spins) log_call("block", 0);
    TRY(await_signal(event->signal, spins ? TIMESTAMP_TIMEOUT_NS : 0));
    if (!find(handle, IS_Event)) return bad_handle(handle, "Event");
    *result = timestamps_of(event->signal);
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventGetEventPool, ze_event_handle_t handle, ze_event_pool_handle_t *pool) {
    ENTER;
    GET(Event, event, handle);
    GIVEN(pool);
    *pool = (void *)event->pool;
    return ZE_RESULT_SUCCESS;
}

CALL(zeEventGetCounterBasedFlags, ze_event_handle_t handle, uint32_t *flags) {
    ENTER;
    GET(Event, event, handle);
    GIVEN(flags);
    *flags = event->counter_flags;
    return ZE_RESULT_SUCCESS;
}
