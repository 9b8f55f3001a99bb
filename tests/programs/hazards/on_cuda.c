#include "../cuda/app.h"
#include "work.h"

#include <fcntl.h>
#include <sys/mman.h>

static const Behaviour BRIEF = {.ns = 1000};
static CUstream streams[LANES];
CUcontext context;
CUfunction work;

void open_runtime(void) {
    CUmodule loaded;
    int file = open(BUILT "/lines.cubin", O_RDONLY);
    CHECK(cuInit(0));
    CHECK(cuCtxCreate(&context, NULL, 0, 0));
    CHECK(cuModuleLoadData(&loaded, mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0)));
    CHECK(cuModuleGetFunction(&work, loaded, "work"));
    for (int lane = 0; lane < LANES; lane++) CHECK(cuStreamCreate(&streams[lane], CU_STREAM_NON_BLOCKING));
    close(file);
}

SITE void enqueue(int lane) {
    CHECK(cuCtxSetCurrent(context));
    LAUNCH(work, &BRIEF, streams[lane]);
}

void wait_for(int lane) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamSynchronize(streams[lane]));
}
