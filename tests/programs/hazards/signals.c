// Cases that get signals, die of them, or look at their actions.
#include "cases.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

static void print_number(int number) { EXPECT(dprintf(STDOUT_FILENO, "%d\n", number) > 0); }

// It prints 0, and then each signal that comes, until its standard input is closed.
void print_signals(void) {
    struct sigaction action = {.sa_handler = print_number, .sa_flags = SA_RESTART};
    for (int number = 1; number <= SIGRTMAX; number++) sigaction(number, &action, NULL);
    print_number(0);
    await_test();
}

void say_ready(void) { puts("ready"); }

static void ignore(int number) { (void)number; }

// What a library sees that sets a handler only where there is none, or calls the one before its own.
void print_actions(void) {
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL) printf("%d is set\n", number);
    }
    EXPECT(signal(SIGTERM, ignore) == SIG_DFL && !raise(SIGTERM) && signal(SIGTERM, SIG_DFL) == ignore);
    const char *setters[] = {"signal", "bsd_signal", "sysv_signal", "__sysv_signal", "sigset"};
    for (int index = 0; index < 5; index++) {
        sighandler_t (*set)(int, sighandler_t) = dlsym(RTLD_DEFAULT, setters[index]);
        EXPECT(set(SIGTERM, SIG_DFL) == SIG_DFL);
    }
}

static void die_of(int number) { raise(number), puts("survived"); }
void die_of_term(void) { die_of(SIGTERM); }
void die_of_int(void) { die_of(SIGINT); }
void die_of_hup(void) { die_of(SIGHUP); }
void die_of_usr1(void) { die_of(SIGUSR1); }

static void reset_and_raise(int number) { signal(number, SIG_DFL), raise(number); }

// As Python ends after a KeyboardInterrupt.
void die_after_cleaning_up(void) { signal(SIGINT, reset_and_raise), die_of(SIGINT); }

static void have_another_process_send_term(void) {
    pid_t parent = getpid();
    if (!vfork()) kill(parent, SIGTERM), _exit(0);
}

// The sleep must not be seen to end early.
void die_asleep(void) {
    pid_t parent = getpid();
    if (!fork()) usleep(20000), kill(parent, SIGTERM), _exit(0);
    sleep(30), puts("survived");
}

static void *send_term_and_go_on(void *unused) {
    kill(getpid(), SIGTERM), puts("survived"), _exit(0);
    return unused;
}

// The kernel gives it to the main thread.
void die_of_a_threads_term(void) {
    EXPECT(!pthread_create(&(pthread_t){0}, NULL, send_term_and_go_on, NULL));
    pause();
}

static void exec_true(void) { execv("/bin/true", (char *[]){"true", NULL}); }
static void exit_with_0(void) { exit(0); }
static void leave_with_0(void) { _exit(0); }
static void quit_with_0(void) { quick_exit(0); }

static void *end_late(void *end) {
    await_lateness();
    puts("late"), fputs("late\n", stderr), signal(SIGTERM, SIG_IGN);
    ((void (*)(void))end)();
    return NULL;
}

// Threads wake up if the process lingers after a signal, and end it in their own ways.
void end_if_death_lingers(void) {
    void (*ends[])(void) = {abort, exec_true, exit_with_0, leave_with_0, quit_with_0};
    for (int i = 0; i < 5; i++) EXPECT(!pthread_create(&(pthread_t){0}, NULL, end_late, ends[i]));
    watch_for_lingering();
}

static char *volatile handler_frame;
static void note_frame(int number) { (void)number, handler_frame = __builtin_frame_address(0); }

// It has room for the kernel's frame, whose size depends on the processor, and for little else.
void use_small_signal_stack(void) {
    const size_t half_bytes = 1 << 16;
    char *guard = mmap(NULL, 2 * half_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stack_t stack = {.ss_sp = guard + half_bytes, .ss_size = half_bytes};
    EXPECT(!mprotect(guard, half_bytes, PROT_NONE) && !sigaltstack(&stack, NULL));
    EXPECT(!sigaction(SIGURG, &(struct sigaction){.sa_handler = note_frame, .sa_flags = SA_ONSTACK}, NULL));
    raise(SIGURG);
    stack.ss_size = guard + 2 * half_bytes - handler_frame + 1024;
    EXPECT(!sigaltstack(&stack, NULL));
}

// The parent of `vfork` sleeps as one does on a hung filesystem: only a signal that kills can wake it.
void die_deep_in_the_kernel(void) {
    pid_t parent = getpid();
    if (!vfork()) {
        kill(parent, SIGTERM);
        while (getppid() == parent) usleep(1000);
        _exit(0);
    }
}

static ssize_t die_slowly(void *cookie, const char *bytes, size_t count) {
    (void)cookie, (void)bytes;
    static int calls;
    if (calls++ == 0) have_another_process_send_term();
    return count;
}

// malloc_stats prints under the allocator's lock. With one arena, every thread needs that lock.
void die_inside_malloc(void) {
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = die_slowly});
    setvbuf(stderr, NULL, _IONBF, 0);
    malloc_stats();
    for (;;) {}
}
