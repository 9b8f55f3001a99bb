// Built with ../intel/app_objects.c.
#include "../intel/app.h"
#include "work.h"

const char *zebin_folder = BUILT;
const ze_group_count_t GROUPS = {1, 1, 1};
static const Script BRIEF = {.duration_ns = 1000};
static List lists[LANES];
static Kernel kernels[LANES];
static Event drained[LANES];

// app_objects.c asks for these only to make kinds of event that are not used here.
void *need(const char *name) { return (void)name, NULL; }
void *need_extension(const char *name) { return (void)name, NULL; }

void open_runtime(void) {
    open_driver();
    Module module = new_module("dense");
    for (int lane = 0; lane < LANES; lane++) {
        lists[lane] = new_immediate_list(IN_ORDER);
        kernels[lane] = new_kernel(module, "dense");
        drained[lane] = new_event(PLAIN);
    }
}

SITE void enqueue(int lane) { LAUNCH(lists[lane], kernels[lane], &BRIEF, NULL); }

void wait_for(int lane) {
    ZE(zeCommandListAppendBarrier, lists[lane], drained[lane], 0, NULL);
    WAIT(drained[lane]);
    ZE(zeEventHostReset, drained[lane]);
}
