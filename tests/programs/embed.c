// Programs that link the library and use its C API. The argument names one.
#include "common.h"
#include <aiflame.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#define EXPECT(call, code)                                                                                  \
    do {                                                                                                    \
        int found = (call);                                                                                 \
        if (found != (code)) {                                                                              \
            fprintf(stderr, "line %d: %s gave %d: %s\n", __LINE__, #call, found, aiflame_last_error());     \
            _exit(98);                                                                                      \
        }                                                                                                   \
    } while (0)
#define OK(call) EXPECT(call, AIFLAME_OK)
#define REFUSED(call, code, words) \
    do { EXPECT(call, AIFLAME_ERROR_##code); EXPECT(strstr(aiflame_last_error(), words) != NULL, 1); } while (0)
#define CONFIG(...) (&(aiflame_config){.size = sizeof(aiflame_config), __VA_ARGS__})

static cl_command_queue queue;
static cl_kernel kernel;

static void set_up(void) {
    open_device();
    queue = new_queue(0);
    kernel = empty_kernel();
}

#define DEFINE_SITE(name)                                        \
    static SITE void name(cl_command_queue queue, int launches) { \
        while (launches--)                                       \
            LAUNCH(queue, kernel, 1, NULL);                      \
        CHECK(clFlush(queue));                                   \
    }
DEFINE_SITE(before)
DEFINE_SITE(inside)
DEFINE_SITE(after)
DEFINE_SITE(racing)

static void armed(void) {
    set_up();
    OK(aiflame_range_push("unrecorded"));
    before(queue, 5);
    OK(aiflame_step());
    CHECK(clFinish(queue));
    EXPECT(system("! grep -qx aiflame /proc/$PPID/task/*/comm"), 0);
    EXPECT(getenv("AIFLAME_INTERNAL_RUN") == NULL, 1);
}

enum { THREADS = 8, CYCLES = 1000, WARM_CYCLES = 200 };
// Counts the starts and stops that have returned.
static atomic_int phase;
static atomic_long inside_launches, racing_launches;
static pthread_barrier_t barrier;

static void *cycle_thread(void *unused) {
    cl_command_queue own = new_queue(0);
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        before(own, 1);
        for (int half = 0; half < 2; half++) {
            int seen = phase;
            pthread_barrier_wait(&barrier);
            // The main thread is in aiflame_start or aiflame_stop now.
            for (int launch = 0; launch < 4 && phase == seen; launch++, racing_launches++)
                racing(own, 1);
            pthread_barrier_wait(&barrier);
            half ? after(own, 1) : inside(own, 3);
            inside_launches += half ? 0 : 3;
        }
    }
    CHECK(clFinish(own));
    return unused;
}

// Prints the launches made inside windows and while they switched, then the heap after warm-up and at the end.
static void cycles(void) {
    set_up();
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, cycle_thread, NULL);
    size_t heap[2] = {0};
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        for (int half = 0; half < 2; half++) {
            pthread_barrier_wait(&barrier);
            OK(half ? aiflame_stop() : aiflame_start(CONFIG(.timeline_mb = "0")));
            phase++;
            if (half && (cycle == WARM_CYCLES || cycle == CYCLES - 1))
                heap[cycle != WARM_CYCLES] = mallinfo2().uordblks + mallinfo2().hblkhd;
            pthread_barrier_wait(&barrier);
        }
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %ld %zu %zu\n", (long)inside_launches, (long)racing_launches, heap[0], heap[1]);
}

static void folders(void) {
    set_up();
    const char *names[] = {"first", "second", "first", "gone", "gone"};
    for (int i = 0; i < 5; i++) {
        EXPECT(system("rm -rf gone"), 0);
        OK(aiflame_start(CONFIG(.output = names[i])));
        inside(queue, 1 << i);
        OK(aiflame_stop());
        after(queue, 1);
    }
    CHECK(clFinish(queue));
}

static void print_report(const char *text, size_t length, void *title) {
    EXPECT(strlen(text) == length, 1);
    printf("== %s\n%s", (char *)title, text);
}

static void reports(void) {
    set_up();
    OK(aiflame_start(NULL));
    REFUSED(aiflame_report(NULL, NULL, 0, print_report, "none"), NO_DATA, "no kernel launch");
    before(queue, 2);
    CHECK(clFinish(queue));
    OK(aiflame_report("launches", "folded", 0, print_report, "kept"));
    OK(aiflame_flush());
    EXPECT(rename("run/flamegraph.folded", "flushed.folded"), 0);
    inside(queue, 3);
    OK(aiflame_report("launches", "folded", AIFLAME_REPORT_RESET, print_report, "reset"));
    after(queue, 4);
    OK(aiflame_stop());
    OK(aiflame_report("launches", "folded", 0, print_report, "since"));
}

static void save_report(const char *bytes, size_t length, void *path) {
    FILE *file = fopen(path, "w");
    EXPECT(fwrite(bytes, 1, length, file) == length && !fclose(file), 1);
}

static void exports(void) {
    set_up();
    OK(aiflame_start(NULL));
    before(queue, 2);
    OK(aiflame_report("launches", "pprof", AIFLAME_REPORT_RESET, save_report, "first.pb.gz"));
    inside(queue, 3);
    CHECK(clFinish(queue));
    REFUSED(aiflame_report(NULL, "chrome", AIFLAME_REPORT_RESET, save_report, "none"), INVALID_ARGUMENT, "timeline");
    OK(aiflame_report("launches", "pprof", 0, save_report, "second.pb.gz"));
    OK(aiflame_report(NULL, "csv", 0, save_report, "second.csv"));
    OK(aiflame_report("launches", "html", 0, save_report, "second.html"));
    OK(aiflame_report("launches", "markdown", 0, save_report, "second.md"));
}

static void misuse(void) {
    uint64_t number;
    errno = EDOM;
    EXPECT(*aiflame_last_error(), 0);
    REFUSED(aiflame_stop(), WRONG_STATE, "not been started");
    REFUSED(aiflame_flush(), WRONG_STATE, "not been started");
    REFUSED(aiflame_report(NULL, NULL, 0, print_report, ""), WRONG_STATE, "not been started");
    REFUSED(aiflame_range_pop(), WRONG_STATE, "no open range");
    REFUSED(aiflame_range_push(NULL), INVALID_ARGUMENT, "name is NULL");
    REFUSED(aiflame_range_save(NULL), INVALID_ARGUMENT, "NULL");
    REFUSED(aiflame_range_adopt(12345), INVALID_ARGUMENT, "did not give");
    REFUSED(aiflame_range_adopt(1ull << 32 | 12345), INVALID_ARGUMENT, "did not give");
    REFUSED(aiflame_add_launch(NULL, &number), INVALID_ARGUMENT, "launch is NULL");
    REFUSED(aiflame_add_launch(&(aiflame_launch){.size = sizeof(aiflame_launch)}, &number), INVALID_ARGUMENT, "kernel is NULL");
    REFUSED(aiflame_add_launch(&(aiflame_launch){.size = sizeof(aiflame_launch), .kernel = "k"}, NULL), INVALID_ARGUMENT, "ticket");
    REFUSED(aiflame_add_times(77, 1, 2), INVALID_ARGUMENT, "did not give");
    REFUSED(aiflame_add_times(0, 2, 1), INVALID_ARGUMENT, "before");
    REFUSED(aiflame_add_samples(0, NULL), INVALID_ARGUMENT, "samples is NULL");
    REFUSED(aiflame_start(&(aiflame_config){0}), INVALID_ARGUMENT, "sizeof");
    REFUSED(aiflame_start(CONFIG(.output = "/proc/no/such/folder")), IO, "/proc/no/such/folder");

    // Each field reaches the option of its own name.
#define REFUSES_FIELD(field) REFUSED(aiflame_start(CONFIG(.field = "")), INVALID_ARGUMENT, #field " is \"\": expected")
    REFUSES_FIELD(output); REFUSES_FIELD(start); REFUSES_FIELD(delay); REFUSES_FIELD(duration); REFUSES_FIELD(backends);
    REFUSES_FIELD(cupti); REFUSES_FIELD(sampling); REFUSES_FIELD(kernel_lines); REFUSES_FIELD(timeline_mb); REFUSES_FIELD(log); REFUSES_FIELD(mspti);
    REFUSES_FIELD(host_sampling);
    REFUSES_FIELD(overhead);

    struct { aiflame_config known; const char *later; } newer = {{.size = sizeof newer}, "set"};
    REFUSED(aiflame_start(&newer.known), INVALID_ARGUMENT, "later aiflame");
    newer.later = NULL;
    OK(aiflame_start(&newer.known));
    REFUSED(aiflame_start(NULL), WRONG_STATE, "already");
    REFUSED(aiflame_report("colour", NULL, 0, print_report, ""), INVALID_ARGUMENT, "time, stalls");
    REFUSED(aiflame_report(NULL, "gif", 0, print_report, ""), INVALID_ARGUMENT, "text, folded");
    REFUSED(aiflame_report(NULL, NULL, 2, print_report, ""), INVALID_ARGUMENT, "flags");
    REFUSED(aiflame_report(NULL, NULL, 0, NULL, NULL), INVALID_ARGUMENT, "callback");
    OK(aiflame_stop());
    REFUSED(aiflame_stop(), WRONG_STATE, "not been started");
    // What lies past an older struct's end is not read.
    OK(aiflame_start(&(aiflame_config){.size = offsetof(aiflame_config, start), .start = "garbage"}));
    OK(aiflame_stop());
    EXPECT(errno, EDOM);
    puts(aiflame_version());
}

static void *contend(void *counts) {
    for (int round = 0; round < 100; round++) {
        ((atomic_int *)counts)[0] += aiflame_start(NULL) == AIFLAME_OK;
        OK(aiflame_range_push("contended"));
        OK(aiflame_step());
        aiflame_flush();
        OK(aiflame_range_pop());
        ((atomic_int *)counts)[1] += aiflame_stop() == AIFLAME_OK;
    }
    return NULL;
}

// Prints how many starts and stops succeeded.
static void contention(void) {
    atomic_int counts[2] = {0};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, contend, counts);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    printf("%d %d\n", counts[0], counts[1]);
}

