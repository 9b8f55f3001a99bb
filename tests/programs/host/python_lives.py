"""Cases in which code objects, threads, processes and interpreters come and go.

Usage: python_lives.py CASE
"""

import os
import sys
import threading
import time


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def reused_code():
    """Each function differs from the last only in its name. Its caller's line tells which it is. Prints the reuses."""
    addresses = []
    for turn in range(60):
        name, scope = f"made_{turn % 3}", {"sleep": time.sleep}
        exec(f"def {name}(): sleep(0.02)", scope)  # noqa: S102
        function = scope.pop(name)
        addresses.append(id(function.__code__))
        [call_0, call_1, call_2][turn % 3](function)
        del function, name
    print(len(addresses) - len(set(addresses)))


def call_0(function):
    function()


def call_1(function):
    function()


def call_2(function):
    function()


def forks():
    def in_child():
        thread = threading.Thread(target=in_childs_thread)
        thread.start()
        time.sleep(0.4)
        thread.join()

    def in_childs_thread():
        time.sleep(0.4)

    def in_parents_thread():
        time.sleep(0.6)

    def fork():
        if (pid := os.fork()) == 0:
            in_child()
            os._exit(0)
        os.waitpid(pid, 0)

    threads = [threading.Thread(target=target) for target in [in_parents_thread, fork]]
    for thread in threads:
        thread.start()
    fork()
    for thread in threads:
        thread.join()


def many_threads():
    """Prints the ids of the threads that were in `even` and in `odd`. Later threads reuse the states of earlier ones."""

    def even():
        time.sleep(0.3)

    def odd():
        time.sleep(0.3)

    for wave in range(3):
        threads = [threading.Thread(target=[even, odd][(wave + index) % 2]) for index in range(20)]
        for thread in threads:
            thread.start()
        for index, thread in enumerate(threads):
            thread.join()
            print(["even", "odd"][(wave + index) % 2], thread.native_id)


def sub_interpreter():
    interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    inner = interpreters.create()
    interpreters.run_string(inner, "import time\ndef in_inner(): time.sleep(0.4)\nin_inner()")
    interpreters.destroy(inner)
    after_inner()


def after_inner():
    time.sleep(0.2)


def finalising():
    class Late:
        def __del__(self, sleep=time.sleep):
            sleep(0.3)

    sys.late = Late()
    threading.Thread(target=work, args=[60], daemon=True).start()


def modules():
    """Stands in for PyTorch's modules. Those of two classes take turns at one address."""
    source = "class Module:\n def _wrapped_call_impl(self, *args, **kwargs): return self.forward()"
    scope = {}
    exec(compile(source, "torch/nn/modules/module.py", "exec"), scope)  # noqa: S102

    class Sleeper(scope["Module"]):
        def forward(self):
            time.sleep(0.03)

    first, second = type("Schicht", (Sleeper,), {}), type("Lägen", (Sleeper,), {})
    for _ in range(10):
        call_0(first()._wrapped_call_impl)
        call_1(second()._wrapped_call_impl)


def deep():
    def descend(depth):
        return descend(depth - 1) if depth else time.sleep(0.3)

    sys.setrecursionlimit(5000)
    descend(900)
    descend(2000)


globals()[sys.argv[1]]()
