// Launches through code without unwind tables: machine code in anonymous memory, and a library. With -DLIBRARY, this
// file is that library.
#include "common.h"

#include <sys/mman.h>

typedef void callback(void);
void library_outer(callback *call);

#ifdef LIBRARY
static SITE void library_inner(callback *call) {
    call();
}

SITE void library_outer(callback *call) {
    library_inner(call);
}
#else
static cl_command_queue queue;
static cl_kernel kernel;

static SITE void launch(void) {
    LAUNCH(queue, kernel, 1, NULL);
}

// Each calls its first argument with its second.
typedef void compiled(void *callee, void *argument);
#define CALL_FIRST_WITH_SECOND "\x48\x89\xf8\x48\x89\xf7\xff\xd0" // mov rax, rdi; mov rdi, rsi; call rax
#define FUNCTION(set_rbp) "\x55" set_rbp CALL_FIRST_WITH_SECOND "\x5d\xc3" // push rbp; ...; pop rbp; ret
static const char WITH_FRAME_POINTER[] = FUNCTION("\x48\x89\xe5"); // mov rbp, rsp
static const char WITH_DATA_IN_RBP[] = FUNCTION("\x48\x89\xf5"); // mov rbp, rsi

static compiled *compile(const char *code) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(strcpy(page, code), 4096, PROT_READ | PROT_EXEC));
    return (compiled *)page;
}

static SITE void run_compiled(compiled *code, void *callee, void *argument) {
    code(callee, argument);
}

static SITE void run_nested(compiled *code) {
    code(code, launch);
}

static SITE void call_library(void) {
    library_outer(launch);
}

// A library without frame pointers leaves this one in the register.
static SITE void with_frame_pointer(void) {
    __asm__ volatile("" : : "r"(__builtin_frame_address(0)));
    call_library();
}

static SITE void without_frame_pointer(void) {
    register long data __asm__("rbp") = 1;
    __asm__ volatile("" : "+r"(data));
    call_library();
    __asm__ volatile("" : "+r"(data));
}

int main(void) {
    open_device();
    queue = new_queue(0);
    kernel = empty_kernel();
    compiled *with = compile(WITH_FRAME_POINTER), *without = compile(WITH_DATA_IN_RBP);
    for (int i = 0; i < 2; i++) run_compiled(with, launch, NULL);
    for (int i = 0; i < 3; i++) run_nested(with);
    for (long i = 0; i < 5; i++) run_compiled(without, launch, (void *)i);
    for (int i = 0; i < 7; i++) with_frame_pointer();
    for (int i = 0; i < 11; i++) without_frame_pointer();
    CHECK(clFinish(queue));
}
#endif
