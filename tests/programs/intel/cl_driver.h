// A test OpenCL driver, built from cl_driver*.c and loaded through OCL_ICD_VENDORS. It presents the cards of gpu.h as
// Intel's compute-runtime does. A program is a zebin for one device, and a kernel runs the script in its argument 0.
// A call that it lacks aborts.
#pragma once
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "gpu.h"

#pragma GCC visibility push(hidden)

struct object {
    const cl_icd_dispatch *dispatch;
    atomic_uint references;
};

struct _cl_device_id {
    const cl_icd_dispatch *dispatch;
    unsigned card, first_tile, tiles;
};

struct _cl_context {
    struct object object;
    cl_uint device_count;
    cl_device_id devices[];
};

struct _cl_kernel {
    struct object object;
    cl_program program;
    cl_device_id device;
    const char *name;
    const uint8_t *code;
    size_t code_bytes;
    uint64_t gpu_address;
    const struct gpu_script *script;
};

extern cl_icd_dispatch dispatch;
void add_program_calls(void);
void add_queue_calls(void);

// Zeroed, with one reference.
void *new_object(size_t bytes);
bool has_device(cl_context context, cl_device_id device);
// The device's clock runs at the host's rate, from another origin.
uint64_t device_now_ns(void);

static inline cl_int retain(void *object) {
    ((struct object *)object)->references++;
    return CL_SUCCESS;
}

static inline bool drops_last_reference(void *object) { return --((struct object *)object)->references == 0; }

static inline void *with_status(void *object, cl_int status, cl_int *status_out) {
    if (status_out) *status_out = status;
    return object;
}

// The last three parameters of every clGet*Info call, and the ways to answer it.
#define REPLY size_t room, void *value, size_t *size_out
#define ANSWER_BYTES(reply, bytes) answer(reply, bytes, room, value, size_out)
#define ANSWER(type, ...) ANSWER_BYTES(&(type){__VA_ARGS__}, sizeof(type))
#define ANSWER_TEXT(text) ANSWER_BYTES(text, strlen(text) + 1)
cl_int answer(const void *reply, size_t bytes, REPLY);

#pragma GCC visibility pop
