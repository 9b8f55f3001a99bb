"""Checks the built aiflame on the NVIDIA and Intel GPUs that answer.

NVIDIA's checks need nvcc, and a Python with PyTorch, Triton, JAX and CuPy. Intel's need cc, ocloc, icpx, the headers
of Level Zero and OpenCL, and a Python with dpnp or PyTorch for XPU. A check whose tool is missing fails alone.

The exit status is 0 if every check passed, 1 if any failed or could not run, and 2 without a GPU.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import intel_checks
import nvidia_checks
from bench import Bench

VENDORS = [nvidia_checks, intel_checks]
CHECKS = {
    name.removeprefix("check_"): (vendor, check)
    for vendor in VENDORS
    for name, check in vars(vendor).items()
    if name.startswith("check_")
}


def attempt(bench: Bench, check: Callable[[Bench], None]) -> None:
    began = time.monotonic()
    try:
        check(bench)
    except FileNotFoundError as error:
        bench.expect(False, "ran to its end", f"{error.filename} is missing")
    except Exception:  # noqa: BLE001 (the other checks still run)
        bench.expect(False, "ran to its end", traceback.format_exc(limit=-2))
    print(f"         {time.monotonic() - began:.0f} s", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with aiflame and libaiflame.so")
    parser.add_argument("--only", nargs="+", choices=CHECKS)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the run folders here")
    parser.add_argument("--save-fixture", type=Path, metavar="DIR", help="save CUPTI's raw stream and the cubins")
    arguments = parser.parse_args()
    gpus = {vendor: name for vendor in VENDORS if (name := vendor.gpu_name())}
    if not gpus:
        print("no NVIDIA or Intel GPU answers here, so nothing was checked")
        return 2

    where = f"on {' and '.join(gpus.values())}"
    print(where)
    names = arguments.only or [name for name, (vendor, _) in CHECKS.items() if vendor in gpus]
    checks = {name: CHECKS[name] for name in names}
    if folder := arguments.save_fixture:
        checks = {"fixture": (nvidia_checks, lambda bench: nvidia_checks.save_fixture(bench, folder))} | checks
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        bench = Bench(arguments.build.resolve(), (arguments.keep or Path(scratch)).resolve())
        bench.work.mkdir(parents=True, exist_ok=True)
        for name, (vendor, check) in checks.items():
            print(name, flush=True)
            if vendor in gpus:
                attempt(bench, check)
            else:
                bench.expect(False, "has its GPU", f"none of {vendor.VENDOR}'s answers")
    print(f"{bench.failures} failed" if bench.failures else f"passed: {', '.join(checks)}", where, sep=", ")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
