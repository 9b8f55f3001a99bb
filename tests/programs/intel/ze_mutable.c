// Cloning a regular list, and changing its launches afterwards.
#include "ze_private.h"

CALL(zeCommandListCreateCloneExp, ON_LIST, ze_command_list_handle_t *out) {
    ENTER;
    GET(List, list, list_handle);
    GIVEN(out);
    REQUIRE(list->closed && list->flags & LIST_CLONEABLE, INVALID_ARGUMENT, "the list is open, or not cloneable");
    List *clone = CREATE(List, list->object.context);
    *clone = (List){clone->object, .stream.device = list->stream.device, .flags = list->flags, .ordinal = list->ordinal,
                    .in_order = list->in_order, .closed = true, .mutable = list->mutable, .last_id = list->last_id};
    for (unsigned i = 0; i < list->command_count; i++) {
        record(clone, &list->commands[i]);
        clone->commands[i].list_number = clone->object.number;
    }
    *out = (void *)clone;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t next_id(ON_LIST, const FlagsDesc *desc, uint64_t *id) {
    GET(List, list, list_handle);
    TYPED(desc, STYPE_MUTABLE_COMMAND_ID);
    GIVEN(id);
    REQUIRE(list->mutable && !list->closed, INVALID_ARGUMENT, "the list is closed, or not mutable");
    // No flags means all but the kernel.
    list->next_mutable_flags = desc->flags ?: MUTABLE_KERNEL - 1;
    *id = ++list->last_id;
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListGetNextCommandIdExp, ON_LIST, const FlagsDesc *desc, uint64_t *id) {
    ENTER;
    return next_id(list_handle, desc, id);
}

CALL(zeCommandListGetNextCommandIdWithKernelsExp, ON_LIST, const FlagsDesc *desc, uint32_t count,
     ze_kernel_handle_t *kernels, uint64_t *id) {
    ENTER;
    for (uint32_t i = 0; i < count; i++) {
        GET(Kernel, kernel, kernels[i]);
    }
    return next_id(list_handle, desc, id);
}

// The list has to be closed again after a change.
static ze_result_t open_command(ON_LIST, uint64_t id, uint32_t flag, Command **command) {
    GET(List, list, list_handle);
    REQUIRE(!list->running, HANDLE_OBJECT_IN_USE, "the device still runs the list");
    Command *end = list->commands + list->command_count;
    for (*command = list->commands; *command < end && (*command)->mutable_id != id;) ++*command;
    REQUIRE(*command < end && (*command)->mutable_flags & flag, INVALID_ARGUMENT, "the command cannot be changed so");
    list->closed = false;
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListUpdateMutableCommandsExp, ON_LIST, const FlagsDesc *desc) {
    ENTER;
    TYPED(desc, STYPE_MUTABLE_COMMANDS);
    for (const MutableArgumentDesc *change = extension(desc->pNext, STYPE_MUTABLE_ARGUMENT); change;
         change = extension(change->pNext, STYPE_MUTABLE_ARGUMENT)) {
        Command *command;
        TRY(open_command(list_handle, change->command_id, MUTABLE_ARGUMENTS, &command));
        if (change->index == 0 && command->code->bytes) memcpy(&command->script, change->value, sizeof command->script);
    }
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListUpdateMutableCommandSignalEventExp, ON_LIST, uint64_t id, ze_event_handle_t signal) {
    ENTER;
    GET(Event, event, signal);
    Command *command;
    TRY(open_command(list_handle, id, MUTABLE_SIGNAL, &command));
    TRY(check_signal((List *)list_handle, signal));
    // Only addresses are patched, so the commands that were recorded must suit the new event.
    REQUIRE(command->signal.handle, INVALID_ARGUMENT, "the command was recorded without an event");
    const Event *before = upgrade(command->signal, IS_Event);
    REQUIRE(!before || (before->timestamps == event->timestamps && !before->counter_flags == !event->counter_flags),
            INVALID_ARGUMENT, "the event is of another kind than the recorded one");
    command->signal = weak(event);
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListUpdateMutableCommandWaitEventsExp, ON_LIST, uint64_t id, uint32_t count, ze_event_handle_t *waits) {
    ENTER;
    Command *command;
    TRY(open_command(list_handle, id, MUTABLE_WAITS, &command));
    TRY(check_waits((List *)list_handle, count, waits));
    REQUIRE(count == command->wait_count, INVALID_ARGUMENT, "the command was recorded with another number of events");
    for (uint32_t i = 0; i < count; i++) command->events[i] = weak(waits[i]);
    return ZE_RESULT_SUCCESS;
}

CALL(zeCommandListUpdateMutableCommandKernelsExp, ON_LIST, uint32_t count, uint64_t *ids, ze_kernel_handle_t *kernels) {
    ENTER;
    GIVEN(ids && kernels);
    for (uint32_t i = 0; i < count; i++) {
        GET(Kernel, kernel, kernels[i]);
        Command *command;
        TRY(open_command(list_handle, ids[i], MUTABLE_KERNEL, &command));
        command->module = weak(kernel->module);
        command->code = kernel->code;
        command->script = NULL; // a new kernel's arguments have to be set again
    }
    return ZE_RESULT_SUCCESS;
}
