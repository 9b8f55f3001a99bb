// The i915 driver's ioctls on a render node. Only Intel's out-of-tree version, "prelim", has stall streams.
#include "drm_sim.h"

struct get_parameter {
    int32_t id;
    int *value;
};

struct query_item {
    uint64_t id;
    int32_t length;
    uint32_t flags;
    void *data;
};

struct query {
    uint32_t count, flags;
    struct query_item *items;
};

struct class_instance {
    uint16_t class, instance;
};

struct list_header {
    uint32_t count, reserved[3];
};

struct engine {
    struct class_instance id;
    uint32_t reserved;
    uint64_t flags, capabilities;
    uint16_t logical_instance, reserved2[3];
    uint64_t reserved3[3];
};

struct region {
    struct class_instance id;
    uint32_t reserved;
    uint64_t bytes, free_bytes, reserved2[8];
};

struct distance {
    struct class_instance engine, region;
    int32_t distance;
    uint32_t reserved[3];
};

struct perf_open {
    uint32_t flags, count;
    const struct {
        uint64_t id, value;
    } *properties;
};

enum { PARAMETER_PCI_ID = 4, PARAMETER_PERF_REVISION = 54 };
enum { PRELIM = 1 << 16, QUERY_ENGINES = 2, QUERY_REGIONS = 4 };
enum { QUERY_DISTANCE = PRELIM | 5, QUERY_PRELIM_ENGINES = PRELIM | 13 };
enum { ENGINE_COPY = 1, ENGINE_COMPUTE = 4, ENGINE_CLASSES, NO_ENGINE = 0xffff };
enum { REGION_SYSTEM, REGION_DEVICE };
enum { OPEN_CLOEXEC = 1, OPEN_NONBLOCK = 2, OPEN_DISABLED = 4, OPEN_EU_STALL = 1 << 16 };
enum { RING_BYTES = 1001, RATE, TIMER_NS, ENGINE_CLASS, ENGINE_INSTANCE, WAKE_RECORDS, PROPERTIES_END };

// Fuses decide these numbers, so a client cannot count on PVC's usual four compute engines.
static const unsigned engines_of_a_tile[ENGINE_CLASSES] = {[ENGINE_COPY] = 3, [ENGINE_COMPUTE] = 2};

// A class's instances are numbered across the card, tile by tile. Negative if there is no such engine.
static int tile_of(struct class_instance engine) {
    if (engine.class >= ENGINE_CLASSES || engine.instance >= engines_of_a_tile[engine.class] * machine()->tiles)
        return -1;
    return engine.instance / engines_of_a_tile[engine.class];
}

static int get_parameter(const struct get_parameter *parameter) {
    if (!parameter->value) return -EFAULT;
    switch (parameter->id) {
    case PARAMETER_PCI_ID:
        *parameter->value = machine()->platform->pci_id;
        return 0;
    case PARAMETER_PERF_REVISION:
        *parameter->value = machine()->driver == I915_PRELIM ? 1008 : 7;
        return 0;
    }
    violation("i915's parameter %d is not simulated", parameter->id);
    return -EINVAL;
}

// Zero if the item can take its reply, and otherwise the length to give it.
static int check_room(const struct query_item *item, int bytes) {
    if (item->length == 0) return bytes;
    if (item->length >= bytes) return item->data ? 0 : -EFAULT;
    violation("i915's query %#x was given %d bytes, and needs %d", (unsigned)item->id, item->length, bytes);
    return -EINVAL;
}

static int answer_list(const struct query_item *item, const void *entries, unsigned count, size_t entry_bytes) {
    if (item->flags) return -EINVAL;
    int bytes = sizeof(struct list_header) + count * entry_bytes, refusal = check_room(item, bytes);
    if (refusal) return refusal;
    struct list_header header = {0};
    if (memcmp(item->data, &header, sizeof header)) return -EINVAL;
    header.count = count;
    memcpy(mempcpy(item->data, &header, sizeof header), entries, count * entry_bytes);
    return bytes;
}

static int query_engines(const struct query_item *item) {
    struct engine engines[8 * GPU_MAX_TILES];
    unsigned count = 0;
    uint64_t has_logical_instance = item->id == QUERY_ENGINES ? 1 : 1ull << 62;
    for (struct class_instance id = {0}; id.class < ENGINE_CLASSES; id.class++)
        for (id.instance = 0; tile_of(id) >= 0; id.instance++)
            engines[count++] = (struct engine){
                .id = id, .flags = has_logical_instance, .logical_instance = id.instance % engines_of_a_tile[id.class]};
    return answer_list(item, engines, count, sizeof *engines);
}

static int query_regions(const struct query_item *item) {
    struct region regions[1 + GPU_MAX_TILES] = {{.id = {REGION_SYSTEM, 0}, .bytes = 256ull << 30}};
    for (unsigned tile = 0; tile < machine()->tiles; tile++)
        regions[1 + tile] = (struct region){.id = {REGION_DEVICE, tile}, .bytes = 48ull << 30};
    return answer_list(item, regions, 1 + machine()->tiles, sizeof *regions);
}

