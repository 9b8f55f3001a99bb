// A launch through the C API of a preloaded aiflame.
#pragma once
#define _GNU_SOURCE
#include <aiflame.h>
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A function that stays a frame of its own under its own name, and never jumps to its callee.
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static SITE void launch(void *kernel) {
    uint64_t ticket;
    static typeof(aiflame_add_launch) *add_launch;
    if (!add_launch) add_launch = dlsym(RTLD_DEFAULT, "aiflame_add_launch");
    assert(add_launch(&(aiflame_launch){.size = sizeof(aiflame_launch), .kernel = kernel}, &ticket) == 0);
}
