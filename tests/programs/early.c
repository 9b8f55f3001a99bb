// A library that starts OpenCL from its constructor, before that of a preloaded library has run.
#include "common.h"

__attribute__((constructor)) static void start_opencl(void) {
    open_device();
    cl_command_queue queue = new_queue(0);
    LAUNCH(queue, empty_kernel(), 1, NULL);
    CHECK(clFinish(queue));
}
