// Cases that launch from awkward stacks.
#include "cases.h"

#include <semaphore.h>
#include <sys/mman.h>
#include <ucontext.h>

void small_stack(void) { run_thread(thrice, 32 << 10); }

static SITE void recurse(int depth) {
    if (depth == 0) twice();
    else recurse(depth - 1);
}

void deep_recursion(void) { recurse(10000); }

void short_lived_threads(void) {
    for (int i = 0; i < 10000; i++) run_thread(once, 256 << 10);
}

// With a page at each end that nobody may read.
static stack_t fenced_stack(size_t bytes) {
    size_t page = getpagesize();
    char *start = mmap(NULL, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(!mprotect(start + page, bytes, PROT_READ | PROT_WRITE));
    return (stack_t){.ss_sp = start + page, .ss_size = bytes};
}

static ucontext_t scheduler, fibers[2];

// The two have the same depth, so that only a return address tells their stacks apart.
#define DEFINE_FIBER(name, index)                                                    \
    static SITE void name(void) {                                                    \
        for (int turn = 0; turn < 5; turn++) {                                       \
            turn % 2 ? twice() : once();                                             \
            swapcontext(&fibers[index], &scheduler);                                 \
        }                                                                            \
    }
DEFINE_FIBER(left_fiber, 0)
DEFINE_FIBER(right_fiber, 1)

// 14 launches from each, which trade their stacks half way.
void on_fibers(void) {
    stack_t stacks[] = {fenced_stack(32 << 10), fenced_stack(32 << 10)};
    for (int half = 0; half < 2; half++) {
        for (int index = 0; index < 2; index++) {
            getcontext(&fibers[index]);
            fibers[index].uc_stack = stacks[index ^ half];
            makecontext(&fibers[index], index ? right_fiber : left_fiber, 0);
        }
        for (int turn = 0; turn < 10; turn++) swapcontext(&scheduler, &fibers[turn % 2]);
    }
}

static SITE void handler(int signal) { signal == SIGUSR1 ? once() : twice(); }

// SIGUSR2's handler has a stack of its own.
SITE void from_handlers(void) {
    stack_t stack = fenced_stack(64 << 10);
    EXPECT(!sigaltstack(&stack, NULL));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR2), raise(SIGUSR1), raise(SIGUSR2);
}

static sem_t called_back;

// A callback must not wait for the runtime.
static SITE void callback(void) {
    enqueue(0);
    sem_post(&called_back);
}

void from_callbacks(void) {
    sem_init(&called_back, 0, 0);
    for (int i = 0; i < 100; i++) {
        after_event(callback);
        sem_wait(&called_back);
    }
    wait_for(0);
}

static SITE void *cancelled(void *unused) {
    pthread_cancel(pthread_self());
    enqueue(0);
    *(int *)unused = 1;
    pthread_testcancel();
    return NULL;
}

// The runtime's launch is no point of cancellation, so none of the profiler's calls may be.
void launch_while_cancelled(void) {
    pthread_t thread;
    void *result;
    int has_returned = 0;
    EXPECT(!pthread_create(&thread, NULL, cancelled, &has_returned) && !pthread_join(thread, &result));
    printf("returned %d, cancelled %d\n", has_returned, result == PTHREAD_CANCELED);
    wait_for(0);
}
