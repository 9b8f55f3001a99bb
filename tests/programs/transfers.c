// Every kind of transfer, each of a size of its own, and a wait of a known length.
#define CL_ENABLE_BETA_EXTENSIONS
#include "common.h"
#include <pthread.h>

#define EXTENSION(name) ((name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name))

static cl_command_queue queue;
static char host[1 << 16];
static const size_t ORIGIN[] = {0, 0, 0};
static const int PATTERN[] = {1, 2, 3, 4};

static SITE void buffers(void) {
    cl_mem a = new_buffer(sizeof host), b = new_buffer(sizeof host);
    CHECK(clEnqueueWriteBuffer(queue, a, CL_FALSE, 0, 1000, host, 0, NULL, NULL));
    CHECK(clEnqueueCopyBuffer(queue, a, b, 0, 0, 2000, 0, NULL, NULL));
    CHECK(clEnqueueFillBuffer(queue, a, PATTERN, 4, 0, 3000, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, b, CL_TRUE, 0, 4000, host, 0, NULL, NULL));
    void *mapped = clEnqueueMapBuffer(queue, a, CL_TRUE, CL_MAP_READ, 0, 5000, 0, NULL, NULL, &status);
    CHECK(status);
    CHECK(clEnqueueUnmapMemObject(queue, a, mapped, 0, NULL, NULL));
    CHECK(clEnqueueMigrateMemObjects(queue, 1, &a, 0, 0, NULL, NULL));
    CHECK(clEnqueueWriteBufferRect(queue, a, CL_TRUE, ORIGIN, ORIGIN, (size_t[]){10, 3, 2}, 0, 0, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueCopyBufferRect(queue, a, b, ORIGIN, ORIGIN, (size_t[]){10, 4, 2}, 0, 0, 0, 0, 0, NULL, NULL));
    CHECK(clEnqueueReadBufferRect(queue, b, CL_TRUE, ORIGIN, ORIGIN, (size_t[]){10, 5, 2}, 0, 0, 0, 0, host, 0, NULL, NULL));
}

static SITE void images(void) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 32, .image_height = 32};
    cl_mem a = clCreateImage(context, 0, &format, &shape, NULL, &status), b = clCreateImage(context, 0, &format, &shape, NULL, &status);
    CHECK(status);
    cl_mem buffer = new_buffer(sizeof host);
    CHECK(clEnqueueWriteImage(queue, a, CL_TRUE, ORIGIN, (size_t[]){10, 1, 1}, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueCopyImage(queue, a, b, ORIGIN, ORIGIN, (size_t[]){10, 2, 1}, 0, NULL, NULL));
    CHECK(clEnqueueCopyImageToBuffer(queue, a, buffer, ORIGIN, (size_t[]){10, 3, 1}, 0, 0, NULL, NULL));
    CHECK(clEnqueueCopyBufferToImage(queue, buffer, a, 0, ORIGIN, (size_t[]){10, 4, 1}, 0, NULL, NULL));
    CHECK(clEnqueueFillImage(queue, a, PATTERN, ORIGIN, (size_t[]){10, 5, 1}, 0, NULL, NULL));
    CHECK(clEnqueueReadImage(queue, a, CL_TRUE, ORIGIN, (size_t[]){10, 6, 1}, 0, 0, host, 0, NULL, NULL));
    size_t pitch;
    void *mapped = clEnqueueMapImage(queue, a, CL_TRUE, CL_MAP_READ, ORIGIN, (size_t[]){10, 7, 1}, &pitch, NULL, 0, NULL, NULL, &status);
    CHECK(status);
    CHECK(clEnqueueUnmapMemObject(queue, a, mapped, 0, NULL, NULL));
}

static SITE void shared_virtual_memory(void) {
    void *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof host, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, memory, host, 100, 0, NULL, NULL));
    CHECK(clEnqueueSVMMemFill(queue, memory, PATTERN, 4, 200, 0, NULL, NULL));
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, memory, 300, 0, NULL, NULL));
    CHECK(clEnqueueSVMUnmap(queue, memory, 0, NULL, NULL));
}

static SITE void unified_memory(void) {
    void *a = EXTENSION(clDeviceMemAllocINTEL)(context, device, NULL, sizeof host, 0, &status);
    void *b = EXTENSION(clDeviceMemAllocINTEL)(context, device, NULL, sizeof host, 0, &status);
    void *pinned = EXTENSION(clHostMemAllocINTEL)(context, NULL, sizeof host, 0, &status);
    CHECK(status);
    CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_FALSE, a, host, 11, 0, NULL, NULL));
    CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_FALSE, b, a, 22, 0, NULL, NULL));
    CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_TRUE, pinned, b, 33, 0, NULL, NULL));
    CHECK(EXTENSION(clEnqueueMemFillINTEL)(queue, a, PATTERN, 4, 44, 0, NULL, NULL));
}

static SITE void replay_twice(void) {
    cl_command_buffer_khr commands = EXTENSION(clCreateCommandBufferKHR)(1, &queue, NULL, &status);
    CHECK(status);
    CHECK(EXTENSION(clCommandNDRangeKernelKHR)(commands, NULL, NULL, empty_kernel(), 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL, NULL));
    CHECK(EXTENSION(clFinalizeCommandBufferKHR)(commands));
    for (int i = 0; i < 2; i++) {
        CHECK(EXTENSION(clEnqueueCommandBufferKHR)(i, i ? &queue : NULL, commands, 0, NULL, NULL));
        CHECK(clFinish(queue));
    }
}

static void *open_gate(void *gate) {
    usleep(300000);
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    return NULL;
}

static SITE void wait_300_ms(void) {
    cl_event gate = clCreateUserEvent(context, &status), done;
    CHECK(clEnqueueTask(queue, empty_kernel(), 1, &gate, &done));
    pthread_t opener;
    pthread_create(&opener, NULL, open_gate, gate);
    CHECK(clWaitForEvents(1, &done));
    pthread_join(opener, NULL);
}

int main(void) {
    open_device();
    queue = new_queue(0);
    buffers();
    images();
    shared_virtual_memory();
    unified_memory();
    replay_twice();
    wait_300_ms();
    CHECK(clFinish(queue));
}
