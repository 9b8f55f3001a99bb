// Cases: threads, forks and the program's end.
#include "app.h"

#include <pthread.h>
#include <sys/wait.h>

enum { THREADS = 4 };

static SITE void *worker(void *kernel) {
    List list = new_immediate_list(IN_ORDER), regular = new_list(0, NULL);
    Queue queue = new_queue();
    Event done = new_event(PLAIN);
    LAUNCH(regular, kernel, &USUAL, NULL);
    ZE(zeCommandListClose, regular);
    for (int i = 0; i < 25; i++) {
        LAUNCH(list, kernel, &USUAL, NULL);
        LAUNCH(list, kernel, &USUAL, done);
        ZE(zeCommandQueueExecuteCommandLists, queue, 1, &regular, NULL);
        WAIT(done);
        ZE(zeEventHostReset, done);
        ZE(zeCommandQueueSynchronize, queue, TIMEOUT_NS);
    }
    return NULL;
}

// 4 threads in `worker`, each with 50 launches on an immediate list and 25 by a regular one: `dense` with the usual
// script, 300 times.
CASE(threads) {
    pthread_t workers[THREADS];
    Module module = new_module("dense");
    for (int i = 0; i < THREADS; i++) EXPECT(!pthread_create(&workers[i], NULL, worker, new_kernel(module, "dense")));
    for (int i = 0; i < THREADS; i++) EXPECT(!pthread_join(workers[i], NULL));
}

DEFINE_SITE(before_fork)
DEFINE_SITE(after_fork)

static SITE void across_fork(List list) { LAUNCH(list, scale, LASTING(50), NULL); }

// `dense` with the usual script 3 times from `before_fork`, and 2 from `after_fork`. `scale` from `across_fork` runs
// for 50 ms meanwhile. The child cannot use the driver: it sleeps for 100 ms and calls exit.
CASE(forks) {
    List list = new_immediate_list(IN_ORDER);
    before_fork(list, 3);
    across_fork(list);
    pid_t child = fork();
    if (child == 0) {
        usleep(100000);
        exit(0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    after_fork(list, 2);
}

static SITE void last_launches(List list) {
    Event done = new_event(PLAIN);
    for (int i = 0; i < 5; i++) LAUNCH(list, dense, &USUAL, i == 4 ? done : NULL);
    WAIT(done);
}

// `dense` with the usual script 5 times from `last_launches`. At once after their end, everything is destroyed.
CASE(destroys_everything) { last_launches(new_immediate_list(IN_ORDER)); }

// The same, but the program exits at once.
CASE(destroys_nothing) {
    last_launches(new_immediate_list(IN_ORDER));
    puts("done");
    exit(0);
}

static SITE void never_starts(List list, Event open) { LAUNCH_AFTER(list, scale, LASTING(1), NULL, 1, &open); }

// The same, and it leaves `scale` from `never_starts` waiting for an event that nobody signals.
CASE(exits_while_running) {
    List list = new_immediate_list(IN_ORDER);
    last_launches(list);
    never_starts(list, new_event(PLAIN));
    puts("done");
    exit(0);
}

// The same 5 launches in each of 3 contexts, each of which is destroyed before the next is made.
CASE(contexts) {
    for (int i = 0; i < 3; i++) {
        last_launches(new_immediate_list(IN_ORDER));
        drop_everything();
        context = new_context();
        use_device(device);
    }
}
