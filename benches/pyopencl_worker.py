"""A workload of overhead.py: for each line on stdin, a pyopencl loop of kernels that fill every core."""

import argparse
import statistics

import numpy as np
import pyopencl as cl
from serving import serve

SOURCE = """
kernel void iterate(global float *values, int iterations) {
    float value = values[get_global_id(0)];
    for (int i = 0; i < iterations; i++)
        value = value * 0.999f + 0.001f;
    values[get_global_id(0)] = value;
}
"""
GROUP_ITEMS, GROUPS_A_CORE = 64, 8
STEPS, LAUNCHES_A_STEP = 300, 10


class Workload:
    def __init__(self, is_timed: bool) -> None:
        device = cl.get_platforms()[0].get_devices()[0]
        context = cl.Context([device])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(context, properties=profiling) if is_timed else cl.CommandQueue(context)
        self.items = GROUP_ITEMS * GROUPS_A_CORE * device.max_compute_units
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.values = cl.Buffer(context, flags, hostbuf=np.ones(self.items, np.float32))
        self.kernel = cl.Program(context, SOURCE).build().iterate

    def step(self, iterations: int) -> list[cl.Event]:
        arguments = (self.queue, (self.items,), (GROUP_ITEMS,), self.values, np.int32(iterations))
        events = [self.kernel(*arguments) for _ in range(LAUNCHES_A_STEP)]
        self.queue.finish()
        return events

    def take_turn(self, iterations: int) -> dict[str, float]:
        for _ in range(STEPS):
            self.step(iterations)
        return {"launches": STEPS * LAUNCHES_A_STEP}

    def kernel_us(self, iterations: int) -> float:
        events = [event for _ in range(STEPS // 3) for event in self.step(iterations)]
        return statistics.median(int(event.profile.end - event.profile.start) for event in events) / 1e3

    def calibrate(self, wanted_us: float) -> int:
        """The iterations for that length. It changes as the runtime's threads move between cores, so it takes a while."""
        tried = [100]
        for _ in range(40):
            tried.append(max(1, round(tried[-1] * wanted_us / self.kernel_us(tried[-1]))))
        return statistics.median_low(tried[10:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=int, nargs="?", help="the descriptor to answer on")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--iterations", type=int, help="of the kernel's loop")
    length.add_argument("--calibrate", type=float, metavar="US", help="only print the iterations for this length")
    arguments = parser.parse_args()
    workload = Workload(is_timed=arguments.calibrate is not None)
    if arguments.calibrate is not None:
        print(workload.calibrate(arguments.calibrate))
    else:
        serve(arguments.answers, lambda: workload.take_turn(arguments.iterations))


if __name__ == "__main__":
    main()
