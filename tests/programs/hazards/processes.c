// Cases that make other processes.
#include "cases.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/stat.h>

static pid_t spawn(char **command) {
    pid_t child;
    EXPECT(!posix_spawn(&child, command[0], NULL, NULL, command, environ));
    return child;
}

static SITE pid_t vfork_to(const char *program) {
    pid_t child = vfork();
    if (child == 0) execl(program, program, NULL), _exit(127);
    return child;
}

// 4,000 launches in the background. A child of vfork whose exec fails calls `_exit` in its parent's memory.
void fork_under_launches(void) {
    start_background(2000);
    for (int round = 0; round < 10; round++) {
        pid_t leaves = fork();
        if (leaves == 0) _exit(7);
        pid_t replaced = fork();
        if (replaced == 0) execl("/bin/false", "false", NULL), _exit(127);
        printf("%d %d ", status_of(leaves), status_of(replaced));
        printf("%d %d ", status_of(vfork_to("/bin/true")), status_of(vfork_to("/absent")));
        printf("%d %d\n", status_of(spawn((char *[]){"/bin/true", NULL})), system("exit 5"));
    }
    join_background();
    EXPECT(wait(NULL) == -1);
}

void spawn_a_launcher(void) { EXPECT(!status_of(spawn((char *[]){"/proc/self/exe", "open_runtime", "thrice", NULL}))); }

// It keeps its standard output, by whose end the test knows of its own.
void daemonise(void) {
    if (fork() > 0) exit(0);
    EXPECT(setsid() > 0 && !daemon(0, 1));
    umask(0);
    closefrom(3);
    close(STDIN_FILENO), close(STDERR_FILENO);
    EXPECT(open("/dev/null", O_RDWR) == STDIN_FILENO && dup(STDIN_FILENO) == STDERR_FILENO);
    puts("detached");
}

// Each of 12 workers launches twice, and all end at one moment.
static void end_together(void (*end)(int)) {
    int ready[2], go[2];
    EXPECT(!pipe(ready) && !pipe(go));
    for (int worker = 0; worker < 12; worker++) {
        if (fork() > 0) continue;
        open_runtime();
        twice();
        close(ready[1]), close(go[1]);
        end(read(go[0], &(char){0}, 1));
    }
    close(ready[1]);
    EXPECT(read(ready[0], &(char){0}, 1) == 0);
    close(go[1]);
}

// Nobody waits for them, so the graph is theirs to draw.
void orphans_exit_together(void) { end_together(exit); }

static void leave(int status) { _exit(status); }

void workers_leave_together(void) {
    end_together(leave);
    for (int status; wait(&status) > 0;) EXPECT(status == 0);
}

static char *own_path(void) { return realpath("/proc/self/exe", NULL); }

void fail_to_exec(void) { EXPECT(execv("/no/such/program", (char *[]){"none", NULL})); }
void exec_a_launcher(void) { EXPECT(!execv(own_path(), (char *[]){"hazards", "open_runtime", "thrice", NULL})); }

void print_environment(void) {
    for (char **entry = environ; *entry; entry++) printf("%.*s\n", (int)strcspn(*entry, "="), *entry);
}

// Four children launch twice each. They get only the variables that the runtimes here need.
void start_with_bare_environments(void) {
    char *needed[32] = {"LD_PRELOAD=libm.so.6"}, **end = needed + 1;
    for (char **entry = environ; *entry; entry++)
        if (!strstr(*entry, "libaiflame") && strncmp(*entry, "LD_PRELOAD", 10) && strncmp(*entry, "ASAN", 4) &&
            strncmp(*entry, "AIFLAME_INTERNAL", 16) && strncmp(*entry, "AIFLAME_OUTPUT", 14))
            *end++ = *entry;
    char *path = own_path(), *arguments[] = {path, "print_environment", "open_runtime", "twice", NULL};
    pid_t child;
    EXPECT(!posix_spawn(&child, path, NULL, NULL, arguments, needed) && !status_of(child));
    EXPECT(!posix_spawnp(&child, path, NULL, NULL, arguments, needed + 1) && !status_of(child));
    if (!(child = vfork())) execve(path, arguments, needed + 1), _exit(98);
    EXPECT(!status_of(child));
    if (!(child = fork())) environ = needed + 1, execvp(path, arguments), _exit(98);
    EXPECT(!status_of(child));
}

void expect_no_child(void) { EXPECT(waitpid(-1, NULL, WNOHANG) == -1); }

void print_whether_it_adopts(void) {
    int adopts;
    EXPECT(!prctl(PR_GET_CHILD_SUBREAPER, &adopts));
    printf("%d\n", adopts);
}
