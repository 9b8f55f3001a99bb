// Runs the cases that its arguments name, then checks that no call failed but those it meant to.
#define _GNU_SOURCE
#include "app.h"

#include <dlfcn.h>
#include <string.h>

Stream *stream;
const Kernel SCALE = {"scale", "KERNEL_AIVEC", 20000};
int expected_failures;

// SIM_SCOPE=global looks in the program's own scope, as newer releases of torch_npu do under a preload.
void *look_up(const char *name) {
    const char *library = !strncmp(name, "aclnn", 5)     ? "libopapi.so"
                          : !strncmp(name, "Hccl", 4)    ? "libhccl.so"
                          : !strncmp(name, "mspti", 5)   ? "libmspti.so"
                          : !strncmp(name, "aclprof", 7) ? "libmsprofiler.so"
                                                         : "libascendcl.so";
    int is_global = getenv("SIM_SCOPE") != NULL;
    void *handle = dlopen(library, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    REQUIRE(handle);
    return dlsym(is_global ? RTLD_DEFAULT : handle, name);
}

SITE add(Stream *on) { RUN(aclnnAdd, on); }
SITE multiply(Stream *on) { RUN(aclnnMatmul, on); }
SITE finish(void) { CALL(aclrtSynchronizeDevice); }

void pause_here(void) {
    puts("paused");
    fflush(stdout);
    while (getchar() != '\n') REQUIRE(!feof(stdin));
}

int main(int count, char **cases) {
    CALL(aclInit, NULL);
    CALL(aclrtSetDevice, 0);
    CALL(aclrtCreateStream, &stream);
    for (int index = 1; index < count; index++) {
        void (*run)(void) = dlsym(RTLD_DEFAULT, cases[index]);
        REQUIRE(run);
        run();
    }
    REQUIRE(FUNCTION(sim_failures)() == expected_failures);
    return 0;
}
