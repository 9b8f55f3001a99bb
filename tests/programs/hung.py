"""PyTorch programs that hang until a line arrives on their input."""

import ctypes
import os
import select
import sys
import threading
import time

import torch


class Stuck(torch.autograd.Function):
    @staticmethod
    def forward(context, x, is_stuck, entered):
        x.cos()
        entered.set()
        while is_stuck and not select.select([sys.stdin], [], [], 0)[0]:
            sum(range(10_000))
        return x


class Outer(torch.autograd.Function):
    @staticmethod
    def forward(context, *arguments):
        return Stuck.apply(*arguments)


def operator():
    """The second call from one place hangs. It prints how long the two took."""
    start_ns = time.monotonic_ns()
    for is_stuck in (False, True):
        Outer.apply(torch.ones(4), is_stuck, threading.Event())
    print(time.monotonic_ns() - start_ns)


def exit_beside_operator():
    entered = threading.Event()
    threading.Thread(target=Outer.apply, args=(torch.ones(4), True, entered), daemon=True).start()
    entered.wait()
    os._exit(0)


def ranks():
    """Rank 1 is late to every third reduction, and never comes to the last. The timelines keep different parts."""
    rank, x = int(os.environ["RANK"]), torch.ones(4)
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    for index in range(120):
        for _ in range(300 - 100 * rank):
            x.neg()
        if rank == 1 and index % 3 == 0:
            time.sleep(0.04)
        torch.distributed.all_reduce(torch.ones(16))
    if rank == 1:
        x.erf()
        sys.stdin.readline()
    else:
        torch.distributed.all_reduce(torch.ones(16))


def kernel_ranks():
    """The kernels of collectives, with no range around them. The nth takes n microseconds in each rank."""
    rank, library, ticket = int(os.environ["RANK"]), ctypes.CDLL(None), ctypes.c_uint64()

    class Launch(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("kernel", ctypes.c_char_p), ("rest", ctypes.c_size_t * 3)]

    def run(kernel, duration_ns):
        assert (
            library.aiflame_add_launch(ctypes.byref(Launch(ctypes.sizeof(Launch), kernel)), ctypes.byref(ticket)) == 0
        )
        now_ns = time.monotonic_ns()
        assert library.aiflame_add_times(ticket, ctypes.c_uint64(now_ns), ctypes.c_uint64(now_ns + duration_ns)) == 0

    for index in range(100 - 10 * rank):
        for _ in range(1200 - 300 * rank):
            run(b"gemm", 100)
        run(b"ncclDevKernel_AllReduce", 1000 * (index + 1))
    sys.stdin.readline()


globals()[sys.argv[1]]()
