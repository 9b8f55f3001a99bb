"""The checks in their order, with what is most wanted first, in parts that each fit a short loan of a GPU."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import intel_checks
import nvidia_checks
import nvidia_python_checks
import overhead
from bench import Bench

VENDORS = [nvidia_checks, intel_checks]
# Eight minutes, less the time to start and to write the archive.
MAX_PART_SECONDS = 460
# By part, its vendor and the deadline of each check in seconds.
PARTS = {
    1: (nvidia_checks, {"overhead": 200, "decode_overhead": 180, "kernel_time": 80}),
    2: (
        nvidia_checks,
        {"pytorch": 170, "graph_windows": 50, "windows": 60, "dependent_launch": 50, "reduce_overhead": 130},
    ),
    3: (nvidia_checks, {"small_model": 60, "ddp": 70, "fsdp2": 70, "killed_worker": 70, "many_records": 190}),
    4: (nvidia_checks, {"cpp": 60, "fixture": 70, "doctor": 60, "sharing": 70, "jax": 100, "cupy": 50, "late": 50}),
    5: (intel_checks, {"level_zero": 120, "sycl": 120, "xpu_python": 100, "opencl": 60, "intel_doctor": 60}),
    6: (nvidia_checks, {"small_overhead": 220, "layers": 50, "rates": 50, "replays": 50, "recompilation": 90}),
    7: (nvidia_checks, {"budget": 190}),
}
FUNCTIONS = {
    name.removeprefix("check_"): function
    for module in (overhead, nvidia_checks, nvidia_python_checks, intel_checks)
    for name, function in vars(module).items()
    if name.startswith("check_")
}


class Check(NamedTuple):
    part: int
    vendor: ModuleType
    function: Callable[[Bench], None]
    deadline_seconds: float


CHECKS = {
    name: Check(part, vendor, FUNCTIONS[name], seconds)
    for part, (vendor, deadlines) in PARTS.items()
    for name, seconds in deadlines.items()
}
assert CHECKS.keys() == FUNCTIONS.keys(), "a check is in no part"
assert all(sum(deadlines.values()) <= MAX_PART_SECONDS for _, deadlines in PARTS.values()), "a part is too long"


def describe() -> str:
    parts = (f"  {part} ({vendor.VENDOR}): {', '.join(deadlines)}" for part, (vendor, deadlines) in PARTS.items())
    return "\n".join(["parts, of at most 8 minutes each:", *parts])
