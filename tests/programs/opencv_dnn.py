"""Runs a small convolutional network through OpenCV, which finds OpenCL with dlopen."""

import cv2
import numpy as np

LAYERS = b"""
[net]
width=32
height=32
channels=3
[convolutional]
filters=8
size=3
stride=1
pad=1
activation=linear
[maxpool]
size=2
stride=2
[convolutional]
filters=4
size=3
stride=1
pad=1
activation=linear
"""

random = np.random.default_rng(0)
header = np.array([0, 2, 0, 0, 0], np.int32).tobytes()
weights = header + random.normal(scale=0.2, size=1000).astype(np.float32).tobytes()
net = cv2.dnn.readNetFromDarknet(np.frombuffer(LAYERS, np.uint8), np.frombuffer(weights, np.uint8))
net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
for _ in range(20):
    net.setInput(random.normal(size=(1, 3, 32, 32)).astype(np.float32))
    output = net.forward()
print(output.tobytes().hex())
