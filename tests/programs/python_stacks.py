"""Launches from many kinds of Python stack, and prints what `traceback` says of each, as JSON."""

import asyncio
import collections
import ctypes
import gc
import json
import sys
import threading
import traceback

library, libc = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
expected = []
rounds = int(sys.argv[1]) if sys.argv[1:] else 300


class Launch(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("kernel", ctypes.c_char_p), ("rest", ctypes.c_size_t * 3)]


def launch(kernel):
    # On one line, so that both are executing the same.
    arguments = ctypes.byref(Launch(ctypes.sizeof(Launch), kernel.encode())), ctypes.byref(ctypes.c_uint64())
    _, frames = library.aiflame_add_launch(*arguments), list(traceback.walk_stack(sys._getframe()))
    name = lambda code: getattr(code, "co_qualname", code.co_name)
    file = lambda code: code.co_filename.rsplit("/", 1)[-1]
    stack = ";".join(f"py::{name(f.f_code)} ({file(f.f_code)}:{line})" for f, line in reversed(frames))
    expected.append(f"{stack};{kernel}")


class Model:
    def __init__(self):
        launch("constructor")

    @property
    def größe(self):
        launch("latin")

    def 前向(self):
        return [launch("comprehension") for _ in range(2)]


def numbers():
    yield launch("generator")
    yield launch("resumed")


def delegating():
    yield from numbers()


async def request(name):
    await asyncio.sleep(0)
    launch(name)


async def serve():
    await asyncio.gather(request("first"), request("second"))


def recurse(depth, kernel):
    return recurse(depth - 1, kernel) if depth else launch(kernel)


def steady():
    # Often enough for the interpreter to specialise the calls.
    for _ in range(rounds):
        model = Model()
        _ = model.größe
        model.前向()
        list(delegating())


def compare(_first, _second):
    launch("callback")
    return 0


steady()
threads = [threading.Thread(target=steady) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
asyncio.run(serve())
for depth in range(0, 300, 60):
    recurse(depth, "recursion")
libc.qsort(
    ctypes.create_string_buffer(2), 2, 1, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
)

# Each is freed before the next is made, so they share addresses.
for number in range(500):
    source = (
        "\n" * (number * 7 % 400) + f"def made_{number % 50}():\n" + "\n" * (number % 3 * 200) + " launch('reused')"
    )
    scope = {"launch": launch}
    exec(compile(source, f"/größe/𝔪{number % 7}.py", "exec"), scope)  # noqa: S102
    scope.pop(f"made_{number % 50}")()

# As PyTorch calls its modules, whose classes may be made and freed too.
scope = {"launch": launch}
source = "class Module:\n def _wrapped_call_impl(self, *args, **kwargs):\n  launch('module')"
exec(compile(source, "/torch/nn/modules/module.py", "exec"), scope)  # noqa: S102
for number in range(60):
    type(f"Schicht{number % 3}ä", (scope["Module"],), {})()._wrapped_call_impl()
    gc.collect(0)
print(json.dumps(collections.Counter(expected)))

sys.setrecursionlimit(5000)
recurse(1500, "too deep")
