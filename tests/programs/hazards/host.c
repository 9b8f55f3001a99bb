// Cases that take away what a profiler may lean on.
#include "cases.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

// For half a second, it closes all but the first three descriptors and expects the next ones that it opens to have
// the lowest numbers, to stay open and to stay empty. Then its own file takes every number up to 800.
void close_everything(void) {
    struct timespec start, now;
    struct stat status;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do {
        closefrom(3);
        EXPECT(open("data", O_CREAT | O_RDWR, 0600) == 3 && dup(3) == 4);
        EXPECT(!fstat(3, &status) && !fstat(4, &status) && status.st_size == 0);
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 500);
    for (int fd = 5; fd <= 800; fd++) EXPECT(dup2(3, fd) == fd);
}

// The number of the standard error becomes that of a data file.
void reuse_stderr(void) {
    close(STDERR_FILENO);
    EXPECT(open("data", O_CREAT | O_RDWR, 0600) == STDERR_FILENO);
}

void use_up_descriptors(void) {
    EXPECT(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){24, 24}));
    while (dup(STDIN_FILENO) >= 0) {}
}

void limit_file_size(void) { EXPECT(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100})); }
void change_directory(void) { EXPECT(!chdir("/")); }
void clear_environment(void) { clearenv(); }

// Only the variables that the profiler has set: the runtimes here need the others.
void clear_unknown_variables(void) {
    for (char **entry = environ; *entry;) {
        char *name = strndupa(*entry, strcspn(*entry, "="));
        if (strstr(name, "AIFLAME") || strstr(*entry, "libaiflame")) unsetenv(name), entry = environ;
        else entry++;
    }
}

void print_variable_count(void) {
    int count = 0;
    while (environ && environ[count]) count++;
    printf("%d variables\n", count);
}

// As a script does that clears its folder of outputs, and expects it to stay away.
void delete_run_folder(void) {
    await_test();
    EXPECT(!system("rm -rf run"));
    once();
    usleep(600000);
    EXPECT(access("run", F_OK));
}

// More than a queue holds, then long enough for a profiler to write.
void flood(void) {
    start_background(20000);
    join_background();
}

void print_ignored_signals(void) {
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN) printf("%s\n", sigabbrev_np(number));
    }
}

static void put_on_all_threads(struct sock_fprog program) {
    EXPECT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EXPECT(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
}

// As a server does that locks itself in once it has started. It may not start a program either.
void filter_all_threads(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    put_on_all_threads((struct sock_fprog){sizeof filter / sizeof *filter, filter});
}

// The filter denies that it is there, so each check goes as it would just before a filter came.
SITE void filter_unseen(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_GET_SECCOMP, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    put_on_all_threads((struct sock_fprog){sizeof filter / sizeof *filter, filter});
    for (int nap = 0; nap < 50; nap++) usleep(10000);
}

static void take_all_memory_and_launch(void) {
    struct rlimit before, none;
    EXPECT(!getrlimit(RLIMIT_DATA, &before));
    none = (struct rlimit){1, before.rlim_max};
    EXPECT(!setrlimit(RLIMIT_DATA, &none));
    // The runtime gets a little back. A profiler's first launch on a thread needs far more.
    void *volatile spare = NULL;
    for (void *block; (block = malloc(4096));) spare = block;
    free(spare);
    once();
    EXPECT(!setrlimit(RLIMIT_DATA, &before));
}

static void allocate_and_go_on(void) {
    void *volatile block = malloc(4096);
    (void)block;
    take_all_memory_and_launch();
}

void launch_without_memory(void) { run_thread(allocate_and_go_on, 1 << 20); }
