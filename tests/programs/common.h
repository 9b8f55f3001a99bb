// What every OpenCL test program needs.
#pragma once
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A function that stays a frame of its own under its own name, and never jumps to its callee.
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

#define CHECK(call) check(call, #call)
static inline void check(cl_int status, const char *call) {
    if (status != CL_SUCCESS) {
        fprintf(stderr, "%s: error %d\n", call, status);
        _exit(99);
    }
}

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_int status;

static inline void open_device(void) {
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    CHECK(status);
}

static inline cl_command_queue new_queue(cl_command_queue_properties flags) {
    cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES, flags, 0};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, properties, &status);
    CHECK(status);
    return queue;
}

static inline cl_program new_program(const char *source, const char *options) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    CHECK(status);
    CHECK(clBuildProgram(program, 0, NULL, options, NULL, NULL));
    return program;
}

static inline cl_kernel new_kernel(cl_program program, const char *name) {
    cl_kernel kernel = clCreateKernel(program, name, &status);
    CHECK(status);
    return kernel;
}

static inline cl_kernel empty_kernel(void) {
    return new_kernel(new_program("kernel void empty(void) {}", NULL), "empty");
}

static inline cl_mem new_buffer(size_t bytes) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    CHECK(status);
    return buffer;
}

#define LAUNCH(queue, kernel, items, event) \
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){items}, NULL, 0, NULL, event))

// Also releases the event.
static inline cl_ulong event_ns(cl_event event) {
    cl_ulong start, end;
    CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    CHECK(clReleaseEvent(event));
    return end - start;
}
