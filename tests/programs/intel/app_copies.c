// Cases: copies and fills, each from a function of its own. Each takes 8 µs, and a nanosecond for every byte.
#include "app.h"

enum { BYTES = 1 << 16, PATTERN = 0x5a };

static List list;
static char *on_host, *on_device, *shared, unregistered[BYTES];
static ze_image_handle_t image, other_image;

static void allocate(void) {
    list = new_immediate_list(IN_ORDER);
    on_host = new_memory(ZE_MEMORY_TYPE_HOST, BYTES);
    on_device = new_memory(ZE_MEMORY_TYPE_DEVICE, BYTES);
    shared = new_memory(ZE_MEMORY_TYPE_SHARED, BYTES);
}

static void expect_pattern(const char *memory, size_t bytes) {
    drain(list);
    EXPECT(memory[0] == PATTERN && memory[bytes - 1] == PATTERN && memory[bytes] == 0);
}

#define STEP(name, call, ...) \
    static SITE void name(void) { ZE(zeCommandListAppend##call, list, __VA_ARGS__, NO_EVENTS); }

STEP(host_to_device, MemoryCopy, on_device, on_host, 1000)
STEP(fill_device, MemoryFill, on_device, &(uint16_t){PATTERN * 0x101}, 2, 16000)
STEP(device_to_host, MemoryCopy, on_host, on_device, 2000)
STEP(device_to_device, MemoryCopy, on_device + BYTES / 2, on_device, 3000)
STEP(host_to_host, MemoryCopy, unregistered, on_host, 400)
STEP(unregistered_to_device, MemoryCopy, on_device + BYTES / 2, unregistered, 5000)
STEP(device_to_shared, MemoryCopy, shared, on_device, 6000)
STEP(region_to_device, MemoryCopyRegion, on_device, &(ze_copy_region_t){8, 1, 0, 70, 10, 10}, 128, 2048, on_host,
     &(ze_copy_region_t){0, 0, 0, 70, 10, 10}, 70, 700)
STEP(flat_region_to_host, MemoryCopyRegion, on_host, &(ze_copy_region_t){0, 0, 0, 80, 100, 0}, 80, 0, on_device,
     &(ze_copy_region_t){0, 0, 0, 80, 100, 0}, 128, 0)

static SITE void from_context(ze_context_handle_t source, const void *memory) {
    ZE(zeCommandListAppendMemoryCopyFromContext, list, on_device, source, memory, 9000, NO_EVENTS);
}

// Bytes: host_to_device 1000, fill_device 16000, device_to_host 2000, device_to_device 3000, host_to_host 400,
// unregistered_to_device 5000, device_to_shared 6000, region_to_device 7000, flat_region_to_host 8000 (with a depth of
// 0), and from_context 9000 (device to device).
CASE(copies) {
    ze_context_handle_t own = context, other = new_context();
    context = other;
    void *foreign = new_memory(ZE_MEMORY_TYPE_DEVICE, BYTES);
    context = own;
    allocate();
    host_to_device();
    fill_device();
    device_to_host();
    device_to_device();
    host_to_host();
    unregistered_to_device();
    device_to_shared();
    expect_pattern(unregistered, 400);
    expect_pattern(shared, 6000);
    region_to_device();
    flat_region_to_host();
    from_context(other, foreign);
    drain(list);
}

STEP(fill_with_parameters, MemoryFillWithParameters, on_device, &(char){PATTERN}, 1, 12000, NULL)
STEP(copy_with_parameters, MemoryCopyWithParameters, on_host, on_device, 11000, NULL)

// Bytes: fill_with_parameters 12000, and copy_with_parameters 11000 (device to host).
CASE(newer_copies) {
    need("zeCommandListAppendMemoryCopyWithParameters");
    allocate();
    fill_with_parameters();
    copy_with_parameters();
    expect_pattern(on_host, 11000);
}

#define ROWS(count) (&(ze_image_region_t){0, 0, 0, 25, count, 1})

STEP(image_from_memory, ImageCopyFromMemory, image, on_host, NULL)
STEP(image_to_image, ImageCopy, other_image, image)
STEP(image_region, ImageCopyRegion, other_image, image, ROWS(1), ROWS(1))
STEP(image_to_memory, ImageCopyToMemory, unregistered, other_image, ROWS(2))
STEP(pitched_to_memory, ImageCopyToMemoryExt, shared, image, ROWS(3), 128, 0)
STEP(pitched_from_memory, ImageCopyFromMemoryExt, image, on_host, ROWS(4), 128, 0)

// Images of 32 by 16 pixels of 4 bytes. Bytes: image_from_memory 2048 and image_to_image 2048, both without a region;
// image_region 100, image_to_memory 200, pitched_to_memory 300, pitched_from_memory 400.
CASE(image_copies) {
    allocate();
    image = new_image(32, 16);
    other_image = new_image(32, 16);
    memset(on_host, PATTERN, BYTES);
    image_from_memory();
    image_to_image();
    image_region();
    image_to_memory();
    pitched_to_memory();
    pitched_from_memory();
    expect_pattern(unregistered, 200);
    expect_pattern(shared, 2 * 128 + 100);
}
