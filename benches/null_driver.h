// An OpenCL driver whose calls do nothing.
//
// This stands in for the loader too: it initialises the preloaded library as a layer over the
// driver, so that all the time beyond the bare call is aiflame's.
#pragma once
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset, const size_t *global,
                      const size_t *local, cl_uint waits, const cl_event *wait_list, cl_event *event) {
    (void)queue, (void)kernel, (void)dimensions, (void)offset, (void)local, (void)waits, (void)wait_list;
    if (event)
        *event = (cl_event)*global;
    return CL_SUCCESS;
}

static cl_int release(void *object) {
    (void)object;
    return CL_SUCCESS;
}

// Every event is complete and took a nanosecond for each work item, every name is "null", and all else is zero.
static cl_int query(void *object, cl_uint name, size_t size, void *value, size_t *size_out) {
    cl_ulong reply = name == CL_PROFILING_COMMAND_END ? 1000 + (cl_ulong)object : name == CL_PROFILING_COMMAND_START ? 1000 : 0;
    if (name == CL_KERNEL_FUNCTION_NAME || name == CL_DEVICE_NAME)
        memcpy(&reply, "null", 4);
    if (value)
        memcpy(value, &reply, size < sizeof reply ? size : sizeof reply);
    if (size_out)
        *size_out = sizeof reply;
    return CL_SUCCESS;
}

static cl_icd_dispatch driver;
static const cl_icd_dispatch *layer;

static void join_layer(void) {
    driver.clEnqueueNDRangeKernel = enqueue;
    driver.clReleaseEvent = (void *)release;
    driver.clGetDeviceInfo = (void *)query;
    driver.clGetCommandQueueInfo = (void *)query;
    driver.clGetKernelInfo = (void *)query;
    driver.clGetEventInfo = (void *)query;
    driver.clGetEventProfilingInfo = (void *)query;
    cl_int (*get_info)(cl_uint, size_t, void *, size_t *) = dlsym(RTLD_DEFAULT, "clGetLayerInfo");
    cl_int (*init)(cl_uint, const cl_icd_dispatch *, cl_uint *, const cl_icd_dispatch **) = dlsym(RTLD_DEFAULT, "clInitLayer");
    cl_uint version, entries;
    if (!init || get_info(0x4240, sizeof version, &version, NULL) || init(sizeof driver / sizeof(void *), &driver, &entries, &layer)) {
        fprintf(stderr, "run this benchmark under `aiflame record`\n");
        exit(1);
    }
}

// As a function, even inlined, it would be one more frame in the graph.
#define LAUNCH_THROUGH(api, duration_ns) \
    (api)->clEnqueueNDRangeKernel((cl_command_queue)16, (cl_kernel)32, 1, NULL, (size_t[]){duration_ns}, NULL, 0, NULL, NULL)
