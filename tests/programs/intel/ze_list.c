// Command lists: their life, and what happens to any command that is appended.
#include "ze_private.h"

static ze_result_t create_list(ze_context_handle_t handle, ze_device_handle_t device_handle, List model,
                               ze_command_list_handle_t *out) {
    GET(Context, context, handle);
    GET(Device, device, device_handle);
    GIVEN(out);
    REQUIRE(model.ordinal < ORDINALS, INVALID_ARGUMENT, "there is no such group of queues");
    List *list = CREATE(List, context);
    model.object = list->object;
    model.stream.device = device;
    *list = model;
    *out = (void *)list;
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListCreate, ze_context_handle_t context, ze_device_handle_t device, const ze_command_list_desc_t *desc,
     ze_command_list_handle_t *out) {
    ENTER;
    TYPED(desc, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
    List model = {.flags = desc->flags, .ordinal = desc->commandQueueGroupOrdinal,
                  .in_order = desc->flags & LIST_IN_ORDER, .mutable = extension(desc->pNext, STYPE_MUTABLE_LIST)};
    return create_list(context, device, model, out);
}

CALL(zeCommandListCreateImmediate, ze_context_handle_t context, ze_device_handle_t device,
     const ze_command_queue_desc_t *desc, ze_command_list_handle_t *out) {
    ENTER;
    TYPED(desc, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    List model = {.flags = desc->flags, .ordinal = desc->ordinal, .in_order = desc->flags & QUEUE_IN_ORDER,
                  .immediate = true, .stream.synchronous = desc->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
    return create_list(context, device, model, out);
}

void record(List *list, const Command *command) {
    list->commands = realloc(list->commands, (list->command_count + 1) * sizeof(Command));
    Command *kept = &list->commands[list->command_count++];
    *kept = *command;
    kept->events = duplicate(command->events, (command->wait_count + command->subject_count) * sizeof(Weak));
}

void clear(List *list) {
    while (list->command_count) free(list->commands[--list->command_count].events);
    free(list->commands);
    list->commands = NULL;
    list->closed = false;
}

CALL(zeCommandListDestroy, ON_LIST) {
    ENTER;
    GET(List, list, list_handle);
    REQUIRE(!list->running && stream_idle(&list->stream), HANDLE_OBJECT_IN_USE, "the device still runs the list");
    clear(list);
    destroy(list);
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListReset, ON_LIST) {
    ENTER;
    GET(List, list, list_handle);
    REQUIRE(!list->running && stream_idle(&list->stream), HANDLE_OBJECT_IN_USE, "the device still runs the list");
    clear(list);
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListClose, ON_LIST) {
    ENTER;
    GET(List, list, list_handle);
    list->closed = !list->immediate;
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListHostSynchronize, ON_LIST, uint64_t timeout_ns) {
    ENTER;
    GET(List, list, list_handle);
    REQUIRE(list->immediate, INVALID_ARGUMENT, "the list is not immediate");
    if (list->capture) return violation(RESULT_GRAPH_CAPTURE_UNSUPPORTED, "the list is being captured");
    if (timeout_ns) log_call("block", list->object.number);
    return await(stream_idle, &list->stream, timeout_ns);
}

#define LIST_QUERY(name, Type, applies, value)                                      \
    CALL(name, ON_LIST, Type *answer) {                                             \
        ENTER;                                                                      \
        GET(List, list, list_handle);                                               \
        GIVEN(answer);                                                              \
        REQUIRE(applies, INVALID_ARGUMENT, "the call is for another kind of list"); \
        *answer = (Type)(value);                                                    \
        return ZE_RESULT_SUCCESS;                                                   \
    }

LIST_QUERY(zeCommandListGetDeviceHandle, ze_device_handle_t, true, list->stream.device)
LIST_QUERY(zeCommandListGetContextHandle, ze_context_handle_t, true, list->object.context)
LIST_QUERY(zeCommandListGetOrdinal, uint32_t, true, list->ordinal)
LIST_QUERY(zeCommandListIsImmediate, ze_bool_t, true, list->immediate)
LIST_QUERY(zeCommandListGetFlags, uint32_t, true, list->immediate ? list->in_order * LIST_IN_ORDER : list->flags)
LIST_QUERY(zeCommandListImmediateGetFlags, uint32_t, list->immediate, list->flags)

ze_result_t check_waits(const List *list, uint32_t count, ze_event_handle_t *waits) {
    REQUIRE(waits || !count, INVALID_SIZE, "there is a count of events, but no events");
    for (uint32_t i = 0; i < count; i++) {
        GET(Event, event, waits[i]);
        REQUIRE(event->object.context == list->object.context, INVALID_SYNCHRONIZATION_OBJECT,
                "the event is another context's");
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t check_signal(const List *list, ze_event_handle_t signal) {
    if (!signal) return ZE_RESULT_SUCCESS;
    TRY(check_waits(list, 1, &signal));
    uint32_t flags = ((Event *)signal)->counter_flags;
    REQUIRE(!flags || list->in_order, INVALID_ARGUMENT, "a counter-based event needs an in-order list");
    REQUIRE(!flags || flags & (list->immediate ? COUNTER_IMMEDIATE : COUNTER_REGULAR), INVALID_ARGUMENT,
            "the counter-based event is for the other kind of list");
    return ZE_RESULT_SUCCESS;
}

// A list joins a capture by waiting for one of its events. Outside, a graph's counter-based events mean nothing.
static ze_result_t follow_capture(List *list, uint32_t wait_count, ze_event_handle_t *waits) {
    for (uint32_t i = 0; i < wait_count && !list->capture; i++) {
        const Event *event = (Event *)waits[i];
        Graph *graph = upgrade(event->graph, IS_Graph);
        if (graph && !graph->closed && list->immediate) list->capture = graph;
        else if (graph && event->counter_flags && !(event->counter_flags & COUNTER_GRAPH_EXTERNAL))
            return violation(RESULT_GRAPH_INTERNAL_EVENT, "the event belongs to a graph");
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t set_going(List *list) {
    advance();
    return list->stream.synchronous ? await(stream_idle, &list->stream, UINT64_MAX) : ZE_RESULT_SUCCESS;
}

ze_result_t append_with_subjects(List *list, Command command, uint32_t count, ze_event_handle_t *subjects, EVENTS) {
    REQUIRE(!list->closed, INVALID_ARGUMENT, "the list is closed");
    TRY(check_signal(list, signal));
    TRY(check_waits(list, wait_count, waits));
    TRY(check_waits(list, count, subjects));
    TRY(follow_capture(list, wait_count, waits));
    Weak events[wait_count + count + 1];
    for (uint32_t i = 0; i < wait_count + count; i++)
        events[i] = weak(i < wait_count ? waits[i] : subjects[i - wait_count]);
    command.events = events;
    command.wait_count = wait_count;
    command.subject_count = count;
    command.signal = weak(signal);
    command.list_number = list->object.number;
    command.after_earlier |= list->in_order;
    command.before_later |= list->in_order;
    Event *event = (Event *)signal;
        if (event) {
        event->graph = weak(list->capture);
        event->stays_plain |= !list->immediate || !list->in_order;
        bool counts = event->counter_flags || !event->stays_plain;
        event->spins = counts && event->timestamps && command.action == KERNEL;
        event->signalled_on = weak(list->immediate ? list : NULL);
    }
    if (list->immediate && !list->capture) {
        submit(&list->stream, &command, NULL, NULL);
        return set_going(list);
    }
    if (event && event->counter_flags) renew_signal(event);
    record(list->capture ?: list, &command);
    return ZE_RESULT_SUCCESS;
}

ze_result_t append(List *list, Command command, EVENTS) {
    return append_with_subjects(list, command, 0, NULL, signal, wait_count, waits);
}

ze_result_t check_runnable(const List *list, const Context *context, const Stream *stream) {
    REQUIRE(!list->immediate, INVALID_COMMAND_LIST_TYPE, "an immediate list cannot be executed");
    REQUIRE(list->closed, INVALID_ARGUMENT, "the list is not closed");
    REQUIRE(list->object.context == context, INVALID_ARGUMENT, "the list is another context's");
    REQUIRE(list->stream.device == stream->device, INVALID_ARGUMENT, "the list is another device's");
    for (const Command *command = list->commands; command < list->commands + list->command_count; command++) {
        bool events_live = !command->signal.handle || upgrade(command->signal, IS_Event);
        for (uint32_t i = 0; i < command->wait_count + command->subject_count; i++)
            events_live &= upgrade(command->events[i], IS_Event) != NULL;
        REQUIRE(events_live, INVALID_SYNCHRONIZATION_OBJECT, "an event of the list has been destroyed");
        REQUIRE(command->action != KERNEL || upgrade(command->module, IS_Module), INVALID_ARGUMENT,
                "a module of the list has been destroyed");
    }
    return ZE_RESULT_SUCCESS;
}

void submit_list(Stream *stream, List *list) {
    for (unsigned i = 0; i < list->command_count; i++) submit(stream, &list->commands[i], NULL, &list->running);
    submit(stream, &(Command){.action = MARK, .after_earlier = true, .before_later = true}, NULL, &list->running);
}

ze_result_t append_lists(List *list, uint32_t count, List **lists, EVENTS) {
    REQUIRE(list->immediate, INVALID_ARGUMENT, "the list is not immediate");
    for (uint32_t i = 0; i < count; i++) TRY(check_runnable(lists[i], list->object.context, &list->stream));
    TRY(append(list, (Command){.action = MARK, .before_later = true, .only_starts = true}, signal, wait_count, waits));
    for (uint32_t i = 0; i < count; i++) {
        if (!list->capture) submit_list(&list->stream, lists[i]);
        for (unsigned j = 0; list->capture && j < lists[i]->command_count; j++)
            record(list->capture, &lists[i]->commands[j]);
    }
    return append(list, (Command){.action = MARK, .after_earlier = true, .only_ends = true}, signal, 0, NULL);
}

static ze_result_t append_handles(ON_LIST, uint32_t count, ze_command_list_handle_t *handles, EVENTS) {
    GET(List, list, list_handle);
    GIVEN(handles);
    for (uint32_t i = 0; i < count; i++) {
        GET(List, appended, handles[i]);
    }
    return append_lists(list, count, (List **)handles, signal, wait_count, waits);
}

CALL(zeCommandListImmediateAppendCommandListsExp, ON_LIST, uint32_t count, ze_command_list_handle_t *lists, EVENTS) {
    ENTER;
    return append_handles(list_handle, count, lists, signal, wait_count, waits);
}

CALL(zeCommandListImmediateAppendCommandListsWithParameters, ON_LIST, uint32_t count, ze_command_list_handle_t *lists,
     UNUSED const void *next, EVENTS) {
    ENTER;
    return append_handles(list_handle, count, lists, signal, wait_count, waits);
}
