"""The checks for an NVIDIA GPU whose programs are in CUDA C++. They need nvcc."""

import contextlib
import ctypes
import gzip
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench import HERE, Bench, Run, marked_line

VENDOR = "NVIDIA"


def gpu_name() -> str | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if cuda.cuInit(0):
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), 0)
    cuda.cuDeviceGetName(name, len(name), device)
    return name.value.decode() or "an NVIDIA GPU"


def samples_a_second(run: Run) -> int:
    """Of kernel time, on one multiprocessor."""
    return round(run.samples_a_second() / run.json["devices"][0]["capabilities"]["multiprocessors"])


def program(bench: Bench, name: str) -> Path:
    built = bench.work / name
    if not built.exists():
        # From a copy, so that a saved cubin does not name the checkout.
        for source in (f"{name}.cu", "support.cuh"):
            shutil.copy(HERE / source, bench.work)
        flags = ["-O2", "-lineinfo", "-arch=native", "-Xcompiler=-fno-optimize-sibling-calls,-fno-ipa-icf"]
        subprocess.run(["nvcc", *flags, f"{name}.cu", "-o", built, "-ldl"], cwd=bench.work, check=True)
    return built


@contextlib.contextmanager
def service(bench: Bench, name: str, **variables: str) -> Iterator[Path]:
    """Runs service.cu for as long as the block does."""
    command, pipes = [program(bench, "service")], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (bench.results / f"{name}.stderr").open("w") as log,
        subprocess.Popen(command, env=bench.preloaded(name, **variables), stderr=log, **pipes) as process,
    ):
        try:
            select.select([process.stdout], [], [], 20)
            time.sleep(0.3)
            yield bench.work / name
            process.communicate(timeout=15)
        finally:
            process.kill()
            bench.equal("the service's exit status", process.wait(), 0)


def check_cpp(bench: Bench) -> None:
    run, eager_ns = bench.profile("cpp", program(bench, "kernels"))
    calls = {kernel["name"]: kernel["calls"] for kernel in run.json["kernels"]}
    bench.equal("launches", calls, {"compute_bound": 60, "memory_bound": 40, "cooperative": 1, "extended": 1})
    sites = ["heavy_site", "light_site", "chase_pointers"]
    heavy, light, chase = (run.weight("time", f";main;{site};") for site in sites)
    bench.expect(abs(heavy / (heavy + light) - 0.8) < 0.01, "the 4:1 split", f"{heavy / (heavy + light):.1%}")
    ratio = (heavy + light + chase) / eager_ns
    bench.expect(0.98 < ratio <= 1.001, "eager time against the program's events", f"{ratio:.4f}")
    [shape] = run.kernel("extended")["shapes"]
    bench.equal("shape", [shape["grid"], shape["block"], shape["shared_memory_bytes"]], [[1, 2, 3], [64, 1, 1], 4096])
    bench.figure(run.json["devices"][0]["name"], run.json["devices"][0]["capabilities"])

    replayed = [";replays;replay;", ";cuGraphLaunch;[graph capture];", ";capture;captured range;chase_pointers;"]
    bench.equal("replays with both stacks and their ranges", run.weight("launches", *replayed), 20)
    bench.equal("bytes set by the graph", run.weight("bytes", *replayed[:2], ";capture;", "fill"), 20 * 512)
    bench.equal(
        "bytes copied", [run.weight("bytes", "copy_back", way) for way in ("to host", "to device")], [4096, 2048]
    )
    bench.at_least("wait in the copy to pageable memory", run.weight("wait", "copy_back", "Async") / eager_ns, 0.9)

    stalls = {name: run.kernel(name)["stalls"] or {"none": 0} for name in ("memory_bound", "compute_bound")}
    memory, compute = (max(reasons, key=reasons.get) for reasons in stalls.values())
    bench.expect(memory in ("long_scoreboard", "lg_throttle"), "top stall of the memory-bound kernel", memory)
    bench.expect(
        compute in ("math_pipe_throttle", "not_selected", "wait", "dispatch_stall"), "and of the other", compute
    )
    line = marked_line("kernels.cu", "the memory-bound line")
    for how, stack in [("eager", ";main;chase_pointers;"), ("replayed", replayed[1])]:
        bench.at_least(
            f"{how} memory-bound time on its line", run.share("time", [stack, "memory_bound_[G]"], [line]), 0.9
        )
    inlined = ["inlined:polynomial_[G]" + marked_line("kernels.cu", "the compute-bound line") + "FFMA_[g]"]
    bench.at_least("compute-bound time in the inlined FFMA", run.share("time", ["compute_bound_[G]"], inlined), 0.8)
    lost = run.quality["unmatched_samples"] + run.quality["dropped_samples"]
    bench.expect(
        lost < run.samples() / 20,
        "samples in the driver's code, unmatched or dropped",
        f"{lost} beside {run.samples()}",
    )


def check_graph_windows(bench: Bench) -> None:
    """Before CUPTI 13.1 Update 1, replays have wrong correlation ids from the second window on."""
    run, _ = bench.profile("graph_windows", program(bench, "streams"), "windows", AIFLAME_START="manual")
    for site, kernels in {"prefill": 15, "decode": 600, "sample": 200}.items():
        stack = [f";{site};", ";cuGraphLaunch;[graph capture];", ";capture;"]
        bench.equal(f"kernels replayed by {site}", run.weight("launches", *stack), kernels)
    bench.equal("kernels in all", run.weight("launches"), 815)
    bench.at_least("time divided among instructions", run.share("time", [], ["_[g];0x"]), 0.9)


