// A program that is linked to no runtime, and finds its plugins by its RUNPATH. Usage: plugin_host CASE
#include "cases.h"

#include <dlfcn.h>

static void *open_plugin(const char *name, int flags) {
    void *plugin = dlopen(name, RTLD_NOW | flags);
    EXPECT(plugin);
    return plugin;
}

static SITE void call(void *plugin, const char *name) { ((void (*)(void))dlsym(plugin, name))(); }

// Each plugin takes the other's address.
static void *reload(void *unused) {
    for (int round = 0; round < 300; round++) {
        void *plugin = open_plugin(round % 3 ? "libplugin_a.so" : "libplugin_b.so", 0);
        call(plugin, "plugin_launch");
        EXPECT(!dlclose(plugin) && !dlerror());
    }
    return unused;
}

static SITE void launch_beside(void *work) {
    for (int round = 0; round < 1000; round++) {
        ((void (*)(int))dlsym(work, "enqueue"))(1);
        ((void (*)(int))dlsym(work, "wait_for"))(1);
    }
}

int main(int count, char **arguments) {
    const char *name = count > 1 ? arguments[1] : "";
    if (!strcmp(name, "deepbind")) {
        void *plugin = open_plugin("libplugin_a.so", RTLD_DEEPBIND);
        call(plugin, "plugin_open_runtime");
        call(plugin, "plugin_launch");
        return 0;
    }
    void *work = open_plugin("libwork.so", 0);
    call(work, "open_runtime");
    if (!strcmp(name, "reload")) {
        pthread_t thread;
        EXPECT(!pthread_create(&thread, NULL, reload, NULL));
        launch_beside(work);
        pthread_join(thread, NULL);
    } else if (!strcmp(name, "constructor")) {
        // The runtime may load code for a kernel's first launch. That is done outside the loader.
        ((void (*)(int))dlsym(work, "enqueue"))(1);
        ((void (*)(int))dlsym(work, "wait_for"))(1);
        setenv("PLUGIN_LAUNCHES", "1", 1);
        open_plugin("libplugin_a.so", 0);
    }
}
