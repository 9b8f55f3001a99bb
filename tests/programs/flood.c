// Threads launch empty kernels as fast as they can, and the program prints their event time.
// Usage: flood THREADS LAUNCHES_EACH [paused]
// While paused, every write to a file blocks, as on a hung filesystem.
#include "common.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

enum { BATCH = 1000 };

static atomic_int writes_block, writer_is_blocked;
static atomic_ulong total_ns;
static cl_kernel kernel;
static int launches_each;

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    while (writes_block) {
        writer_is_blocked = 1;
        usleep(1000);
    }
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}

static SITE void *flood(void *queue) {
    cl_event events[BATCH];
    for (int done = 0; done < launches_each; done += BATCH) {
        for (int i = 0; i < BATCH; i++)
            LAUNCH(queue, kernel, 1, &events[i]);
        CHECK(clFinish(queue));
        for (int i = 0; i < BATCH; i++)
            total_ns += event_ns(events[i]);
    }
    return NULL;
}

static SITE void start_collector(void) {
    cl_command_queue queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    cl_event event;
    LAUNCH(queue, kernel, 1, &event);
    CHECK(clFinish(queue));
    total_ns += event_ns(event);
}

int main(int argc, char **argv) {
    int thread_count = atoi(argv[1]);
    launches_each = atoi(argv[2]);
    open_device();
    kernel = empty_kernel();
    writes_block = argc > 3;
    start_collector();
    while (writes_block && !writer_is_blocked)
        usleep(1000);

    pthread_t threads[thread_count];
    for (int i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, flood, new_queue(CL_QUEUE_PROFILING_ENABLE));
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    writes_block = 0;
    printf("%lu\n", total_ns);
}
