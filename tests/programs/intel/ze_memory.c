// Allocations and images.
#include "ze_private.h"

#include <sys/mman.h>

typedef struct Allocation {
    struct Allocation *next;
    char *address, *contents;
    size_t bytes;
    uint64_t id;
    ze_memory_type_t type;
    Weak context;
    Device *device;
} Allocation;

static Allocation *allocations;

static Allocation **link_to(const void *address) {
    Allocation **link = &allocations;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->address >= (*link)->bytes) link = &(*link)->next;
    return link;
}

void *reach(const void *address, size_t bytes) {
    const Allocation *allocation = *link_to(address);
    if (!allocation) return (void *)address;
    size_t offset = (const char *)address - allocation->address;
    return bytes <= allocation->bytes - offset ? allocation->contents + offset : NULL;
}

static char *map(size_t bytes, int protection) {
    return mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static ze_result_t allocate(ze_context_handle_t handle, ze_device_handle_t device, ze_memory_type_t type, size_t bytes,
                            size_t alignment, void **out) {
    static uint64_t last_id;
    GET(Context, context, handle);
    if ((device || type == ZE_MEMORY_TYPE_DEVICE) && !find(device, IS_Device)) return bad_handle(device, "Device");
    GIVEN(out);
    REQUIRE(bytes, UNSUPPORTED_SIZE, "the size is 0");
    REQUIRE(!(alignment & (alignment - 1)), UNSUPPORTED_ALIGNMENT, "the alignment is no power of two");
    if (alignment > 4096) return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    char *contents = map(bytes, PROT_READ | PROT_WRITE);
    if (contents == MAP_FAILED) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    *out = type == ZE_MEMORY_TYPE_DEVICE ? map(bytes, PROT_NONE) : contents;
    Allocation made = {allocations, *out, contents, bytes, ++last_id, type, weak(context), (Device *)device};
    allocations = duplicate(&made, sizeof made);
    return ZE_RESULT_SUCCESS;
}

CALL(zeMemAllocHost, ze_context_handle_t context, const ze_host_mem_alloc_desc_t *desc, size_t bytes, size_t alignment,
     void **out) {
    ENTER;
    TYPED(desc, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    return allocate(context, NULL, ZE_MEMORY_TYPE_HOST, bytes, alignment, out);
}

CALL(zeMemAllocDevice, ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc, size_t bytes,
     size_t alignment, ze_device_handle_t device, void **out) {
    ENTER;
    TYPED(desc, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    return allocate(context, device, ZE_MEMORY_TYPE_DEVICE, bytes, alignment, out);
}

CALL(zeMemAllocShared, ze_context_handle_t context, const ze_device_mem_alloc_desc_t *device_desc,
     const ze_host_mem_alloc_desc_t *host_desc, size_t bytes, size_t alignment, ze_device_handle_t device, void **out) {
    ENTER;
    TYPED(device_desc, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    TYPED(host_desc, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    return allocate(context, device, ZE_MEMORY_TYPE_SHARED, bytes, alignment, out);
}

CALL(zeMemFree, ze_context_handle_t handle, void *address) {
    ENTER;
    GET(Context, context, handle);
    Allocation **link = link_to(address), *allocation = *link;
    REQUIRE(allocation && allocation->address == address, INVALID_ARGUMENT, "no allocation begins there");
    REQUIRE(upgrade(allocation->context, IS_Context) == context, INVALID_ARGUMENT, "the memory is another context's");
    *link = allocation->next;
    if (allocation->address != allocation->contents) munmap(allocation->address, allocation->bytes);
    munmap(allocation->contents, allocation->bytes);
    free(allocation);
    return ZE_RESULT_SUCCESS;
}

CALL(zeMemGetAllocProperties, ze_context_handle_t handle, const void *address,
     ze_memory_allocation_properties_t *properties, ze_device_handle_t *device) {
    ENTER;
    GET(Context, context, handle);
    GIVEN(address);
    TYPED(properties, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
    const Allocation *allocation = *link_to(address);
    properties->type = ZE_MEMORY_TYPE_UNKNOWN;
    if (!allocation) return ZE_RESULT_SUCCESS;
    FILL(properties, .type = allocation->type, .id = allocation->id, .pageSize = 4096);
    if (device) *device = (void *)allocation->device;
    return ZE_RESULT_SUCCESS;
}

CALL(zeMemGetAddressRange, ze_context_handle_t handle, const void *address, void **base, size_t *bytes) {
    ENTER;
    GET(Context, context, handle);
    const Allocation *allocation = *link_to(address);
    if (!allocation) return ZE_RESULT_ERROR_UNKNOWN;
    if (base) *base = allocation->address;
    if (bytes) *bytes = allocation->bytes;
    return ZE_RESULT_SUCCESS;
}

CALL(zeContextMakeMemoryResident, ze_context_handle_t handle, ze_device_handle_t device_handle, void *address,
     size_t bytes) {
    ENTER;
    GET(Context, context, handle);
    GET(Device, device, device_handle);
    REQUIRE(*link_to(address) && reach(address, bytes), INVALID_ARGUMENT, "the range is not in an allocation");
    return ZE_RESULT_SUCCESS;
}

CALL(zeImageCreate, ze_context_handle_t handle, ze_device_handle_t device_handle, const ze_image_desc_t *desc,
     ze_image_handle_t *out) {
    static const uint8_t pixel_bytes[] = {1, 2, 4, 2, 4, 4, 8, 8, 16, 4, 4, 2, 2, 2}; // by layout
    ENTER;
    GET(Context, context, handle);
    GET(Device, device, device_handle);
    TYPED(desc, ZE_STRUCTURE_TYPE_IMAGE_DESC);
    GIVEN(out);
    if (desc->format.layout >= sizeof pixel_bytes) return ZE_RESULT_ERROR_UNSUPPORTED_IMAGE_FORMAT;
    Image *image = CREATE(Image, context);
    image->whole = (ze_image_region_t){.width = desc->width, .height = desc->height ?: 1, .depth = desc->depth ?: 1};
    image->pixel_bytes = pixel_bytes[desc->format.layout];
    image->pixels = calloc(desc->width * image->whole.height * image->whole.depth, image->pixel_bytes);
    *out = (void *)image;
    return ZE_RESULT_SUCCESS;
}

CALL(zeImageDestroy, ze_image_handle_t handle) {
    ENTER;
    GET(Image, image, handle);
    free(image->pixels);
    destroy(image);
    return ZE_RESULT_SUCCESS;
}
