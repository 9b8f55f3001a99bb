// What recording a launch costs, beside what libunwind takes to walk the same stack.
// Usage: aiflame record -- launch_cost [--rounds N] [threads | asleep | new]
#define LAPS 800
// With the frames above and below the levels, this makes 64.
#define STRIDE 7
#include "launches.h"

#include <pthread.h>

enum { FRAMES = 64, THREADS = 2, MAX_ASLEEP_NS = 20, MAX_NEW_STACK_NS = 5000 };
static const double MAX_SHARE_IN_TURN = 0.4, MAX_SHARE_AT_RANDOM = 0.7, MAX_SLOWDOWN_ON_TWO = 1.2;

// For a run with `--start manual`.
static FRAME void compare_asleep(void) {
    double control[MAX_ROUNDS], asleep[MAX_ROUNDS];
    const enum variant variants[] = {BARE, CONTROL, AIFLAME};
    for (int round = -1; round < rounds; round++) {
        double ns[VARIANTS];
        for (int turn = 0; turn < 3; turn++) {
            variant = variants[(round + 1 + turn) % 3];
            ns[variant] = thread_ns_a_launch();
        }
        if (round >= 0)
            control[round] = ns[CONTROL] - ns[BARE], asleep[round] = ns[AIFLAME] - ns[BARE];
    }
    printf("CPU time added to a launch while asleep: %d interleaved rounds, 95%% intervals\n", rounds);
    double bias = bias_of(show("control: the bare call against itself", control));
    struct interval hook = show("aiflame: the sleeping hook", asleep);
    printf("At most %d ns: %s\n\n", MAX_ASLEEP_NS, verdict(hook, bias, MAX_ASLEEP_NS));
}

// Stacks that the memo has never seen, with each frame in another function. So many stay within the recording's limit.
enum { NEW_STACKS = 20000, FUNCTIONS = 64, NEW_LEVELS = 59 };
typedef void Level(int depth, long number);
static Level *const functions[FUNCTIONS];
#define EIGHT(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
#define EVERY_FUNCTION(f) EIGHT(f, 0) EIGHT(f, 1) EIGHT(f, 2) EIGHT(f, 3) EIGHT(f, 4) EIGHT(f, 5) EIGHT(f, 6) EIGHT(f, 7)
// From this depth down, three levels spell the stack's number. The recording already has the frames above.
static int branch_depth;
#define DEFINE_FUNCTION(n)                                                         \
    static FRAME void function_##n(int depth, long number) {                       \
        if (depth == 0)                                                            \
            launch();                                                              \
        else                                                                       \
            functions[((depth > branch_depth ? 0 : number) + depth) % FUNCTIONS](  \
                depth - 1, depth > branch_depth ? number : number / FUNCTIONS);    \
    }
#define NAME_FUNCTION(n) function_##n,
EVERY_FUNCTION(DEFINE_FUNCTION)
static Level *const functions[FUNCTIONS] = {EVERY_FUNCTION(NAME_FUNCTION)};

