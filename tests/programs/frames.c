// Builds a stack of the frames that a script names, then calls back. Built several times, with other
// values of PAD, into libraries whose code lies at the same offsets but whose frames differ in size.
#include <alloca.h>
#include <signal.h>
#include <stddef.h>
#include <ucontext.h>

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

#ifdef __aarch64__
// GCC would change x29 without saving it.
void frame_pointer_as_scratch(const struct walk *walk, size_t at);
__asm__(".text\n.type frame_pointer_as_scratch, @function\nframe_pointer_as_scratch: .cfi_startproc\n"
        "stp x29, x30, [sp, #-16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x29, -16\n.cfi_offset x30, -8\n"
        "mrs x29, cntvct_el0\nbl descend\nldp x29, x30, [sp], #16\nret\n"
        ".cfi_endproc\n.size frame_pointer_as_scratch, . - frame_pointer_as_scratch\n");
// As in GCC's frames, the saved registers lie below the locals.
#define CALL_DESCEND(set_frame_pointer) "stp x29, x30, [sp, #-48]!\n" set_frame_pointer "\nbl descend\nldp x29, x30, [sp], #48\nret\n"
#define KEEP_FRAME_POINTER "mov x29, sp"
#define CLEAR_FRAME_POINTER "mov x29, #0"
#else
static FRAME void frame_pointer_as_scratch(const struct walk *walk, size_t at) {
    static long counter;
    register long scratch __asm__("rbp") = counter++;
    __asm__ volatile("" : "+r"(scratch));
    descend(walk, at);
    __asm__ volatile("" : "+r"(scratch));
}
#define CALL_DESCEND(set_frame_pointer) "push %rbp\n" set_frame_pointer "\npush %rax\npush %rax\ncall descend\nadd $16, %rsp\npop %rbp\nret\n"
#define KEEP_FRAME_POINTER "mov %rsp, %rbp"
#define CLEAR_FRAME_POINTER "xor %ebp, %ebp"
#endif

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

// No unwind table covers these two. Only the second keeps a frame pointer.
#define WITHOUT_TABLE(name, set_frame_pointer)               \
    __attribute__((visibility("hidden"))) step name;         \
    __asm__(".text\n.type " #name ", @function\n" #name ": " \
            CALL_DESCEND(set_frame_pointer) ".size " #name ", . - " #name "\n");
WITHOUT_TABLE(undescribed, CLEAR_FRAME_POINTER)
WITHOUT_TABLE(chained, KEEP_FRAME_POINTER)

// It keeps a frame pointer too, and calls `chained` or a function with a table from one instruction.
static FRAME void above_chained(const struct walk *walk, size_t at, int has_table) {
    step *callee = has_table ? small : chained;
    __asm__ volatile("" : "+r"(callee) : "r"(__builtin_frame_address(0)));
    callee(walk, at);
}

#ifdef __aarch64__
static FRAME void skipping_handler(int signal, siginfo_t *details, void *context) {
    (void)signal, (void)details;
    descend(interrupted_walk, interrupted_at);
    ((ucontext_t *)context)->uc_mcontext.pc += 4;
}

// It has no frame, and its return address is in no place but the link register.
static FRAME void trapping_leaf(void) {
    __asm__ volatile("udf #0" : : : "memory");
}

// It has a frame, and still never saves its return address.
static FRAME void trapping_leaf_with_frame(void) {
    char buffer[PAD];
    __asm__ volatile("udf #0" : : "r"(buffer) : "memory");
}

// The two callers differ, to an unwinder, only in what the link register holds.
#define TRAPPED(name)                                                                                            \
    static FRAME void name(const struct walk *walk, size_t at, void (*leaf)(void)) {                             \
        interrupted_walk = walk;                                                                                 \
        interrupted_at = at;                                                                                     \
        sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skipping_handler, .sa_flags = SA_NODEFER | SA_SIGINFO}, \
                  NULL);                                                                                         \
        leaf();                                                                                                  \
    }
TRAPPED(trapped)
TRAPPED(twin_of_trapped)
#endif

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
    case 23:
    case 24: above_chained(walk, at, shape - 23); break;
#ifdef __aarch64__
    case 20: trapped(walk, at, trapping_leaf); break;
    case 21: twin_of_trapped(walk, at, trapping_leaf); break;
    case 22: trapped(walk, at, trapping_leaf_with_frame); break;
#endif
    default: allocating(walk, at, (shape - 8) * 16);
    }
}
