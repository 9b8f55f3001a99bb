#include "../common.h"
#include "work.h"

static cl_command_queue queues[LANES];
static cl_kernel kernel;

void open_runtime(void) {
    open_device();
    kernel = empty_kernel();
    for (int lane = 0; lane < LANES; lane++) queues[lane] = new_queue(0);
}

SITE void enqueue(int lane) { LAUNCH(queues[lane], kernel, 1, NULL); }
void wait_for(int lane) { CHECK(clFinish(queues[lane])); }

static void on_event(cl_event event, cl_int state, void *callback) {
    (void)event, (void)state;
    ((void (*)(void))callback)();
}

void after_event(void (*callback)(void)) {
    cl_event gate = clCreateUserEvent(context, &status), marker;
    CHECK(clEnqueueMarkerWithWaitList(queues[LANES - 1], 1, &gate, &marker));
    CHECK(clSetEventCallback(marker, CL_COMPLETE, on_event, callback));
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(clReleaseEvent(gate) || clReleaseEvent(marker));
}

static void on_built(cl_program program, void *callback) {
    (void)program;
    ((void (*)(void))callback)();
}

void inside_runtime(void (*callback)(void)) {
    const char *source = "kernel void empty(void) {}";
    CHECK(clBuildProgram(clCreateProgramWithSource(context, 1, &source, NULL, &status), 0, NULL, NULL, on_built, callback));
}