static SITE void *worker(void *saved) {
    OK(aiflame_range_adopt(*(uint64_t *)saved));
    inside(queue, 2);
    OK(aiflame_range_pop());
    after(queue, 1);
    return NULL;
}

static SITE void handle(const char *name) {
    OK(aiflame_range_push(name));
    racing(queue, 1);
    OK(aiflame_range_pop());
}

static SITE void ranges(void) {
    set_up();
    uint64_t saved;
    OK(aiflame_range_push("older than the recording"));
    OK(aiflame_start(NULL));
    OK(aiflame_range_push("a;b\n\xff"));
    OK(aiflame_range_save(&saved));
    before(queue, 1);
    OK(aiflame_range_pop());
    OK(aiflame_range_pop());
    pthread_t thread;
    pthread_create(&thread, NULL, worker, &saved);
    pthread_join(thread, NULL);
    for (int request = 0; request < 20000; request++) {
        char name[32];
        snprintf(name, sizeof name, "request %d", request);
        handle(name);
    }
    for (int depth = 0; depth < 10000; depth++)
        OK(aiflame_range_push("deep"));
    for (int depth = 0; depth < 10000; depth++)
        OK(aiflame_range_pop());
    after(queue, 4);
    CHECK(clFinish(queue));
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static SITE uint64_t own_launch(const char *name, uint64_t start_ns, uint64_t duration_ns) {
    uint64_t ticket;
    OK(aiflame_add_launch(&(aiflame_launch){.size = sizeof(aiflame_launch), .kernel = name, .file = "src/ops.dsl", .device = "NPU"}, &ticket));
    if (duration_ns)
        OK(aiflame_add_times(ticket, start_ns, start_ns + duration_ns));
    return ticket;
}

static SITE void own_runtime(void) {
    EXPECT(own_launch("unrecorded", 1, 1), 0);
    OK(aiflame_step());
    OK(aiflame_start(NULL));
    uint64_t start_ns = now_ns(), ticket = own_launch("gemm", start_ns, 4000000);
    own_launch("ncclAllReduce", start_ns + 3000000, 3000000);
    REFUSED(aiflame_add_times(ticket, start_ns, start_ns + 4000000), INVALID_ARGUMENT, "already");
    uint64_t untimed = own_launch("unfinished", 0, 0), unix_ns = time(NULL) * 1000000000ull;
    REFUSED(aiflame_add_times(untimed, unix_ns, unix_ns + 1000), INVALID_ARGUMENT, "CLOCK_MONOTONIC");
    // As in microseconds.
    REFUSED(aiflame_add_times(untimed, start_ns / 1000, start_ns / 1000 + 1), INVALID_ARGUMENT, "CLOCK_MONOTONIC");
    aiflame_samples samples = {sizeof samples, 30, 0x40, "src/ops.dsl", 7, "mac", "memory"};
    OK(aiflame_add_samples(ticket, &samples));
    samples.count = 10, samples.stall_reason = "active";
    OK(aiflame_add_samples(ticket, &samples));
    usleep(10000);
    OK(aiflame_step());
    usleep(1000);
    OK(aiflame_step());
    OK(aiflame_stop());
}

// Launches from one place get their times in any order, and after a refusal.
static SITE void tickets(void) {
    OK(aiflame_start(NULL));
    uint64_t tickets[4], start_ns = now_ns();
    for (volatile int i = 0; i < 4; i++)
        tickets[i] = own_launch("gemm", 0, 0);
    REFUSED(aiflame_add_times(tickets[2], start_ns, -1), INVALID_ARGUMENT, "future");
    for (int i = 2; i >= 0; i--) {
        OK(aiflame_add_times(tickets[i], start_ns, start_ns + 1000));
        REFUSED(aiflame_add_times(tickets[i], start_ns, start_ns + 1000), INVALID_ARGUMENT, "already");
    }
    REFUSED(aiflame_add_times(tickets[3] + 1, start_ns, start_ns + 1000), INVALID_ARGUMENT, "did not give");
}

static void forked(void) {
    OK(aiflame_start(NULL));
    uint64_t ticket = own_launch("parent", now_ns(), 1000);
    if (fork() == 0) {
        REFUSED(aiflame_add_times(ticket, 1, 2), INVALID_ARGUMENT, "this process");
        own_launch("child", now_ns(), 2000);
        OK(aiflame_stop());
        _exit(0);
    }
    wait(&status);
    EXPECT(status, 0);
}

static atomic_int is_done;

static void *flush_on(void *unused) {
    while (!is_done)
        OK(aiflame_flush());
    return unused;
}

// Children are forked while the folder is locked, and before a delay is over. They live until the parent is done.
static void workers(void) {
    int parent_alive[2];
    EXPECT(pipe(parent_alive), 0);
    OK(aiflame_start(CONFIG(.delay = "1")));
    pthread_t flusher;
    pthread_create(&flusher, NULL, flush_on, NULL);
    for (int i = 0; i < 10; i++, usleep(1000)) {
        if (fork())
            continue;
        close(parent_alive[1]);
        usleep(1100000);
        own_launch("worker", now_ns(), 1000);
        EXPECT(read(parent_alive[0], &status, 1), 0);
        exit(0);
    }
    is_done = 1;
    pthread_join(flusher, NULL);
    OK(aiflame_stop());
    EXPECT(system("flock --timeout 1 run/.lock true"), 0);
    close(parent_alive[1]);
    while (wait(&status) > 0)
        EXPECT(status, 0);
}

static void restarts(void) {
    OK(aiflame_start(CONFIG(.output = "earlier", .duration = "0.5")));
    uint64_t ticket = own_launch("earlier", 0, 0);
    usleep(1000000);
    OK(aiflame_start(NULL));
    OK(aiflame_add_times(ticket, 1, 2));
    own_launch("later", now_ns(), 1000);
    REFUSED(aiflame_report("bytes", NULL, AIFLAME_REPORT_RESET, print_report, ""), NO_DATA, "copies");
    OK(aiflame_report("time", "folded", 0, print_report, "kept"));
}

// Under a preload.
static void preloaded(void) {
    set_up();
    before(queue, 1);
    REFUSED(aiflame_start(CONFIG(.output = "/proc/no/such/folder")), IO, "/proc/no/such/folder");
    before(queue, 1);
    OK(aiflame_start(NULL));
    inside(queue, 2);
    OK(aiflame_stop());
    after(queue, 4);
    CHECK(clFinish(queue));
}

int main(int, char **arguments) {
#define PROGRAM(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    PROGRAM(armed) PROGRAM(cycles) PROGRAM(folders) PROGRAM(reports) PROGRAM(misuse) PROGRAM(contention)
    PROGRAM(ranges) PROGRAM(own_runtime) PROGRAM(tickets)
    PROGRAM(forked) PROGRAM(workers) PROGRAM(restarts) PROGRAM(preloaded)
    PROGRAM(exports)
    return 97;
}
