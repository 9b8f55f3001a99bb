// What arming costs in the runtime itself: aiflame creates every queue with profiling on, so that a
// recording can start later. This compares such a queue with a plain one, without aiflame.
#include "../tests/programs/common.h"
#include "rounds.h"

enum { LAUNCHES = 20000 };
enum { PLAIN, CONTROL, PROFILED, VARIANTS };

static double wall_ns_a_launch(cl_command_queue queue, cl_kernel kernel) {
    double start = seconds(CLOCK_MONOTONIC);
    for (int i = 0; i < LAUNCHES; i++)
        LAUNCH(queue, kernel, 1, NULL);
    CHECK(clFinish(queue));
    return (seconds(CLOCK_MONOTONIC) - start) * 1e9 / LAUNCHES;
}

int main(int count, char **arguments) {
    (void)count;
    read_rounds(arguments, 30);
    open_device();
    cl_kernel kernel = empty_kernel();
    cl_command_queue queues[VARIANTS] = {new_queue(0), new_queue(0), new_queue(CL_QUEUE_PROFILING_ENABLE)};
    double plain[MAX_ROUNDS], control[MAX_ROUNDS], profiled[MAX_ROUNDS];
    for (int round = -1; round < rounds; round++) {
        double ns[VARIANTS];
        for (int turn = 0; turn < VARIANTS; turn++) {
            int which = (round + 1 + turn) % VARIANTS;
            ns[which] = wall_ns_a_launch(queues[which], kernel);
        }
        if (round >= 0)
            plain[round] = ns[PLAIN], control[round] = ns[CONTROL] - ns[PLAIN], profiled[round] = ns[PROFILED] - ns[PLAIN];
    }
    char name[256];
    CHECK(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL));
    printf("Wall time of an empty kernel on %s: %d interleaved rounds, 95%% intervals\n", name, rounds);
    show("on a plain queue", plain);
    show("control: added by another plain queue", control);
    show("added by a queue with profiling on", profiled);
    putchar('\n');
}