def check_dependent_launch(bench: Bench) -> None:
    run, theirs = bench.profile("dependent", program(bench, "streams"), "dependent")
    ratio = run.weight("time", ";launch_pairs;") / theirs["elapsed_ns"]
    bench.expect(0.97 < ratio <= 1.001, "time against the program's events", f"{ratio:.4f}")
    share = run.share("time", [";launch_pairs;"], ["producer_[G]"])
    bench.expect(abs(share - 2 / 3) < 0.02, "the share of the kernel with two thirds of the work", f"{share:.1%}")
    overlap = run.kernel("consumer")["total_ns"] / run.kernel("consumer")["charged_ns"]
    if run.json["devices"][0]["capabilities"]["compute_capability"][0] >= 9:
        bench.expect(overlap > 2, "the kernels did overlap: the later one's duration over its share", f"{overlap:.2f}")


def check_many_records(bench: Bench) -> None:
    run, theirs = bench.profile("many", program(bench, "streams"), "many")
    bench.equal("launches", run.weight("launches"), 28_000_000)
    ratio = run.weight("time", ";ending;") / run.weight("time", ";beginning;")
    bench.expect(0.8 < ratio < 1.25, "time of the 3 million after the first 25, against the first 3", f"{ratio:.3f}")
    growth_mib = (theirs["late_bytes"] - theirs["early_bytes"]) >> 20
    bench.expect(growth_mib < 128, "MiB by which the process grew meanwhile", growth_mib)


def check_budget(bench: Bench) -> None:
    """CUPTI is switched on and off dozens of times, from aiflame's thread, while the program launches."""
    run, _ = bench.profile("budget", program(bench, "streams"), "many", AIFLAME_OVERHEAD="2")
    scaling, ratio = run.quality["scaling"], run.weight("launches") / 28_000_000
    bench.expect(scaling["recorded_ns"] < scaling["covered_ns"] / 4, "it sleeps for most of the time", scaling)
    bench.expect(abs(ratio - 1) <= scaling["error"], "scaled launches against the program's", f"{ratio:.3f}")


def check_windows(bench: Bench) -> None:
    """They are opened from outside, in a server that never rests."""
    with service(bench, "windows", AIFLAME_START="manual") as folder:
        for _ in range(5):
            bench.aiflame("start", folder)
            time.sleep(0.5)
            bench.aiflame("stop", folder)
    run = Run(bench, folder)
    launches, nested = run.weight("launches"), run.weight("launches", "[graph capture]", ";nest_in_another;")
    fresh = run.weight("launches", "[graph capture]", ";main;capture;")
    bench.expect(
        launches > 600 and abs(fresh - launches / 12) <= 6, "replays with their capture", f"{fresh} of {launches}"
    )
    bench.expect(abs(nested - fresh) <= 5, "and those of a child graph from before the first window", nested)
    raced = run.quality["untimed_launches"] + run.quality["truncated_stacks"]
    bench.expect(raced <= 10, "launches that raced with a start or stop", raced)
    # Its kernel has run in a graph before the first window, and CUPTI 13.0 then names none of its samples.
    rate, notes = samples_a_second(run), run.quality["notes"]
    is_explained = ["named no kernel" in note for note in notes] == [True]
    bench.expect(is_explained or (rate > 500 and not notes), "it has samples, or says why not", (rate, notes))


def check_sharing(bench: Bench) -> None:
    """Two processes want the counters of one GPU."""
    with service(bench, "first") as folder:
        second, _ = bench.profile("second", program(bench, "kernels"))
    for name, run in [("first", Run(bench, folder)), ("second", second)]:
        notes = [note for note in run.quality["notes"] if "samples" in note]
        bench.expect(
            bool(run.samples()) != (len(notes) == 1), f"the {name} has samples, or says why not", (run.samples(), notes)
        )
    bench.equal("launches of the second", second.weight("launches"), 102)


def check_doctor(bench: Bench) -> None:
    said = bench.aiflame("doctor").split("CUDA\n")[1].split("\n\n")[0]
    bench.expect(
        "gives: stacks, kernel times, instruction samples, mnemonics, stall reasons" in said,
        "doctor",
        " ".join(said.split()),
    )


def check_fixture(bench: Bench) -> None:
    """What CUPTI delivered for kernels.cu, for the ordinary tests to replay."""
    toolkit = Path(shutil.which("nvcc")).resolve().parent.parent
    places = [toolkit, *map(Path, sys.path)]
    patterns = ["extras/CUPTI/lib64/libcupti.so.??", "lib64/libcupti.so.??", "nvidia/*/lib/libcupti.so.??"]
    cupti = next(found for place in places for pattern in patterns for found in place.glob(pattern))
    includes = [f"-I{toolkit}/include", f"-I{cupti.parent.parent}/include"]
    tap, raw = bench.work / "tap.so", bench.work / "raw"
    linked = [cupti, f"-Wl,-rpath,{cupti.parent}", "-ldl"]
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", *includes, HERE / "tap.c", "-o", tap, *linked], check=True)
    raw.mkdir()
    bench.profile("tapped", program(bench, "kernels"), AIFLAME_CUPTI=str(tap), TAP_FOLDER=str(raw))
    folder = bench.results / "fixtures/cupti"
    folder.mkdir(parents=True)
    (folder / "stream.gz").write_bytes(gzip.compress((raw / "stream").read_bytes(), mtime=0))
    marks = {mark: marked_line("kernels.cu", mark) for mark in ("the memory-bound line", "the compute-bound line")}
    (folder / "lines.tsv").write_text("".join(f"{mark}\t{frame.strip(';')}\n" for mark, frame in marks.items()))
    for cubin in raw.glob("*.cubin"):
        shutil.copy(cubin, folder)
