// What the cases share. Each prints only what must be the same with and without a profiler.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "work.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// A function that stays on the stack under its own name. A case is one that is not static.
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), _exit(99)))

#ifdef __cplusplus
extern "C" {
#endif

// These launch that often on the first lane, and wait.
void once(void), twice(void), thrice(void);
// On the second and third lanes, from `in_background`: each so many launches, or without end if that is negative.
void start_background(long launches), join_background(void);
void run_thread(void (*work)(void), size_t stack_bytes);
// Until the test has seen the launches so far in the recording, and closes our standard input.
void await_test(void);
// After the first, the second returns if the process is still there when a profiler has finished its recording.
void watch_for_lingering(void), await_lateness(void);
// As `waitpid` gives it.
int status_of(pid_t child);

#ifdef __cplusplus
}
#endif
