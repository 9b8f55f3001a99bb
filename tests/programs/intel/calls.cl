// A kernel that calls a function which is not inlined.

static inline __attribute__((always_inline)) float inner(float x) {
    return native_sin(x);
}

__attribute__((noinline)) float callee(float x) {
    return inner(x) * x + 3.0f;
}

kernel void calls(global float *values, int n) {
    size_t i = get_global_id(0);
    values[i] = callee(values[i]) + callee(values[i + n]);
}
