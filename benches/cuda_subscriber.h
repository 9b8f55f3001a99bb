// A client of CUPTI that asks for what aiflame does, and throws it all away. Its buffers and flushes are aiflame's too,
// so that CUPTI has the same work for both. Or it writes each kernel's times to a file, as any profiler with a timeline must.
#pragma once
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BUFFER_BYTES = 2 << 20, MAX_SPARE_BUFFERS = 4, FLUSH_INTERVAL_US = 100000 };

static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *spare_buffers[MAX_SPARE_BUFFERS];
static int spare_count;
static FILE *kept;

static void ignore_call(void *argument, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)argument, (void)domain, (void)id, (void)data;
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    pthread_mutex_lock(&spare_lock);
    *buffer = spare_count ? spare_buffers[--spare_count] : malloc(BUFFER_BYTES);
    pthread_mutex_unlock(&spare_lock);
    *size = BUFFER_BYTES, *max_records = 0;
}

static void keep_times(uint8_t *buffer, size_t valid_size) {
    struct times {
        uint64_t node, start_ns;
        uint32_t correlation, duration_ns;
    } *all = malloc(valid_size), *next = all;
    for (CUpti_Activity *record = NULL; valid_size && !cuptiActivityGetNextRecord(buffer, valid_size, &record);) {
        const CUpti_ActivityKernel10 *kernel = (const void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            *next++ = (struct times){kernel->graphNodeId, kernel->start, kernel->correlationId, kernel->end - kernel->start};
    }
    fwrite(all, sizeof *all, next - all, kept);
    free(all);
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid_size) {
    (void)context, (void)stream, (void)size;
    if (kept)
        keep_times(buffer, valid_size);
    pthread_mutex_lock(&spare_lock);
    if (spare_count < MAX_SPARE_BUFFERS)
        spare_buffers[spare_count++] = buffer;
    else
        free(buffer);
    pthread_mutex_unlock(&spare_lock);
}

static void *keep_flushing(void *nothing) {
    while (!usleep(FLUSH_INTERVAL_US))
        cuptiActivityFlushAll(0);
    return nothing;
}

// Of aiflame's callbacks, it enables those that a step reaches. Returns nonzero if anything fails.
static int subscribe(int keeps_times) {
    const CUpti_CallbackId calls[] = {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
                                      CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize};
    const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_MEMCPY2};
    CUpti_SubscriberHandle subscriber;
    int failure = (keeps_times && !(kept = tmpfile())) || cuptiSubscribe(&subscriber, ignore_call, NULL) ||
                  cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        failure = failure || cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, calls[i]);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        failure = failure || cuptiActivityEnable(kinds[i]);
    return failure || pthread_create(&(pthread_t){0}, NULL, keep_flushing, NULL);
}
