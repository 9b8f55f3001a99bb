"""Runs a small network through pyopencl, which brings its own, renamed, OpenCL loader."""

import numpy as np
import pyopencl as cl
import pyopencl.array

SOURCE = """
kernel void dense(global const float *weights, global const float *x, global float *y, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += weights[get_global_id(0) * n + i] * x[i];
    y[get_global_id(0)] = tanh(sum);
}
"""
WIDTH = 256

context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context)
dense = cl.Program(context, SOURCE).build().dense
random = np.random.default_rng(0)
weights = cl.array.to_device(queue, random.normal(size=(WIDTH, WIDTH)).astype(np.float32))
x = cl.array.to_device(queue, random.normal(size=WIDTH).astype(np.float32))
y = cl.array.empty_like(x)
for _ in range(500):
    dense(queue, (WIDTH,), None, weights.data, x.data, y.data, np.int32(WIDTH))
    x, y = y, x
print(x.get().tobytes().hex())
