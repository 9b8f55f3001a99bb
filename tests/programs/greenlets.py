"""Greenlets that are switched out inside operators and ranges, while others compute."""

import gevent
import torch
from torch.profiler import record_function

torch.set_num_threads(1)


class Fetch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, delay):
        gevent.sleep(delay)
        return tensor.sin()


def fetch(delay):
    with record_function("fetching"):
        Fetch.apply(torch.ones(3), delay)


def compute():
    for _ in range(50):
        torch.ones(2).tanh()
        gevent.sleep(0.001)


gevent.joinall([gevent.spawn(fetch, 0.01), gevent.spawn(fetch, 0.03), gevent.spawn(compute)], raise_error=True)
