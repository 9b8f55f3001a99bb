/*
 * aiflame's C API. This file is generated: `make header`.
 *
 * A function that returns `int` returns AIFLAME_OK, which is 0, or an error code, after which
 * aiflame_last_error() says why. Every function may be called from any thread, but not from a signal
 * handler. None changes errno, or keeps a pointer that it was given.
 *
 * A struct begins with its size and grows only at its end. Zero it, and set `size` to its sizeof: then
 * the program works with later libraries, and with earlier ones unless it sets a field that they lack.
 */

#ifndef AIFLAME_H
#define AIFLAME_H

#include <stddef.h>
#include <stdint.h>

/**
 * Success.
 */
#define AIFLAME_OK 0

/**
 * A NULL, a bad value, a bad `size`, or a number that aiflame did not hand out.
 */
#define AIFLAME_ERROR_INVALID_ARGUMENT 1

/**
 * A start after a start, a stop without one, or a pop without a push.
 */
#define AIFLAME_ERROR_WRONG_STATE 2

/**
 * The program used a runtime before the library was loaded, so that runtime cannot be recorded.
 */
#define AIFLAME_ERROR_BACKEND_MISSED 3

/**
 * The run folder cannot be written.
 */
#define AIFLAME_ERROR_IO 4

/**
 * Nothing has been recorded that the view could show.
 */
#define AIFLAME_ERROR_NO_DATA 5

/**
 * A bug in aiflame, or a system out of threads.
 */
#define AIFLAME_ERROR_INTERNAL 6

/**
 * For aiflame_report: if it succeeds, the next report begins here. The run folder keeps everything.
 */
#define AIFLAME_REPORT_RESET 1

/**
 * A launch on a runtime that aiflame does not know.
 */
typedef struct aiflame_launch {
  size_t size;
  /**
   * The kernel's name.
   */
  const char *kernel;
  /**
   * Its source file, or NULL.
   */
  const char *file;
  /**
   * The device's name, or NULL.
   */
  const char *device;
  /**
   * Distinguishes devices that have the same name.
   */
  uint32_t device_ordinal;
  uint32_t stream;
} aiflame_launch;

/**
 * Samples of one instruction in one state.
 */
typedef struct aiflame_samples {
  size_t size;
  uint64_t count;
  /**
   * The instruction's offset from the start of the kernel.
   */
  uint64_t offset;
  /**
   * The instruction's source file, or NULL.
   */
  const char *file;
  /**
   * Its line in that file, or 0.
   */
  uint64_t line;
  /**
   * The instruction's mnemonic, or NULL.
   */
  const char *mnemonic;
  /**
   * Why it waited, "active" if it did not, or NULL if the hardware does not say.
   */
  const char *stall_reason;
} aiflame_samples;

/**
 * The recording options. Each takes the same text as the flag and the variable of its name; NULL
 * leaves it to the variable as it was when the library was loaded, or else the default.
 */
typedef struct aiflame_config {
  size_t size;
  /**
   * The run folder. Windows that share a folder add up in it.
   */
  const char *output;
  /**
   * "manual" to sleep until `aiflame start DIR` or cudaProfilerStart. NULL is "auto", whatever the variable.
   */
  const char *start;
  /**
   * Seconds before recording begins.
   */
  const char *delay;
  /**
   * Seconds after which it ends.
   */
  const char *duration;
  /**
   * The runtimes to record, such as "opencl,cuda".
   */
  const char *backends;
  /**
   * The path of libcupti. It counts only before CUDA has been initialised.
   */
  const char *cupti;
  /**
   * "off", "low" or "high".
   */
  const char *sampling;
  /**
   * "auto", "on" or "off". It counts for the OpenCL programs that are built from then on.
   */
  const char *kernel_lines;
  /**
   * Room for the latest single events. It counts when a folder is first used.
   */
  const char *timeline_mb;
  /**
   * "quiet", "info" or "debug".
   */
  const char *log;
  /**
   * "on", "off" or "shapes".
   */
  const char *pytorch;
  /**
   * "auto" or "off". It counts only before the first launch on an Ascend device.
   */
  const char *mspti;
  /**
   * "on" or "off": samples of every thread's stack, for the views "wall" and "cpu".
   */
  const char *host_sampling;
  /**
   * A percentage of the time that recording may cost, or "off" for exact totals.
   */
  const char *overhead;
} aiflame_config;

/**
 * Receives a whole report: `length` bytes and a terminating zero, good until it returns.
 * They are UTF-8, except in the format "pprof", which is binary and may hold zeros.
 */
typedef void (*aiflame_report_callback)(const char *text, size_t length, void *argument);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the reason for this thread's last failed call, or "". The text is never NULL, and stays valid until the next
 * failure on this thread.
 */
const char *aiflame_last_error(void);

/**
 * The library's version, such as "1.2.3".
 */
const char *aiflame_version(void);

/**
 * Counts a launch under this thread's stack, and stores a ticket for what is learnt of it later. The
 * ticket needs no freeing. While nothing is recorded it is 0, and calls with 0 do nothing.
 */
int aiflame_add_launch(const struct aiflame_launch *launch, uint64_t *ticket);

/**
 * Says when a launch ran, on CLOCK_MONOTONIC. Call it once for each, from any thread. A second call is
 * refused, and so are times more than 5 seconds before the run or in the future: they are on another clock.
 */
int aiflame_add_times(uint64_t ticket, uint64_t start_ns, uint64_t end_ns);

/**
 * Adds samples to a launch. Its time is divided among them.
 */
int aiflame_add_samples(uint64_t ticket, const struct aiflame_samples *samples);

/**
 * Opens a range on this thread: a frame of that name in the stacks of its launches and samples.
 * Ranges are tracked while nothing is recorded too. Past 128 names that differ only in their numbers,
 * `#` takes the numbers' place.
 */
int aiflame_range_push(const char *name);

/**
 * Closes what this thread pushed or adopted last.
 */
int aiflame_range_pop(void);

/**
 * Stores a number that stands for the ranges open on this thread, to pass on with a request. It needs
 * no freeing, and stays good in this process after they have been popped.
 */
int aiflame_range_save(uint64_t *saved);

/**
 * Opens saved ranges on this thread. One aiflame_range_pop closes them all.
 */
int aiflame_range_adopt(uint64_t saved);

/**
 * Ends a step of the whole process, such as one of training, and begins the next. They count from 0.
 */
int aiflame_step(void);

/**
 * Begins recording. `config` may be NULL. Queues, kernels and graphs may be older than this call, as
 * long as they are younger than the library. A recording that a preload began is taken over.
 */
int aiflame_start(const struct aiflame_config *config);

/**
 * Ends recording in this process, waits up to two seconds for launches that are still running, and draws
 * flamegraph.svg in the run folder, if there is anything to draw. After an I/O error it has stopped too.
 */
int aiflame_stop(void);

/**
 * Draws flamegraph.svg in the run folder now, if there is anything to draw. Recording goes on.
 */
int aiflame_flush(void);

/**
 * Hands this process's profile so far to `callback`: once, on this thread, and only on success.
 * `view` and `format` are those of `aiflame report`; NULL means "time" and "svg". `flags` is 0 or
 * AIFLAME_REPORT_RESET. It works during and after a recording, covers the present run folder's
 * windows, and has no timeline: there are no steps, the view "idle" has no data, and the format
 * "chrome" is refused. The views "wall" and "cpu" are read from the run folder.
 */
int aiflame_report(const char *view,
                   const char *format,
                   uint32_t flags,
                   aiflame_report_callback callback,
                   void *argument);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* AIFLAME_H */
