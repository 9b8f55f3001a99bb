"""Measures what host sampling adds to a program, beside py-spy at the same rate.

Two processes differ by more than the margin, so one process under `aiflame record` serves for all variants. The sampler
is a process of its own, which is stopped outside its turns. py-spy makes up for a pause, so it attaches for each turn.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from turns import BASELINE, CONTROL, CpuTimes, Worker, running
from verdicts import Interval, verdict

WORKER = Path(__file__).with_name("host_worker.py")
SAMPLING, PY_SPY = "host sampling", "py-spy"
MAX_SLOWDOWN, MAX_CORE_SHARE = 1.01, 0.03
# The sampler settles into its pace within this time, and its share of a core is then measured for as long again.
SETTLING_SECONDS = 20
# This many rounds cover a process's first seconds, in which the sampler is still learning its code.
EARLY_ROUNDS = 40
PY_SPY_ROUNDS, TURNS_UNDER_PY_SPY = 20, 5


class Workload(Worker):
    def cpu_times(self) -> CpuTimes:
        """They are not needed here, and reading those of 200 threads would leave the workload idle between its turns."""
        return CpuTimes(0, 0, 0)


@dataclass
class Rounds:
    times: dict[str, list[float]] = field(default_factory=lambda: {BASELINE: [], CONTROL: [], SAMPLING: []})
    sampler_seconds: float = 0

    def add(self, worker: Worker, sampler: int, count: int) -> None:
        shuffler = random.Random(len(self.times[BASELINE]))
        for _ in range(count):
            for variant in shuffler.sample(list(self.times), len(self.times)):
                os.kill(sampler, signal.SIGCONT if variant == SAMPLING else signal.SIGSTOP)
                if variant == SAMPLING:
                    # The sampler first catches up with its pause, which no real run has.
                    worker.run_whole()
                cpu_before = cpu_seconds(sampler)
                self.times[variant].append(worker.run_whole().seconds)
                self.sampler_seconds += cpu_seconds(sampler) - cpu_before
        os.kill(sampler, signal.SIGCONT)

    def show(self, phase: str) -> None:
        count, share = len(self.times[BASELINE]), self.sampler_seconds / sum(self.times[SAMPLING])
        control, sampling = (Interval.of_ratios(self.times[it], self.times[BASELINE]) for it in (CONTROL, SAMPLING))
        outcome = verdict(sampling.widened(control.distance_from(1)), MAX_SLOWDOWN, count)
        print(f"  {phase}, {CONTROL}: {shown(control)}, in {count} rounds")
        print(
            f"  {phase}, {SAMPLING}: {shown(sampling)}, with {share:.2%} of a core; at most {MAX_SLOWDOWN}: {outcome}"
        )


def sampler_pid(folder: Path) -> int:
    """The sampler holds its file open."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            files = [descriptor.readlink() for descriptor in (process / "fd").iterdir()]
            if any(file.parent == folder and file.suffix == ".samples" for file in files):
                return int(process.name)
    raise SystemExit("no process is sampling the workload")


def cpu_seconds(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def work_for(worker: Worker, seconds: float) -> float:
    began = time.monotonic()
    while time.monotonic() < began + seconds:
        worker.run_whole()
    return time.monotonic() - began


def main_threads_looks(aiflame: str, worker: Worker) -> int:
    report = subprocess.run([aiflame, "report", worker.folder, "--format", "json"], capture_output=True, check=True)
    return sum(int(it["samples"]) for it in json.loads(report.stdout)["host"]["threads"] if it["tid"] == worker.pid)


def under_py_spy(py_spy: str, worker: Worker, rate: int) -> tuple[float, float]:
    """Returns the mean time of a turn, and py-spy's share of a core."""
    flags = ["--native", "--subprocesses", "--idle", "--rate", str(rate), "--format", "raw", "--output", os.devnull]
    command = [py_spy, "record", *flags, "--pid", str(worker.pid)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as spy:
        assert spy.stdout
        spy.stdout.readline()
        # Its first samples load symbols, which a long run does only once.
        work_for(worker, 2)
        began, cpu_before = time.monotonic(), cpu_seconds(spy.pid)
        seconds = sum(worker.run_whole().seconds for _ in range(TURNS_UNDER_PY_SPY))
        share = (cpu_seconds(spy.pid) - cpu_before) / (time.monotonic() - began)
        spy.send_signal(signal.SIGINT)
    return seconds / TURNS_UNDER_PY_SPY, share


def shown(slowdown: Interval) -> str:
    return f"{slowdown.mean:.4f} ({slowdown.low:.4f} to {slowdown.high:.4f})"


def measure(worker: Worker, arguments: argparse.Namespace) -> None:
    work_for(worker, 2)
    sampler = sampler_pid(worker.folder)
    rate = 0
    for phase in ("in its first seconds", "once settled"):
        cpu_before, looks_before = cpu_seconds(sampler), main_threads_looks(arguments.aiflame, worker)
        seconds = work_for(worker, SETTLING_SECONDS)
        share = (cpu_seconds(sampler) - cpu_before) / seconds
        rate = round((main_threads_looks(arguments.aiflame, worker) - looks_before) / seconds)
        outcome = "met" if share < MAX_CORE_SHARE else "missed"
        print(f"  {phase}: {share:.2%} of a core ({outcome}), for {rate} looks a second at the main thread")

    rounds = Rounds()
    rounds.add(worker, sampler, arguments.rounds)
    rounds.show("once settled")

    os.kill(sampler, signal.SIGSTOP)
    plain, spied, shares = [], [], []
    for _ in range(arguments.py_spy_rounds):
        plain.append(sum(worker.run_whole().seconds for _ in range(TURNS_UNDER_PY_SPY)) / TURNS_UNDER_PY_SPY)
        seconds, share = under_py_spy(arguments.py_spy, worker, rate)
        spied.append(seconds)
        shares.append(share)
    os.kill(sampler, signal.SIGCONT)
    if spied:
        slowdown, share = Interval.of_ratios(spied, plain), sum(shares) / len(shares)
        print(f"  {PY_SPY} at {rate} Hz: {shown(slowdown)}, with {share:.0%} of a core, in {len(spied)} rounds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame")
    parser.add_argument("python", help="an interpreter with PyTorch and transformers")
    parser.add_argument("py_spy", help="the py-spy command")
    parser.add_argument("--workloads", nargs="+", default=["distilgpt2", "threads"], choices=["distilgpt2", "threads"])
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--early-processes", type=int, default=10, help="how many time distilgpt2's first seconds")
    parser.add_argument("--py-spy-rounds", type=int, default=PY_SPY_ROUNDS)
    arguments = parser.parse_args()

    def start(workload: str, scratch: Path) -> Worker:
        worker = Workload(workload, scratch)
        record = [arguments.aiflame, "record", "-o", str(worker.folder), "--"]
        worker.start([*record, arguments.python, str(WORKER), workload, str(worker.answers_descriptor)])
        return worker

    for workload in arguments.workloads:
        print(workload, flush=True)
        with running([workload], start) as (worker,):
            measure(worker, arguments)
            worker.finish()
        # The other workload leaves a processor free, so the sampler keeps one pace.
        if workload == "distilgpt2" and arguments.early_processes:
            early = Rounds()
            for _ in range(arguments.early_processes):
                with running([workload], start) as (worker,):
                    work_for(worker, 2)
                    early.add(worker, sampler_pid(worker.folder), EARLY_ROUNDS)
                    worker.finish()
            early.show("in its first seconds")


if __name__ == "__main__":
    main()
