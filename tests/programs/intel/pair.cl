// Two kernels in one module, with no line table.

kernel void first(ulong script, global float *values) {
    size_t i = get_global_id(0);
    values[i] = native_sqrt(values[i]);
}

kernel void second(ulong script, global uint *values) {
    size_t i = get_global_id(0);
    values[i] = popcount(values[i]) ^ (values[i] >> 3);
}
