"""Cases in which one thread collects garbage while others run.

Usage: garbage.py CASE
"""

import ctypes
import functools
import gc
import os
import sys
import threading
import time
import weakref


class Cycle:
    def __init__(self):
        self.me = self


def native_sleep(seconds, arguments):
    """Returns a callback that lets the GIL go and has no Python frame."""
    sleep = ctypes.CDLL(None).usleep
    sleep.argtypes = [ctypes.c_uint] + [ctypes.py_object] * arguments
    return functools.partial(sleep, int(seconds * 1e6))


def long_call():
    """It neither allocates a container nor moves on, just like a call of the collector."""
    sum(range(2_000_000))


def parked():
    threading.Event().wait()


def beside(collector, work=long_call):
    def bystander():
        while thread.is_alive():
            work()

    gc.disable()
    # This leaves the remains of a collection on the bystander's stack.
    Cycle()
    gc.collect()
    thread = threading.Thread(target=collector)
    for _ in range(30):
        threading.Thread(target=parked, daemon=True).start()
    thread.start()
    bystander()


def python_finalisers():
    class Finalised(Cycle):
        def __del__(self):
            time.sleep(0.4)

    def callback(_):
        time.sleep(0.4)

    def clean_up():
        time.sleep(0.4)

    def collector():
        Finalised()
        gc.collect()
        watcher = weakref.ref(Cycle(), callback)
        gc.collect()
        assert watcher() is None
        weakref.finalize(Cycle(), clean_up)
        gc.collect()

    beside(collector)


def native_finaliser():
    def collector():
        watcher = weakref.ref(Cycle(), native_sleep(0.8, arguments=1))
        gc.collect()
        assert watcher() is None

    beside(collector)


def ordinary_finaliser():
    """The bystander is in `__del__` because the last reference has gone, and not for the collector."""

    class Brief:
        def __del__(self):
            time.sleep(0.02)

    def collector():
        watcher = weakref.ref(Cycle(), native_sleep(0.8, arguments=1))
        gc.collect()
        assert watcher() is None

    beside(collector, Brief)


def native_hook(work=long_call):
    """The interpreter is collecting while it calls the hook, but there is no garbage yet or any more."""

    def collector():
        gc.callbacks.append(native_sleep(0.3, arguments=2))
        gc.collect()
        gc.callbacks.clear()

    beside(collector, work)


def inspected():
    """Without a GIL, the bystander suspends the others just as a collector does."""
    objects = [[] for _ in range(200_000)]
    native_hook(lambda: gc.get_referrers(objects))


def handed_over():
    """The main thread's hook runs when its collection has been counted. The next begins at once, in another thread."""
    turn, sleep = threading.Semaphore(0), native_sleep(0.1, arguments=1)
    done = []

    def collector():
        while turn.acquire():
            watcher = weakref.ref(Cycle(), sleep)
            gc.collect(0)
            done.append(watcher)

    def hook(phase, _):
        if phase == "stop":
            long_call()

    def bystander():
        turn.release()
        while not done:
            time.sleep(0.001)
        done.clear()

    gc.disable()
    threading.Thread(target=collector, daemon=True).start()
    for _ in range(6):
        long_call()
        gc.callbacks.append(hook)
        gc.collect(0)
        gc.callbacks.clear()
        bystander()


def shutting_down():
    """The last collection comes when the other threads' states have been taken off the interpreter's list."""

    class Finalised(Cycle):
        def __del__(self, sleep=time.sleep):
            sleep(0.4)

    def bystander():
        while True:
            time.sleep(0.1)

    threading.Thread(target=bystander, daemon=True).start()
    time.sleep(0.15)
    gc.collect()
    Finalised()


def abandoned():
    """A daemon thread never finishes its collection, and the main thread is left alone with the flag set."""
    has_begun = threading.Event()

    class Finalised(Cycle):
        def __del__(self):
            has_begun.set()
            time.sleep(60)

    def bystander(sleep=time.sleep):
        sleep(0.4)

    class Late:
        def __del__(self, bystander=bystander):
            bystander()

    gc.disable()
    Finalised()
    threading.Thread(target=gc.collect, daemon=True).start()
    has_begun.wait()
    sys.late = Late()


def forked():
    """The child is forked during another thread's collection, which therefore never ends there."""
    has_begun, has_forked = threading.Event(), threading.Event()

    class Finalised(Cycle):
        def __del__(self):
            has_begun.set()
            has_forked.wait()

    def collect_deep_down(depth):
        return list(map(collect_deep_down, [depth - 1])) if depth else gc.collect()

    def bystander():
        for _ in range(15):
            long_call()
            time.sleep(0.02)

    gc.disable()
    Finalised()
    threading.Thread(target=collect_deep_down, args=[8]).start()
    has_begun.wait()
    if (pid := os.fork()) == 0:
        # The new thread is given the stack that the collector had.
        threading.Thread(target=bystander).start()
        bystander()
        os._exit(0)
    has_forked.set()
    os.waitpid(pid, 0)


def brief_collections():
    """Each takes well under a millisecond, and the GIL changes hands between any two looks."""

    def collect_young():
        gc.collect(0)

    def bystander():
        while True:
            sum(range(1000))

    gc.disable()
    threading.Thread(target=bystander, daemon=True).start()
    end = time.monotonic() + 10
    while time.monotonic() < end:
        for _ in range(2000):
            cycle = []
            cycle.append(cycle)
        collect_young()


# A collection that is under way at the first look could be left over from a fork, so it would be unknown.
time.sleep(0.2)
globals()[sys.argv[1]]()
