"""The checks for an Intel GPU. They take the first that Level Zero lists, so ZE_AFFINITY_MASK chooses it."""

import ctypes
import functools
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from bench import HERE, TIMEOUT_SECONDS, Bench, Run, marked_line

VENDOR = "Intel"
EXAMPLES = HERE.parent.parent / "examples"
SYCL_DEVICE = {"ONEAPI_DEVICE_SELECTOR": os.environ.get("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu")}
# aiflame finds instructions by walking from a kernel's start, so only an offset on a boundary has a mnemonic.
INSTRUCTION = re.compile(r"_\[G\];\w+_\[g\];(active|stall:\w+)_\[g\];0x[0-9a-f]+_\[g\]$")


@functools.cache
def first_gpu() -> tuple[str, int] | None:
    """Its name and PCI device id."""
    gpu_only, device_properties, gpu_type, intel = 1, 3, 1, 0x8086
    try:
        ze = ctypes.CDLL("libze_loader.so.1")
    except OSError:
        return None

    def handles(function: str, *owner: ctypes.c_void_p) -> list[ctypes.c_void_p]:
        count, found = ctypes.c_uint32(64), (ctypes.c_void_p * 64)()
        failed = ze[function](*owner, ctypes.byref(count), found)
        return [] if failed else [ctypes.c_void_p(handle) for handle in found[: count.value]]

    for driver in [] if ze.zeInit(gpu_only) else handles("zeDriverGet"):
        for device in handles("zeDeviceGet", driver):
            properties = (ctypes.c_uint64 * 46)(device_properties)
            ze.zeDeviceGetProperties(device, properties)
            kind, vendor_id, device_id, name = struct.unpack("16x3I84x256s", properties)
            if (kind, vendor_id) == (gpu_type, intel):
                return name.partition(b"\0")[0].decode(), device_id
    return None


def gpu_name() -> str | None:
    # The test driver gives the name of a real card.
    gpu, is_real = first_gpu(), "/libze_intel_gpu." in Path("/proc/self/maps").read_text()
    return gpu and (gpu[0] if is_real else f"a simulated {gpu[0]}: the driver is not Intel's")


def expect_samples(bench: Bench, run: Run) -> bool:
    """Without them it gives aiflame's notes, which have the remedy, and the caller checks no more."""
    print("         device, as its driver names it:", ", ".join(device["name"] for device in run.json["devices"]))
    has_stalls = any(kernel["stalls"] for kernel in run.json["kernels"])
    bench.expect(has_stalls, "stall samples", run.samples() if has_stalls else run.quality["notes"])
    if has_stalls:
        print(f"         {run.samples_a_second():.0f} a second of kernel time;", end=" ")
        print(f"overflows of the buffer: {run.quality['dropped_samples']}")
        sampled = [stack.partition(";-;")[2] for stack, _ in run.stacks("time", "_[g]")]
        odd = sorted({stack for stack in sampled if not INSTRUCTION.search(stack)})
        bench.equal("sampled offsets that are not an instruction with a mnemonic", odd[:5], [])
        unmatched = run.quality["unmatched_samples"]
        bench.expect(unmatched < run.samples() / 20, "unmatched samples", unmatched)
    return has_stalls


def build_level_zero(bench: Bench) -> list[str | Path]:
    """Returns the command."""
    _, device_id = first_gpu()
    program, device = bench.work / "level_zero_program", f"{device_id:#06x}"
    for kernel in ("memory_bound", "compute_bound"):
        # Newer versions add to any other ending.
        output = ["-output", f"{kernel}.out", "-output_no_suffix", "--format", "zebin"]
        ocloc = ["ocloc", "compile", "-q", "-device", device, "-options", "-g", "-file", HERE / f"{kernel}.cl"]
        subprocess.run([*ocloc, *output], cwd=bench.work, check=True)
    flags = ["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fno-optimize-sibling-calls"]
    subprocess.run(["cc", *flags, HERE / "level_zero.c", "-o", program, "-lze_loader"], check=True)
    return [program, device, bench.work]


