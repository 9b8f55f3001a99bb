// libmsprofiler: CANN's own profiler, which gets the runtime's reports only while MSPTI has no subscriber.
#include "sim.h"

int aclprofInit(const char *path, size_t length) { return sim_start_vendor_profiler(), 0; }
