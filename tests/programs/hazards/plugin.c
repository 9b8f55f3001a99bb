// A library that launches. Built under two names, with a SITE_NAME of its own in each.
#include "cases.h"

SITE void SITE_NAME(void) {
    enqueue(0);
    wait_for(0);
}

void plugin_open_runtime(void) { open_runtime(); }
SITE void plugin_launch(void) { SITE_NAME(); }

static void *launch_on_thread(void *unused) {
    SITE_NAME();
    return unused;
}

// It holds the loader's lock while it waits for a thread's first launch.
__attribute__((constructor)) static void construct(void) {
    pthread_t thread;
    if (getenv("PLUGIN_LAUNCHES"))
        EXPECT(!pthread_create(&thread, NULL, launch_on_thread, NULL) && !pthread_join(thread, NULL));
}
