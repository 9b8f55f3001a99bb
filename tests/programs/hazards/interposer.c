// Another tool's preloaded library. It counts the program's launches, and passes each on by RTLD_NEXT.
// It also stands in front of functions of the C library's that a profiler calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static _Atomic long launches;

// Eleven words cover the arguments of each.
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define INTERPOSE(name, counts)                                                                \
    long name(WORDS) {                                                                         \
        launches += counts;                                                                    \
        return ((long (*)(WORDS))dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f, g, h, i, j, k);    \
    }

INTERPOSE(clEnqueueNDRangeKernel, 1)
INTERPOSE(cuLaunchKernel, 1)
INTERPOSE(zeCommandListAppendLaunchKernel, 1)
INTERPOSE(aclnnAdd, 1)
INTERPOSE(pthread_create, 0)
INTERPOSE(getenv, 0)
INTERPOSE(putenv, 0)

__attribute__((destructor)) static void report(void) { printf("the other tool saw %ld\n", launches); }
