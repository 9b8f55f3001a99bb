// Observers of PyTorch's operators that record nothing. No profiler that times each operator can cost less.

#include <ATen/record_function.h>
#include <c10/util/ApproximateClock.h>

#include <memory>

template <bool reads_clock> static void on_end(const at::RecordFunction &, at::ObserverContext *) {
    [[maybe_unused]] volatile auto ticks = reads_clock ? c10::getApproximateTime() : 0;
}

template <bool reads_clock> static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction &record) {
    on_end<reads_clock>(record, nullptr);
    return nullptr;
}

extern "C" void observe(bool reads_clock) {
    auto callback = reads_clock ? at::RecordFunctionCallback(on_start<true>, on_end<true>)
                                : at::RecordFunctionCallback(on_start<false>, on_end<false>);
    at::addGlobalCallback(callback.scopes({at::RecordScope::FUNCTION}));
}

extern "C" bool are_operators_observed() {
    return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
}