static FRAME int compare_new(int new_levels) {
    branch_depth = new_levels;
    double control[MAX_ROUNDS], added[MAX_ROUNDS];
    int stacks = NEW_STACKS / (rounds + 1);
    for (int round = -1; round < rounds; round++) {
        double ns[VARIANTS];
        for (int turn = 0; turn < VARIANTS; turn++) {
            variant = (round + 1 + turn) % VARIANTS;
            double start = seconds(CLOCK_THREAD_CPUTIME_ID);
            for (int i = 0; i < stacks; i++)
                functions[0](NEW_LEVELS - 2, (round + 1) * stacks + i);
            ns[variant] = (seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1e9 / stacks;
            await_collector();
        }
        if (round >= 0)
            control[round] = ns[CONTROL] - ns[BARE], added[round] = ns[AIFLAME] - ns[BARE];
    }
    printf("CPU time added to a launch from a new stack: %d native frames that branch off %d levels above the launch, "
           "%d interleaved rounds, 95%% intervals\n", frames_seen, new_levels, rounds);
    double bias = bias_of(show("control: the bare call against itself", control));
    struct interval cost = show("aiflame: on the launching thread", added);
    printf("At most %d ns: %s\n\n", MAX_NEW_STACK_NS, verdict(cost, bias, MAX_NEW_STACK_NS));
    return (rounds + 1) * stacks;
}

// The threads last, because a new one would have to learn the stacks again.
static struct launcher {
    bool has_turn;
    double ns;
} launchers[THREADS];
static pthread_barrier_t turn_edge;

static FRAME void *take_turns(void *argument) {
    for (struct launcher *launcher = argument;;) {
        pthread_barrier_wait(&turn_edge);
        launcher->ns = launcher->has_turn ? thread_ns_a_launch() : 0;
        pthread_barrier_wait(&turn_edge);
    }
    return NULL;
}

// CPU time for a launch, on the thread that made it and on the collector.
struct cost {
    double thread_ns, collector_ns;
};

static struct cost launch_on(int threads, int first) {
    for (int i = 0; i < THREADS; i++)
        launchers[(first + i) % THREADS].has_turn = i < threads;
    double others_start = other_threads_seconds();
    pthread_barrier_wait(&turn_edge);
    pthread_barrier_wait(&turn_edge);
    await_collector();
    double others_ns = (other_threads_seconds() - others_start) * 1e9 / LAUNCHES;
    double launchers_ns = launchers[0].ns + launchers[1].ns;
    return (struct cost){launchers_ns / threads, (others_ns - launchers_ns) / threads};
}

static void compare_threads(void) {
    pthread_barrier_init(&turn_edge, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&(pthread_t){0}, NULL, take_turns, &launchers[i]))
            fputs("cannot start a thread\n", stderr), exit(1);
    variant = LIBUNWIND;
    launch_on(1, 0);
    levels += FRAMES - frames_seen;

    // By the number of threads, less one.
    static double added[THREADS][VARIANTS][MAX_ROUNDS], collector[THREADS][MAX_ROUNDS];
    for (int round = -1; round < rounds; round++) {
        struct cost costs[THREADS][VARIANTS];
        for (int turn = 0; turn < VARIANTS * THREADS; turn++) {
            int more = (round + 1 + turn) % THREADS;
            variant = (round + 1 + turn / THREADS) % VARIANTS;
            costs[more][variant] = launch_on(1 + more, (round + 1) / 2);
        }
        for (int more = 0; more < THREADS && round >= 0; more++) {
            collector[more][round] = 0;
            for (int which = 0; which < VARIANTS; which++) {
                added[more][which][round] = costs[more][which].thread_ns - costs[more][BARE].thread_ns;
                collector[more][round] += costs[more][which].collector_ns;
            }
        }
    }

    printf("Thread CPU time added to a launch: %d native frames, %d stacks in turn, %d interleaved rounds, 95%% intervals\n",
           frames_seen, STACKS, rounds);
    double bias_ns = 0;
    for (int more = 0; more < THREADS; more++) {
        puts(more ? "On two threads at once" : "On one thread");
        bias_ns += bias_of(show("  control: the bare call against itself", added[more][CONTROL]));
        show("  libunwind: unw_backtrace alone", added[more][LIBUNWIND]);
        show("  aiflame: on the launching thread", added[more][AIFLAME]);
        show("  aiflame: on the collector thread", collector[more]);
    }
    struct interval machine = show_ratio("control: libunwind on two threads, against one", added[1][LIBUNWIND], added[0][LIBUNWIND]);
    struct interval ours = show_ratio("aiflame on two threads, against one", added[1][AIFLAME], added[0][AIFLAME]);
    double bias = bias_ns / interval_of(added[0][AIFLAME]).mean;
    const char *outcome = verdict(ours, bias, MAX_SLOWDOWN_ON_TWO);
    // Two processors that share a core slow any code.
    if (!strcmp(outcome, "missed") && strcmp(verdict(ours, bias, MAX_SLOWDOWN_ON_TWO * machine.mean), "missed"))
        outcome = "unresolved, as the machine's own slowdown may explain the excess";
    printf("Within %gx of one thread: %s\n\n", MAX_SLOWDOWN_ON_TWO, outcome);
}

int main(int count, char **arguments) {
    (void)count;
    const char *mode = *read_rounds(arguments, 40);
    join_layer();
    order_stacks(false);
    int turns_a_round = 0;
    if (!mode) {
        compare("in turn", MAX_SHARE_IN_TURN);
        order_stacks(true);
        compare("in random order", MAX_SHARE_AT_RANDOM);
        turns_a_round = 2;
    } else if (!strcmp(mode, "threads")) {
        compare_threads();
        turns_a_round = 1 + THREADS;
    } else if (!strcmp(mode, "asleep")) {
        compare_asleep();
        return 0;
    } else if (!strcmp(mode, "new")) {
        int launches = compare_new(8);
        printf("launches made through aiflame: %d\n", launches + compare_new(NEW_LEVELS - 2));
        return 0;
    } else {
        fputs("usage: launch_cost [--rounds N] [threads | asleep | new]\n", stderr);
        return 2;
    }
    printf("launches made through aiflame: %ld\n", (long)turns_a_round * (rounds + 1) * LAUNCHES);
}
