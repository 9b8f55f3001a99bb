// Launches from many native stacks, and their cost under aiflame beside libunwind's.
//
// First define LAPS, how often a turn goes through all the stacks, and STRIDE.
#pragma once
#include "null_driver.h"
#include "rounds.h"
#include "stacks.h"

#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <stdbool.h>
#include <unistd.h>

enum { LAUNCHES = LAPS * STACKS, MAX_LEVELS = 63, MAX_FRAMES = 256 };

enum variant { BARE, CONTROL, LIBUNWIND, AIFLAME, VARIANTS };
static enum variant variant;
static int frames_seen;
static unsigned char paths[LAUNCHES];

static FRAME void launch(void) {
    void *addresses[MAX_FRAMES];
    if (variant == LIBUNWIND) {
        int frames = unw_backtrace(addresses, MAX_FRAMES);
        // A store on every launch would make two threads fight over the cache line.
        if (frames != frames_seen)
            frames_seen = frames;
    }
    LAUNCH_THROUGH(variant == AIFLAME ? layer : &driver, 1000);
}

static void order_stacks(bool is_shuffled) {
    for (int i = 0; i < LAUNCHES; i++)
        paths[i] = (is_shuffled ? rand() : i) % STACKS;
}

// The calling thread's CPU time for a launch of the present variant.
static FRAME double thread_ns_a_launch(void) {
    double start = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < LAUNCHES; i++)
        left(levels, paths[i]);
    return (seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1e9 / LAUNCHES;
}

// Longer than the collector's pause, so that it does not take aiflame's launches during another variant's turn.
static void await_collector(void) {
    if (variant == AIFLAME)
        usleep(70000);
}

static inline double other_threads_seconds(void) {
    return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID);
}

// Judges aiflame's cost against `max_share` of libunwind's.
static FRAME void compare(const char *order, double max_share) {
    double control[MAX_ROUNDS], libunwind[MAX_ROUNDS], on_thread[MAX_ROUNDS], collector[MAX_ROUNDS], whole[MAX_ROUNDS];
    // Round -1 warms up. Each round starts with another variant.
    for (int round = -1; round < rounds; round++) {
        double ns[VARIANTS], others_start = other_threads_seconds();
        for (int turn = 0; turn < VARIANTS; turn++) {
            variant = (round + 1 + turn) % VARIANTS;
            ns[variant] = thread_ns_a_launch();
            await_collector();
        }
        if (round < 0)
            continue;
        control[round] = ns[CONTROL] - ns[BARE];
        libunwind[round] = ns[LIBUNWIND] - ns[BARE];
        on_thread[round] = ns[AIFLAME] - ns[BARE];
        // The collector writes on its own clock, so all its time counts, in whichever turn it falls.
        collector[round] = (other_threads_seconds() - others_start) * 1e9 / LAUNCHES;
        whole[round] = on_thread[round] + collector[round];
    }

    printf("CPU time added to a launch: %d native frames, %d stacks %s, %d interleaved rounds, 95%% intervals\n",
           frames_seen, STACKS, order, rounds);
    double bias_ns = bias_of(show("control: the bare call against itself", control));
    double bias = bias_ns / show("libunwind: unw_backtrace alone", libunwind).mean;
    show("aiflame: on the launching thread", on_thread);
    show("aiflame: on the collector thread", collector);
    show("aiflame: both", whole);
    struct interval thread_share = show_ratio("the launching thread, as a share of libunwind", on_thread, libunwind);
    struct interval whole_share = show_ratio("both, as a share of libunwind", whole, libunwind);
    printf("At most %gx libunwind, on the launching thread: %s\n", max_share, verdict(thread_share, bias, max_share));
    printf("At most %gx libunwind, with the collector: %s\n\n", max_share, verdict(whole_share, bias, max_share));
}
