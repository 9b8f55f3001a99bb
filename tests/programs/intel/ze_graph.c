// Graphs: what is appended to an immediate list during a capture is recorded, to be replayed. The branches of a
// graph that spans several lists run in the order of their capture.
#include "ze_private.h"

static ze_result_t create_graph(ze_context_handle_t handle, ze_graph_handle_t *out) {
    GET(Context, context, handle);
    GIVEN(out);
    *out = (void *)CREATE(Graph, context);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t begin(ON_LIST, ze_graph_handle_t handle) {
    GET(List, list, list_handle);
    REQUIRE(list->immediate && !list->stream.synchronous, INVALID_COMMAND_LIST_TYPE, "the list cannot be captured");
    REQUIRE(!list->capture, INVALID_ARGUMENT, "the list is being captured");
    if (!handle) TRY(create_graph((void *)list->object.context, &handle));
    GET(Graph, graph, handle);
    REQUIRE(!graph->primary.handle, INVALID_ARGUMENT, "the graph is not new");
    graph->primary = weak(list);
    graph->stream.device = list->stream.device;
    list->capture = graph;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t end(ON_LIST, ze_graph_handle_t *out) {
    GET(List, list, list_handle);
    Graph *graph = list->capture;
    REQUIRE(graph && upgrade(graph->primary, IS_List) == list, INVALID_ARGUMENT, "no capture began on the list");
    EACH(List, joined) joined->capture = joined->capture == graph ? NULL : joined->capture;
    graph->closed = true;
    if (out) *out = (void *)graph;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t is_capturing(ON_LIST) {
    GET(List, list, list_handle);
    return list->capture ? RESULT_QUERY_TRUE : RESULT_QUERY_FALSE;
}

static ze_result_t as_experimental(ze_result_t answer) {
    return answer == RESULT_QUERY_TRUE ? 0x7fff0000 : answer == RESULT_QUERY_FALSE ? 0x7fff0001 : answer;
}

static ze_result_t instantiate(ze_graph_handle_t handle, ze_executable_graph_handle_t *out) {
    GET(Graph, graph, handle);
    GIVEN(out);
    if (!graph->closed) return violation(RESULT_INVALID_GRAPH, "the capture has not ended");
    Instance *instance = CREATE(Instance, graph->object.context);
    instance->stream.device = graph->stream.device;
    instance->closed = true;
    for (unsigned i = 0; i < graph->command_count; i++) record(instance, &graph->commands[i]);
    *out = (void *)instance;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t replay(ON_LIST, ze_executable_graph_handle_t handle, EVENTS) {
    GET(List, list, list_handle);
    GET(Instance, instance, handle);
    return append_lists(list, 1, &instance, signal, wait_count, waits);
}

static ze_result_t destroy_graph(ze_graph_handle_t handle) {
    GET(Graph, graph, handle);
    REQUIRE(graph->closed || !graph->primary.handle, HANDLE_OBJECT_IN_USE, "the capture has not ended");
    clear(graph);
    destroy(graph);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_instance(ze_executable_graph_handle_t handle) {
    GET(Instance, instance, handle);
    REQUIRE(!instance->running, HANDLE_OBJECT_IN_USE, "the device still runs the graph");
    clear(instance);
    destroy(instance);
    return ZE_RESULT_SUCCESS;
}

#define FORWARD(name, call, ...) \
    CALL(name, __VA_ARGS__) {    \
        ENTER;                   \
        return call;             \
    }
#define NEXT UNUSED const void *next
#define OLD_NEXT UNUSED void *next

FORWARD(zeGraphCreateExt, create_graph(context, out), ze_context_handle_t context, NEXT, ze_graph_handle_t *out)
FORWARD(zeGraphCreateExp, create_graph(context, out), ze_context_handle_t context, ze_graph_handle_t *out, OLD_NEXT)
FORWARD(zeCommandListBeginGraphCaptureExt, begin(list_handle, NULL), ON_LIST, NEXT)
FORWARD(zeCommandListBeginGraphCaptureExp, begin(list_handle, NULL), ON_LIST, OLD_NEXT)
FORWARD(zeCommandListBeginCaptureIntoGraphExt, begin(list_handle, graph), ON_LIST, ze_graph_handle_t graph, NEXT)
FORWARD(zeCommandListBeginCaptureIntoGraphExp, begin(list_handle, graph), ON_LIST, ze_graph_handle_t graph, OLD_NEXT)
FORWARD(zeCommandListIsGraphCaptureEnabledExt, is_capturing(list_handle), ON_LIST)
FORWARD(zeCommandListIsGraphCaptureEnabledExp, as_experimental(is_capturing(list_handle)), ON_LIST)
FORWARD(zeCommandListEndGraphCaptureExt, end(list_handle, out), ON_LIST, NEXT, ze_graph_handle_t *out)
FORWARD(zeCommandListEndGraphCaptureExp, end(list_handle, out), ON_LIST, ze_graph_handle_t *out, OLD_NEXT)
FORWARD(zeGraphInstantiateExt, instantiate(graph, out), ze_graph_handle_t graph, NEXT,
        ze_executable_graph_handle_t *out)
FORWARD(zeCommandListInstantiateGraphExp, instantiate(graph, out), ze_graph_handle_t graph,
        ze_executable_graph_handle_t *out, OLD_NEXT)
FORWARD(zeCommandListAppendGraphExt, replay(list_handle, instance, signal, wait_count, waits), ON_LIST,
        ze_executable_graph_handle_t instance, NEXT, EVENTS)
FORWARD(zeCommandListAppendGraphExp, replay(list_handle, instance, signal, wait_count, waits), ON_LIST,
        ze_executable_graph_handle_t instance, OLD_NEXT, EVENTS)
FORWARD(zeGraphDestroyExt, destroy_graph(graph), ze_graph_handle_t graph)
FORWARD(zeGraphDestroyExp, destroy_graph(graph), ze_graph_handle_t graph)
FORWARD(zeExecutableGraphDestroyExt, destroy_instance(instance), ze_executable_graph_handle_t instance)
FORWARD(zeExecutableGraphDestroyExp, destroy_instance(instance), ze_executable_graph_handle_t instance)

CALL(zeCommandListGetGraphExt, ON_LIST, ze_graph_handle_t *out) {
    ENTER;
    GET(List, list, list_handle);
    GIVEN(out);
    *out = (void *)list->capture;
    return list->capture ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

CALL(zeGraphIsEmptyExt, ze_graph_handle_t handle) {
    ENTER;
    GET(Graph, graph, handle);
    return graph->command_count ? RESULT_QUERY_FALSE : RESULT_QUERY_TRUE;
}
