// Usage: level_zero PCI_DEVICE_ID FOLDER, which holds the kernels as NAME.out. It prints a checksum of their results,
// and their times by its own events.
#include "../programs/intel/gpu.h"

#include <inttypes.h>
#include <level_zero/ze_api.h>

#define SITE __attribute__((noinline))
#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define ZE(name, ...)                                                                   \
    do {                                                                                \
        ze_result_t result = name(__VA_ARGS__);                                         \
        if (result) fprintf(stderr, "%s gave %#x\n", #name, (unsigned)result), exit(1); \
    } while (0)
#define DESC(type, ...) {.stype = ZE_STRUCTURE_TYPE_##type##_DESC, __VA_ARGS__}

enum { ITEMS = 1 << 16, GROUP_ITEMS = 64, LINKS = 1 << 24, TURNS = 20, MOST_HANDLES = 64 };
static const uint64_t TIMEOUT_NS = 20000000000;
static const ze_group_count_t GROUPS = {ITEMS / GROUP_ITEMS, 1, 1};

static ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2};
static ze_context_handle_t context;
static ze_device_handle_t device;
static ze_command_queue_handle_t queue;
static ze_command_list_handle_t immediate, regular;
static ze_event_handle_t done;
static ze_kernel_handle_t memory_bound, compute_bound;
static void *values, *next;
static uint64_t heavy_ns, light_ns;

static ze_driver_handle_t find_device(uint32_t pci_device_id) {
    ze_driver_handle_t drivers[MOST_HANDLES];
    ze_device_handle_t devices[MOST_HANDLES];
    uint32_t driver_count = MOST_HANDLES;
    ZE(zeInit, ZE_INIT_FLAG_GPU_ONLY);
    ZE(zeDriverGet, &driver_count, drivers);
    for (uint32_t i = 0; i < driver_count; i++) {
        uint32_t device_count = MOST_HANDLES;
        ZE(zeDeviceGet, drivers[i], &device_count, devices);
        for (uint32_t j = 0; j < device_count; j++) {
            ZE(zeDeviceGetProperties, device = devices[j], &properties);
            if (properties.deviceId == pci_device_id) return drivers[i];
        }
    }
    fprintf(stderr, "there is no device %#x\n", pci_device_id);
    exit(1);
}

// Intel's drivers compute in their first group of queues, which is the default.
static void set_up(ze_driver_handle_t driver) {
    ZE(zeContextCreate, driver, &(ze_context_desc_t)DESC(CONTEXT), &context);
    ze_command_queue_desc_t queue_desc = DESC(COMMAND_QUEUE, .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    ZE(zeCommandQueueCreate, context, device, &queue_desc, &queue);
    ZE(zeCommandListCreateImmediate, context, device, &queue_desc, &immediate);
    ZE(zeCommandListCreate, context, device, &(ze_command_list_desc_t)DESC(COMMAND_LIST), &regular);

    ze_event_pool_handle_t pool;
    ze_event_pool_flags_t flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP;
    ze_event_pool_desc_t pool_desc = DESC(EVENT_POOL, .flags = flags, .count = 1);
    ze_event_desc_t event_desc = DESC(EVENT, .signal = ZE_EVENT_SCOPE_FLAG_HOST, .wait = ZE_EVENT_SCOPE_FLAG_HOST);
    ZE(zeEventPoolCreate, context, &pool_desc, 1, &device, &pool);
    ZE(zeEventCreate, pool, &event_desc, &done);

    ze_device_mem_alloc_desc_t memory_desc = DESC(DEVICE_MEM_ALLOC);
    ZE(zeMemAllocDevice, context, &memory_desc, ITEMS * sizeof(uint32_t), 64, device, &values);
    ZE(zeMemAllocDevice, context, &memory_desc, LINKS * sizeof(uint32_t), 64, device, &next);
}

// A GPU ignores this argument. The test driver runs no code, and takes from it where a kernel is sampled: the variable
// with the kernel's name holds an offset, and a count for each reason.
static const struct gpu_script *script_of(const char *name) {
    char *numbers = getenv(name);
    struct gpu_hot_spot *spot = calloc(1, sizeof *spot);
    struct gpu_script *script = malloc(sizeof *script);
    *script = (struct gpu_script){.duration_ns = 2000000, .spot_count = numbers != NULL, .spots = spot};
    if (numbers) spot->offset = strtoul(numbers, &numbers, 0);
    for (int i = 0; numbers && i < GPU_REASONS; i++) spot->counts[i] = strtoul(numbers, &numbers, 0);
    return script;
}

static ze_kernel_handle_t load_kernel(const char *folder, const char *name, uint32_t rounds) {
    static uint8_t binary[1 << 22];
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.out", folder, name);
    FILE *file = fopen(path, "rb");
    EXPECT(file);
    ze_module_desc_t module_desc = DESC(MODULE, .format = ZE_MODULE_FORMAT_NATIVE, .pInputModule = binary,
                                        .inputSize = fread(binary, 1, sizeof binary, file), .pBuildFlags = "");
    fclose(file);

    ze_module_handle_t module;
    ze_kernel_handle_t kernel;
    const struct gpu_script *script = script_of(name);
    ZE(zeModuleCreate, context, device, &module_desc, &module, NULL);
    ZE(zeKernelCreate, module, &(ze_kernel_desc_t)DESC(KERNEL, .pKernelName = name), &kernel);
    ZE(zeKernelSetGroupSize, kernel, GROUP_ITEMS, 1, 1);
    ZE(zeKernelSetArgumentValue, kernel, 0, sizeof script, &script);
    ZE(zeKernelSetArgumentValue, kernel, 1, sizeof values, &values);
    ZE(zeKernelSetArgumentValue, kernel, 2, sizeof next, &next);
    ZE(zeKernelSetArgumentValue, kernel, 3, sizeof rounds, &rounds);
    return kernel;
}

// Returns how long the command that signalled it took.
static uint64_t wait_for_event(void) {
    ze_kernel_timestamp_result_t ticks;
    ZE(zeEventHostSynchronize, done, TIMEOUT_NS);
    ZE(zeEventQueryKernelTimestamp, done, &ticks);
    ZE(zeEventHostReset, done);
    uint64_t mask = UINT64_MAX >> (64 - properties.kernelTimestampValidBits);
    return ((ticks.global.kernelEnd - ticks.global.kernelStart) & mask) * 1e9 / properties.timerResolution + 0.5;
}

static void copy(void *to, const void *from, size_t count) {
    ZE(zeCommandListAppendMemoryCopy, immediate, to, from, count * sizeof(uint32_t), done, 0, NULL);
    wait_for_event();
}

static SITE void record(void) {
    ZE(zeCommandListAppendLaunchKernel, regular, compute_bound, &GROUPS, done, 0, NULL);
    ZE(zeCommandListClose, regular);
}

// Each kernel runs alone, and starts from the results of the one before.
static SITE uint64_t run_both(void) {
    ZE(zeCommandListAppendLaunchKernel, immediate, memory_bound, &GROUPS, done, 0, NULL);
    uint64_t first_ns = wait_for_event();
    ZE(zeCommandQueueExecuteCommandLists, queue, 1, &regular, NULL);
    ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);
    return first_ns + wait_for_event();
}

