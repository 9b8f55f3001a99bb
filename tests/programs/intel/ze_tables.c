// All that the library exports: the functions by which a loader fills its tables.
#include "ze_private.h"
#include "ze_tables.h"

static ze_result_t fill_table(const char *getter, ze_api_version_t version, void **functions) {
    if (!functions) return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    if (ZE_MAJOR_VERSION(version) != 1) return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;
    for (const Table *table = TABLES; table < TABLES + TABLE_COUNT; table++) {
        if (strcmp(table->getter, getter)) continue;
        for (Member member = before_first_member(table); next_member(table, &member);)
            if (member.since <= version) functions[member.index] = offered(member.name);
    }
    return ZE_RESULT_SUCCESS;
}

// ZE_extension_driver_ddi_handles: a handle begins with pointers to these, for the core, tools, sysman and runtime.
static struct {
    ze_api_version_t version;
    uint8_t valid;
    void **tables[32];
} families[4];

void point_at_tables(Object *object) {
    static void *functions[TABLE_COUNT][MOST_MEMBERS];
    if (!families[0].valid) {
        for (unsigned i = 0; i < TABLE_COUNT; i++) {
            __typeof__(*families) *family = &families[!strncmp(TABLES[i].getter, "zet", 3)];
            fill_table(TABLES[i].getter, API_VERSION, functions[i]);
            family->tables[TABLES[i].place] = functions[i];
            family->version = API_VERSION;
            family->valid = true;
        }
    }
    for (unsigned i = 0; i < 4; i++) object->tables[i] = &families[i];
}

#define GETTER(name)                                                                                                 \
    __attribute__((visibility("default"))) ze_result_t name##ProcAddrTable(ze_api_version_t version, void **table) { \
        return fill_table(__func__, version, table);                                                                 \
    }

// A loader drops a driver that lacks one of these, even where the table stays empty.
GETTER(zeGetCommandList) GETTER(zeGetCommandListExp) GETTER(zeGetCommandQueue) GETTER(zeGetContext) GETTER(zeGetDevice)
GETTER(zeGetDeviceExp) GETTER(zeGetDriver) GETTER(zeGetDriverExp) GETTER(zeGetEvent) GETTER(zeGetEventExp)
GETTER(zeGetEventPool) GETTER(zeGetExecutableGraph) GETTER(zeGetFabricEdgeExp) GETTER(zeGetFabricVertexExp)
GETTER(zeGetFence) GETTER(zeGetGlobal) GETTER(zeGetGraph) GETTER(zeGetImage) GETTER(zeGetImageExp) GETTER(zeGetKernel)
GETTER(zeGetKernelExp) GETTER(zeGetMem) GETTER(zeGetMemExp) GETTER(zeGetModule) GETTER(zeGetModuleBuildLog)
GETTER(zeGetPhysicalMem) GETTER(zeGetRTASBuilder) GETTER(zeGetRTASParallelOperation) GETTER(zeGetSampler)
GETTER(zeGetVirtualMem) GETTER(zesGetDevice) GETTER(zesGetDiagnostics) GETTER(zesGetDriver) GETTER(zesGetEngine)
GETTER(zesGetFabricPort) GETTER(zesGetFan) GETTER(zesGetFirmware) GETTER(zesGetFrequency) GETTER(zesGetGlobal)
GETTER(zesGetLed) GETTER(zesGetMemory) GETTER(zesGetOverclock) GETTER(zesGetPerformanceFactor) GETTER(zesGetPower)
GETTER(zesGetPsu) GETTER(zesGetRas) GETTER(zesGetScheduler) GETTER(zesGetStandby) GETTER(zesGetTemperature)
GETTER(zetGetCommandList) GETTER(zetGetContext) GETTER(zetGetDebug) GETTER(zetGetDevice) GETTER(zetGetKernel)
GETTER(zetGetMetric) GETTER(zetGetMetricExp) GETTER(zetGetMetricGroup) GETTER(zetGetMetricGroupExp)
GETTER(zetGetMetricQuery) GETTER(zetGetMetricQueryPool) GETTER(zetGetMetricStreamer) GETTER(zetGetModule)
GETTER(zetGetTracerExp)
