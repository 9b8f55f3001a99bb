// Copies and fills. Each takes 8 µs, and a nanosecond for every byte.
#include "ze_private.h"

// Turns the program's address into the device's.
static ze_result_t resolve(Rows *rows, const Command *command) {
    GIVEN(rows->first);
    rows->first = reach(rows->first, (command->slices - 1) * rows->slice_pitch + (command->rows - 1) * rows->row_pitch +
                                         command->row_bytes);
    REQUIRE(rows->first, INVALID_ARGUMENT, "the range overruns its allocation");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t transfer(ON_LIST, Command command, EVENTS) {
    GET(List, list, list_handle);
    TRY(resolve(&command.to, &command));
    if (command.action != FILL) TRY(resolve(&command.from, &command));
    return append(list, command, signal, wait_count, waits);
}

static Command linear(Action action, void *to, const void *from, size_t bytes) {
    return (Command){.action = action, .to.first = to, .from.first = (char *)from, .row_bytes = bytes, .rows = 1,
                     .slices = 1};
}

CALL(zeCommandListAppendMemoryCopy, ON_LIST, void *to, const void *from, size_t bytes, EVENTS) {
    ENTER;
    return transfer(list_handle, linear(COPY, to, from, bytes), signal, wait_count, waits);
}

CALL(zeCommandListAppendMemoryCopyWithParameters, ON_LIST, void *to, const void *from, size_t bytes,
     UNUSED const void *next, EVENTS) {
    ENTER;
    return transfer(list_handle, linear(COPY, to, from, bytes), signal, wait_count, waits);
}

CALL(zeCommandListAppendMemoryCopyFromContext, ON_LIST, void *to, ze_context_handle_t handle, const void *from,
     size_t bytes, EVENTS) {
    ENTER;
    GET(Context, source, handle);
    return transfer(list_handle, linear(COPY, to, from, bytes), signal, wait_count, waits);
}

static ze_result_t fill(ON_LIST, void *to, const void *pattern, size_t pattern_bytes, size_t bytes, EVENTS) {
    GIVEN(pattern);
    REQUIRE(__builtin_popcountl(pattern_bytes) == 1 && pattern_bytes <= MOST_PATTERN_BYTES, INVALID_SIZE,
            "no pattern has that size");
    Command command = linear(FILL, to, NULL, bytes);
    command.pattern_bytes = pattern_bytes;
    memcpy(command.pattern, pattern, pattern_bytes);
    return transfer(list_handle, command, signal, wait_count, waits);
}

CALL(zeCommandListAppendMemoryFill, ON_LIST, void *to, const void *pattern, size_t pattern_bytes, size_t bytes,
     EVENTS) {
    ENTER;
    return fill(list_handle, to, pattern, pattern_bytes, bytes, signal, wait_count, waits);
}

CALL(zeCommandListAppendMemoryFillWithParameters, ON_LIST, void *to, const void *pattern, size_t pattern_bytes,
     size_t bytes, UNUSED const void *next, EVENTS) {
    ENTER;
    return fill(list_handle, to, pattern, pattern_bytes, bytes, signal, wait_count, waits);
}

static Rows region_rows(const void *base, const ze_copy_region_t *region, size_t row_pitch, size_t slice_pitch) {
    size_t offset = region->originZ * slice_pitch + region->originY * row_pitch + region->originX;
    return (Rows){(char *)base + offset, row_pitch, slice_pitch};
}

CALL(zeCommandListAppendMemoryCopyRegion, ON_LIST, void *to, const ze_copy_region_t *to_region, uint32_t to_pitch,
     uint32_t to_slice_pitch, const void *from, const ze_copy_region_t *from_region, uint32_t from_pitch,
     uint32_t from_slice_pitch, EVENTS) {
    ENTER;
    GIVEN(to && from && to_region && from_region);
    REQUIRE(to_region->width == from_region->width && to_region->height == from_region->height &&
                to_region->depth == from_region->depth,
            INVALID_ARGUMENT, "the regions differ in size");
    // A depth of 0 means two dimensions.
    Command command = {.action = COPY, .to = region_rows(to, to_region, to_pitch, to_slice_pitch),
                       .from = region_rows(from, from_region, from_pitch, from_slice_pitch),
                       .row_bytes = to_region->width, .rows = to_region->height, .slices = to_region->depth ?: 1};
    return transfer(list_handle, command, signal, wait_count, waits);
}

// One side of an image copy: an image and perhaps a region of it, or memory and perhaps its pitches.
typedef struct {
    ze_image_handle_t image;
    const ze_image_region_t *region;
    Rows memory;
} Side;

static ze_result_t image_rows(Side side, Rows *rows, Command *command) {
    GET(Image, image, side.image);
    const ze_image_region_t *whole = &image->whole, *region = side.region ?: whole;
    REQUIRE(region->width && region->height && region->depth && region->originX + region->width <= whole->width &&
                region->originY + region->height <= whole->height && region->originZ + region->depth <= whole->depth,
            INVALID_ARGUMENT, "the region is empty, or not within the image");
    size_t row_pitch = whole->width * image->pixel_bytes, row_bytes = region->width * image->pixel_bytes;
    bool same = command->row_bytes == row_bytes && command->rows == region->height && command->slices == region->depth;
    REQUIRE(!command->rows || same, INVALID_ARGUMENT, "the regions differ in size");
    ze_copy_region_t origin = {region->originX * image->pixel_bytes, region->originY, region->originZ, 0, 0, 0};
    *rows = region_rows(image->pixels, &origin, row_pitch, row_pitch * whole->height);
    command->row_bytes = row_bytes;
    command->rows = region->height;
    command->slices = region->depth;
    return ZE_RESULT_SUCCESS;
}

static void pack(Rows *rows, const Command *command) {
    rows->row_pitch = rows->row_pitch ?: command->row_bytes;
    rows->slice_pitch = rows->slice_pitch ?: rows->row_pitch * command->rows;
}

static ze_result_t copy_image(ON_LIST, Side to, Side from, EVENTS) {
    Command command = {.action = IMAGE_COPY, .to = to.memory, .from = from.memory};
    if (!to.memory.first) TRY(image_rows(to, &command.to, &command));
    if (!from.memory.first) TRY(image_rows(from, &command.from, &command));
    pack(&command.to, &command);
    pack(&command.from, &command);
    return transfer(list_handle, command, signal, wait_count, waits);
}

#define IMAGE(handle, part) ((Side){.image = handle, .region = part})
#define MEMORY(address, row_pitch, slice_pitch) ((Side){.memory = {(char *)address, row_pitch, slice_pitch}})

CALL(zeCommandListAppendImageCopy, ON_LIST, ze_image_handle_t to, ze_image_handle_t from, EVENTS) {
    ENTER;
    return copy_image(list_handle, IMAGE(to, NULL), IMAGE(from, NULL), signal, wait_count, waits);
}

CALL(zeCommandListAppendImageCopyRegion, ON_LIST, ze_image_handle_t to, ze_image_handle_t from,
     const ze_image_region_t *to_region, const ze_image_region_t *from_region, EVENTS) {
    ENTER;
    return copy_image(list_handle, IMAGE(to, to_region), IMAGE(from, from_region), signal, wait_count, waits);
}

CALL(zeCommandListAppendImageCopyToMemory, ON_LIST, void *to, ze_image_handle_t from, const ze_image_region_t *region,
     EVENTS) {
    ENTER;
    return copy_image(list_handle, MEMORY(to, 0, 0), IMAGE(from, region), signal, wait_count, waits);
}

CALL(zeCommandListAppendImageCopyFromMemory, ON_LIST, ze_image_handle_t to, const void *from,
     const ze_image_region_t *region, EVENTS) {
    ENTER;
    return copy_image(list_handle, IMAGE(to, region), MEMORY(from, 0, 0), signal, wait_count, waits);
}

CALL(zeCommandListAppendImageCopyToMemoryExt, ON_LIST, void *to, ze_image_handle_t from,
     const ze_image_region_t *region, uint32_t pitch, uint32_t slice_pitch, EVENTS) {
    ENTER;
    return copy_image(list_handle, MEMORY(to, pitch, slice_pitch), IMAGE(from, region), signal, wait_count, waits);
}

CALL(zeCommandListAppendImageCopyFromMemoryExt, ON_LIST, ze_image_handle_t to, const void *from,
     const ze_image_region_t *region, uint32_t pitch, uint32_t slice_pitch, EVENTS) {
    ENTER;
    return copy_image(list_handle, IMAGE(to, region), MEMORY(from, pitch, slice_pitch), signal, wait_count, waits);
}
