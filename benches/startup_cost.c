// What the preload adds to a process that never launches, as the root of a run and as a child inside one.
// Usage: LD_PRELOAD=/path/to/libaiflame.so startup_cost [--rounds N] /path/to/command [ARGUMENT...]
//
// Being preloaded makes this process the root of a run, so its environment is the one that a child inherits. The
// environment that it was started with makes a new root.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rounds.h"

enum { RUNS_A_ROUND = 10, MAX_ADDED_US = 600, MAX_VARIABLES = 4096 };
enum variant { PLAIN, CONTROL, ROOT, CHILD, VARIANTS };
static const char *const ROLES[VARIANTS] = {[ROOT] = "as the root of a run", [CHILD] = "as a child in a run"};
static char **environments[VARIANTS];

static void fail(const char *what) {
    fprintf(stderr, "startup_cost: %s\n", what);
    exit(1);
}

static void read_environments(void) {
    static char *plain[MAX_VARIABLES + 1], *root[MAX_VARIABLES + 1];
    FILE *file = fopen("/proc/self/environ", "re");
    char *variable = NULL;
    for (int in_plain = 0, in_root = 0; getdelim(&variable, &(size_t){0}, 0, file) > 0; variable = NULL) {
        if (in_root == MAX_VARIABLES)
            fail("the environment has too many variables");
        root[in_root++] = variable;
        if (strncmp(variable, "LD_PRELOAD=", strlen("LD_PRELOAD=")))
            plain[in_plain++] = variable;
    }
    fclose(file);
    environments[PLAIN] = environments[CONTROL] = plain, environments[ROOT] = root, environments[CHILD] = environ;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define FORBID(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), KILL
#define FORBID_CREATING(call, flags) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(flags), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_CREAT, 0, 1), KILL, LOAD(nr)

// A look from outside would miss a thread or a file that is gone by the exit, so the attempt kills the process.
static bool forbid_threads_and_files(void) {
    static struct sock_filter filter[] = {
        LOAD(nr), FORBID(SYS_clone), FORBID(SYS_clone3), FORBID(SYS_mkdirat), FORBID_CREATING(SYS_openat, args[2]),
#ifdef SYS_open
        FORBID(SYS_mkdir), FORBID(SYS_creat), FORBID_CREATING(SYS_open, args[1]),
#endif
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return !setrlimit(RLIMIT_CORE, &(struct rlimit){0}) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int silence;

// Returns the wait status.
static int run(char **command, enum variant variant, bool is_confined) {
    pid_t child = vfork();
    if (child == 0) {
        dup2(silence, STDOUT_FILENO), dup2(silence, STDERR_FILENO);
        // aiflame stands in for `execve`, and would follow the run into the plain variants.
        if (!is_confined || forbid_threads_and_files())
            syscall(SYS_execve, command[0], command, environments[variant]);
        _exit(127);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        fail("cannot start a process");
    return status;
}

static double wall_us(char **command, enum variant variant) {
    double start = seconds(CLOCK_MONOTONIC);
    if (run(command, variant, false))
        fail("the command failed. Give its whole path");
    return (seconds(CLOCK_MONOTONIC) - start) * 1e6;
}

static const char *judge_traces(char **command, enum variant variant) {
    if (run(command, PLAIN, true))
        return "unresolved, as the command fails the check without aiflame";
    int status = run(command, variant, true);
    return status == 0 ? "met" : WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS ? "missed" : "unresolved, as the command failed";
}

int main(int count, char **arguments) {
    (void)count;
    char **command = read_rounds(arguments, 40);
    if (!*command)
        fail("give a command");
    silence = open("/dev/null", O_WRONLY | O_CLOEXEC);
    read_environments();
    for (int variant = 0; variant < VARIANTS; variant++)
        if (!run((char *[]){"/bin/grep", "-q", "libaiflame", "/proc/self/maps", NULL}, variant, false) != (variant >= ROOT))
            fail("run this benchmark with libaiflame.so in LD_PRELOAD, and only there");

    static double plain[MAX_ROUNDS], added[VARIANTS][MAX_ROUNDS];
    for (int round = -1; round < rounds; round++) {
        double us[VARIANTS] = {0};
        for (int lap = 0; lap < RUNS_A_ROUND; lap++) {
            // The order varies, so that none always finds the caches as one other left them.
            int first = rand() % VARIANTS, step = rand() % 2 ? 1 : VARIANTS - 1;
            for (int turn = 0; turn < VARIANTS; turn++) {
                enum variant variant = (first + turn * step) % VARIANTS;
                us[variant] += wall_us(command, variant) / RUNS_A_ROUND;
            }
        }
        for (int variant = 0; variant < VARIANTS && round >= 0; variant++)
            plain[round] = us[PLAIN], added[variant][round] = us[variant] - us[PLAIN];
    }

    printf("Wall time of %s: %d interleaved rounds of %d runs, 95%% intervals\n", *command, rounds, RUNS_A_ROUND);
    show_in("us", "no profiler", plain);
    double bias = bias_of(show_in("us", "control: added by no profiler", added[CONTROL]));
    show_in("us", "added as the root of a run", added[ROOT]);
    show_in("us", "added as a child in a run", added[CHILD]);
    for (int variant = ROOT; variant <= CHILD; variant++) {
        printf("Under %d us added, %s: %s\n", MAX_ADDED_US, ROLES[variant], verdict(interval_of(added[variant]), bias, MAX_ADDED_US));
        printf("No thread and no file, %s: %s\n", ROLES[variant], judge_traces(command, variant));
    }
    putchar('\n');
    // At a normal exit, the library would say that this process launched nothing.
    fflush(stdout);
    _exit(0);
}
