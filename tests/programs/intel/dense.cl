// A dense layer. The test drivers never run this code: they read `script`, and take the binary's offsets and lines.
// One kernel a file, since this compiler writes no line table otherwise.

static inline __attribute__((always_inline)) float weigh(float input, float weight, float sum) {
    return mad(input, weight, sum);
}

static inline __attribute__((always_inline)) float dot_row(global const float *inputs, global const float *row, int n) {
    float sum = 0.0f;
    for (int i = 0; i < n; i++) {
        float input = inputs[i];
        float weight = row[i];
        sum = weigh(input, weight, sum);
    }
    return sum;
}

kernel void dense(ulong script, global const float *inputs, global const float *weights, global float *outputs, int n) {
    size_t neuron = get_global_id(0);
    float sum = dot_row(inputs, weights + neuron * n, n);
    outputs[neuron] = fmax(sum, 0.0f);
}
