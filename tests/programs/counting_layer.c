// A user's layer, written as layers commonly are: one entry calls the other. It prints how many
// launches it saw, and how many of them asked for an event.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch below, own;
static atomic_long launches, with_event;

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset, const size_t *global,
                     const size_t *local, cl_uint waits, const cl_event *wait_list, cl_event *event) {
    cl_int status = below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits, wait_list, event);
    launches += status == CL_SUCCESS;
    with_event += status == CL_SUCCESS && event;
    return status;
}

__attribute__((destructor)) static void print_counts(void) {
    if (launches)
        fprintf(stderr, "layer saw %ld launches, %ld with an event\n", launches, with_event);
}

cl_int clGetLayerInfo(cl_uint name, size_t size, void *value, size_t *size_out) {
    if (name != 0x4240 || (value && size < sizeof(cl_uint)))
        return CL_INVALID_VALUE;
    if (value)
        *(cl_uint *)value = 100;
    if (size_out)
        *size_out = sizeof(cl_uint);
    return CL_SUCCESS;
}

static cl_int init(cl_uint entries, const cl_icd_dispatch *target, cl_uint *entries_out, const cl_icd_dispatch **table_out) {
    size_t bytes = entries * sizeof(void *);
    memcpy(&below, target, bytes < sizeof below ? bytes : sizeof below);
    own.clEnqueueNDRangeKernel = launch;
    *entries_out = sizeof own / sizeof(void *);
    *table_out = &own;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint, const cl_icd_dispatch *, cl_uint *, const cl_icd_dispatch **);

cl_int clInitLayerWithProperties(cl_uint entries, const cl_icd_dispatch *target, cl_uint *entries_out,
                                 const cl_icd_dispatch **table_out, const void *properties) {
    (void)properties;
#ifdef PLAIN_CALLS_OTHER
    return init(entries, target, entries_out, table_out);
#else
    return clInitLayer(entries, target, entries_out, table_out);
#endif
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *entries_out, const cl_icd_dispatch **table_out) {
#ifdef PLAIN_CALLS_OTHER
    return clInitLayerWithProperties(entries, target, entries_out, table_out, NULL);
#else
    return init(entries, target, entries_out, table_out);
#endif
}
