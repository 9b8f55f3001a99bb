// Devices, their properties and their clock.
#include "ze_private.h"

#include <time.h>

static Device *roots[GPU_MAX_CARDS * GPU_MAX_TILES];
static unsigned root_count;
static bool flat, narrow_clock;
static uint64_t clock_hz, clock_start_ticks, clock_start_ns;

uint64_t host_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

uint64_t ticks_in(uint64_t duration_ns) { return (unsigned __int128)duration_ns * clock_hz / 1000000000; }
uint64_t ticks_at(uint64_t time_ns) {
    return (clock_start_ticks + ticks_in(time_ns - clock_start_ns)) & (narrow_clock ? (1ull << 36) - 1 : UINT64_MAX);
}
uint64_t kernel_timestamp_mask(void) { return narrow_clock ? UINT32_MAX : UINT64_MAX; }

static Device *new_device(unsigned card, unsigned first_tile, unsigned tile_count, Device *parent) {
    Device *device = CREATE(Device, NULL);
    *device = (Device){device->object, card, first_tile, tile_count, parent, {0}};
    return device;
}

void create_devices(void) {
    flat = setting("TEST_ZE_FLAT", 0);
    narrow_clock = gpu_platform()->ip_major < 20;
    clock_hz = gpu_platform()->layout == GPU_LAYOUT_PVC ? 12500000 : 19200000;
    // Above 32 bits, so that a kernel's timestamp differs from the device's where it is narrower.
    clock_start_ticks = setting("TEST_ZE_CLOCK_START", 0x512345678);
    clock_start_ns = host_ns();
    unsigned tiles = gpu_tiles();
    for (unsigned card = 0; card < gpu_cards(); card++) {
        Device *whole = new_device(card, 0, tiles, NULL);
        if (!flat || tiles == 1) roots[root_count++] = whole;
        for (unsigned tile = 0; tiles > 1 && tile < tiles; tile++) {
            whole->tiles[tile] = new_device(card, tile, 1, whole);
            if (flat) roots[root_count++] = whole->tiles[tile];
        }
    }
}

CALL(zeDeviceGet, ze_driver_handle_t handle, uint32_t *count, ze_device_handle_t *devices) {
    ENTER;
    GET(Driver, driver, handle);
    GIVEN(count);
    for (uint32_t i = items_wanted(count, devices, root_count); i--;) devices[i] = (void *)roots[i];
    return ZE_RESULT_SUCCESS;
}

CALL(zeDeviceGetSubDevices, ze_device_handle_t handle, uint32_t *count, ze_device_handle_t *devices) {
    ENTER;
    GET(Device, device, handle);
    GIVEN(count);
    uint32_t available = device->tile_count > 1 ? device->tile_count : 0;
    for (uint32_t i = items_wanted(count, devices, available); i--;) devices[i] = (void *)device->tiles[i];
    return ZE_RESULT_SUCCESS;
}

CALL(zeDeviceGetRootDevice, ze_device_handle_t handle, ze_device_handle_t *root) {
    ENTER;
    GET(Device, device, handle);
    GIVEN(root);
    *root = flat ? NULL : (void *)device->parent;
    return ZE_RESULT_SUCCESS;
}

