// libcupti: activity records. Each thread fills a buffer of its own, which is held back while any of its records
// is unfinished. Buffers and the records in them come back last first, to whoever is registered by then.
#include "cupti_private.h"

typedef struct {
    size_t size;
    uint64_t end_ns;
    union {
        CUpti_ActivityKernel10 kernel;
        CUpti_ActivityMemcpy6 copy;
        CUpti_ActivityMemcpyPtoP4 peer_copy;
        CUpti_ActivityMemset4 set;
        CUpti_ActivityDevice5 device;
    };
} Record;

typedef struct Buffer {
    struct Buffer *older;
    Client *client;
    pthread_t thread;
    uint8_t *memory;
    size_t size, used, max_records, count;
    bool is_full;
    uint64_t finished_ns;
    Record *records;
} Buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Makes a flush wait for buffers that another thread is delivering.
static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;
Client first_client;
static atomic_uint sessions, buffers_requested;
static Buffer *newest, *completed;

// `complete` relies on this. The other transfers begin as a copy does.
_Static_assert(offsetof(CUpti_ActivityKernel10, start) == offsetof(CUpti_ActivityMemcpy6, start), "");

static uint64_t clock_now(const Client *client) {
    return client->clock ? client->clock() : now_ns();
}

// Times are put on the clock that the client has by now. A rival's runs three times as fast.
static void change_clock(Record *record, const Client *client) {
    uint64_t now = clock_now(client), real_ns = now_ns();
    record->copy.start = now - 3 * (real_ns - record->copy.start);
    record->copy.end = now - 3 * (real_ns - record->copy.end);
}

static void complete(Buffer *buffer) {
    const Client *client = buffer->client;
    uint8_t *place = buffer->memory;
    for (Record *record = buffer->records + buffer->count; record-- > buffer->records; place += record->size) {
        if (record->end_ns > now_ns())
            record->copy.start = record->copy.end = CUPTI_TIMESTAMP_UNKNOWN;
        else if (client->clock && record->end_ns)
            change_clock(record, client);
        memcpy(place, &record->kernel, record->size);
    }
    in_buffer_callback++;
    if (client == &first_client)
        client->completed(NULL, 0, buffer->memory, buffer->size, buffer->used);
#if CAN_SHARE
    else
        client->completed_v2(buffer->memory, buffer->size, buffer->used, &(CUpti_BufferCallbackCompleteInfo){0});
#endif
    in_buffer_callback--;
    pthread_mutex_lock(&lock);
    buffer->older = completed;
    completed = buffer;
    pthread_mutex_unlock(&lock);
}

typedef enum { FULL_AND_FINISHED, FINISHED, ALL } Choice;

// To every client.
static void deliver(Choice choice) {
    Buffer *taken = NULL, **last = &taken;
    pthread_mutex_lock(&delivering);
    pthread_mutex_lock(&lock);
    for (Buffer **link = &newest, *buffer; (buffer = *link);) {
        if (choice == ALL || (buffer->finished_ns <= now_ns() && (choice == FINISHED || buffer->is_full))) {
            *link = buffer->older;
            *last = buffer;
            *(last = &buffer->older) = NULL;
        } else {
            link = &buffer->older;
        }
    }
    pthread_mutex_unlock(&lock);
    for (Buffer *older; taken; taken = older) {
        older = taken->older;
        complete(taken);
    }
    pthread_mutex_unlock(&delivering);
}

// An earlier buffer's memory is used again, or a benchmark would find page faults that depend on the client's heap.
static Record *take_records(size_t buffer_size) {
    Record *records = NULL;
    for (Buffer *spare; !records && (spare = completed); free(spare)) {
        completed = spare->older;
        if (spare->size == buffer_size)
            records = spare->records;
        else
            free(spare->records);
    }
    return records ?: malloc(buffer_size / sizeof(CUpti_ActivityMemset4) * 2 * sizeof(Record));
}

static Buffer *request(Client *client) {
    Buffer *buffer = calloc(1, sizeof *buffer);
    buffer->client = client;
    buffer->thread = pthread_self();
    buffers_requested++;
    in_buffer_callback++;
    if (client == &first_client)
        client->requested(&buffer->memory, &buffer->size, &buffer->max_records);
#if CAN_SHARE
    else
        client->requested_v2(&buffer->memory, &buffer->size, &buffer->max_records, &(CUpti_BufferCallbackRequestInfo){0});
#endif
    in_buffer_callback--;
    REQUIRE(buffer->memory && buffer->size >= sizeof(Record), "refusing a buffer crashes some versions");
    REQUIRE((uintptr_t)buffer->memory % 8 == 0, "the buffer is not aligned");
    for (Buffer *other = newest; other; other = other->older)
        REQUIRE(other->memory != buffer->memory, "the buffer is in use");
    memset(buffer->memory, 0xdb, buffer->size);
    buffer->records = take_records(buffer->size);
    buffer->older = newest;
    return newest = buffer;
}

