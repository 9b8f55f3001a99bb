// An observer of PyTorch's operators that does nothing. No profiler that sees each operator can cost less.

#include <ATen/record_function.h>

#include <memory>

static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction &) { return nullptr; }

static void on_end(const at::RecordFunction &, at::ObserverContext *) {}

extern "C" void observe() {
    at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end).scopes({at::RecordScope::FUNCTION}));
}
