"""Trains a tiny model for the given seconds, and prints the number of steps. With `restart`, it does so in two blocks."""

import sys
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch = torch.ones(8, 32)


def common():
    for _ in range(4):
        batch.neg()


def rare():
    batch.neg()


def train(seconds):
    steps, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        common()
        rare()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        steps += 1
    return steps


if sys.argv[1] == "restart":
    import aiflame

    with aiflame.profile("run", overhead=2):
        scaled = train(4)
    train(1)
    with aiflame.profile("exact") as exact:
        steps = train(2)
    print(scaled, steps)
else:
    print(train(float(sys.argv[1])))
