"""Loops on the CPU whose time is mostly outside PyTorch's operators. Arguments: the case, then seconds to lose a round."""

import sys
import time

import torch

ROUNDS = 12
PAUSE = float(sys.argv[2])
model = torch.nn.Linear(32, 32)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
inputs = torch.ones(4, 32)


def train(batch):
    loss = model(batch.to("cpu")).sum()
    loss.backward()
    optimizer.step()
    loss.item()


def pausing():
    for _ in range(ROUNDS):
        time.sleep(PAUSE)
        train(inputs)


def stalling():
    for index in range(ROUNDS):
        time.sleep(0.02 + PAUSE * (index % 4 == 3))
        train(inputs)


def inferring():
    time.sleep(2)
    for _ in range(ROUNDS):
        time.sleep(PAUSE)
        model(inputs)


def slowly(samples):
    time.sleep(PAUSE)
    return torch.stack(samples)


def by_multiplying(samples):
    large, end = torch.ones(400, 400), time.monotonic() + PAUSE
    while time.monotonic() < end:
        large @ large
    return torch.stack(samples)


def with_workers():
    for batch in torch.utils.data.DataLoader([inputs] * ROUNDS, num_workers=1, collate_fn=slowly):
        train(batch)


def without_workers():
    for batch in torch.utils.data.DataLoader([inputs] * ROUNDS, collate_fn=by_multiplying):
        train(batch)


def long():
    for _ in range(3_000):
        train(inputs)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
