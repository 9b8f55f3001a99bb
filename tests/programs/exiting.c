// A library that says when its constructor runs, and a program that has work done in that library's destructor.
// Usage: exiting CASE
#if defined(LIBRARY)

#include <stdio.h>
#include <time.h>

void (*last_work)(void);

__attribute__((constructor)) static void construct(void) { puts("constructed"); }

__attribute__((destructor)) static void destruct(void) {
    last_work();
    puts("destructed");
}

void compute(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

#else

#include "common.h"
#include <dlfcn.h>

extern void (*last_work)(void);
void compute(void);

static void launch(void) {
    open_device();
    cl_command_queue queue = new_queue(0);
    LAUNCH(queue, empty_kernel(), 1, NULL);
    CHECK(clFinish(queue));
}

static void start_recording(void) {
    int (*start)(const void *) = dlsym(dlopen(NULL, RTLD_LAZY), "aiflame_start");
    CHECK(start(NULL));
}

static void initialize_cuda(void) {
    int (*initialize)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuInit");
    CHECK(initialize(0));
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "compute"))
        launch(), last_work = compute;
    else if (!strcmp(name, "opencl"))
        last_work = launch;
    else if (!strcmp(name, "start"))
        last_work = start_recording;
    else if (!strcmp(name, "cuda"))
        last_work = initialize_cuda;
}

#endif
