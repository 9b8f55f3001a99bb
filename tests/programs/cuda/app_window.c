// Cases: starting and stopping. They print what the profiler has switched on.
#include "app.h"

#include <time.h>

DEFINE_SITE(before)
DEFINE_SITE(inside)
DEFINE_SITE(after)

static const char *state(void) {
    Watched on = driver_watched();
    if (on.activity_kinds || on.sampled_contexts)
        return on.launch_callbacks && on.activity_kinds ? "awake" : "in between";
    return on.launch_callbacks ? "watching launches" : "asleep";
}

SITE void profiler_calls(void) {
    open_device(0);
    puts(state());
    before(1);
    for (int window = 0; window < 2; window++) {
        CHECK(cuProfilerStart());
        puts(state());
        inside(2);
        CHECK(cuProfilerStop());
        puts(state());
        after(4);
    }
}

static SITE CUgraphExec warm_up(void) {
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    puts(state());
    LAUNCH(work, &USUAL, stream);
    return end_capture();
}

// For each number on stdin, replays a graph that many times.
SITE void server(void) {
    open_device(0);
    CUgraphExec graph = warm_up();
    for (int replays; scanf("%d", &replays) == 1; puts(state())) {
        while (replays--)
            CHECK(cuGraphLaunch(graph, stream));
        CHECK(cuStreamSynchronize(stream));
    }
}

SITE void scheduled(void) {
    open_device(0);
    puts(state());
    before(1);
    AWAIT(!strcmp(state(), "awake"));
    inside(2);
    AWAIT(!strcmp(state(), "asleep"));
    after(4);
}

// It never rests, so the window closes among its launches.
SITE void busy(void) {
    open_device(0);
    AWAIT((inside(1), !strcmp(state(), "awake")));
    while (strcmp(state(), "asleep"))
        inside(1);
}

static const Behaviour TWO_MICROSECONDS = {.ns = 2000};

static SITE void common(void) {
    for (int i = 0; i < 4; i++)
        LAUNCH(work, &TWO_MICROSECONDS, NULL);
}

static SITE void rare(void) { LAUNCH(work, &TWO_MICROSECONDS, NULL); }

// It launches for some seconds, and prints the number of turns and of those that were not traced.
SITE void steady(void) {
    open_device(0);
    long turns = 0, asleep = 0;
    for (time_t end = time(NULL) + 9; time(NULL) < end; turns++) {
        common();
        rare();
        CHECK(cuCtxSynchronize());
        asleep += !driver_watched().activity_kinds;
        usleep(100);
    }
    printf("%ld %ld\n", turns, asleep);
}

// The device is always busy, and each wait for it outlasts a window. It prints the number of turns.
SITE void far_ahead(void) {
    static const Behaviour BRIEF_ENOUGH = {.ns = 100000};
    open_device(0);
    long turns = 0;
    for (time_t end = time(NULL) + 11; time(NULL) < end; turns++) {
        for (int i = 0; i < 400; i++)
            LAUNCH(work, &BRIEF_ENOUGH, NULL);
        CHECK(cuCtxSynchronize());
    }
    printf("%ld\n", turns);
}
