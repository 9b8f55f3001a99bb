// Spends its time where stacks are hard to unwind. Usage: corners calls | signals | deep DEPTH FRAME_BYTES
#include "native.h"

#include <signal.h>

SITE long tiny(long a, long b, long c) {
    static unsigned seed;
    KEEP(rand_r(&seed));
    return a + b + c;
}

// The time goes to a brief function of the C library, and to prologues, epilogues and the PLT.
SITE void calls(void) {
    FOR_SECONDS(1.5) for (long i = 0; i < 100000; i++) tiny(i, i, i);
}

SITE void crunch(void) {
    compute();
}

SITE void nap(void) {
    KEEP(usleep(100000));
}

SITE void work(void) {
    FOR_SECONDS(0.2) crunch();
    nap();
    KEEP(0);
}

SITE void handler(int number) {
    work();
    KEEP(number);
}

SITE void interrupted(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    KEEP(raise(SIGUSR1));
}

SITE void on_own_stack(void) {
    interrupted(0);
    KEEP(0);
}

SITE void *on_other_stack(void *memory) {
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = 1 << 16}, NULL);
    interrupted(SA_ONSTACK);
    KEEP(0);
    return NULL;
}

SITE void descend(int depth, int bytes) {
    // perf's copy ends at the first page that was never touched. The last large buffer puts that just above the leaf.
    char buffer[depth || bytes < 8192 ? bytes : 8192 + (long)__builtin_frame_address(0) % 4096 + 64];
    depth ? descend(depth - 1, bytes) : work();
    KEEP(buffer);
}

SITE void on_higher_stack(void) {
    char above_the_threads[1 << 16];
    pthread_join(start(on_other_stack, above_the_threads), NULL);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "calls")) {
        calls();
    } else if (!strcmp(argv[1], "signals")) {
        on_own_stack();
        on_other_stack(malloc(1 << 16));
        on_higher_stack();
    } else if (argc > 3) {
        descend(atoi(argv[2]) - 1, atoi(argv[3]));
    }
    KEEP(0);
}
