// Usage: app CASE [ARGUMENTS...]. A case is a function in one of the app_*.c files.
// APP_LOAD names a library to load before CUDA is initialised.
#define _GNU_SOURCE
#include "app.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/auxv.h>
#include <sys/mman.h>

const Behaviour USUAL = {
    .ns = MILLISECOND,
    .samples = {{0x60, "long_scoreboard", 60}, {0x70, "selected", 10}, {0x80, "short_scoreboard", 25},
                {0x80, "selected", 5}},
};

char **arguments;
CUcontext context;
CUstream stream;
CUmodule module;
CUfunction work, other;

const void *cubin(const char *name) {
    char *path;
    EXPECT(asprintf(&path, "%s/%s.cubin", dirname(strdupa((char *)getauxval(AT_EXECFN))), name) > 0);
    int file = open(path, O_RDONLY);
    void *bytes = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    EXPECT(bytes != MAP_FAILED);
    close(file);
    free(path);
    return bytes;
}

CUfunction function_of(CUmodule from, const char *name) {
    CUfunction function;
    CHECK(cuModuleGetFunction(&function, from, name));
    return function;
}

void open_device(int ordinal) {
    CUdevice device;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, ordinal));
    CHECK(cuCtxCreate(&context, NULL, 0, device));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuModuleLoadData(&module, cubin("lines")));
    work = function_of(module, "work");
    other = function_of(module, "other");
}

CUgraphExec end_capture(void) {
    CUgraph graph;
    CUgraphExec instance;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&instance, graph, 0));
    CHECK(cuGraphDestroy(graph));
    return instance;
}

SITE int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *library = getenv("APP_LOAD");
    EXPECT(!library || dlopen(library, RTLD_LAZY | RTLD_GLOBAL));
    void (*run_case)(void) = argc > 1 ? dlsym(RTLD_DEFAULT, argv[1]) : NULL;
    EXPECT(run_case);
    arguments = argv + 2;
    run_case();
    puts("done");
}
