// Builds a stack of the frames that a script names, then calls back. Built several times, with other
// values of PAD, into libraries whose code lies at the same offsets but whose frames differ in size.
#include <alloca.h>
#include <signal.h>
#include <stddef.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

struct walk;
typedef void step(const struct walk *walk, size_t at);
struct walk {
    const unsigned char *script;
    size_t length;
    void (*leaf)(void *);
    void *argument;
    step *other_library;
};

step descend;

static FRAME void small(const struct walk *walk, size_t at) {
    descend(walk, at);
}

static FRAME void twin_of_small(const struct walk *walk, size_t at) {
    descend(walk, at);
}

// Its buffer is never written, so it keeps the return addresses of earlier stacks.
static FRAME void padded(const struct walk *walk, size_t at) {
    char buffer[PAD];
    KEEP(buffer);
    descend(walk, at);
}

static FRAME void allocating(const struct walk *walk, size_t at, size_t bytes) {
    char *buffer = alloca(bytes);
    KEEP(buffer);
    descend(walk, at);
}

static FRAME void realigned(const struct walk *walk, size_t at) {
    _Alignas(64) char aligned[64];
    char *buffer = alloca(at * 16);
    KEEP(aligned);
    KEEP(buffer);
    descend(walk, at);
}

static FRAME void frame_pointer_as_scratch(const struct walk *walk, size_t at) {
    static long counter;
    register long scratch __asm__("rbp") = counter++;
    __asm__ volatile("" : "+r"(scratch));
    descend(walk, at);
    __asm__ volatile("" : "+r"(scratch));
}

static const struct walk *interrupted_walk;
static size_t interrupted_at;

static FRAME void handler(int signal) {
    (void)signal;
    descend(interrupted_walk, interrupted_at);
}

static FRAME void signalled(const struct walk *walk, size_t at) {
    interrupted_walk = walk;
    interrupted_at = at;
    KEEP(&interrupted_walk);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, NULL);
    raise(SIGUSR1);
}

// No unwind table covers it, and it keeps no frame pointer.
void undescribed(const struct walk *walk, size_t at);
__asm__(".text\n.type undescribed, @function\nundescribed: push %rax\ncall descend\npop %rax\nret\n");

FRAME void descend(const struct walk *walk, size_t at) {
    if (at == walk->length) {
        walk->leaf(walk->argument);
        return;
    }
    int shape = walk->script[at++];
    switch (shape) {
    case 0: small(walk, at); break;
    case 1: twin_of_small(walk, at); break;
    case 2: padded(walk, at); break;
    case 3: realigned(walk, at); break;
    case 4: frame_pointer_as_scratch(walk, at); break;
    case 5: signalled(walk, at); break;
    case 6: walk->other_library(walk, at); break;
    case 7: undescribed(walk, at); break;
    default: allocating(walk, at, (shape - 8) * 16);
    }
}
