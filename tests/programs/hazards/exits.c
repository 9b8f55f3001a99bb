// Cases that end the process, or launch while it ends.
#include "cases.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void exit_with_3(void) { exit(3); }

// No runtime survives a launch after its destructors, so these threads pause just before those.
static _Atomic int is_pausing, paused, has_launched, is_late;

void await_lateness(void) {
    while (!is_late) usleep(1000);
}

static SITE void *in_background(void *lane) {
    for (;; has_launched = 1) {
        if (is_pausing) {
            paused++;
            await_lateness();
        }
        enqueue((long)lane);
        wait_for((long)lane);
    }
    return NULL;
}

static void pause_background(void) {
    for (is_pausing = 1; paused < 2;) usleep(100);
}

// Before the first launch, so that the threads still launch during the profiler's first exit handler.
void prepare_to_exit(void) { atexit(pause_background); }

// On a stack with little room, while two other threads launch.
void exit_from_thread(void) {
    for (long lane = 1; lane <= 2; lane++) EXPECT(!pthread_create(&(pthread_t){0}, NULL, in_background, (void *)lane));
    while (!has_launched) usleep(100);
    run_thread(exit_with_3, 32 << 10);
}

static void fault(void) { *(volatile int *volatile){0} = 1; }
static void exit_with_9(void) { puts("late"), fputs("late\n", stderr), printf("unflushed"), exit(9); }
static void leave_with_9(void) { _exit(9); }

static void *fail_late(void *failure) {
    await_lateness();
    ((void (*)(void))failure)();
    return NULL;
}

static _Atomic int watches_exit, watches_death;

void watch_for_lingering(void) { watches_death = 1; }

// Threads wake up if the process lingers after its destructors, and find that nothing works.
void fail_if_exit_lingers(void) {
    void (*failures[])(void) = {fault, abort, leave_with_9, exit_with_9, exit_with_9, exit_with_9, exit_with_9};
    for (int i = 0; i < 7; i++) EXPECT(!pthread_create(&(pthread_t){0}, NULL, fail_late, failures[i]));
    watches_exit = 1;
}

// The profiler removes a file when it has finished the recording.
int unlink(const char *path) {
    if ((watches_death || (watches_exit && paused)) && strstr(path, ".control")) {
        is_late = !mkdir("lingered", 0700);
        usleep(100000);
    }
    return unlinkat(AT_FDCWD, path, 0);
}

static int watches_handoff;

// The same for `aiflame record`, which needs no launch.
void fail_if_handoff_lingers(void) { fail_if_exit_lingers(), watches_handoff = 1; }

// The profiler looks at the limits before it hands the process back.
int getrlimit(__rlimit_resource_t resource, struct rlimit *limit) {
    if (watches_handoff && resource == RLIMIT_DATA) {
        is_late = !mkdir("lingered", 0700);
        usleep(100000);
    }
    return prlimit(0, resource, NULL, limit);
}

// `exit` flushes the newest stream first.
void print_to_two_streams(void) { printf("older"), fprintf(fdopen(dup(STDOUT_FILENO), "w"), "newer"); }

void underscore_exit(void) { _exit(3); }
void capital_exit(void) { _Exit(3); }
void exit_quickly(void) { quick_exit(3); }

static void *launch_and_leave(void *unused) {
    usleep(50000);
    twice();
    return unused;
}

// The process lasts until its last thread has ended.
void main_thread_leaves(void) {
    EXPECT(!pthread_create(&(pthread_t){0}, NULL, launch_and_leave, NULL));
    pthread_exit(NULL);
}

static void await_term(void) { kill(getpid(), SIGTERM), sleep(5); }
void hang_at_exit_until_term(void) { await_test(), atexit(await_term); }

static void prepare_to_die(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    await_test();
    start_background(-1);
    usleep(5000);
}

void die_by_abort(void) { prepare_to_die(), abort(); }
void die_by_fault(void) { prepare_to_die(), fault(); }
void die_by_term(void) { prepare_to_die(), kill(getpid(), SIGTERM), pause(); }
void die_by_kill(void) { prepare_to_die(), kill(getpid(), SIGKILL), pause(); }

// A signal that every thread of the program's blocks must wait for it, and not go to one of a profiler's.
static sigset_t interrupts;

void block_interrupts(void) {
    sigaddset(&interrupts, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupts, NULL);
}

void count_interrupts(void) {
    int count = 0;
    puts("waiting");
    while (sigtimedwait(&interrupts, NULL, &(struct timespec){count ? 0 : 30, 300000000}) == SIGINT) count++;
    exit(count);
}

static void exit_by_handler(int signal) { exit(signal); }

void exit_in_handler(void) {
    signal(SIGINT, exit_by_handler);
    raise(SIGINT);
}

static ssize_t interrupt(void *cookie, const char *bytes, size_t count) {
    (void)cookie, (void)bytes;
    exit_in_handler();
    return count;
}

static void nothing(void) {}

// malloc_stats prints under the allocator's lock, which a process takes once it has had a second thread.
void exit_in_handler_inside_malloc(void) {
    run_thread(nothing, 1 << 20);
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = interrupt});
    setvbuf(stderr, NULL, _IONBF, 0);
    malloc_stats();
}

// Before the first launch, so that they run after the profiler's own.
void launch_at_exit(void) { atexit(twice); }

static void (*last_work)(void);
void launch_in_destructor(void) { last_work = thrice; }

__attribute__((destructor)) static void destruct(void) {
    if (last_work) last_work();
}

static pthread_key_t key;

// It arms itself again, and so also runs after the profiler's destructor for the thread.
static SITE void at_thread_exit(void *rounds) {
    once();
    pthread_setspecific(key, (char *)rounds - 1);
}

static void arm_key(void) { pthread_setspecific(key, (void *)3); }

// Three launches.
void launch_as_thread_ends(void) {
    EXPECT(!pthread_key_create(&key, at_thread_exit));
    run_thread(arm_key, 1 << 20);
}
