// The program is linked to CANN, or with -DBY_DLSYM finds each function as torch_npu and MindSpore do.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "cann.h"

void *look_up(const char *name);

#ifdef BY_DLSYM
#define FUNCTION(name) ((__typeof__(&name))look_up(#name))
#else
#define FUNCTION(name) name
#endif

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define CALL(name, ...) REQUIRE(FUNCTION(name)(__VA_ARGS__) == 0)

#define RUN(name, stream)                                              \
    do {                                                               \
        uint64_t bytes;                                                \
        Executor *executor;                                            \
        CALL(name##GetWorkspaceSize, NULL, &bytes, &executor);         \
        CALL(name, &bytes, bytes, executor, stream);                   \
    } while (0)

// Each keeps its frame, and its name.
#define SITE __attribute__((noinline, noclone, no_icf)) void

extern Stream *stream;
extern const Kernel SCALE;
extern int expected_failures;

void add(Stream *on);
void multiply(Stream *on);
void finish(void);
// Says that it has come this far, and waits for a line.
void pause_here(void);
