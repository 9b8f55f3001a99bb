// Many native stacks that all end in `launch`. `left(levels, n)` goes down the nth.
//
// First define FRAME and STRIDE.
#pragma once

enum { CHOICES = 8, STACKS = 1 << CHOICES };

static void launch(void);

// Eight choices between two functions, STRIDE frames apart, make 256 stacks. All have one stack
// pointer and one leaf, so nothing but their return addresses tells them apart.
static void left(int depth, long path), right(int depth, long path);
#define DEFINE_LEVEL(name)                                                \
    static FRAME void name(int depth, long path) {                        \
        if (depth == 0)                                                   \
            launch();                                                     \
        else if (depth % STRIDE == 0 && path >> (depth / STRIDE - 1) & 1) \
            right(depth - 1, path);                                       \
        else                                                              \
            left(depth - 1, path);                                        \
    }
DEFINE_LEVEL(left)
DEFINE_LEVEL(right)

// Each is one frame. More, up to MAX_LEVELS, make the stacks deeper.
static int levels = CHOICES * STRIDE;