static SITE void heavy(void) {
    for (int i = 0; i < 4; i++) heavy_ns += run_both();
}

static SITE void light(void) { light_ns += run_both(); }

// A profiler has to lend these launches their events.
static SITE void eventless(void) {
    for (int i = 1; i <= TURNS; i++) {
        ZE(zeCommandListAppendLaunchKernel, immediate, memory_bound, &GROUPS, NULL, 0, NULL);
        ZE(zeCommandListAppendBarrier, immediate, i == TURNS ? done : NULL, 0, NULL);
    }
    wait_for_event();
}

// A profiler replaces these launches' event. The host reads what each wrote to its memory as soon as that is signalled.
static SITE uint32_t in_order(uint32_t *host) {
    const ze_command_queue_flags_t in_order_flag = 2;
    ze_command_list_handle_t list;
    ze_event_pool_handle_t pool;
    ze_event_handle_t event;
    ze_command_queue_desc_t desc = DESC(COMMAND_QUEUE, .flags = in_order_flag, .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
    ze_event_pool_desc_t pool_desc = DESC(EVENT_POOL, .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, .count = 1);
    ZE(zeCommandListCreateImmediate, context, device, &desc, &list);
    ZE(zeEventPoolCreate, context, &pool_desc, 1, &device, &pool);
    ZE(zeEventCreate, pool, &(ze_event_desc_t)DESC(EVENT, .signal = ZE_EVENT_SCOPE_FLAG_HOST), &event);
    ZE(zeKernelSetArgumentValue, memory_bound, 1, sizeof host, &host);
    uint32_t checksum = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        ZE(zeCommandListAppendLaunchKernel, list, memory_bound, &GROUPS, event, 0, NULL);
        ZE(zeEventHostSynchronize, event, TIMEOUT_NS);
        for (uint32_t i = ITEMS; i--;) checksum = checksum * 31 + host[i];
        ZE(zeEventHostReset, event);
    }
    return checksum;
}

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    set_up(find_device(strtoul(argv[1], NULL, 0)));
    memory_bound = load_kernel(argv[2], "memory_bound", 256);
    compute_bound = load_kernel(argv[2], "compute_bound", 100000);

    // One cycle through all the links, in steps that defeat the nearer caches.
    uint32_t *host;
    ZE(zeMemAllocHost, context, &(ze_host_mem_alloc_desc_t)DESC(HOST_MEM_ALLOC), LINKS * sizeof *host, 64,
       (void **)&host);
    for (uint32_t i = 0; i < LINKS; i++) host[i] = (i * 1664525 + 1013904223) % LINKS;
    copy(next, host, LINKS);
    copy(values, host, ITEMS);

    record();
    // In turns, so that a change of the GPU's clock touches both alike.
    for (int turn = 0; turn < TURNS; turn++) heavy(), light();
    eventless();

    uint32_t checksum = 0;
    copy(host, values, ITEMS);
    for (uint32_t i = 0; i < ITEMS; i++) checksum = checksum * 31 + host[i];
    checksum ^= in_order(host);
    printf("{\"checksum\": %" PRIu32 ", \"heavy_ns\": %" PRIu64 ", \"light_ns\": %" PRIu64 "}\n", checksum, heavy_ns,
           light_ns);
}
