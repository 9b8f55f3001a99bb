// As much of libtorch_cpu.so as aiflame calls, so that a C++ compiler decides how arguments and results are passed.
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace at {

enum class RecordScope : uint8_t {};
struct RecordFunction;
struct ObserverContext {};

struct RecordFunctionCallback {
    std::unique_ptr<ObserverContext> (*start)(const RecordFunction &);
    void (*end)(const RecordFunction &, ObserverContext *);
    double probability;
    std::array<bool, 10> scopes;
    bool needs_inputs;
};

static std::vector<RecordFunctionCallback> callbacks;

uint64_t addGlobalCallback(RecordFunctionCallback callback) {
    callbacks.push_back(callback);
    return callbacks.size();
}
uint64_t addThreadLocalCallback(RecordFunctionCallback callback) { return addGlobalCallback(callback); }
void removeCallback(uint64_t handle) { callbacks[handle - 1].scopes = {}; }
bool in_parallel_region() { return false; }
int get_thread_num() { return 0; }

struct RecordFunction {
    explicit RecordFunction(RecordScope scope);
    ~RecordFunction();
    void before(const char *name, int64_t sequence_number);
    void _setAsync();
    bool isAsync() const;
    const char *name() const;
    static uint64_t currentThreadId();

    const char *text;
    int64_t sequence_number;
    uint64_t inputs[2]{}, forward_thread = 0, handle = 0;
    bool is_async = false;
    RecordScope scope;
};

RecordFunction::RecordFunction(RecordScope scope) : scope(scope) {}
RecordFunction::~RecordFunction() {
    for (auto &callback : callbacks)
        if (callback.scopes[size_t(scope)]) callback.end(*this, nullptr);
}
void RecordFunction::before(const char *name, int64_t number) {
    text = name, sequence_number = number;
    for (auto &callback : callbacks)
        if (callback.scopes[size_t(scope)] && callback.start(*this)) abort();
}
void RecordFunction::_setAsync() { is_async = true; }
bool RecordFunction::isAsync() const { return is_async; }
const char *RecordFunction::name() const { return text; }
uint64_t RecordFunction::currentThreadId() { return 1; }

}  // namespace at

// It looks for a profiler as oneDNN does, and for another function as any code may.
extern "C" __attribute__((noipa)) int run_operators() {
    for (int count = 0; count < 3; count++) {
        at::RecordFunction record{at::RecordScope{}};
        record.before("aten::stand_in", -1);
    }
    auto initialize = (int (*)())dlsym(dlopen(getenv("INTEL_JIT_PROFILER64"), RTLD_LAZY), "Initialize");
    return initialize && initialize() == 1 && dlsym(RTLD_NEXT, "abort") == (void *)abort;
}
