"""Workers that are told their ranks only through `init_process_group`, as those of vLLM and SGLang are."""

import ctypes
import multiprocessing
import os
import sys
import time

import torch
import torch.distributed as dist

KEPT = []


def kept_ones(count):
    """PyTorch 2.4 deadlocks if gloo's thread frees a tensor, which needs the GIL, while its group is being destroyed."""
    KEPT.append(torch.ones(count))
    return KEPT[-1]


def join(rank, size):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=size)


def sign(rank):
    """Calls `erf` once more than the rank, by which a test knows the process."""
    for _ in range(rank + 1):
        torch.ones(1).erf()


def without_collectives(rank, size):
    torch.ones(1).neg()
    join(rank, size)
    sign(rank)
    if os.fork() == 0:
        torch.ones(1).cos()
        os._exit(0)
    os.wait()


def alone(rank, _size):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    sign(rank)


def loaded_late(rank, size):
    join(rank, size)
    library = ctypes.CDLL(os.environ["LIBRARY"])
    assert library.aiflame_start(None) == 0
    dist.barrier()
    sign(rank)


def subgroups(rank, size):
    """Ranks 1 and 2 are late in their pairs. The pairs make different numbers of calls, alike in name and size."""
    join(rank, size)
    pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    for _ in range(3 + 2 * (rank // 2)):
        dist.barrier(pair)
        if rank in (1, 2):
            time.sleep(0.2)
        dist.all_reduce(kept_ones(16), group=pair)
    dist.all_reduce(kept_ones(16))
    # The backend alone does not say whose it is.
    backend = pair._get_backend(torch.device("cpu"))
    dist.barrier()
    backend.broadcast(kept_ones(4), 0).wait()


def on_a_device(rank, size):
    """A stand-in launches a kernel for each group in turn, as the process group of a device does."""
    join(rank, size)
    ctypes.CDLL("libtorch_cpu.so", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(os.environ["LIBRARY"])
    groups = dist.group.WORLD, dist.new_group()
    for title in (b"nccl:all_reduce", b"xccl:all_reduce", b"hccl:all_reduce"):
        for group in groups:
            library.exchange_in(ctypes.c_void_p(group._id()), title, b"ncclDevKernel_Generic")


def work(case, rank, size, finished):
    globals()[case](rank, size)
    # One rank may have a group while another is still connecting to it. A barrier of PyTorch's would be recorded.
    finished.wait()
    dist.destroy_process_group()
    # A worker that multiprocessing has forked runs no exit handlers.
    if case == "loaded_late":
        assert ctypes.CDLL(os.environ["LIBRARY"]).aiflame_stop() == 0


if __name__ == "__main__":
    method, case, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    context = multiprocessing.get_context(method)
    finished = context.Barrier(size, timeout=120)
    workers = [context.Process(target=work, args=(case, rank, size, finished)) for rank in range(size)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
