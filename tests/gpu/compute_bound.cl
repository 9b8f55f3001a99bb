// It takes the arguments of memory_bound.cl, and leaves each value an index into `next`.
static inline __attribute__((always_inline)) float wander(float x, uint rounds) {
    for (uint round = 0; round < rounds; round++) x = mad(x, x, -1.9f); // the compute-bound line
    return x;
}

// The index is added so that the values stay scattered.
kernel void compute_bound(ulong script, global uint *values, global const uint *next, uint rounds) {
    uint item = get_global_id(0);
    values[item] = (as_uint(wander(values[item] * 0x1p-26f, rounds)) + item * 251) & 0xffffff;
}
