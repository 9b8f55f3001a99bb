// Objects lie in one array, so that any pointer can be checked without reading through it.
#include "ze_private.h"

#include <assert.h>

enum { SLOT_COUNT = 1 << 18, QUARANTINE = 1024 };

typedef union {
    Object object;
    char room[192];
} Slot;

static Slot slots[SLOT_COUNT];
static unsigned slots_used;

static struct {
    Object *first, *last;
    unsigned count, created;
} destroyed[KINDS];

static bool reuse_at_once;

__attribute__((constructor)) static void load(void) { reuse_at_once = setting("TEST_ZE_REUSE_HANDLES", 0); }

void *create(Kind kind, size_t size, Context *context) {
    assert(size <= sizeof(Slot) && slots_used < SLOT_COUNT);
    Object *object = destroyed[kind].first;
    if (destroyed[kind].count > (reuse_at_once ? 0 : QUARANTINE)) {
        destroyed[kind].first = object->next_free;
        destroyed[kind].count--;
    } else {
        object = &slots[slots_used++].object;
    }
    memset(object, 0, size);
    *object = (Object){.kind = kind, .number = ++destroyed[kind].created, .context = context};
    point_at_tables(object);
    return object;
}

void destroy(void *handle) {
    Object *object = handle;
    __typeof__(*destroyed) *line = &destroyed[object->kind];
    object->kind = IS_DESTROYED;
    if (line->count++ == 0) {
        line->first = line->last = object;
    } else if (reuse_at_once) {
        object->next_free = line->first;
        line->first = object;
    } else {
        line->last = line->last->next_free = object;
    }
}

void *find(const void *handle, Kind kind) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)slots;
    bool is_slot = offset < slots_used * sizeof(Slot) && offset % sizeof(Slot) == 0;
    return is_slot && ((const Object *)handle)->kind == kind ? (void *)handle : NULL;
}

void *next_object(const void *previous, Kind kind) {
    for (Slot *slot = previous ? (Slot *)previous + 1 : slots; slot < slots + slots_used; slot++)
        if (slot->object.kind == kind) return slot;
    return NULL;
}

ze_result_t bad_handle(const void *handle, const char *type) {
    char what[64];
    const char *state = !handle ? "null" : find(handle, IS_DESTROYED) ? "destroyed" : "unknown";
    snprintf(what, sizeof what, "the %s handle is %s", type, state);
    return violation(handle ? ZE_RESULT_ERROR_INVALID_ARGUMENT : ZE_RESULT_ERROR_INVALID_NULL_HANDLE, what);
}

Weak weak(void *object) { return (Weak){object, object ? ((Object *)object)->number : 0}; }

void *upgrade(Weak reference, Kind kind) {
    Object *object = find(reference.handle, kind);
    return object && object->number == reference.number ? object : NULL;
}
