// libascendcl: offline models, which are built from launches when they are loaded, and operators that are compiled on first use.
#include <string.h>

#include "sim.h"

static const Kernel CONVOLUTION = {"Conv2D", "KERNEL_AICORE", 800000}, POOLING = {"MaxPool", "KERNEL_AIVEC", 200000};
static Graph *models[8];
static uint32_t next_model;

int aclInit(const char *settings) { return 0; }
int aclFinalize(void) { return 0; }

int aclmdlLoadFromFile(const char *path, uint32_t *id) {
    Stream *stream;
    *id = next_model++;
    return aclrtCreateStream(&stream) || rtModelCreate(&models[*id], 0) || rtModelBindStream(models[*id], stream, 0) ||
           rtKernelLaunch(&CONVOLUTION, 1, NULL, 0, NULL, stream) || rtKernelLaunch(&POOLING, 1, NULL, 0, NULL, stream);
}

int aclmdlUnload(uint32_t id) { return models[id]->is_live = false, 0; }

int aclmdlExecuteAsync(uint32_t id, void *inputs, void *outputs, Stream *stream) {
    REQUIRE(id < next_model, INVALID);
    return rtModelExecute(models[id], stream, 0);
}

int aclmdlExecute(uint32_t id, void *inputs, void *outputs) {
    int status = aclmdlExecuteAsync(id, inputs, outputs, NULL);
    return status ? status : aclrtSynchronizeStream(NULL);
}

int aclopCompileAndExecute(const char *kind, int input_count, void *input_types, void *inputs, int output_count,
                           void *output_types, void *outputs, void *attributes, int engine, int compilation, const char *path,
                           Stream *stream) {
    static const Kernel COMPILED = {"te_relu", "KERNEL_AIVEC", 30000};
    REQUIRE(!strcmp(kind, "Relu") && input_count == 1 && output_count == 2 && engine == 3 && compilation == 4, INVALID);
    char code[100] = {0};
    // It uploads the kernel, and takes its time.
    aclrtMemcpy(code, sizeof code, code, sizeof code, HOST_TO_DEVICE);
    sim_sleep_ns(100000000);
    return rtKernelLaunchWithHandleV2(&COMPILED, 0, 1, NULL, NULL, stream, NULL);
}
