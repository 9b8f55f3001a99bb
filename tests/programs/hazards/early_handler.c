// Its constructor runs before a profiler's. So its exit handlers would run after the profiler's, and its variable comes
// after any that the profiler has given the process.
#include <stdio.h>
#include <stdlib.h>

#ifdef PROGRAM
int main(void) { return !getenv("SET_EARLY"); }
#else
int __cxa_atexit(void (*handler)(void *), void *argument, void *library);

static void print_status(int status, void *unused) { (void)unused, printf("status %d\n", status); }
static void print_text(void *text) { printf("%s", (char *)text); }

__attribute__((constructor)) static void construct(void) {
    __cxa_atexit(print_text, "of no library", NULL);
    on_exit(print_status, NULL);
    setenv("SET_EARLY", "1", 1);
}
#endif
