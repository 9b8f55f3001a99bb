// Programs whose host keeps the device waiting for known times. The argument names one.
#include "common.h"
#include <aiflame.h>
#include <time.h>

enum { MILLISECOND_US = 1000 };

static cl_command_queue queue;
static cl_kernel kernel;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

#define DEFINE_SITE(name)                   \
    static SITE void name(int launches) {   \
        while (launches--)                  \
            LAUNCH(queue, kernel, 1, NULL); \
        CHECK(clFinish(queue));             \
    }
DEFINE_SITE(prefill)
DEFINE_SITE(decode)
DEFINE_SITE(clean_up)

// As a binding's wrappers do, these stand between the program and its ranges.
static SITE void enter(const char *name) {
    CHECK(aiflame_range_push(name));
}

static SITE void leave(void) {
    CHECK(aiflame_range_pop());
}

static SITE void choose_token(int ms) {
    enter("sampling");
    usleep(ms * MILLISECOND_US);
    leave();
}

static SITE void handle(int number) {
    enter("request");
    prefill(1);
    choose_token(number == 3 ? 100 : 10);
    decode(number);
    leave();
}

// The first request holds the process's first launch. The last wait is in no range.
static SITE void requests(void) {
    for (int number = 0; number < 5; number++)
        handle(number);
    usleep(30 * MILLISECOND_US);
    clean_up(1);
}

// Three windows, 100 ms apart. One range begins before the first, and one lasts from the first to the last.
static SITE void paused(void) {
    enter("older than the recording");
    for (int window = 0; window < 3; window++) {
        usleep(window ? 100 * MILLISECOND_US : 0);
        CHECK(aiflame_start(NULL));
        handle(1);
        if (window != 1)
            leave();
        if (window == 0)
            enter("across the pauses");
        CHECK(aiflame_stop());
        decode(1);
    }
}

// Prints how long it held a submitted kernel back, and how long that took from its submission to its end.
static SITE void held(void) {
    prefill(9);
    cl_event gate = clCreateUserEvent(context, &status);
    enter("gated");
    long before_ns = now_ns();
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 1, &gate, NULL));
    long submitted_ns = now_ns();
    leave();
    usleep(50 * MILLISECOND_US);
    long released_ns = now_ns();
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(clFinish(queue));
    printf("%ld %ld\n", released_ns - submitted_ns, now_ns() - before_ns);
}

SITE int main(int, char **arguments) {
    open_device();
    queue = new_queue(0);
    kernel = empty_kernel();
#define PROGRAM(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    PROGRAM(requests) PROGRAM(paused) PROGRAM(held)
    return 97;
}
