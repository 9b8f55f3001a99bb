"""Trains a small network in tinygrad, which calls OpenCL through ctypes and runs kernels from binaries."""

import numpy as np
from tinygrad import Tensor

random = np.random.default_rng(0)


def tensor(*shape):
    return Tensor(random.normal(scale=0.1, size=shape).astype(np.float32)).realize()


x, target, layers = tensor(256, 512), tensor(256, 16), [tensor(512, 512), tensor(512, 16)]
for _ in range(10):
    loss = ((x @ layers[0]).relu() @ layers[1] - target).square().mean()
    layers = [
        (layer - 0.1 * slope).detach().realize() for layer, slope in zip(layers, loss.gradient(*layers), strict=True)
    ]
    print(loss.item())
