// What cuda_cost and its workers agree on. For each byte on its input, a worker takes one step and writes `struct spent`.
#pragma once

enum { KERNELS_A_STEP = 2000 };

// The process's CPU time since it began.
struct spent {
    double launching_thread_s, all_threads_s;
};
