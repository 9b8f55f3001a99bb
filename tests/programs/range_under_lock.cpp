// Native code that opens a range on the heap while it holds a lock. Python calls each function on a thread of its own.
#include <ATen/record_function.h>

#include <atomic>
#include <mutex>

static std::timed_mutex mutex;
static std::atomic<bool> is_locked, is_awaited;

// Without the GIL.
extern "C" void open_range() {
    std::lock_guard guard(mutex);
    for (is_locked = true; !is_awaited;) {}
    std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE)->before("locked");
}

extern "C" int has_locked() { return is_locked; }

// With the GIL.
extern "C" int take_lock() {
    is_awaited = true;
    return std::unique_lock(mutex, std::chrono::seconds(30)).owns_lock();
}
