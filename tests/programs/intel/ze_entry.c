// What every call does: the lock, failures on request, violations and the log.
#include "ze_private.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    const char *name;
    void *function;
    uint64_t calls; // counted only for TEST_ZE_FAIL
} functions[256];
static unsigned function_count;

static _Atomic enum { RUNNING, FORKED, UNLOADED } phase;
static _Thread_local const char *present_call = "the device";
static const char *failing;
static int log_file = -1;
static bool tracing;

static void forked(void) { phase = FORKED; }

__attribute__((constructor)) static void load(void) {
    const char *path = getenv("TEST_ZE_LOG");
    if (path && (log_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)) < 0) {
        perror(path);
        abort();
    }
    failing = getenv("TEST_ZE_FAIL");
    tracing = setting("TEST_ZE_TRACE", 0);
    pthread_atfork(NULL, NULL, forked);
}

__attribute__((destructor)) static void unload(void) {
    if (atomic_exchange(&phase, UNLOADED) == RUNNING) stop_engine();
}

uint64_t setting(const char *variable, uint64_t usual) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 0) : usual;
}

// What follows `name` in a list with commas, or NULL.
static const char *listed(const char *list, const char *name) {
    for (const char *at = list; at && (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && strchr(",:", at[strlen(name)])) return at + strlen(name);
    return NULL;
}

bool hidden(const char *name) { return listed(getenv("TEST_ZE_HIDE"), name); }

void offer(const char *name, void *function) {
    if (function_count == sizeof functions / sizeof *functions) abort();
    functions[function_count].name = name;
    functions[function_count++].function = function;
}

static unsigned index_of(const char *name) {
    unsigned i = 0;
    while (i < function_count && strcmp(functions[i].name, name)) i++;
    return i;
}

void *offered(const char *name) {
    unsigned i = index_of(name);
    return i < function_count && !hidden(name) ? functions[i].function : NULL;
}

ze_result_t enter(const char *name) {
    present_call = name;
    if (phase == FORKED) return violation(ZE_RESULT_ERROR_DEVICE_LOST, "called in a forked child");
    if (phase == UNLOADED) return violation(ZE_RESULT_ERROR_UNINITIALIZED, "called after the driver's destructor");
    pthread_mutex_lock(&driver_lock);
    if (tracing) log_line("call name=%s", name);
    const char *rest = listed(failing, name);
    if (!rest || functions[index_of(name)].calls++ < (*rest == ':' ? strtoull(rest + 1, NULL, 0) : 0))
        return ZE_RESULT_SUCCESS;
    pthread_mutex_unlock(&driver_lock);
    return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
}

void leave(const ze_result_t *entered) {
    if (*entered == ZE_RESULT_SUCCESS) pthread_mutex_unlock(&driver_lock);
}

ze_result_t violation(ze_result_t error, const char *what) {
    dprintf(STDERR_FILENO, "ze_test: violation: %s: %s\n", present_call, what);
    return error;
}

void log_line(const char *format, ...) {
    if (log_file < 0) return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    dprintf(log_file, "%s\n", line);
}

void log_call(const char *effect, unsigned list) { log_line("%s name=%s list=%u", effect, present_call, list); }

void *extension(const void *chain, ze_structure_type_t type) {
    const ze_base_desc_t *link = chain;
    while (link && link->stype != type) link = link->pNext;
    return (void *)link;
}

uint32_t items_wanted(uint32_t *count, const void *items, uint32_t available) {
    bool asks_count = *count == 0;
    if (asks_count || *count > available) *count = available;
    return asks_count || !items ? 0 : *count;
}

void *duplicate(const void *bytes, size_t size) { return size ? memcpy(malloc(size), bytes, size) : NULL; }
