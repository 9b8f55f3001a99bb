// What the parts of the test driver's CUPTI share.
#pragma once

#include "driver_private.h"

#include <cupti_pcsampling.h>

// Every entry point begins with one of these.
extern atomic_bool has_shut_down;
#define ENTER() (REQUIRE(driver_phase != FORKED, "called in a forked child"), REQUIRE(!has_shut_down, "called after a fatal error"))
#define ENTER_WITH_DRIVER() (ENTER(), REQUIRE(driver_phase != TORN_DOWN, "called after the driver's exit handler"))

// NVIDIA's own function, for those that need no driver. It is looked up once, or a benchmark would measure `dlsym`.
#define REAL(function)                                                         \
    ({                                                                         \
        static void *_Atomic found;                                            \
        (__typeof__(&function))(found ?: (found = real_function(#function)));  \
    })
void *real_function(const char *name);

// The callbacks that this thread is in.
extern _Thread_local int in_resource_callback, in_buffer_callback, in_exit_callback;

#define CAN_SHARE (CUPTI_API_VERSION >= 130300)
enum { MAX_SUBSCRIBERS = 4 };

// Who gets activity records: each subscriber of the second interface, and whoever registered last through the first.
typedef struct {
    _Atomic CUpti_BuffersCallbackRequestFunc requested;
    _Atomic CUpti_BuffersCallbackCompleteFunc completed;
#if CAN_SHARE
    _Atomic CUpti_BuffersCallbackRequestFunc_v2 requested_v2;
    _Atomic CUpti_BuffersCallbackCompleteFunc_v2 completed_v2;
#endif
    _Atomic CUpti_TimestampCallbackFunc clock;
    atomic_bool enabled[CUPTI_ACTIVITY_KIND_COUNT];
    atomic_size_t dropped;
} Client;

struct CUpti_Subscriber_st {
    CUpti_CallbackFunc callback;
    void *argument;
    atomic_bool enabled[CUPTI_CB_DOMAIN_SIZE][CUPTI_DRIVER_TRACE_CBID_SIZE];
    Client client;
};

typedef enum { UNUSED, FIRST, SECOND, SHARED } Interface;

extern const Tools cupti_tools;
extern _Atomic CUpti_SubscriberHandle subscribers[MAX_SUBSCRIBERS];
extern _Atomic Interface interface_in_use;
extern Client first_client;

CUptiResult use_interface(Interface wanted);
// Returns the handle, which must be a subscriber's.
CUpti_SubscriberHandle subscribed(CUpti_SubscriberHandle handle);

// What CUPTI gives as the correlation id of a replay.
uint32_t activity_replay_id(uint32_t correlation);
void activity_end(Client *client);
unsigned activity_buffers_requested(void);
unsigned activity_kinds_enabled(void);
void activity_record(const Run *run);

void sampling_watched(Watched *watched);
// Returns false if the counters turn out to be taken.
bool sampling_launch_begins(CUcontext context);
void sampling_record(const Run *run);
void sampling_module_unloading(CUcontext context);
void sampling_module_loaded(CUcontext context);
