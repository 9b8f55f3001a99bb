// The native half of python_cost.py, which loads it as a shared library.
#define LAPS 256
#define STRIDE 1
#include "launches.h"

// It stands where `compare` will, so that both see the same frames.
static FRAME int count_frames(void) {
    variant = LIBUNWIND;
    thread_ns_a_launch();
    return frames_seen;
}

// Pads the caller's stack to `frames` native frames, unless the interpreter leaves no room for that.
FRAME void compare_at_depth(int frames) {
    join_layer();
    order_stacks(false);
    int missing = frames - count_frames();
    if (levels + missing > MAX_LEVELS) {
        fprintf(stderr, "python_cost: cannot add %d frames\n", missing);
        exit(1);
    }
    if (missing > 0)
        levels += missing;
    else if (missing < 0)
        printf("This interpreter needs %d native frames, not %d. Both are measured on them all.\n", frames_seen, frames);
    compare("in turn", 1);
    printf("launches made through aiflame: %d\n", (rounds + 1) * LAUNCHES);
    fflush(stdout);
}