CALL(zeDeviceGetProperties, ze_device_handle_t handle, ze_device_properties_t *properties) {
    ENTER;
    GET(Device, device, handle);
    GIVEN(properties);
    bool in_hertz = properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    TYPED(properties, in_hertz ? ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 : ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    const struct gpu_platform *platform = gpu_platform();
    // A flat tile has its subdeviceId, but not the flag that says that it is valid.
    FILL(properties, .type = ZE_DEVICE_TYPE_GPU, .vendorId = GPU_VENDOR_ID, .deviceId = platform->pci_id,
         .flags = device->parent && !flat ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0, .subdeviceId = device->first_tile,
         .coreClockRate = 1550, .maxMemAllocSize = 1ull << 32, .maxHardwareContexts = 65536, .numThreadsPerEU = 8,
         .physicalEUSimdWidth = 16, .numEUsPerSubslice = 8, .numSubslicesPerSlice = 56,
         .numSlices = device->tile_count, .timerResolution = in_hertz ? clock_hz : 1000000000 / clock_hz,
         .timestampValidBits = narrow_clock ? 36 : 64, .kernelTimestampValidBits = narrow_clock ? 32 : 64,
         .uuid = {{0x86, 0x80, platform->pci_id & 0xff, platform->pci_id >> 8, [8] = GPU_FIRST_BUS + device->card,
                   [15] = device->parent ? device->first_tile + 1 : 0}});
    strcpy(properties->name, platform->name);
    FlagsDesc *ip_version = extension(properties->pNext, STYPE_DEVICE_IP_VERSION);
    if (ip_version) ip_version->flags = platform->ip_major << 22 | platform->ip_minor << 14;
    MutableListProperties *mutable = extension(properties->pNext, STYPE_MUTABLE_LIST_PROPERTIES);
    if (mutable) mutable->command_flags = 2 * MUTABLE_KERNEL - 1;
    return ZE_RESULT_SUCCESS;
}

// A call whose answer has one structure.
#define PROPERTIES(name, Type, stype, ...)                    \
    CALL(name, ze_device_handle_t handle, Type *properties) { \
        ENTER;                                                \
        GET(Device, device, handle);                          \
        TYPED(properties, ZE_STRUCTURE_TYPE_##stype);         \
        FILL(properties, __VA_ARGS__);                        \
        return ZE_RESULT_SUCCESS;                             \
    }

// One whose answer has `available`, with index `i`.
#define PROPERTY_LIST(name, Type, stype, available, ...)                       \
    CALL(name, ze_device_handle_t handle, uint32_t *count, Type *properties) { \
        ENTER;                                                                 \
        GET(Device, device, handle);                                           \
        GIVEN(count);                                                          \
        for (uint32_t i = items_wanted(count, properties, available); i--;) {  \
            TYPED(properties + i, ZE_STRUCTURE_TYPE_##stype);                  \
            FILL(properties + i, __VA_ARGS__);                                 \
        }                                                                      \
        return ZE_RESULT_SUCCESS;                                              \
    }

enum { READ_WRITE = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC, IEEE_754 = 0x3f };
enum {
    COPIES = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY,
    COMPUTES = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS,
};

PROPERTIES(zeDevicePciGetPropertiesExt, ze_pci_ext_properties_t, PCI_EXT_PROPERTIES,
           .address = {.bus = GPU_FIRST_BUS + device->card}, .maxSpeed = {-1, -1, -1})
PROPERTIES(zeDeviceGetComputeProperties, ze_device_compute_properties_t, DEVICE_COMPUTE_PROPERTIES,
           .maxTotalGroupSize = 1024, .maxGroupSizeX = 1024, .maxGroupSizeY = 1024, .maxGroupSizeZ = 1024,
           .maxGroupCountX = UINT32_MAX, .maxGroupCountY = UINT32_MAX, .maxGroupCountZ = UINT32_MAX,
           .maxSharedLocalMemory = 128 << 10, .numSubGroupSizes = 2, .subGroupSizes = {16, 32})
PROPERTIES(zeDeviceGetModuleProperties, ze_device_module_properties_t, DEVICE_MODULE_PROPERTIES,
           .spirvVersionSupported = ZE_MAKE_VERSION(1, 4),
           .flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS,
           .fp16flags = IEEE_754, .fp32flags = IEEE_754, .fp64flags = IEEE_754, .maxArgumentsSize = 2048)
PROPERTIES(zeDeviceGetMemoryAccessProperties, ze_device_memory_access_properties_t, DEVICE_MEMORY_ACCESS_PROPERTIES,
           .hostAllocCapabilities = READ_WRITE, .deviceAllocCapabilities = READ_WRITE,
           .sharedSingleDeviceAllocCapabilities = READ_WRITE)
PROPERTIES(zeDeviceGetImageProperties, ze_device_image_properties_t, DEVICE_IMAGE_PROPERTIES, .maxImageDims1D = 16384,
           .maxImageDims2D = 16384, .maxImageDims3D = 2048)
PROPERTY_LIST(zeDeviceGetCommandQueueGroupProperties, ze_command_queue_group_properties_t,
              COMMAND_QUEUE_GROUP_PROPERTIES, ORDINALS, .flags = i == COPY_ORDINAL ? COPIES : COPIES | COMPUTES,
              .maxMemoryFillPatternSize = MOST_PATTERN_BYTES, .numQueues = 1)
PROPERTY_LIST(zeDeviceGetMemoryProperties, ze_device_memory_properties_t, DEVICE_MEMORY_PROPERTIES, 1,
              .maxClockRate = 3200, .maxBusWidth = 64, .totalSize = 48ull << 30, .name = "HBM")
PROPERTY_LIST(zeDeviceGetCacheProperties, ze_device_cache_properties_t, DEVICE_CACHE_PROPERTIES, 1,
              .cacheSize = 108 << 20)

CALL(zeDeviceGetGlobalTimestamps, ze_device_handle_t handle, uint64_t *host_time_ns, uint64_t *device_ticks) {
    ENTER;
    GET(Device, device, handle);
    GIVEN(host_time_ns);
    GIVEN(device_ticks);
    *host_time_ns = host_ns();
    *device_ticks = ticks_at(*host_time_ns);
    return ZE_RESULT_SUCCESS;
}

CALL(zeDeviceSynchronize, ze_device_handle_t handle) {
    ENTER;
    GET(Device, device, handle);
    log_call("block", 0);
    return await(device_idle, device, UINT64_MAX);
}
