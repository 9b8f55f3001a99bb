// Launches on the test driver when cuda_cost says so. No two kernels of a step have the same stack and function.
// Usage: worker eager | graph CUBIN [discard | keep]
#include "cuda_subscriber.h"
#include "cuda_turns.h"
#include "driver.h"
#include "rounds.h"

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define STRIDE 7
#include "stacks.h"

#include <fcntl.h>
#include <sys/mman.h>

#define CHECK(call) ((call) ? (fprintf(stderr, "worker: %s failed\n", #call), _exit(1)) : (void)0)

#define KERNEL_NAME                                                                                                     \
    "vectorized_elementwise_kernel_of_a_binary_functor_over_three_arrays_of_bfloat16_with_a_trivial_offset_calculator_" \
    "and_loads_and_stores_without_a_cast_%02o"
enum { FUNCTIONS = 32, KERNEL_NS = 1500 };

// A step's first kernel has samples, or aiflame would give the sampler up, and stop keeping launches for it.
static const Behaviour SAMPLED = {.ns = KERNEL_NS, .samples = {{0x60, "long_scoreboard", 60}}}, PLAIN = {.ns = KERNEL_NS};
static CUfunction functions[FUNCTIONS];
static CUstream stream;
static int kernel;

static FRAME void launch(void) {
    const Behaviour *behaviour = kernel ? &PLAIN : &SAMPLED;
    CUfunction function = functions[(kernel + kernel / STACKS) % FUNCTIONS];
    CHECK(cuLaunchKernel(function, 64 << kernel % 3, 1, 1, 128, 1, 1, 0, stream, (void *[]){&behaviour}, NULL));
}

static FRAME void launch_all(void) {
    for (kernel = 0; kernel < KERNELS_A_STEP; kernel++)
        left(levels, kernel % STACKS);
}

static CUgraphExec capture(void) {
    CUgraph graph;
    CUgraphExec instance;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_all();
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiate(&instance, graph, 0));
    return instance;
}

static void open_device(const char *cubin_path) {
    CUcontext context;
    CUmodule module;
    int file = open(cubin_path, O_RDONLY);
    void *cubin = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(cubin == MAP_FAILED);
    CHECK(cuCtxCreate(&context, NULL, 0, 0));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuModuleLoadData(&module, cubin));
    for (int i = 0; i < FUNCTIONS; i++) {
        char name[sizeof KERNEL_NAME];
        snprintf(name, sizeof name, KERNEL_NAME, i);
        CHECK(cuModuleGetFunction(&functions[i], module, name));
    }
}

int main(int count, char **arguments) {
    CHECK(count < 3);
    CHECK(cuInit(0));
    CHECK(count > 3 && subscribe(!strcmp(arguments[3], "keep")));
    open_device(arguments[2]);
    CUgraphExec graph = strcmp(arguments[1], "graph") ? NULL : capture();
    for (char turn; read(STDIN_FILENO, &turn, 1) == 1;) {
        // The last step's kernels have run during the other workers' turns.
        CHECK(cuStreamSynchronize(stream));
        if (graph)
            CHECK(cuGraphLaunch(graph, stream));
        else
            launch_all();
        struct spent spent = {seconds(CLOCK_THREAD_CPUTIME_ID), seconds(CLOCK_PROCESS_CPUTIME_ID)};
        CHECK(write(STDOUT_FILENO, &spent, sizeof spent) != sizeof spent);
    }
    CHECK(cuStreamSynchronize(stream));
    // The test driver refuses a flush that comes after its exit handler.
    if (count > 3)
        _exit(0);
}
