// Preloaded behind aiflame, between it and the C library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// With larger pages, qemu still protects any 4 KiB. This refuses what a kernel would.
int mprotect(void *address, size_t bytes, int access) {
    size_t page_bytes = sysconf(_SC_PAGESIZE);
    if ((uintptr_t)address % page_bytes) return errno = EINVAL, -1;
    return syscall(SYS_mprotect, address, (bytes + page_bytes - 1) / page_bytes * page_bytes, access);
}

void _exit(int status) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    printf("exit from %s\n", strrchr(caller.dli_fname, '/') + 1);
    for (;;) syscall(SYS_exit_group, status);
}
