// The test OpenCL driver's platform, devices and contexts, and its entry for the loader.
#include "cl_driver.h"

#include <time.h>

cl_icd_dispatch dispatch;

static struct _cl_platform_id {
    const cl_icd_dispatch *dispatch;
} platform = {&dispatch};

static struct _cl_device_id devices[GPU_MAX_CARDS * GPU_MAX_TILES];
static cl_uint device_count;
static uint64_t power_on_ns;

static const char extensions[] = "cl_khr_icd cl_khr_device_uuid cl_khr_pci_bus_info cl_intel_device_attribute_query";

void *new_object(size_t bytes) {
    struct object *object = calloc(1, bytes);
    if (!object) abort();
    object->dispatch = &dispatch;
    object->references = 1;
    return object;
}

cl_int answer(const void *reply, size_t bytes, REPLY) {
    if (value && room < bytes) return CL_INVALID_VALUE;
    if (value) memcpy(value, reply, bytes);
    if (size_out) *size_out = bytes;
    return CL_SUCCESS;
}

static uint64_t host_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

uint64_t device_now_ns(void) { return host_now_ns() - power_on_ns; }

static cl_int get_device_and_host_timer(cl_device_id device, cl_ulong *device_ns, cl_ulong *host_ns) {
    (void)device;
    if (!device_ns || !host_ns) return CL_INVALID_VALUE;
    *host_ns = host_now_ns();
    *device_ns = *host_ns - power_on_ns;
    return CL_SUCCESS;
}

static cl_int get_host_timer(cl_device_id device, cl_ulong *host_ns) {
    return get_device_and_host_timer(device, &(cl_ulong){0}, host_ns);
}

static cl_int get_platform_ids(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    if (platforms ? room == 0 : !count) return CL_INVALID_VALUE;
    if (platforms) *platforms = &platform;
    if (count) *count = 1;
    return CL_SUCCESS;
}

static cl_int get_platform_info(cl_platform_id asked, cl_platform_info name, REPLY) {
    (void)asked;
    switch (name) {
    case CL_PLATFORM_PROFILE: return ANSWER_TEXT("FULL_PROFILE");
    case CL_PLATFORM_VERSION: return ANSWER_TEXT("OpenCL 3.0 ");
    case CL_PLATFORM_NAME: return ANSWER_TEXT("Intel(R) OpenCL Graphics");
    case CL_PLATFORM_VENDOR: return ANSWER_TEXT("Intel(R) Corporation");
    case CL_PLATFORM_EXTENSIONS: return ANSWER_TEXT(extensions);
    case CL_PLATFORM_ICD_SUFFIX_KHR: return ANSWER_TEXT("INTEL");
    case CL_PLATFORM_HOST_TIMER_RESOLUTION: return ANSWER(cl_ulong, 1);
    }
    return CL_INVALID_VALUE;
}

