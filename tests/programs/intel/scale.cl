// A second kernel with a line table, at the same offsets as `dense`.

kernel void scale(ulong script, global float *values, float factor) {
    size_t i = get_global_id(0);
    values[i] *= factor;
}