static void append(Client *client, const Record *record) {
    pthread_mutex_lock(&lock);
    Buffer *buffer = newest;
    while (buffer && (buffer->is_full || buffer->client != client || !pthread_equal(buffer->thread, pthread_self())))
        buffer = buffer->older;
    buffer = buffer ?: request(client);
    buffer->records[buffer->count++] = *record;
    buffer->used += record->size;
    if (buffer->finished_ns < record->end_ns)
        buffer->finished_ns = record->end_ns;
    bool is_full = buffer->used + sizeof *record > buffer->size || buffer->count == buffer->max_records;
    buffer->is_full = is_full;
    pthread_mutex_unlock(&lock);
    if (is_full)
        deliver(FULL_AND_FINISHED);
}

// NVIDIA says only that these were incorrect after the first session, until 13.1 Update 1. Here they are stale.
uint32_t activity_replay_id(uint32_t correlation) {
    static atomic_uint latest_right;
    if (sessions <= 1 || CUPTI_API_VERSION >= 130101)
        return latest_right = correlation;
    return latest_right;
}

static void record_for(Client *client, const Run *run) {
    static atomic_uint count;
    const Work *work = run->work;
    if (!client->enabled[work->kind])
        return;
    if (++count % 10 == 0 && has_fault("drops")) {
        client->dropped++;
        return;
    }
    CUcontext context = run->stream->context;
    uint32_t correlation = run->node_id ? activity_replay_id(run->correlation) : run->correlation;
    Record record = {.end_ns = run->end_ns};
#define FILL(member, ...)                                                                                      \
    record.size = sizeof record.member;                                                                        \
    record.member = (__typeof__(record.member)){                                                               \
        .kind = work->kind, .start = run->start_ns, .end = run->end_ns, .deviceId = context->device,           \
        .contextId = context->id, .streamId = run->stream->id, .correlationId = correlation,                   \
        .graphNodeId = run->node_id, .graphId = run->node_id >> 32, __VA_ARGS__}
    if (work->function) {
        FILL(kernel, .name = work->function->name, .gridX = work->grid[0], .gridY = work->grid[1],
             .gridZ = work->grid[2], .blockX = work->block[0], .blockY = work->block[1], .blockZ = work->block[2],
             .registersPerThread = REGISTERS_PER_THREAD, .staticSharedMemory = STATIC_SHARED_BYTES,
             .dynamicSharedMemory = work->shared_bytes);
    } else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        FILL(copy, .copyKind = work->direction, .bytes = work->bytes, .copyCount = 1);
    } else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        FILL(peer_copy, .copyKind = work->direction, .bytes = work->bytes, .srcDeviceId = work->source->device,
             .srcContextId = work->source->id, .dstDeviceId = work->destination->device,
             .dstContextId = work->destination->id);
    } else {
        FILL(set, .bytes = work->bytes, .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
    }
    append(client, &record);
}

// Null for a free place.
static Client *client_at(size_t place) {
    CUpti_SubscriberHandle subscriber = place < MAX_SUBSCRIBERS ? subscribers[place] : NULL;
    return place == MAX_SUBSCRIBERS ? &first_client : subscriber ? &subscriber->client : NULL;
}

#define FOR_CLIENTS(client)                                   \
    for (size_t place = 0; place <= MAX_SUBSCRIBERS; place++) \
        for (Client *client = client_at(place); client; client = NULL)

void activity_record(const Run *run) {
    FOR_CLIENTS(client)
        record_for(client, run);
}

