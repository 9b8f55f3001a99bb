// A workload of overhead.py: for each line on stdin, empty kernels back to back. It answers as serving.py does.
// Usage: empty_worker DESCRIPTOR LAUNCHES [events]
#include "../tests/programs/common.h"
#include "rounds.h"

#include <stdbool.h>

enum { LAUNCHES_A_WAIT = 1000 };

static SITE void launch_batch(cl_command_queue queue, cl_kernel kernel, bool takes_events) {
    static cl_event events[LAUNCHES_A_WAIT];
    for (int i = 0; i < LAUNCHES_A_WAIT; i++)
        LAUNCH(queue, kernel, 1, takes_events ? &events[i] : NULL);
    CHECK(clFinish(queue));
    for (int i = 0; i < LAUNCHES_A_WAIT && takes_events; i++)
        event_ns(events[i]);
}

int main(int count, char **arguments) {
    if (count < 3) {
        fputs("usage: empty_worker DESCRIPTOR LAUNCHES [events]\n", stderr);
        return 2;
    }
    int answers = atoi(arguments[1]), batches = atoi(arguments[2]) / LAUNCHES_A_WAIT;
    bool takes_events = count > 3;
    open_device();
    cl_kernel kernel = empty_kernel();
    cl_command_queue queue = new_queue(takes_events ? CL_QUEUE_PROFILING_ENABLE : 0);
    dprintf(answers, "{\"pid\": %d}\n", getpid());
    while (getchar() != EOF) {
        double began = seconds(CLOCK_REALTIME);
        for (int i = 0; i < batches; i++)
            launch_batch(queue, kernel, takes_events);
        dprintf(answers, "{\"began\": %f, \"ended\": %f, \"launches\": %d}\n", began, seconds(CLOCK_REALTIME),
                batches * LAUNCHES_A_WAIT);
    }
}
