"""Two workers of `multiprocessing` launch in four tasks. Usage: pool.py START_METHOD ENDING"""

import ctypes
import multiprocessing
import sys

work = ctypes.CDLL("libwork.so")


def open_runtime():
    work.open_runtime()


def task(launches):
    for _ in range(launches):
        work.enqueue(0)
    work.wait_for(0)
    return launches


if __name__ == "__main__":
    pool = multiprocessing.get_context(sys.argv[1]).Pool(2, open_runtime)
    print(pool.map(task, [1, 2, 3, 4], 1))
    getattr(pool, sys.argv[2])()
    pool.join()