def check_level_zero(bench: Bench) -> None:
    command = build_level_zero(bench)
    unprofiled = json.loads(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
    run, theirs = bench.profile("level_zero", *command)
    bench.equal("results, as without aiflame", theirs["checksum"], unprofiled["checksum"])

    appended = [";zeCommandListAppendLaunchKernel;-;", ";memory_bound_[G]"]
    executed = [";zeCommandQueueExecuteCommandLists;", ";main;record;", ";compute_bound_[G]"]
    sites = [";main;heavy;run_both;", ";main;light;run_both;"]
    counts = [run.weight("launches", site, *way) for way in (appended, executed) for site in sites]
    bench.equal("launches on the immediate list, and by the regular one", counts, [80, 20, 80, 20])
    bench.equal("launches without an event", run.weight("launches", ";main;eventless;", *appended), 20)
    bench.equal("launches on a list in order", run.weight("launches", ";main;in_order;", *appended), 20)
    bench.equal("launches in all", run.weight("launches"), 240)
    heavy, light = (run.weight("time", site, "_bound_[G]") for site in sites)
    split = heavy / max(heavy + light, 1)
    bench.expect(abs(split - 0.8) < 0.03, "the 4:1 split", f"{split:.1%}")
    ratio = (heavy + light) / (theirs["heavy_ns"] + theirs["light_ns"])
    bench.expect(abs(ratio - 1) < 0.01, "time against the program's timestamps", f"{ratio:.4f}")
    if not expect_samples(bench, run):
        return

    memory_line = marked_line("memory_bound.cl", "the memory-bound line")
    compute_line = ";inlined:wander_[G]" + marked_line("compute_bound.cl", "the compute-bound line")
    for kernel, way, line in [("memory-bound", appended, memory_line), ("compute-bound", executed, compute_line)]:
        share = min(run.share("time", [site, *way], [line, "_[g];0x"]) for site in sites)
        bench.at_least(f"{kernel} time on its line, under either host function", share, 0.8)
    stalls = run.kernel("memory_bound")["stalls"] or {"none": 0}
    bench.expect(max(stalls, key=stalls.get) in ("sbid", "send"), "top stall of the memory-bound kernel", stalls)
    waiting = sum(run.share("time", executed, [f";stall:{reason}_[g]"]) for reason in ("sbid", "send"))
    bench.expect(waiting < 0.2, "sbid and send in the other", f"{waiting:.1%}")


def check_sycl(bench: Bench) -> None:
    source, program = EXAMPLES / "sycl-matmul/matmul.cpp", bench.work / "sycl_program"
    subprocess.run(["icpx", "-fsycl", "-O2", "-g", source, "-o", program], check=True)
    run, output = bench.profile("sycl", program, parse=str, **SYCL_DEVICE)
    event_ms = {version: float(ms) for version, ms in re.findall(r"^(\w+): (\S+) ms$", output, re.MULTILINE)}
    classes = {"basic": "Basic", "local": "LocalAccessor", "tiled": "Tiled"}
    towers = {version: [f";main;multiply_{version};", f"::{name}_[G]"] for version, name in classes.items()}
    bench.equal("launches", [run.weight("launches", *tower) for tower in towers.values()], [12] * 3)
    tower_ns = {version: run.weight("time", *tower) for version, tower in towers.items()}
    for version in towers:
        share, wanted = tower_ns[version] / max(sum(tower_ns.values()), 1), event_ms[version] / sum(event_ms.values())
        bench.expect(abs(share - wanted) < 0.03, f"{version} tower", f"{share:.1%}, and {wanted:.1%} by its events")

    expect_samples(bench, run)
    text = source.read_text()
    for version, tower in towers.items() if run.samples() else []:
        start = text.index(f"<class {classes[version]}>")
        first, last = (text.count("\n", 0, place) + 1 for place in (start, text.index("});", start)))
        share = sum(run.share("time", tower, [f";matmul.cpp:{line}_[G]"]) for line in range(first + 1, last))
        bench.at_least(f"{version} time on lines {first + 1} to {last - 1} of matmul.cpp", share, 0.8)


def check_xpu_python(bench: Bench) -> None:
    """Each of dpnp and PyTorch for XPU that this Python has."""
    probes = {"dpnp": "import dpnp", "xpu": "import torch; assert torch.xpu.is_available()"}
    failed = {
        name: subprocess.run([sys.executable, "-c", probe], check=False, capture_output=True).returncode
        for name, probe in probes.items()
    }
    present = [name for name in probes if not failed[name]]
    bench.expect(bool(present), "dpnp or PyTorch for XPU", present or f"{sys.executable} has neither")
    for name in present:
        run, total = bench.workload(name, **SYCL_DEVICE)
        bench.equal(f"{name}'s result", total, 101)
        bench.equal("launches under Python frames", run.weight("launches", f";py::{name} ", ";py::add_often "), 100)
        expect_samples(bench, run)


def check_opencl(bench: Bench) -> None:
    program, vendors = bench.work / "opencl_program", bench.work / "vendors"
    subprocess.run(["cc", "-O2", EXAMPLES / "matmul/matmul.c", "-o", program, "-lOpenCL"], check=True)
    # The example takes the first platform, so the loader is shown only that of Intel's GPUs.
    drivers = [icd for icd in Path("/etc/OpenCL/vendors").glob("*.icd") if "libigdrcl" in icd.read_text()]
    vendors.mkdir(exist_ok=True)
    for icd in drivers:
        shutil.copy(icd, vendors)
    only = {"OCL_ICD_VENDORS": f"{vendors}/", "OCL_ICD_FILENAMES": ""} if drivers else {}
    run, _ = bench.profile("opencl", program, EXAMPLES / "matmul/matmul.cl", parse=str, **only)
    kernels = ["naive", "local_memory", "tiled"]
    bench.equal("launches", [run.weight("launches", ";main;", f";{name}_[G]") for name in kernels], [12] * 3)
    if expect_samples(bench, run):
        share = min(run.share("time", [f";{name}_[G]"], ["_[g];0x"]) for name in kernels)
        bench.at_least("each kernel's time divided among instructions", share, 0.9)


def check_intel_doctor(bench: Bench) -> None:
    said = bench.aiflame("doctor").split("\nLevel Zero\n")[1].split("\n\n")[0]
    gives = "gives: stacks, kernel times, instruction samples, mnemonics, stall reasons"
    bench.expect(f"{first_gpu()[0]}\n    {gives}" in said, "doctor", " ".join(said.split()))
