"""Shares the GIL with a busy thread, at the default switch interval. Prints its share of time blocked, in percent."""

import os
import threading
import time


def clocks_ns():
    # Asking for its CPU time brings the thread's counts up to date.
    cpu_ns = time.thread_time_ns()
    with open("/proc/thread-self/schedstat") as counts:
        return time.monotonic_ns(), cpu_ns + int(counts.read().split()[1])


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for x in range(10_000):
            x * x


def contended():
    before = clocks_ns()
    compute(3)
    wall_ns, runnable_ns = (now - then for now, then in zip(clocks_ns(), before, strict=True))
    return 100 * (wall_ns - runnable_ns) / wall_ns


threading.Thread(target=compute, args=[3600], daemon=True).start()
print(contended(), flush=True)
os._exit(0)