static cl_int get_device_ids(cl_platform_id asked, cl_device_type type, cl_uint room, cl_device_id *out,
                             cl_uint *count) {
    (void)asked;
    if (out ? room == 0 : !count) return CL_INVALID_VALUE;
    cl_uint found = type & CL_DEVICE_TYPE_GPU ? device_count : type & CL_DEVICE_TYPE_DEFAULT ? 1 : 0;
    for (cl_uint i = 0; out && i < found && i < room; i++) out[i] = &devices[i];
    if (count) *count = found;
    return found ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static cl_int get_device_info(cl_device_id device, cl_device_info name, REPLY) {
    switch (name) {
    case CL_DEVICE_TYPE: return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_VENDOR_ID: return ANSWER(cl_uint, GPU_VENDOR_ID);
    case CL_DEVICE_ID_INTEL: return ANSWER(cl_uint, gpu_platform()->pci_id);
    case CL_DEVICE_NAME: return ANSWER_TEXT(gpu_platform()->name);
    case CL_DEVICE_VENDOR: return ANSWER_TEXT("Intel(R) Corporation");
    case CL_DEVICE_VERSION: return ANSWER_TEXT("OpenCL 3.0 NEO ");
    case CL_DEVICE_EXTENSIONS: return ANSWER_TEXT(extensions);
    case CL_DEVICE_PLATFORM: return ANSWER(cl_platform_id, &platform);
    case CL_DEVICE_PARENT_DEVICE: return ANSWER(cl_device_id, NULL);
    case CL_DEVICE_AVAILABLE: return ANSWER(cl_bool, CL_TRUE);
    case CL_DEVICE_PROFILING_TIMER_RESOLUTION: return ANSWER(size_t, 1);
    case CL_DEVICE_PCI_BUS_INFO_KHR: return ANSWER(cl_device_pci_bus_info_khr, .pci_bus = GPU_FIRST_BUS + device->card);
    case CL_DEVICE_UUID_KHR: {
        // Only its last byte tells the tiles of a card apart.
        uint16_t id = gpu_platform()->pci_id;
        uint8_t uuid[CL_UUID_SIZE_KHR] = {0x86, 0x80, id, id >> 8, [8] = GPU_FIRST_BUS + device->card};
        if (device->tiles < gpu_tiles()) uuid[CL_UUID_SIZE_KHR - 1] = device->first_tile + 1;
        return ANSWER_BYTES(uuid, sizeof uuid);
    }
    }
    return CL_INVALID_VALUE;
}

static cl_int keep_device(cl_device_id device) {
    (void)device;
    return CL_SUCCESS;
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *list,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data,
                                 cl_int *status) {
    (void)properties;
    if (!count || !list || (data && !notify)) return with_status(NULL, CL_INVALID_VALUE, status);
    cl_context context = new_object(sizeof *context + count * sizeof *list);
    context->device_count = count;
    memcpy(context->devices, list, count * sizeof *list);
    return with_status(context, CL_SUCCESS, status);
}

bool has_device(cl_context context, cl_device_id device) {
    for (cl_uint i = 0; i < context->device_count; i++)
        if (context->devices[i] == device) return true;
    return false;
}

static cl_int retain_context(cl_context context) { return retain(context); }

static cl_int release_context(cl_context context) {
    if (drops_last_reference(context)) free(context);
    return CL_SUCCESS;
}

static cl_int get_context_info(cl_context context, cl_context_info name, REPLY) {
    switch (name) {
    case CL_CONTEXT_REFERENCE_COUNT: return ANSWER(cl_uint, context->object.references);
    case CL_CONTEXT_NUM_DEVICES: return ANSWER(cl_uint, context->device_count);
    case CL_CONTEXT_DEVICES: return ANSWER_BYTES(context->devices, context->device_count * sizeof(cl_device_id));
    }
    return CL_INVALID_VALUE;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return get_platform_ids;
    return !strcmp(name, "clGetPlatformInfo") ? get_platform_info : NULL;
}

static void *get_extension(cl_platform_id asked, const char *name) {
    (void)asked;
    return !strcmp(name, "clIcdGetPlatformIDsKHR") ? get_platform_ids : NULL;
}

static void lacking_call(void) {
    fputs("cl_driver: violation: a call that the test driver lacks\n", stderr);
    abort();
}

// By default each of PVC's tiles is a device of its own, with its card's PCI address.
static void list_devices(void) {
    const char *hierarchy = getenv("ZE_FLAT_DEVICE_HIERARCHY");
    bool is_flat = hierarchy ? strcmp(hierarchy, "COMPOSITE") != 0 : gpu_platform()->layout == GPU_LAYOUT_PVC;
    unsigned tiles_of_a_device = is_flat ? 1 : gpu_tiles();
    for (unsigned card = 0; card < gpu_cards(); card++)
        for (unsigned tile = 0; tile < gpu_tiles(); tile += tiles_of_a_device)
            devices[device_count++] = (struct _cl_device_id){&dispatch, card, tile, tiles_of_a_device};
}

__attribute__((constructor)) static void at_load(void) {
    power_on_ns = host_now_ns() / 2;
    list_devices();
    void (*entry)(void) = lacking_call;
    for (size_t at = 0; at < sizeof dispatch; at += sizeof entry) memcpy((char *)&dispatch + at, &entry, sizeof entry);
    dispatch.clGetPlatformIDs = get_platform_ids;
    dispatch.clGetPlatformInfo = get_platform_info;
    dispatch.clGetExtensionFunctionAddressForPlatform = get_extension;
    dispatch.clGetDeviceIDs = get_device_ids;
    dispatch.clGetDeviceInfo = get_device_info;
    dispatch.clRetainDevice = dispatch.clReleaseDevice = keep_device;
    dispatch.clGetDeviceAndHostTimer = get_device_and_host_timer;
    dispatch.clGetHostTimer = get_host_timer;
    dispatch.clCreateContext = create_context;
    dispatch.clRetainContext = retain_context;
    dispatch.clReleaseContext = release_context;
    dispatch.clGetContextInfo = get_context_info;
    add_program_calls();
    add_queue_calls();
}
