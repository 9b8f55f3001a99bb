// Command queues and fences.
#include "ze_private.h"

typedef struct {
    Object object;
    Stream stream;
    uint32_t ordinal;
} Queue;

typedef struct {
    Object object;
    Queue *queue;
    Signal *signal;
} Fence;

CALL(zeCommandQueueCreate, ze_context_handle_t handle, ze_device_handle_t device_handle,
     const ze_command_queue_desc_t *desc, ze_command_queue_handle_t *out) {
    ENTER;
    GET(Context, context, handle);
    GET(Device, device, device_handle);
    TYPED(desc, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    GIVEN(out);
    REQUIRE(desc->ordinal < ORDINALS, INVALID_ARGUMENT, "there is no such group of queues");
    Queue *queue = CREATE(Queue, context);
    queue->stream = (Stream){.device = device, .synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    queue->ordinal = desc->ordinal;
    *out = (void *)queue;
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandQueueDestroy, ze_command_queue_handle_t handle) {
    ENTER;
    GET(Queue, queue, handle);
    REQUIRE(stream_idle(&queue->stream), HANDLE_OBJECT_IN_USE, "the device still runs the queue");
    destroy(queue);
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandQueueExecuteCommandLists, ze_command_queue_handle_t handle, uint32_t count,
     ze_command_list_handle_t *lists, ze_fence_handle_t fence_handle) {
    ENTER;
    GET(Queue, queue, handle);
    GIVEN(lists);
    REQUIRE(count, INVALID_SIZE, "there are no lists");
    Fence *fence = find(fence_handle, IS_Fence);
    if (fence_handle && !fence) return bad_handle(fence_handle, "Fence");
    REQUIRE(!fence || fence->queue == queue, INVALID_SYNCHRONIZATION_OBJECT, "the fence is another queue's");
    for (uint32_t i = 0; i < count; i++) {
        GET(List, list, lists[i]);
        TRY(check_runnable(list, queue->object.context, &queue->stream));
        REQUIRE(list->ordinal == queue->ordinal, INVALID_COMMAND_LIST_TYPE, "the list is for another group of queues");
    }
    for (uint32_t i = 0; i < count; i++) submit_list(&queue->stream, (List *)lists[i]);
    if (fence) {
        fence->signal->signalled = false;
        submit(&queue->stream, &(Command){.action = MARK, .after_earlier = true}, fence->signal, NULL);
    }
    advance();
    return queue->stream.synchronous ? await(stream_idle, &queue->stream, UINT64_MAX) : ZE_RESULT_SUCCESS;
}

CALL(zeCommandQueueSynchronize, ze_command_queue_handle_t handle, uint64_t timeout_ns) {
    ENTER;
    GET(Queue, queue, handle);
    if (timeout_ns) log_call("block", 0);
    return await(stream_idle, &queue->stream, timeout_ns);
}

CALL(zeFenceCreate, ze_command_queue_handle_t handle, const ze_fence_desc_t *desc, ze_fence_handle_t *out) {
    ENTER;
    GET(Queue, queue, handle);
    TYPED(desc, ZE_STRUCTURE_TYPE_FENCE_DESC);
    GIVEN(out);
    Fence *fence = CREATE(Fence, queue->object.context);
    fence->queue = queue;
    fence->signal = new_signal();
    fence->signal->signalled = desc->flags & ZE_FENCE_FLAG_SIGNALED;
    *out = (void *)fence;
    return ZE_RESULT_SUCCESS;
}

CALL(zeFenceDestroy, ze_fence_handle_t handle) {
    ENTER;
    GET(Fence, fence, handle);
    REQUIRE(!fence->signal->pending, HANDLE_OBJECT_IN_USE, "the device still refers to the fence");
    release_signal(fence->signal);
    destroy(fence);
    return ZE_RESULT_SUCCESS;
}

CALL(zeFenceReset, ze_fence_handle_t handle) {
    ENTER;
    GET(Fence, fence, handle);
    fence->signal->signalled = false;
    return ZE_RESULT_SUCCESS;
}

CALL(zeFenceQueryStatus, ze_fence_handle_t handle) {
    ENTER;
    GET(Fence, fence, handle);
    return await_signal(fence->signal, 0);
}

CALL(zeFenceHostSynchronize, ze_fence_handle_t handle, uint64_t timeout_ns) {
    ENTER;
    GET(Fence, fence, handle);
    if (timeout_ns) log_call("block", 0);
    return await_signal(fence->signal, timeout_ns);
}
