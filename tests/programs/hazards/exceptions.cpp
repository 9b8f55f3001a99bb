// Cases with C++'s exceptions and destructors.
#include "cases.h"

namespace {

struct Launching {
    SITE ~Launching() { once(); }
};

SITE void fail() {
    Launching while_unwinding;
    throw 42;
}

} // namespace

// 50 times, one launch as the stack unwinds and two in the handler.
extern "C" SITE void throw_around_launches() {
    for (int round = 0; round < 50; round++) {
        try {
            fail();
        } catch (int) {
            twice();
        }
    }
}

// Through the runtime, and the profiler's hook around it.
extern "C" SITE void throw_through_runtime() {
    try {
        inside_runtime(fail);
    } catch (int thrown) {
        printf("caught %d\n", thrown);
    }
}

extern "C" void make_static_launcher() {
    static Launching launching;
}
