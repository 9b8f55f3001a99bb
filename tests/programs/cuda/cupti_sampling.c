// libcupti: PC sampling in continuous mode. A kernel's samples can be had some time after it has ended, a few
// instructions a call. Those that are left at the end go to the configured buffer.
#include "cupti_private.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PREFIX "smsp__pcsamp_warps_issue_stalled_"
#define WITH_TWIN(reason) PREFIX reason, PREFIX reason "_not_issued"

enum { SAMPLE_COUNT, DATA_DROPPED, FIRST_REASON };
static const char *const COUNTERS[] = {
    "smsp__pcsamp_sample_count",   "smsp__pcsamp_samples_data_dropped", WITH_TWIN("barrier"),
    WITH_TWIN("branch_resolving"), WITH_TWIN("dispatch_stall"),         WITH_TWIN("drain"),
    WITH_TWIN("imc_miss"),         WITH_TWIN("lg_throttle"),            WITH_TWIN("long_scoreboard"),
    WITH_TWIN("math_pipe_throttle"), WITH_TWIN("membar"),               WITH_TWIN("mio_throttle"),
    WITH_TWIN("misc"),             WITH_TWIN("no_instructions"),        WITH_TWIN("not_selected"),
    WITH_TWIN("selected"),         WITH_TWIN("short_scoreboard"),       WITH_TWIN("sleeping"),
    WITH_TWIN("tex_throttle"),     WITH_TWIN("wait"),                   WITH_TWIN("warpgroup_arrive"),
};

enum { DECODING_LAG_NS = 100000000, INSTRUCTIONS_PER_CALL = 2 };

// A counter's index is not its place in the list.
static uint32_t index_of(size_t counter) {
    return 3 * (LENGTH(COUNTERS) - counter);
}

typedef struct Instruction {
    struct Instruction *next;
    uint64_t crc, offset, end_ns;
    const char *function;
    uint32_t symbol_index, counts[LENGTH(COUNTERS)];
} Instruction;

typedef struct {
    CUcontext context;
    CUpti_PCSamplingData *configured;
    bool left_out[LENGTH(COUNTERS)], has_overflowed, needs_drain, is_silenced, is_contended;
    int counters_lock;
    uint64_t unnamed_samples;
    Instruction *raw, *decoded;
} Session;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Session sessions[DEVICES];
static unsigned samplers_started;
static atomic_bool is_stopping;

static void unlock(Session **session) {
    (void)session;
    pthread_mutex_unlock(&lock);
}

// Declares `session`, that of the context's device, and holds the lock to the end of the scope.
#define LOCK_SESSION(context)   \
    pthread_mutex_lock(&lock); \
    __attribute__((cleanup(unlock))) Session *session = &sessions[(context)->device]

