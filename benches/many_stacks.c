// A million launches from 50,000 distinct stacks, in random order, for the HTML report's benchmark.
#include "../tests/programs/common.h"
#include <aiflame.h>
#include <stdint.h>

// `aiflame record` brings the library.
#pragma weak aiflame_step

enum { STACKS = 50000, STEPS = 100, LAUNCHES_A_STEP = 10000, KERNELS = 64, LAYERS = 256, DEPTH = 24 };

static cl_command_queue queue;
static cl_kernel kernels[KERNELS];

static uint64_t mixed(uint64_t value) {
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 31) * 0xbf58476d1ce4e5b9 >> 24;
}

typedef void Layer(unsigned stack, unsigned depth);
static Layer *const layers[LAYERS];

// Each of a stack's low 16 bits chooses a frame, so that no two are the same. The rest of its frames are its own.
static inline __attribute__((always_inline)) void descend(unsigned stack, unsigned depth) {
    if (depth == DEPTH) {
        LAUNCH(queue, kernels[mixed(stack) % KERNELS], 1, NULL);
        return;
    }
    unsigned above = depth < 16 ? stack & ((1u << depth) - 1) : stack;
    layers[(mixed(above * DEPTH + depth) + (stack >> depth & 1)) % LAYERS](stack, depth + 1);
}

#define FOUR(f, n) f(n##0) f(n##1) f(n##2) f(n##3)
#define SIXTEEN(f, n) FOUR(f, n##0) FOUR(f, n##1) FOUR(f, n##2) FOUR(f, n##3)
#define SIXTY_FOUR(f, n) SIXTEEN(f, n##0) SIXTEEN(f, n##1) SIXTEEN(f, n##2) SIXTEEN(f, n##3)
#define EVERY_LAYER(f) SIXTY_FOUR(f, 0) SIXTY_FOUR(f, 1) SIXTY_FOUR(f, 2) SIXTY_FOUR(f, 3)
#define DEFINE(n) static SITE void layer_##n(unsigned stack, unsigned depth) { descend(stack, depth); }
#define NAME(n) layer_##n,
EVERY_LAYER(DEFINE)
static Layer *const layers[LAYERS] = {EVERY_LAYER(NAME)};

int main(void) {
    static char source[KERNELS * 64];
    char name[16];
    for (int i = 0; i < KERNELS; i++)
        sprintf(source + strlen(source), "kernel void work_%d(void) {}\n", i);
    open_device();
    queue = new_queue(0);
    cl_program program = new_program(source, NULL);
    for (int i = 0; i < KERNELS; i++) {
        sprintf(name, "work_%d", i);
        kernels[i] = new_kernel(program, name);
    }
    for (unsigned launch = 0; launch < STEPS * LAUNCHES_A_STEP; launch++) {
        layers[0](launch < STACKS ? launch : mixed(launch) % STACKS, 0);
        if (launch % 100 == 99)
            CHECK(clFinish(queue));
        if (launch % LAUNCHES_A_STEP == LAUNCHES_A_STEP - 1)
            aiflame_step();
    }
}