static int query_distance(const struct query_item *item) {
    enum { TILE_HOP = 1000, PCIE_HOP = 10000 };
    struct distance pair;
    int refusal = check_room(item, sizeof pair);
    if (refusal) return refusal;
    memcpy(&pair, item->data, sizeof pair);
    int tile = tile_of(pair.engine);
    if (pair.reserved[0] || pair.reserved[1] || pair.reserved[2] || tile < 0) return -EINVAL;
    if (pair.region.class == REGION_SYSTEM && pair.region.instance == 0)
        pair.distance = PCIE_HOP + (tile ? TILE_HOP : 0);
    else if (pair.region.class == REGION_DEVICE && pair.region.instance < machine()->tiles)
        pair.distance = pair.region.instance == tile ? 0 : TILE_HOP;
    else
        return -EINVAL;
    memcpy(item->data, &pair, sizeof pair);
    return sizeof pair;
}

static int answer_item(const struct query_item *item) {
    if (item->id & PRELIM && machine()->driver != I915_PRELIM) return -EINVAL;
    if (item->id == QUERY_ENGINES || item->id == QUERY_PRELIM_ENGINES) return query_engines(item);
    if (item->id == QUERY_REGIONS) return query_regions(item);
    if (item->id == QUERY_DISTANCE) return query_distance(item);
    violation("i915's query %#x is not simulated", (unsigned)item->id);
    return -EINVAL;
}

// An item's failure is in its length, and the call succeeds.
static int query(const struct query *query) {
    if (query->flags) return -EINVAL;
    if (query->count && !query->items) return -EFAULT;
    for (unsigned i = 0; i < query->count; i++) {
        if (query->items[i].id == 0) return -EINVAL;
        query->items[i].length = answer_item(&query->items[i]);
    }
    return 0;
}

// False if the value is refused. Other ids below the last are ignored.
static bool set_property(struct stream_settings *settings, struct class_instance *engine, uint64_t id, uint64_t value) {
    switch (id) {
    case RING_BYTES:
        settings->ring_bytes = value;
        return value == 128 << 10 || value == 256 << 10 || value == 512 << 10;
    case RATE:
        settings->rate_multiplier = value;
        return value >= 1 && value <= 7;
    case TIMER_NS:
        settings->timer_ns = value;
        return value >= 100000;
    case ENGINE_CLASS:
        engine->class = value;
        return true;
    case ENGINE_INSTANCE:
        engine->instance = value;
        return true;
    case WAKE_RECORDS:
        settings->wake_records = value;
        return value != 0;
    }
    return id != 0 && id < PROPERTIES_END;
}

static int open_stream(const struct perf_open *request, unsigned card) {
    unsigned known_flags = OPEN_CLOEXEC | OPEN_NONBLOCK | OPEN_DISABLED;
    if (machine()->driver == I915_PRELIM) known_flags |= OPEN_EU_STALL;
    if (request->flags & ~known_flags) return -EINVAL;
    if (!(request->flags & OPEN_EU_STALL)) {
        violation("OA streams are not simulated");
        return -EINVAL;
    }
    if (request->count == 0 || request->count >= PROPERTIES_END) return -EINVAL;
    if (!request->properties) return -EFAULT;
    struct stream_settings settings = {
        .card = card,
        .rate_multiplier = 4,
        .wake_records = 1,
        .ring_bytes = 128 << 10,
        .timer_ns = 10000000,
        .starts_enabled = !(request->flags & OPEN_DISABLED),
    };
    if (request->flags & OPEN_CLOEXEC) settings.open_flags |= O_CLOEXEC;
    if (request->flags & OPEN_NONBLOCK) settings.open_flags |= O_NONBLOCK;
    struct class_instance engine = {NO_ENGINE, NO_ENGINE};
    for (unsigned i = 0; i < request->count; i++)
        if (!set_property(&settings, &engine, request->properties[i].id, request->properties[i].value)) return -EINVAL;
    int tile = engine.class == NO_ENGINE && engine.instance == NO_ENGINE ? 0 : tile_of(engine);
    if (tile < 0) return -EINVAL;
    if (machine()->platform->layout != GPU_LAYOUT_PVC) return -EPERM;
    if (machine()->is_paranoid) return -EACCES;
    settings.tile = settings.gt_id = tile;
    return stream_open(&settings);
}

int i915_ioctl(unsigned request, void *argument, unsigned card) {
    if (is_request(request, _IOWR('d', 0x46, struct get_parameter))) return get_parameter(argument);
    if (is_request(request, _IOW('d', 0x76, struct perf_open))) return open_stream(argument, card);
    if (is_request(request, _IOWR('d', 0x79, struct query))) return query(argument);
    violation("ioctl %#x is not one of i915's that are simulated", request);
    return -EINVAL;
}
