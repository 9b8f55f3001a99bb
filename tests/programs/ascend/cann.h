// The part of CANN's interface that the test libraries have. With -DOLD they are laid out, and limited, as CANN 8.0 is.
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct Context Context;
typedef struct Stream Stream;
typedef struct Event Event;
typedef struct Graph Graph;
typedef struct Executor Executor;

// Both a function's handle and a stub.
typedef struct {
    const char *name, *core;
    uint64_t ns;
} Kernel;

typedef struct {
    uint32_t x, y, z;
} Dimensions;

typedef struct {
    uint32_t to_device, to_place, from_device, from_place;
    uint8_t reserved[16];
} BatchAttributes;

enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, BY_ADDRESSES };
enum { HCCL_HALF = 3, HCCL_FLOAT = 4 };

int aclInit(const char *settings);
int aclFinalize(void);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);
int aclrtCreateContext(Context **context, int32_t device);
int aclrtDestroyContext(Context *context);
int aclrtGetCurrentContext(Context **context);
int aclrtSetCurrentContext(Context *context);
int aclrtCreateStream(Stream **stream);
int aclrtDestroyStream(Stream *stream);
int aclrtSynchronizeStream(Stream *stream);
enum { STREAM_TIMEOUT = 507046 };
int aclrtSynchronizeStreamWithTimeout(Stream *stream, int32_t timeout_ms);
int aclrtSynchronizeDevice(void);
int aclrtCreateEventExWithFlag(Event **event, uint32_t flags);
int aclrtRecordEvent(Event *event, Stream *stream);
int aclrtStreamWaitEvent(Stream *stream, Event *event);
int aclrtSynchronizeEvent(Event *event);

int aclrtMalloc(void **memory, size_t bytes, int policy);
int aclrtFree(void *memory);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, Stream *stream);
int aclrtMemcpy2dAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, int kind,
                       Stream *stream);
int aclrtMemcpyBatchAsync(void **to, size_t *room, void **from, size_t *sizes, size_t count, BatchAttributes *attributes,
                          size_t *indexes, size_t attribute_count, size_t *failed, Stream *stream);
int aclrtMemsetAsync(void *memory, size_t room, int32_t value, size_t bytes, Stream *stream);

int aclrtLaunchKernel(const Kernel *kernel, uint32_t blocks, const void *arguments, size_t bytes, Stream *stream);
int aclrtLaunchKernelWithHostArgs(const Kernel *kernel, uint32_t blocks, Stream *stream, void *options, void *arguments,
                                  size_t bytes, void *holes, size_t hole_count);
int aclrtLaunchSIMTKernelWithArgsArray(const Kernel *kernel, Dimensions grid, Dimensions block, size_t buffer_bytes,
                                       Stream *stream, void *options, void **arguments);
int rtFunctionRegister(void *binary, const Kernel *stub, const char *name, const void *details, uint32_t mode);
int rtKernelLaunch(const Kernel *stub, uint32_t blocks, void *arguments, uint32_t bytes, void *shared, Stream *stream);
int rtKernelLaunchWithHandleV2(const Kernel *binary, uint64_t tiling, uint32_t blocks, void *arguments, void *shared,
                               Stream *stream, const void *options);
int rtAicpuKernelLaunchExWithArgs(uint32_t kind, const char *name, uint32_t blocks, const void *arguments, void *shared,
                                  Stream *stream, uint32_t flags);
int aclopCompileAndExecute(const char *kind, int input_count, void *input_types, void *inputs, int output_count,
                           void *output_types, void *outputs, void *attributes, int engine, int compilation, const char *path,
                           Stream *stream);

int aclmdlLoadFromFile(const char *path, uint32_t *id);
int aclmdlExecute(uint32_t id, void *inputs, void *outputs);
int aclmdlExecuteAsync(uint32_t id, void *inputs, void *outputs, Stream *stream);
int aclmdlUnload(uint32_t id);
int aclmdlRICaptureBegin(Stream *stream, int mode);
int aclmdlRICaptureEnd(Stream *stream, Graph **graph);
int aclmdlRICaptureTaskUpdateBegin(Stream *stream, void *tasks);
int aclmdlRICaptureTaskUpdateEnd(Stream *stream);
int aclmdlRIExecuteAsync(Graph *graph, Stream *stream);
int aclmdlRIDestroy(Graph *graph);
int rtModelCreate(Graph **graph, uint32_t flags);
int rtModelBindStream(Graph *graph, Stream *stream, uint32_t flags);
int rtModelExecute(Graph *graph, Stream *stream, uint32_t flags);

#define DECLARE_OPERATOR(name)                                                    \
    int name##GetWorkspaceSize(void *tensor, uint64_t *bytes, Executor **executor); \
    int name(void *workspace, uint64_t bytes, Executor *executor, Stream *stream);
DECLARE_OPERATOR(aclnnAdd)
DECLARE_OPERATOR(aclnnMatmul)
DECLARE_OPERATOR(aclnnAddmm)
DECLARE_OPERATOR(aclnnNonzero)
DECLARE_OPERATOR(aclnnInplaceCopy)
DECLARE_OPERATOR(aclnnEmpty)
DECLARE_OPERATOR(aclnnSlowly)
DECLARE_OPERATOR(aclnnOther777)
// Of another shape: it returns the sum of its arguments.
int aclnnInit(int a, int b, int c, int d, int e);

int HcclAllReduce(void *from, void *to, uint64_t count, int type, int operation, void *ranks, Stream *stream);
int HcclSend(void *data, uint64_t count, int type, uint32_t peer, void *ranks, Stream *stream);
int HcclGroupStart(void);
int HcclGroupEnd(void);

int aclprofInit(const char *path, size_t length);
int msptiSubscribe(void **subscriber, void *callback, void *argument);
int msptiUnsubscribe(void *subscriber);

// Not CANN's. Every call that failed, whoever made it, and every report that reached CANN's own profiler.
int sim_failures(void);
int sim_vendor_reports(void);
int sim_has_subscriber(void);