// Its buffers never come back.
void activity_end(Client *client) {
    for (size_t kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        client->enabled[kind] = false;
    pthread_mutex_lock(&lock);
    for (Buffer **link = &newest; *link;) {
        if ((*link)->client == client)
            *link = (*link)->older;
        else
            link = &(*link)->older;
    }
    pthread_mutex_unlock(&lock);
}

unsigned activity_buffers_requested(void) {
    return buffers_requested;
}

unsigned activity_kinds_enabled(void) {
    unsigned count = 0;
    FOR_CLIENTS(client)
        for (size_t kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
            count += client->enabled[kind];
    return count;
}

static CUptiResult enable(Client *client, CUpti_ActivityKind kind) {
    REQUIRE(kind > 0 && kind < CUPTI_ACTIVITY_KIND_COUNT, "no such kind");
    REQUIRE(kind != CUPTI_ACTIVITY_KIND_KERNEL, "this kind makes kernels run one at a time");
    REQUIRE(kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE, "this kind suppresses the records of a graph's kernels");
    Watched watched = {0};
    sampling_watched(&watched);
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !client->enabled[kind]) {
        // As on an H200 with CUPTI 13.0.
        if (watched.sampled_contexts)
            return CUPTI_ERROR_NOT_COMPATIBLE;
        sessions++;
    }
    client->enabled[kind] = true;
    if (kind == CUPTI_ACTIVITY_KIND_DEVICE)
        append(client, &(Record){.size = sizeof(CUpti_ActivityDevice5), .device = {.kind = kind, .name = "Test GPU 0"}});
    return CUPTI_SUCCESS;
}

static CUptiResult disable(Client *client, CUpti_ActivityKind kind) {
    REQUIRE(kind > 0 && kind < CUPTI_ACTIVITY_KIND_COUNT, "no such kind");
    client->enabled[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    ENTER_WITH_DRIVER();
    REQUIRE(!in_resource_callback && !in_buffer_callback, "called from a resource or buffer callback");
    REQUIRE(first_client.completed || interface_in_use > FIRST, "no buffer callbacks are registered");
    deliver(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? ALL : FINISHED);
    return CUPTI_SUCCESS;
}

#define ENTER_FIRST_INTERFACE() \
    ENTER();                    \
    if (interface_in_use > FIRST) \
    return CUPTI_ERROR_NOT_COMPATIBLE

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_requested,
                                           CUpti_BuffersCallbackCompleteFunc on_completed) {
    ENTER_FIRST_INTERFACE();
    REQUIRE(on_requested && on_completed, "a callback is null");
    first_client.requested = on_requested;
    first_client.completed = on_completed;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    ENTER_FIRST_INTERFACE();
    first_client.clock = clock;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *now) {
    ENTER_FIRST_INTERFACE();
    *now = clock_now(&first_client);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER_WITH_DRIVER();
    CUptiResult refusal = use_interface(FIRST);
    REQUIRE(refusal || first_client.requested, "no buffer callbacks are registered");
    return refusal ?: enable(&first_client, kind);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ENTER_FIRST_INTERFACE();
    return disable(&first_client, kind);
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ENTER_FIRST_INTERFACE();
    *count = context || stream ? 0 : atomic_exchange(&first_client.dropped, 0);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_size, CUpti_Activity **record) {
    ENTER_FIRST_INTERFACE();
    return REAL(cuptiActivityGetNextRecord)(buffer, valid_size, record);
}

#if CAN_SHARE
static Client *client_of(CUpti_SubscriberHandle handle) {
    ENTER();
    REQUIRE(interface_in_use > FIRST, "the subscriber is of the first interface");
    return &subscribed(handle)->client;
}

CUptiResult cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle handle, CUpti_BuffersCallbackRequestFunc_v2 on_requested,
                                              CUpti_BuffersCallbackCompleteFunc_v2 on_completed) {
    REQUIRE(on_requested && on_completed, "a callback is null");
    client_of(handle)->requested_v2 = on_requested;
    client_of(handle)->completed_v2 = on_completed;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute_v2(CUpti_SubscriberHandle handle, CUpti_ActivityAttribute attribute, size_t *size,
                                         void *value) {
    if (activity_kinds_enabled())
        return CUPTI_ERROR_INVALID_OPERATION;
    if (attribute == CUPTI_ACTIVITY_ATTR_ENABLE_HES && !handle)
        return CUPTI_SUCCESS;
    REQUIRE(attribute == CUPTI_ACTIVITY_ATTR_TIMESTAMP_CALLBACK && *size == sizeof(void *), "this is not simulated");
    client_of(handle)->clock = *(CUpti_TimestampCallbackFunc *)value;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle handle, CUpti_ActivityKind *kinds, uint32_t *size,
                                         uint32_t *count) {
    ENTER();
    REQUIRE(!handle && !kinds && !size, "only the count for all subscribers is simulated");
    *count = activity_kinds_enabled();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp_v2(CUpti_SubscriberHandle handle, uint64_t *now) {
    *now = clock_now(client_of(handle));
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable_v2(CUpti_SubscriberHandle handle, CUpti_ActivityKind kind, CUpti_ActivityConfig *config) {
    ENTER_WITH_DRIVER();
    REQUIRE(client_of(handle)->requested_v2 && !config, "no buffer callbacks are registered, or fields are chosen");
    return enable(client_of(handle), kind);
}

CUptiResult cuptiActivityDisable_v2(CUpti_SubscriberHandle handle, CUpti_ActivityKind kind, CUpti_ActivityConfig *config) {
    (void)config;
    return disable(client_of(handle), kind);
}

CUptiResult cuptiActivityGetNumDroppedRecords_v2(CUpti_SubscriberHandle handle, CUcontext context, uint32_t stream,
                                                 size_t *count) {
    *count = context || stream ? 0 : atomic_exchange(&client_of(handle)->dropped, 0);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord_v2(CUpti_SubscriberHandle handle, uint8_t *buffer, size_t valid_size,
                                          CUpti_Activity **record) {
    client_of(handle);
    return REAL(cuptiActivityGetNextRecord)(buffer, valid_size, record);
}
#endif
