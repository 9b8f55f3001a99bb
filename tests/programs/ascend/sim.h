// What the test libraries share. A device starts on its work when the host waits for it, so that each task takes exactly its
// time and follows the one before at once. With SIM_EAGER set it starts at once.
#pragma once
#include <stdbool.h>

#include "cann.h"

enum { INVALID = 107000, NO_CONTEXT = 107002, WRONG_CONTEXT = 107003, NO_TIME = 107006, CAPTURED = 107027, UNSUPPORTED = 207000 };
// The driver's number for a device is this much more than the program's.
enum { HIDDEN_DEVICES = 4, DEVICES = 2 };
enum { NS_PER_BYTE = 10 };

typedef struct Task {
    struct Task *next;
    Kernel kernel;
    // What the task is, if it is not a kernel or a transfer.
    Event *records, *awaits;
    Graph *runs;
    // For the last task of an exchange.
    const char *exchange;
    uint64_t count;
    int type;
    // Where MSPTI finds it. A graph's task keeps its id in every run.
    uint32_t device, stream;
    uint64_t id;
    // The thread that submitted it.
    uint32_t thread;
    bool is_in_graph;
} Task;

struct Context {
    bool is_live;
    int32_t device;
    Stream *default_stream;
};

struct Stream {
    bool is_live, is_updating;
    uint32_t number;
    Context *context;
    Graph *capture, *bound;
    Task *first, *last;
    uint64_t free_at_ns;
};

struct Event {
    bool is_live, is_timed;
    Context *context;
    Graph *capture;
    Stream *stream;
    int waiting_records;
    uint64_t time_ns;
};

struct Graph {
    // One that was captured has its kernels named at its first run under a profiler, and any other as it is built.
    bool is_live, is_captured, is_named;
    Stream *stream;
    Task *first, *last;
};

// One profiler at a time gets the runtime's reports. Times are on the host's CLOCK_MONOTONIC.
typedef struct {
    void (*submitted)(const Task *task);
    void (*ran)(const Task *task, uint64_t start_ns, uint64_t end_ns);
} Observer;

// Holds the runtime's one lock to the end of the block.
#define LOCKED __attribute__((cleanup(sim_unlock))) int held = sim_lock()
int sim_lock(void);
void sim_unlock(int *held);

int sim_fail(int status, const char *what);
#define REQUIRE(condition, status) \
    if (!(condition)) return sim_fail(status, #condition)

uint64_t sim_now_ns(void);
void sim_sleep_ns(uint64_t ns);
Context **sim_current(void);
Context *sim_new_context(int32_t device);
void sim_end_context(Context *context);
Context *sim_default_context(int32_t device);
Stream *sim_new_stream(Context *context);
// The default stream for null. Null if it is not one of the current context's.
Stream *sim_resolve(Stream *stream);
int sim_submit(Stream *stream, Task task);
int sim_wait(Stream *stream);
int sim_wait_within(Stream *stream, int32_t timeout_ms);
int sim_wait_for_device(void);
Graph *sim_new_graph(void);
// The thread's own number, from 1.
uint32_t sim_thread(void);
void sim_observe(const Observer *observer);
void sim_report_built_graphs(void);
void sim_start_vendor_profiler(void);
