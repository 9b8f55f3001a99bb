// A loader that initialises a preloaded layer from its constructor, before the layer's own constructor has run, and
// then calls every function in the layer's table.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>

enum { ENTRIES = 149, ENQUEUE_KERNEL = 59, LAYER_API_VERSION = 0x4240 };

// The caller removes the arguments, so the longest signature serves for every function.
typedef long (*function)(long, long, long, long, long, long, long, long, long, long, long, long, long, long);

static int forwarded;

static long driver(long, long, long, long, long, long, long, long, long, long, long, long, long, long) {
    forwarded++;
    return 0;
}

__attribute__((constructor)) static void call_layer(void) {
    int (*get_info)(unsigned, size_t, void *, size_t *) = dlsym(RTLD_DEFAULT, "clGetLayerInfo");
    int (*init)(unsigned, const function *, unsigned *, const function **) = dlsym(RTLD_DEFAULT, "clInitLayer");
    function below[ENTRIES];
    for (int slot = 0; slot < ENTRIES; slot++) below[slot] = driver;
    unsigned version, entries;
    const function *table;
    assert(get_info(LAYER_API_VERSION, sizeof version, &version, NULL) == 0);
    assert(init(ENTRIES, below, &entries, &table) == 0 && table[ENQUEUE_KERNEL] != driver);
    for (unsigned slot = 0; slot < entries; slot++) table[slot](0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    printf("%d of %u calls were forwarded\n", forwarded, entries);
}
