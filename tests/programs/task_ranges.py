"""Opens ranges in tasks. Each kernel is named for the ranges that it must be in.

It prints, as JSON, the least and the most that each request can have lasted, in ns.
"""

import asyncio
import contextvars
import ctypes
import gc
import json
import os
import sys
import time

import aiflame

if sys.argv[1] == "record_function":
    from torch.profiler import record_function as scope

    # It installs a mode, whose frames come between the range and its operator.
    sys.modules["torch"].set_default_device("cpu")
else:
    scope = aiflame.range

library = ctypes.CDLL(None)
spans = []


class Launch(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("kernel", ctypes.c_char_p), ("rest", ctypes.c_size_t * 3)]


def launch(ranges):
    kernel = Launch(ctypes.sizeof(Launch), f"in {ranges}.".encode())
    assert library.aiflame_add_launch(ctypes.byref(kernel), ctypes.byref(ctypes.c_uint64())) == 0


async def child(ranges):
    await asyncio.sleep(0)
    with scope("@child"):
        await asyncio.sleep(0)
        launch(f"{ranges} @child")
    launch(ranges)


async def request(number):
    # They overlap, and end in the order in which they began.
    await asyncio.sleep(0.01 * number)
    before = time.monotonic_ns()
    with scope("@request"):
        began = time.monotonic_ns()
        with scope(f"@{number}"):
            await asyncio.sleep(0.05)
            launch(f"@request @{number}")
            await asyncio.to_thread(launch, f"@request @{number}")
            await asyncio.gather(child(f"@request @{number}"), child(f"@request @{number}"))
        launch("@request")
        ending = time.monotonic_ns()
    spans.append([ending - began, time.monotonic_ns() - before])
    launch("")


async def bystander():
    for _ in range(20):
        await asyncio.sleep(0.005)
        launch("")
        await asyncio.to_thread(launch, "")


@aiflame.range("@decorated")
async def decorated(delay):
    await asyncio.sleep(delay)
    launch("@decorated")
    return delay


async def outlive_the_range():
    with scope("@parent"):
        task = asyncio.create_task(child("@parent"))
    launch("")
    await task


async def end_in_another_task():
    async def end():
        shared.__exit__(None, None, None)

    shared = scope("@shared")
    shared.__enter__()
    launch("@shared")
    await asyncio.create_task(end())
    launch("")


async def start_successor(left, done):
    with scope("@periodic"):
        launch("@periodic")
        return asyncio.create_task(start_successor(left - 1, done)) if left else done.set()


async def reopen_an_inherited_range():
    async def reopen():
        with scope("@open"), scope("@again"):
            launch("@open @again")

    with scope("@again"):
        task = asyncio.create_task(reopen())
    await task


def end_in_finalisers():
    """Before 3.12, a collection can start in a change to the context, and must free nothing that the change reads."""

    class Cycle:
        def __init__(self):
            self.own, self.range = self, scope("@abandoned")
            self.range.__enter__()

        def __del__(self):
            with scope("@finaliser"):
                self.range.__exit__(None, None, None)

    variables, thresholds = [contextvars.ContextVar(str(index)) for index in range(40)], gc.get_threshold()
    for threshold in range(1, 40):
        gc.disable()
        Cycle()
        gc.set_threshold(gc.get_count()[0] + threshold)
        gc.enable()
        tokens = [variable.set([threshold]) for variable in variables]
        assert all(variable.get() == [threshold] for variable in variables) and tokens
        gc.collect(0)
    gc.set_threshold(*thresholds)
    gc.collect()
    launch("")


async def mix_with_the_threads_own():
    library.aiflame_range_push(b"@outer")
    with scope("@middle"):
        library.aiflame_range_push(b"@inner")
        with scope("@innermost"):
            launch("@outer @middle @inner @innermost")
        library.aiflame_range_pop()
    library.aiflame_range_pop()


async def main():
    await asyncio.gather(bystander(), *map(request, range(5)))
    assert await asyncio.gather(decorated(0.01), decorated(0)) == [0.01, 0]
    await outlive_the_range()
    await end_in_another_task()
    await start_successor(199, done := asyncio.Event())
    await done.wait()
    await reopen_an_inherited_range()
    end_in_finalisers()
    await mix_with_the_threads_own()


launch("")
asyncio.run(main())
# With so many variables, a context has each kind of node that it can have without a collision.
for index in range(3000):
    contextvars.ContextVar(str(index)).set(index)
with scope("@run"):
    asyncio.run(asyncio.to_thread(launch, "@run"))
    if os.fork() == 0:
        launch("")
        os._exit(0)
    os.wait()
print(json.dumps(spans))
