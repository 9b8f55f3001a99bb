"""A workload of overhead.py: for each line on stdin, a pyopencl loop of kernels that fill every core."""

import argparse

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
    def __init__(self) -> None:
        device = cl.get_platforms()[0].get_devices()[0]
        context = cl.Context([device])
        self.queue = cl.CommandQueue(context)
        self.items = GROUP_ITEMS * GROUPS_A_CORE * device.max_compute_units
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.values = cl.Buffer(context, flags, hostbuf=np.ones(self.items, np.float32))
        self.kernel = cl.Program(context, SOURCE).build().iterate

    def step(self, iterations: int) -> None:
        arguments = (self.queue, (self.items,), (GROUP_ITEMS,), self.values, np.int32(iterations))
        # The events live until the wait, as a program that keeps them would have it.
        _events = [self.kernel(*arguments) for _ in range(LAUNCHES_A_STEP)]
        self.queue.finish()

    def take_turn(self, iterations: int) -> dict[str, float]:
        for _ in range(STEPS):
            self.step(iterations)
        return {"launches": STEPS * LAUNCHES_A_STEP}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=int, help="the descriptor to answer on")
    parser.add_argument("iterations", type=int, help="of the kernel's loop")
    arguments = parser.parse_args()
    workload = Workload()
    serve(arguments.answers, lambda: workload.take_turn(arguments.iterations))


if __name__ == "__main__":
    main()
