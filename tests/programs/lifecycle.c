// Launches at awkward moments and from awkward places. Usage: lifecycle CASE
#include "common.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

static cl_command_queue queue;
static cl_kernel kernel;

static void set_up(void) {
    open_device();
    queue = new_queue(0);
    kernel = empty_kernel();
}

#define DEFINE_SITE(name, launches)           \
    static SITE void name(void) {             \
        for (int i = 0; i < launches; i++)    \
            LAUNCH(queue, kernel, 1, NULL);   \
        CHECK(clFinish(queue));               \
    }
DEFINE_SITE(once, 1)
DEFINE_SITE(twice, 2)
DEFINE_SITE(thrice, 3)
DEFINE_SITE(burst, 36000)

static int wait_for(pid_t child) {
    int wait_status;
    return waitpid(child, &wait_status, 0) == child ? wait_status : -1;
}

// Prints the launches made until a second before its death, then all of them.
static void killed(void) {
    set_up();
    once();
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    long launches = 1, until_last_second = 0;
    for (double seconds = 0; seconds < 2.5; launches++) {
        once();
        usleep(1000);
        clock_gettime(CLOCK_MONOTONIC, &now);
        seconds = now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) / 1e9;
        until_last_second = seconds <= 1.5 ? launches : until_last_second;
    }
    printf("%ld %ld\n", until_last_second, launches);
    fflush(stdout);
    raise(SIGKILL);
}

static void fork_after_launching(void) {
    set_up();
    once();
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (child == 0)
            exit(0);
        if (wait_for(child) != 0)
            exit(1);
        twice();
    }
}

// Each fork comes as the collector wakes to a batch of events. The child needs the runtime's locks.
static void fork_into_the_runtime(void) {
    set_up();
    for (int i = 0; i < 100; i++) {
        cl_event event;
        for (int launch = 0; launch < 2047; launch++)
            LAUNCH(queue, kernel, 1, launch ? NULL : &event);
        CHECK(clFinish(queue));
        usleep(200);
        pid_t child = fork();
        if (child == 0) {
            alarm(5);
            _exit(clReleaseEvent(event));
        }
        if (wait_for(child) != 0)
            exit(1);
    }
}

// The profiler's fork handler, being younger, has run by then, and lets nobody empty the queue.
static void launch_from_a_fork_handler(void) {
    pthread_atfork(burst, NULL, NULL);
    once();
    if (fork() == 0)
        _exit(0);
}

static void behind_a_gate(int launches) {
    cl_event gate = clCreateUserEvent(context, &status);
    for (int i = 0; i < launches; i++)
        CHECK(clEnqueueTask(queue, kernel, 1, &gate, NULL));
}

static void finished_behind_unfinished(void) {
    queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    behind_a_gate(10000);
    cl_event event;
    LAUNCH(queue, kernel, 1, &event);
    CHECK(clWaitForEvents(1, &event));
}

static void child_in_another_directory(char *program) {
    set_up();
    once();
    pid_t child = fork();
    if (child == 0 && chdir("/") == 0)
        execl(program, program, "thrice", NULL);
    exit(wait_for(child));
}

static void *on_thread(void *site) {
    ((void (*)(void))site)();
    return NULL;
}

static void run_thread(void (*site)(void), size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    if (pthread_attr_setstacksize(&attributes, stack_bytes) || pthread_create(&thread, &attributes, on_thread, site))
        exit(1);
    pthread_join(thread, NULL);
}

// Opens a file under every number that the profiler may have had, and prints its final size.
static void close_descriptors(void) {
    set_up();
    once();
    usleep(200000);
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    int data = open("data", O_CREAT | O_RDWR, 0600);
    for (int fd = 600; fd < 800; fd++)
        dup2(data, fd);
    clearenv();
    if (chdir("/"))
        exit(1);
    twice();
    usleep(700000);
    printf("%ld\n", (long)lseek(data, 0, SEEK_END));
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "killed"))
        killed();
    else if (!strcmp(name, "fork"))
        fork_after_launching();
    else if (!strcmp(name, "fork-into-runtime"))
        fork_into_the_runtime();
    else if (!strcmp(name, "exec"))
        child_in_another_directory(argv[0]);
    else if (!strcmp(name, "close"))
        close_descriptors();
    else {
        set_up();
        if (!strcmp(name, "once"))
            once();
        else if (!strcmp(name, "thrice"))
            thrice();
        else if (!strcmp(name, "atexit")) // Older than the profiler's handler, so it runs after that one.
            atexit(twice), once();
        else if (!strcmp(name, "shared-queue"))
            once(), run_thread(thrice, 1 << 20), behind_a_gate(1);
        else if (!strcmp(name, "out-of-order"))
            finished_behind_unfinished();
        else if (!strcmp(name, "full-queue"))
            launch_from_a_fork_handler();
    }
}
