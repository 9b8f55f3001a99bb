"""Programs whose profiles grow without end. Usage: growing.py CASE ROUNDS [SIZE]

The last line has the calls that were made of one operator, the time, and the resident set.
"""

import json
import os
import random
import resource
import sys
import time
from pathlib import Path

import torch


class TreeEncoder(torch.nn.Module):
    """Each tree has a shape of its own, so most stacks are seen once."""

    def __init__(self):
        super().__init__()
        self.join = torch.nn.Linear(8, 8)

    def forward(self, leaves):
        if leaves == 1:
            return torch.ones(8)
        on_left = random.choice([1, random.randrange(1, leaves), leaves - 1])
        left = self(on_left)
        right = self(leaves - on_left)
        return self.join(left + right).tanh()


def trees(rounds, leaves=40):
    random.seed(1)
    encoder = TreeEncoder()
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.01)
    for _ in range(rounds):
        optimizer.zero_grad()
        encoder(leaves).sum().backward()
        optimizer.step()
    return "aten::tanh", rounds * (leaves - 1)


class Samples(torch.utils.data.Dataset):
    TRANSFORMS = 20

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        sample = torch.ones(8)
        for _ in range(self.TRANSFORMS):
            sample = sample * 0.5 + 1
        return sample


def epochs(rounds, samples=4096):
    """Each epoch has two workers of its own."""
    loader = torch.utils.data.DataLoader(Samples(samples), batch_size=samples // 16, num_workers=2)
    for _ in range(rounds):
        for batch in loader:
            batch.sum()
    return "aten::mul", rounds * samples * Samples.TRANSFORMS


def places(rounds, depth=900):
    """Each round has a function of its own at the root, and so `depth` new frames."""
    weight = torch.ones(2, requires_grad=True)

    def descend(levels):
        return descend(levels - 1) if levels else weight.tanh().sum().backward()

    for number in range(rounds):
        eval(compile("descend(depth)", f"place{number}.py", "eval"), {"descend": descend, "depth": depth})
    return "aten::tanh", rounds


def children(rounds):
    """One after the other, each with a number of calls of its own."""
    for number in range(rounds):
        if (pid := os.fork()) == 0:
            for _ in range(number + 1):
                torch.ones(2).tanh()
            os._exit(0)
        os.waitpid(pid, 0)
    return "aten::tanh", rounds * (rounds + 1) // 2


if __name__ == "__main__":
    torch.set_num_threads(1)
    start = time.monotonic()
    operator, calls = globals()[sys.argv[1]](*map(int, sys.argv[2:]))
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    times = {"start_seconds": start, "end_seconds": time.monotonic()}
    print(json.dumps({"operator": operator, "calls": calls, "resident_bytes": resident_bytes} | times), flush=True)