#define BEGIN(p, type)                                                            \
    ENTER_WITH_DRIVER();                                                          \
    REQUIRE(p->size == type##Size && !p->pPriv, "wrong size, or pPriv is set");   \
    REQUIRE(p->ctx && !p->ctx->destroyed, "no such context");                     \
    LOCK_SESSION(p->ctx)
#define BEGIN_ENABLED(p, type) \
    BEGIN(p, type);            \
    REQUIRE(session->context == p->ctx, "sampling is not enabled")

void sampling_watched(Watched *watched) {
    pthread_mutex_lock(&lock);
    for (int device = 0; device < DEVICES; device++)
        watched->sampled_contexts += sessions[device].configured != NULL;
    watched->samplers_started = samplers_started;
    pthread_mutex_unlock(&lock);
}

bool sampling_launch_begins(CUcontext context) {
    REQUIRE(!is_stopping, "a launch while another thread disables sampling");
    LOCK_SESSION(context);
    return !session->is_contended;
}

void sampling_record(const Run *run) {
    CUfunction function = run->work->function;
    LOCK_SESSION(run->stream->context);
    if (!function || !run->work->behaviour.samples->count || session->context != run->stream->context ||
        !session->configured || session->is_silenced)
        return;
    // The latest checksum is kept, or a benchmark would charge it to the client that samples.
    static CUpti_GetCubinCrcParams cubin;
    static uint32_t module_id;
    if (module_id != function->module->id) {
        module_id = function->module->id;
        cubin = (CUpti_GetCubinCrcParams){CUpti_GetCubinCrcParamsSize, function->module->size, function->module->cubin, 0};
        REQUIRE(!cuptiGetCubinCrc(&cubin), "the cubin has no checksum");
    }
    const Sample *samples = run->work->behaviour.samples;
    for (const Sample *sample = samples; sample < samples + MAX_SAMPLES && sample->count; sample++) {
        if (has_fault("unnamed")) {
            session->unnamed_samples += sample->count;
            continue;
        }
        size_t counter = FIRST_REASON;
        while (strcmp(COUNTERS[counter] + strlen(PREFIX), sample->reason))
            REQUIRE(++counter < LENGTH(COUNTERS), "no such stall reason");
        // Neither of the first two counters is zero, so that counting one as a reason shows.
        Instruction *raw = malloc(sizeof *raw);
        *raw = (Instruction){session->raw, cubin.cubinCrc, sample->offset, run->end_ns, function->name,
                             function->symbol_index, {[SAMPLE_COUNT] = sample->count, [DATA_DROPPED] = 1}};
        raw->counts[counter] = sample->count;
        raw->counts[counter + 1] = strcmp(sample->reason, "selected") ? (sample->count + 1) / 2 : 0;
        session->raw = raw;
    }
}

void sampling_module_unloading(CUcontext context) {
    LOCK_SESSION(context);
    session->needs_drain |= session->context == context && session->configured;
}

void sampling_module_loaded(CUcontext context) {
    LOCK_SESSION(context);
    REQUIRE(session->context != context || !session->needs_drain, "no drain between an unload and the next load");
}

static void decode(Session *session, uint64_t until_ns) {
    for (Instruction **link = &session->raw, *raw; (raw = *link);) {
        if (raw->end_ns > until_ns) {
            link = &raw->next;
            continue;
        }
        *link = raw->next;
        Instruction *same = session->decoded;
        while (same && (same->crc != raw->crc || same->function != raw->function || same->offset != raw->offset))
            same = same->next;
        if (same) {
            for (size_t counter = 0; counter < LENGTH(COUNTERS); counter++)
                same->counts[counter] += raw->counts[counter];
            free(raw);
        } else {
            raw->next = session->decoded;
            session->decoded = raw;
        }
    }
}

static void discard(Instruction **list) {
    for (Instruction *first; (first = *list); free(first))
        *list = first->next;
}

static void check_buffer(const CUpti_PCSamplingData *data) {
    REQUIRE(data && data->size == sizeof *data, "the buffer has the wrong size");
    REQUIRE(data->collectNumPcs && data->pPcData, "the buffer has no room");
    const CUpti_PCSamplingPCData *last = &data->pPcData[data->collectNumPcs - 1];
    REQUIRE(last->size == sizeof *last && last->stallReason, "the entries have the wrong size, or no room for reasons");
}

static void fill(CUpti_PCSamplingData *data, Session *session, size_t limit) {
    check_buffer(data);
    *data = (CUpti_PCSamplingData){.size = data->size, .collectNumPcs = data->collectNumPcs, .pPcData = data->pPcData};
    data->nonUsrKernelsTotalSamples = session->unnamed_samples;
    session->unnamed_samples = 0;
    for (Instruction *from; (from = session->decoded) && data->totalNumPcs < limit; free(from)) {
        session->decoded = from->next;
        CUpti_PCSamplingPCData *to = &data->pPcData[data->totalNumPcs++];
        *to = (CUpti_PCSamplingPCData){.size = to->size, .cubinCrc = from->crc, .pcOffset = from->offset,
                                       .functionIndex = from->symbol_index, .functionName = (char *)from->function,
                                       .stallReason = to->stallReason};
        for (size_t counter = 0; counter < LENGTH(COUNTERS); counter++)
            if (from->counts[counter] && !session->left_out[counter])
                to->stallReason[to->stallReasonCount++] =
                    (CUpti_PCSamplingStallReason){index_of(counter), from->counts[counter]};
        data->totalSamples += from->counts[SAMPLE_COUNT];
    }
    for (Instruction *left = session->decoded; left; left = left->next)
        data->remainingNumPcs++;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams *p) {
    BEGIN(p, CUpti_PCSamplingEnableParams);
    REQUIRE(!session->context, "the device has a sampled context already");
    REQUIRE(!has_fault("old-cupti") || !activity_kinds_enabled(), "this version cannot sample while it traces");
    if (has_fault("forbidden"))
        return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    *session = (Session){.context = p->ctx, .counters_lock = -1, .is_contended = has_fault("contended")};
    if (getenv("DRIVER_GPUS")) {
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "test-gpu-%s-%d", getenv("DRIVER_GPUS"), p->ctx->device);
        session->counters_lock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        session->is_contended = bind(session->counters_lock, (struct sockaddr *)&name, sizeof name);
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams *p) {
    BEGIN_ENABLED(p, CUpti_PCSamplingGetNumStallReasonsParams);
    *p->numStallReasons = LENGTH(COUNTERS);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams *p) {
    BEGIN_ENABLED(p, CUpti_PCSamplingGetStallReasonsParams);
    REQUIRE(p->numStallReasons == LENGTH(COUNTERS), "wrong number of reasons");
    for (size_t counter = 0; counter < LENGTH(COUNTERS); counter++) {
        p->stallReasonIndex[counter] = index_of(counter);
        strncpy(p->stallReasons[counter], COUNTERS[counter], CUPTI_STALL_REASON_STRING_SIZE);
    }
    return CUPTI_SUCCESS;
}

static void choose_counters(Session *session, const uint32_t *indexes, size_t count) {
    memset(session->left_out, true, sizeof session->left_out);
    for (size_t i = 0; i < count; i++) {
        size_t counter = 0;
        while (index_of(counter) != indexes[i])
            REQUIRE(++counter < LENGTH(COUNTERS), "no such index");
        session->left_out[counter] = false;
    }
}

static void set_attribute(Session *session, const CUpti_PCSamplingConfigurationInfo *attribute) {
    const __typeof__(attribute->attributeData) *value = &attribute->attributeData;
    switch (attribute->attributeType) {
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD:
        REQUIRE(value->samplingPeriodData.samplingPeriod >= 5 && value->samplingPeriodData.samplingPeriod <= 31,
                "the period is out of range");
        session->is_silenced = has_fault("gb10");
        break;
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON:
        choose_counters(session, value->stallReasonData.pStallReasonIndex, value->stallReasonData.stallReasonCount);
        break;
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SCRATCH_BUFFER_SIZE:
        REQUIRE(value->scratchBufferSizeData.scratchBufferSize >= 4096, "the scratch buffer is too small");
        break;
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE:
        REQUIRE(value->hardwareBufferSizeData.hardwareBufferSize >= 4096, "the hardware buffer is too small");
        REQUIRE(!is_blackwell(), "on Blackwell, every read would overflow");
        break;
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE:
        REQUIRE(value->collectionModeData.collectionMode == CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS,
                "only continuous mode is simulated");
        break;
    case CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER:
        check_buffer(session->configured = value->samplingDataBufferData.samplingDataBuffer);
        samplers_started++;
        break;
    default:
        REQUIRE(false, "this attribute is not simulated");
    }
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams *p) {
    BEGIN_ENABLED(p, CUpti_PCSamplingConfigurationInfoParams);
    if (has_fault("busy"))
        return CUPTI_ERROR_HARDWARE_BUSY;
    for (size_t i = 0; i < p->numAttributes; i++) {
        set_attribute(session, &p->pPCSamplingConfigurationInfo[i]);
        p->pPCSamplingConfigurationInfo[i].attributeStatus = CUPTI_SUCCESS;
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams *p) {
    BEGIN_ENABLED(p, CUpti_PCSamplingGetDataParams);
    CUpti_PCSamplingData *data = p->pcSamplingData;
    REQUIRE(session->configured, "no buffer is configured");
    REQUIRE(data != session->configured && data->pPcData != session->configured->pPcData,
            "that is the configured buffer");
    session->needs_drain = false;
    if (session->is_contended)
        return CUPTI_ERROR_UNKNOWN;
    decode(session, now_ns() - DECODING_LAG_NS);
    session->has_overflowed |= has_fault("overflow") && samplers_started == 1 && session->decoded;
    if (session->has_overflowed)
        discard(&session->decoded);
    fill(data, session, data->collectNumPcs < INSTRUCTIONS_PER_CALL ? data->collectNumPcs : INSTRUCTIONS_PER_CALL);
    session->configured->remainingNumPcs = data->remainingNumPcs;
    data->hardwareBufferFull = session->has_overflowed;
    return session->has_overflowed ? CUPTI_ERROR_OUT_OF_MEMORY : CUPTI_SUCCESS;
}

static CUptiResult disable(CUpti_PCSamplingDisableParams *p) {
    BEGIN_ENABLED(p, CUpti_PCSamplingDisableParams);
    if (!session->has_overflowed)
        decode(session, now_ns());
    if (session->configured)
        fill(session->configured, session, session->configured->collectNumPcs);
    discard(&session->raw);
    discard(&session->decoded);
    close(session->counters_lock);
    *session = (Session){0};
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams *p) {
    if ((is_stopping = has_fault("slow-stop")))
        usleep(50000);
    CUptiResult result = disable(p);
    is_stopping = false;
    // Gives the program time to launch before the profiler has seen this call return.
    if (has_fault("overflow"))
        usleep(50000);
    return result;
}
