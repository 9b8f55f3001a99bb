// What the cases of the Level Zero test program share.
#pragma once
#define _GNU_SOURCE
#include "gpu.h"
#include "ze_newer.h"

#include <stdbool.h>
#include <unistd.h>

// A function that stays on the stack under its own name.
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

#define CASE(name)                                                                       \
    static SITE void name(void);                                                         \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static SITE void name(void)

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(99)))

#ifdef THROUGH_DLSYM
#define FUNCTION(name)                                        \
    ({                                                        \
        static void *_Atomic found;                           \
        (__typeof__(name) *)(found ?: (found = need(#name))); \
    })
#else
#define FUNCTION(name) name
#endif

// These are macros, so that their caller is the last frame before the loader's.
#define ZE(name, ...) EXPECT(FUNCTION(name)(__VA_ARGS__) == ZE_RESULT_SUCCESS)
#define ZEX(name, ...) EXPECT(((__typeof__(name) *)need_extension(#name))(__VA_ARGS__) == ZE_RESULT_SUCCESS)
#define LAUNCH_AFTER(list, kernel, script, signal, wait_count, waits) \
    ZE(zeCommandListAppendLaunchKernel, list, scripted(kernel, script), &GROUPS, signal, wait_count, waits)
#define LAUNCH(list, kernel, script, signal) LAUNCH_AFTER(list, kernel, script, signal, 0, NULL)
#define WAIT(event) ZE(zeEventHostSynchronize, event, TIMEOUT_NS)
#define NO_EVENTS NULL, 0, NULL

// Defines a function that launches `dense` with the usual script, each time waiting for its event.
#define DEFINE_SITE(name)                            \
    static SITE void name(List list, int launches) { \
        Event done = new_event(PLAIN);               \
        for (int i = 0; i < launches; i++) {         \
            LAUNCH(list, dense, &USUAL, done);       \
            WAIT(done);                              \
            ZE(zeEventHostReset, done);              \
        }                                            \
    }

typedef ze_command_list_handle_t List;
typedef ze_command_queue_handle_t Queue;
typedef ze_event_handle_t Event;
typedef ze_kernel_handle_t Kernel;
typedef ze_module_handle_t Module;
typedef struct gpu_script Script;

#define MILLISECOND 1000000ull
// A wait that a profiler has turned into a deadlock fails after this.
#define TIMEOUT_NS (20000 * MILLISECOND)
// A script without samples, which lasts as long as the program.
#define LASTING(milliseconds)                                                       \
    ({                                                                              \
        static const Script script = {.duration_ns = (milliseconds) * MILLISECOND}; \
        &script;                                                                    \
    })

// ---- app.c

// A millisecond and 100 samples. At the first offset 60 sbid and 10 active, at the second 20 send and 5 active, and
// at the third 5 pipestall.
extern const Script USUAL;
extern const ze_group_count_t GROUPS;
// What follows the folder on the command line, without the options.
extern char **arguments;
extern const char *zebin_folder;

void add_case(const char *name, void (*run)(void));
// A function of the loader's, or of the driver's. Where there is none, the program says so and exits with 77.
void *need(const char *name);
void *need_extension(const char *name);

// ---- app_objects.c. What these make is destroyed after the case, last first.

extern ze_driver_handle_t driver;
extern ze_context_handle_t context;
extern ze_device_handle_t device;
extern Kernel dense, scale;

typedef enum { OUT_OF_ORDER, IN_ORDER } Order;
typedef enum {
    PLAIN, TIMESTAMP, IPC, DEVICE_ONLY,
    // Counter-based: from a pool, from Intel's function and from the core's.
    POOL_COUNTER, POOL_COUNTER_TIMESTAMP, ZEX_COUNTER, ZEX_COUNTER_TIMESTAMP, CORE_COUNTER, CORE_COUNTER_TIMESTAMP,
    // From Intel's function, without a description.
    DEFAULT_COUNTER,
} EventKind;

// Sets `driver` and `context`, and uses the first device.
void open_driver(void);
// Sets `device`, `dense` and `scale`.
void use_device(ze_device_handle_t chosen);
ze_context_handle_t new_context(void);
Module new_module(const char *name);
// Of several zebins. The names end with NULL.
Module new_linked_module(char **names);
Kernel new_kernel(Module module, const char *name);
Kernel scripted(Kernel kernel, const Script *script);
List new_immediate_list(Order order);
List new_synchronous_list(void);
List new_list(ze_command_list_flags_t flags, const void *next);
Queue new_queue(void);
ze_fence_handle_t new_fence(Queue queue);
Event new_event(EventKind kind);
void *new_memory(ze_memory_type_t type, size_t bytes);
ze_image_handle_t new_image(uint32_t width, uint32_t height);
// Destroys one of them now; for an event, its pool too.
void drop(void *object);
void drop_everything(void);
// Waits for an immediate list, in a way that every loader has: a barrier with an event.
void drain(List list);
uint64_t duration_ns(ze_kernel_timestamp_result_t timestamps);
uint64_t event_duration_ns(Event event);
