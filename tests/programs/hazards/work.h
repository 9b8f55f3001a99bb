// The same work on any runtime. Each on_*.c is a libwork.so, and the search path chooses one.
#pragma once
#ifdef __cplusplus
extern "C" {
#endif

// A lane is a queue, for one thread at a time.
enum { LANES = 4 };

// Launches nothing.
void open_runtime(void);
// One short kernel.
void enqueue(int lane);
void wait_for(int lane);

// OpenCL alone has these. The first calls back on a thread of the runtime's, the second inside a call that is hooked.
__attribute__((weak)) void after_event(void (*callback)(void));
__attribute__((weak)) void inside_runtime(void (*callback)(void));

#ifdef __cplusplus
}
#endif
