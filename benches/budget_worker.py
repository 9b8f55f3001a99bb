"""The workload of budget.py. It runs the small model, and prints the share of the time that went on being observed."""

import ctypes
import itertools
import statistics
import sys
import time

from generation_worker import Workload

WARM_UP_SECONDS, NEIGHBOURS = 2, 96


def main() -> None:
    workload, observer = Workload("small"), ctypes.CDLL(sys.argv[1])
    observer.are_operators_observed.restype = ctypes.c_bool
    marks: list[tuple[float, bool]] = []
    workload.model.register_forward_pre_hook(
        lambda *_: marks.append((time.monotonic(), observer.are_operators_observed()))
    )
    for _ in range(int(sys.argv[2])):
        workload.generate()

    later = [mark for mark in marks if mark[0] > marks[0][0] + WARM_UP_SECONDS]
    tokens = [(end - start, was_on or is_on) for (start, was_on), (end, is_on) in itertools.pairwise(later)]
    lost, first = 0.0, 0
    for is_observed, group in itertools.groupby(tokens, lambda token: token[1]):
        times = [seconds for seconds, _ in group]
        # The machine's speed drifts, so a window is held against the tokens around it.
        near = [
            seconds for seconds, on in tokens[max(0, first - NEIGHBOURS) : first + len(times) + NEIGHBOURS] if not on
        ]
        if is_observed and near:
            lost += sum(times) - len(times) * statistics.fmean(near)
        first += len(times)
    print(lost / sum(seconds for seconds, _ in tokens))


if __name__ == "__main__":
    main()
