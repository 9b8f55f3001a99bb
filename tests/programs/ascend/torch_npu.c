// Hands launches to a queue thread as torch_npu does, each inside a real record of PyTorch's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define BY_DLSYM
#include "app.h"

// std::variant<std::string_view, ...>
typedef struct {
    size_t length;
    const char *text;
    uint8_t index;
} Name;

void construct(void *record, uint8_t scope) __asm__("_ZN2at14RecordFunctionC1ENS_11RecordScopeE");
void destruct(void *record) __asm__("_ZN2at14RecordFunctionD1Ev");
void begin(void *record, Name name, int64_t number) __asm__(BEGIN_SYMBOL);

enum { CAPACITY = 4096 };

Stream *stream;
static const char *tasks[CAPACITY];
static _Atomic size_t written, done;
static _Atomic int is_held;
static int has_queue;
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

void *look_up(const char *name) {
    const char *library = !strncmp(name, "aclnn", 5) ? "libopapi.so" : !strncmp(name, "Hccl", 4) ? "libhccl.so" : "libascendcl.so";
    return dlsym(dlopen(library, RTLD_LAZY), name);
}

static void run(const char *task) {
    static const Kernel ATTENTION = {"paged_attention", "KERNEL_MIX_AIC", 70000};
    static char data[800];
    if (!strcmp(task, "aclnnAdd")) RUN(aclnnAdd, stream);
    if (!strcmp(task, "aclnnMatmul")) RUN(aclnnMatmul, stream);
    if (!strcmp(task, "aclnnInplaceCopy")) RUN(aclnnInplaceCopy, stream);
    if (!strcmp(task, "unannounced")) RUN(aclnnAddmm, stream);
    if (!strcmp(task, "HcclAllreduce")) CALL(HcclAllReduce, NULL, NULL, 250000, HCCL_FLOAT, 0, data, stream);
    if (!strcmp(task, "acl_memcpy_host_to_device")) CALL(aclrtMemcpyAsync, data, 800, data, 800, HOST_TO_DEVICE, stream);
    if (!strcmp(task, "triton_fused")) {
        CALL(rtFunctionRegister, NULL, &ATTENTION, "triton_fused_0", "triton_fused", 0);
        CALL(rtKernelLaunch, &ATTENTION, 1, NULL, 0, NULL, stream);
    }
    if (!strcmp(task, "PagedAttentionOperation"))
        for (int part = 0; part < 2; part++) CALL(aclrtLaunchKernel, &ATTENTION, 1, NULL, 0, stream);
}

static void *consume(void *unused) {
    prctl(PR_SET_NAME, "acl_thread");
    CALL(aclrtSetDevice, 0);
    for (;; usleep(200))
        for (; done < written && !is_held; done++) run(tasks[done % CAPACITY]);
    return NULL;
}

void start(int with_queue) {
    CALL(aclInit, NULL);
    CALL(aclrtSetDevice, 0);
    CALL(aclrtCreateStream, &stream);
    REQUIRE(look_up("aclnnAdd"));
    if ((has_queue = with_queue)) pthread_create(&(pthread_t){0}, NULL, consume, NULL);
}

// So that the queue fills.
void hold(void) { is_held = 1; }

// With no task, the record has a name and nothing to show for it.
static void in_record(const char *name, const char *task, int depth) {
    uint64_t record[256];
    construct(record, 0);
    begin(record, (Name){strlen(name), name, 0}, -1);
    if (depth > 1) {
        in_record(name, task, depth - 1);
    } else if (task && has_queue) {
        pthread_mutex_lock(&writing);
        tasks[written % CAPACITY] = strdup(task);
        written++;
        pthread_mutex_unlock(&writing);
    } else if (task) {
        CALL(aclrtSetDevice, 0);
        run(task);
    }
    destruct(record);
}

// A process group has a record of its own around the queue's.
void enqueue(const char *name, const char *task) { in_record(name, task, strncmp(name, "Hccl", 4) ? 1 : 2); }

void synchronize(void) {
    for (is_held = 0; done < written;) usleep(200);
    CALL(aclrtSynchronizeStream, stream);
    REQUIRE(FUNCTION(sim_failures)() == 0);
}
