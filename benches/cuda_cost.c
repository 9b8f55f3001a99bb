// What aiflame adds to a CUDA kernel on the test driver, beyond a client of CUPTI that throws everything away.
// Usage: cuda_cost [--rounds N] eager | graph FOLDER AIFLAME...
//
// CUPTI serves one client, so each variant is a process, and they take steps in turn. Each round has new processes,
// because the cost differs more between two than within one. FOLDER has the worker and its cubin. Several commands
// compare builds.
#define _GNU_SOURCE
#include "cuda_turns.h"
#include "rounds.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BARE, CONTROL, KEEPER, FIRST_AIFLAME, MAX_WORKERS = 16 };
// A round warms up for this long, and is then timed for as long. That has two of aiflame's flushes.
static const double HALF_ROUND_S = 0.8;

// Steps come no faster than on a GPU, because the rate decides the size of buffers and of the collector's batches.
static const struct mode {
    const char *name, *subject;
    double step_s, max_ns;
} MODES[] = {{"eager", "an eager launch", 0.010, 250}, {"graph", "a replayed node", 0.004, 60}};

static struct worker {
    pid_t pid;
    int turns, replies;
    struct spent spent;
    bool has_lost;
    double launching_ns[MAX_ROUNDS], all_ns[MAX_ROUNDS];
} workers[MAX_WORKERS];
static int worker_count;

static void require(bool is_so, const char *failure) {
    if (!is_so)
        fprintf(stderr, "cuda_cost: %s\n", failure), exit(1);
}

#define FORMAT(...) ({ char *text; require(asprintf(&text, __VA_ARGS__) >= 0, "out of memory"); text; })

static void start(struct worker *worker, const char *command) {
    int turns[2], replies[2];
    require(!pipe2(turns, O_CLOEXEC) && !pipe2(replies, O_CLOEXEC), "cannot make a pipe");
    pid_t pid = fork();
    require(pid >= 0, "cannot start a worker");
    if (!pid) {
        dup2(turns[0], STDIN_FILENO), dup2(replies[1], STDOUT_FILENO);
        _exit(execl("/bin/sh", "sh", "-c", command, NULL));
    }
    close(turns[0]), close(replies[1]);
    worker->pid = pid, worker->turns = turns[1], worker->replies = replies[0];
}

static void finish(const struct worker *worker) {
    int status;
    close(worker->turns);
    require(waitpid(worker->pid, &status, 0) > 0 && !status, "a worker has failed");
    close(worker->replies);
}

// Each step begins with another worker.
static void take_steps(int steps, double step_s) {
    for (int step = 0; step < steps; step++) {
        double end_s = seconds(CLOCK_MONOTONIC) + step_s;
        for (int turn = 0; turn < worker_count; turn++) {
            struct worker *worker = &workers[(step + turn) % worker_count];
            require(write(worker->turns, "", 1) == 1 &&
                        read(worker->replies, &worker->spent, sizeof worker->spent) == sizeof worker->spent,
                    "a worker has ended");
        }
        usleep(fmax(0, end_s - seconds(CLOCK_MONOTONIC)) * 1e6);
    }
}

