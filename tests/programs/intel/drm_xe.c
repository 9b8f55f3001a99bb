// The xe driver's ioctls on a render node: device queries, and opening a stall stream.
#include "drm_sim.h"

struct device_query {
    uint64_t extensions;
    uint32_t query, size;
    void *data;
    uint64_t reserved[2];
};

struct gt {
    uint16_t type, tile_id, gt_id, pad[3];
    uint32_t reference_clock_hz;
    uint64_t near_regions, far_regions;
    uint16_t ip_major, ip_minor, ip_revision, pad2;
    uint64_t reserved[7];
};

struct gt_list {
    uint32_t count, pad;
    struct gt gts[2 * GPU_MAX_TILES];
};

struct property {
    const struct property *next;
    uint32_t extension_name, extension_pad, id, pad;
    uint64_t value, reserved[2];
};

struct observation {
    uint64_t extensions, type, operation;
    const struct property *properties;
};

enum { QUERY_CONFIG = 2, QUERY_GT_LIST = 3, QUERY_EU_STALL = 10 };
enum { GT_MAIN, GT_MEDIA };
enum { OBSERVE_OA, OBSERVE_EU_STALL };
enum { PROPERTY_GT_ID = 1, PROPERTY_RATE, PROPERTY_WAKE_RECORDS };
enum { RING_BYTES = 512 << 10, MAX_PROPERTIES = 5, TIMER_MS = 5 };

static bool has_sampling(void) { return machine()->platform->layout != GPU_NO_SAMPLING && !machine()->is_virtual; }

// Older parts have neither a version register nor a GT for media.
static struct gt_list list_gts(void) {
    const struct gpu_platform *platform = machine()->platform;
    bool is_recent = platform->ip_major >= 20;
    struct gt_list list = {0};
    for (unsigned tile = 0; tile < machine()->tiles; tile++) {
        for (unsigned type = GT_MAIN; type <= (is_recent ? GT_MEDIA : GT_MAIN); type++, list.count++) {
            struct gt *gt = &list.gts[list.count];
            *gt = (struct gt){.type = type, .tile_id = tile, .gt_id = list.count, .reference_clock_hz = 19200000};
            gt->near_regions = 2 << tile;
            gt->far_regions = ((2 << machine()->tiles) - 1) ^ gt->near_regions;
            if (!is_recent) continue;
            gt->ip_major = type == GT_MEDIA && platform->ip_major == 20 ? 13 : platform->ip_major;
            gt->ip_minor = platform->ip_minor;
        }
    }
    return list;
}

static int answer(struct device_query *query, const void *reply, size_t bytes) {
    if (query->size == 0) {
        query->size = bytes;
        return 0;
    }
    if (query->size != bytes) {
        violation("xe's query %u was given %u bytes, and takes 0 or %zu", query->query, query->size, bytes);
        return -EINVAL;
    }
    if (!query->data) return -EFAULT;
    memcpy(query->data, reply, bytes);
    return 0;
}

static int query_device(struct device_query *query) {
    if (query->extensions || query->reserved[0] || query->reserved[1]) return -EINVAL;
    if (query->query > QUERY_EU_STALL || (query->query == QUERY_EU_STALL && machine()->driver == XE_OLD))
        return -EINVAL;
    switch (query->query) {
    case QUERY_CONFIG: {
        enum { REVISION = 0x2f };
        struct {
            uint32_t count, pad;
            uint64_t revision_and_id, flags, alignment_bytes, address_bits, top_priority;
        } config = {5, 0, REVISION << 16 | machine()->platform->pci_id, 1, 64 << 10, 48, 1};
        return answer(query, &config, sizeof config);
    }
    case QUERY_GT_LIST: {
        struct gt_list list = list_gts();
        return answer(query, &list, (char *)&list.gts[list.count] - (char *)&list);
    }
    case QUERY_EU_STALL: {
        struct {
            uint64_t extensions, capabilities, record_bytes, ring_bytes, reserved[5], rate_count, rates_cycles[7];
        } stall = {0, 1, RECORD_BYTES, RING_BYTES, {0}, 7, {251, 502, 753, 1004, 1255, 1506, 1757}};
        return has_sampling() ? answer(query, &stall, sizeof stall) : -ENODEV;
    }
    }
    violation("xe's query %u is not simulated", query->query);
    return -EINVAL;
}

// Delayed work waits whole ticks, and one more so as never to be early.
static uint64_t timer_ns(void) {
    uint64_t hz = machine()->tick_hz;
    return ((TIMER_MS * hz + 999) / 1000 + 1) * 1000000000 / hz;
}

static int open_stall_stream(const struct property *property, unsigned card) {
    if (!has_sampling()) return -ENODEV;
    if (machine()->is_paranoid) return -EACCES;
    if (!property) return -EFAULT;
    struct gt_list list = list_gts();
    const struct gt *gt = NULL;
    struct stream_settings settings = {
        .card = card, .rate_multiplier = 4, .wake_records = 1, .ring_bytes = RING_BYTES, .timer_ns = timer_ns()};
    for (int count = 0; property; property = property->next) {
        if (++count > MAX_PROPERTIES) return -E2BIG;
        if (property->extension_name || property->extension_pad || property->pad) return -EINVAL;
        switch (property->id) {
        case PROPERTY_GT_ID:
            if (property->value >= list.count) return -EINVAL;
            gt = &list.gts[property->value];
            break;
        case PROPERTY_RATE:
            if (property->value / 251 < 1 || property->value / 251 > 7) return -EINVAL;
            settings.rate_multiplier = property->value / 251;
            break;
        case PROPERTY_WAKE_RECORDS:
            settings.wake_records = property->value;
            break;
        default:
            return -EINVAL;
        }
    }
    // A media GT has no Xe cores, so any wake count is more than it can hold.
    if (!gt || gt->type == GT_MEDIA) return -EINVAL;
    settings.tile = gt->tile_id;
    settings.gt_id = gt->gt_id;
    return stream_open(&settings);
}

static int observe(const struct observation *observation, unsigned card) {
    if (observation->type == OBSERVE_OA) violation("OA streams are not simulated");
    if (observation->extensions || observation->type != OBSERVE_EU_STALL || observation->operation != 0) return -EINVAL;
    return machine()->driver == XE_OLD ? -EINVAL : open_stall_stream(observation->properties, card);
}

int xe_ioctl(unsigned request, void *argument, unsigned card) {
    if (is_request(request, _IOWR('d', 0x40, struct device_query))) return query_device(argument);
    if (is_request(request, _IOW('d', 0x4b, struct observation))) return observe(argument, card);
    violation("ioctl %#x is not one of xe's that are simulated", request);
    return -EINVAL;
}