// Returns how many kernels each worker has run.
static long take_round(int round, const struct mode *mode, const char *folder, char **commands) {
    char *program = FORMAT("'%s/worker' %s '%s/kernels.cubin'", folder, mode->name, folder);
    for (int i = 0; i < FIRST_AIFLAME; i++)
        start(&workers[i], FORMAT("exec %s %s", program, i == KEEPER ? "keep" : "discard"));
    for (int i = 0; commands[i]; i++) {
        char *run = FORMAT("'%s/run-%d'", folder, i);
        start(&workers[FIRST_AIFLAME + i],
              FORMAT("rm -rf %s && exec '%s' record -o %s --log quiet -- %s", run, commands[i], run, program));
    }

    long steps = lround(HALF_ROUND_S / mode->step_s), kernels = steps * KERNELS_A_STEP;
    struct spent before[MAX_WORKERS];
    take_steps(steps, mode->step_s);
    for (int i = 0; i < worker_count; i++)
        before[i] = workers[i].spent;
    take_steps(steps, mode->step_s);
    for (int i = 0; i < worker_count; i++) {
        struct spent now = workers[i].spent;
        workers[i].launching_ns[round] = (now.launching_thread_s - before[i].launching_thread_s) * 1e9 / kernels;
        workers[i].all_ns[round] = (now.all_threads_s - before[i].all_threads_s) * 1e9 / kernels;
        finish(&workers[i]);
    }

    // What was recorded is shown only if something is missing.
    for (int i = 0; commands[i]; i++)
        workers[FIRST_AIFLAME + i].has_lost |=
            system(FORMAT("found=$(${PYTHON:-python3} benches/recorded.py '%s' '%s/run-%d' %ld) || ! echo \"$found\"",
                          commands[i], folder, i, 2 * kernels)) != 0;
    return 2 * kernels;
}

static struct interval show_excess(const char *title, const double *values_ns, const double *baseline_ns) {
    double excess_ns[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++)
        excess_ns[i] = values_ns[i] - baseline_ns[i];
    return show(title, excess_ns);
}

static struct interval show_cost(const struct worker *worker, const struct worker *previous) {
    const struct worker *bare = &workers[BARE];
    double others_ns[MAX_ROUNDS], bare_others_ns[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++) {
        others_ns[i] = worker->all_ns[i] - worker->launching_ns[i];
        bare_others_ns[i] = bare->all_ns[i] - bare->launching_ns[i];
    }
    show_excess("  on the launching thread", worker->launching_ns, bare->launching_ns);
    show_excess("  on its own threads", others_ns, bare_others_ns);
    struct interval cost = show_excess("  on all threads", worker->all_ns, bare->all_ns);
    if (previous)
        show_excess("  beyond the previous command", worker->all_ns, previous->all_ns);
    return cost;
}

int main(int count, char **arguments) {
    char **rest = read_rounds(arguments, MIN_ROUNDS);
    const struct mode *mode = arguments + count - rest < 3 ? NULL : &MODES[!strcmp(rest[0], MODES[1].name)];
    if (!mode || strcmp(rest[0], mode->name)) {
        fputs("usage: cuda_cost [--rounds N] eager | graph FOLDER AIFLAME...\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    char **commands = rest + 2;
    worker_count = FIRST_AIFLAME + (arguments + count - commands);
    require(worker_count <= MAX_WORKERS, "too many commands");
    long launches = 0;
    for (int round = 0; round < rounds; round++)
        launches += take_round(round, mode, rest[1], commands);

    printf("Simulated, without a GPU. CPU time added to %s: steps of %d kernels from 256 stacks, %d interleaved rounds, "
           "95%% intervals\n", mode->subject, KERNELS_A_STEP, rounds);
    show("the test driver and its CUPTI, records thrown away", workers[BARE].all_ns);
    double bias = bias_of(show_excess("control: that against itself", workers[CONTROL].all_ns, workers[BARE].all_ns));
    show_excess("the floor: only writing each kernel's times to a file", workers[KEEPER].all_ns, workers[BARE].all_ns);
    for (int i = 0; commands[i]; i++) {
        printf("%s, beyond that and without the host sampler's process:\n", commands[i]);
        const struct worker *worker = &workers[FIRST_AIFLAME + i];
        struct interval cost = show_cost(worker, i > 0 ? worker - 1 : NULL);
        printf("Of %ld launches, %s\n", launches,
               worker->has_lost ? "some were missing, untimed or dropped" : "all were recorded and timed, and 0 dropped");
        printf("At most %g ns on all threads: %s\n\n", mode->max_ns,
               worker->has_lost ? "unresolved, as aiflame lost records" : verdict(cost, bias, mode->max_ns));
    }
}
