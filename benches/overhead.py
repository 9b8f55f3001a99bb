"""What aiflame at its default settings costs a steady loop on OpenCL.

The variants run in slices (see turns.py). One process can be luckier than another, so they are replaced often, and
the intervals are over the sets of processes. Each set warms up before its rounds.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from recorded import Recorded, median_kernel_us
from turns import AIFLAME, BASELINE, CONTROL, Turn, Worker, in_slices, running
from verdicts import Interval, verdict

BENCHES = Path(__file__).parent
VARIANTS = [BASELINE, CONTROL, AIFLAME]
MAX_TINYGRAD_RATIO, MAX_PYOPENCL_RATIO, MAX_EMPTY_ADDED_US = 1.02, 1.03, 0.7
KERNEL_US, KERNEL_TOLERANCE = 200, 0.1
# Their speed depends on which threads share a core. Each turn draws that anew, so short turns average it out soonest.
EMPTY_LAUNCHES = 5000
# The collector's pause. It wakes at the start of every slice, so in shorter ones it would run more often than it does.
SLICE_SECONDS = 0.05
# A loop is sampled at its lasting rate once it has done nothing new for 8 seconds.
SETTLING_SECONDS = 8.3


@dataclass
class Workload:
    # From the variant and the descriptor to answer on.
    command: Callable[[str, str], list[str]]
    rounds_in_a_set: int
    warm_up_turns: int = 1
    settling_seconds: float = SETTLING_SECONDS
    slice_seconds: float = SLICE_SECONDS
    variables: dict[str, str] = field(default_factory=dict)
    has_one_kernel: bool = False


@dataclass
class Results:
    rounds_in_a_set: int
    turns: defaultdict[str, list[Turn]] = field(default_factory=lambda: defaultdict(list))
    recorded: Recorded = field(default_factory=Recorded)
    # Zero if the workload does not count them.
    launches_made: int = 0
    # For each set, if the workload has one kernel.
    kernels_us: list[float] = field(default_factory=list)

    @property
    def rounds(self) -> int:
        return len(self.turns[BASELINE])

    def show_heading(self, title: str) -> None:
        sets = self.rounds // self.rounds_in_a_set
        print(f"{title}: {self.rounds} interleaved rounds in {sets} sets of processes, 95% intervals")

    def judge(self, measured: Interval, at_most: float) -> str:
        return self.recorded.doubt(self.launches_made or None) or verdict(measured, at_most, self.rounds)


def measure(workload: Workload, aiflame: str, rounds: int) -> Results:
    def start(hash_seed: int, variant: str, scratch: Path) -> Worker:
        worker = Worker(variant, scratch)
        recorder = [aiflame, "record", "-o", str(worker.folder), "--"] if variant == AIFLAME else []
        command = workload.command(variant, str(worker.answers_descriptor))
        # One seed for a set gives its interpreters the same luck with their dictionaries.
        worker.start(recorder + command, workload.variables | {"PYTHONHASHSEED": str(hash_seed)})
        return worker

    results = Results(workload.rounds_in_a_set)
    while results.rounds < rounds:
        variants = random.sample(VARIANTS, len(VARIANTS))
        with running(variants, partial(start, results.rounds + 1)) as workers:
            (profiled,) = (worker for worker in workers if worker.variant == AIFLAME)
            warm_up_turns, warm_at = 0, 0.0
            while warm_up_turns < workload.warm_up_turns or time.monotonic() < warm_at:
                for worker in workers:
                    worker.begin()
                warm_up = {worker.variant: worker.end() for worker in workers}
                results.launches_made += int(warm_up[AIFLAME].answer.get("launches", 0))
                warm_up_turns += 1
                if warm_up_turns == workload.warm_up_turns:
                    warm_at = time.monotonic() + workload.settling_seconds
            for worker in workers:
                worker.pause()
            for _ in range(workload.rounds_in_a_set):
                turns = in_slices(random.sample(workers, len(workers)), workload.slice_seconds)
                results.launches_made += int(turns[AIFLAME].answer.get("launches", 0))
                for variant, turn in turns.items():
                    results.turns[variant].append(turn)
            profiled.finish()
            results.recorded.add(aiflame, profiled.folder)
            if workload.has_one_kernel:
                # Not those of the warm-up, in which the variants compete for the cores.
                launches = sum(turn.answer["launches"] for turn in results.turns[AIFLAME][-workload.rounds_in_a_set :])
                results.kernels_us.append(median_kernel_us(aiflame, profiled.folder, int(launches)))
        latest = (f"{variant} {results.turns[variant][-1].seconds:.3f} s" for variant in VARIANTS)
        print(f"round {results.rounds}:", ", ".join(latest), file=sys.stderr)
    return results


def show_ratios(title: str, results: Results, at_most: float) -> str:
    def ratio(variant: str, seconds: Callable[[Turn], float]) -> Interval:
        ours, baseline = ([seconds(turn) for turn in results.turns[name]] for name in (variant, BASELINE))
        return Interval.of_ratios(ours, baseline, results.rounds_in_a_set)

    control, ours = (ratio(variant, lambda turn: turn.seconds) for variant in (CONTROL, AIFLAME))
    rows = {CONTROL: control, AIFLAME: ours}
    rows["aiflame, the process's CPU time"] = ratio(AIFLAME, lambda turn: turn.cpu.process_seconds)
    results.show_heading(title)
    print(f"  {BASELINE:36}{statistics.fmean(turn.seconds for turn in results.turns[BASELINE]):.3f} s a round")
    for name, row in rows.items():
        print(f"  {name:36}{row.mean:.3f}x  ({row.low:.3f} to {row.high:.3f})")
    collector_ms = statistics.fmean(turn.cpu.collector_seconds for turn in results.turns[AIFLAME]) * 1e3
    print(f"  {'CPU time of the collector':36}{collector_ms:.1f} ms a round")
    print(results.recorded)
    return results.judge(ours.widened(control.distance_from(1)), at_most)


def tinygrad(aiflame: str, python: str, rounds: int = 48) -> None:
    # Without its own cache, tinygrad gives aiflame the source, and so the work of finding lines.
    variables = {"DEV": "CL", "CACHELEVEL": "0", "PYTHONPATH": str(BENCHES.parent / "examples/tinygrad-gpt2")}
    workload = Workload(
        lambda _, answers: [python, str(BENCHES / "tinygrad_worker.py"), answers],
        rounds_in_a_set=6,
        warm_up_turns=2,
        variables=variables,
    )
    outcome = show_ratios("tinygrad decoding a token", measure(workload, aiflame, rounds), MAX_TINYGRAD_RATIO)
    print(f"At most {MAX_TINYGRAD_RATIO}x: {outcome}")


def pyopencl(aiflame: str, python: str, rounds: int = 48, is_fresh: bool = False) -> None:
    def of_iterations(iterations: int, is_fresh: bool) -> Workload:
        worker = [python, str(BENCHES / "pyopencl_worker.py")]
        # Left to Linux, PoCL's threads share a core in some processes, which makes the kernel half as long again.
        # Pinned, they are steady enough for whole turns, in which the samplers keep the pace of a real run.
        workload = Workload(
            lambda _, answers: [*worker, answers, str(iterations)],
            rounds_in_a_set=4,
            slice_seconds=60,
            variables={"POCL_AFFINITY": "1"},
            has_one_kernel=True,
        )
        fresh = replace(workload, rounds_in_a_set=1, warm_up_turns=0, settling_seconds=0)
        return fresh if is_fresh else workload

    iterations = 100
    for _ in range(2):
        trial = measure(of_iterations(iterations, is_fresh=True), aiflame, rounds=3)
        iterations = round(iterations * KERNEL_US / statistics.median(trial.kernels_us))
    results = measure(of_iterations(iterations, is_fresh), aiflame, rounds)
    kernel_us = statistics.median(results.kernels_us)
    outcome = show_ratios(f"pyopencl, kernels of {kernel_us:.0f} us by their events", results, MAX_PYOPENCL_RATIO)
    if abs(kernel_us / KERNEL_US - 1) > KERNEL_TOLERANCE:
        outcome = f"unresolved, as the kernel is not one of {KERNEL_US} us"
    print(f"At most {MAX_PYOPENCL_RATIO}x: {outcome}")


def empty(aiflame: str, program: str, rounds: int = 1000) -> None:
    def command(variant: str, answers: str) -> list[str]:
        return [program, answers, str(EMPTY_LAUNCHES), *["events"] * (variant != AIFLAME)]

    workload = Workload(command, rounds_in_a_set=40, warm_up_turns=10)
    results = measure(workload, aiflame, rounds)

    def us_a_launch(variant: str) -> list[list[float]]:
        rows = [
            (turn.seconds, turn.cpu.main_thread_seconds, turn.cpu.process_seconds) for turn in results.turns[variant]
        ]
        return [[seconds * 1e6 / EMPTY_LAUNCHES for seconds in column] for column in zip(*rows, strict=True)]

    def added(variant: str) -> list[Interval]:
        columns = zip(us_a_launch(variant), us_a_launch(BASELINE), strict=True)
        differences = ([ours - base for ours, base in zip(*pair, strict=True)] for pair in columns)
        return [Interval.of(column, workload.rounds_in_a_set) for column in differences]

    rows = {"with its own events": [Interval.of(column, workload.rounds_in_a_set) for column in us_a_launch(BASELINE)]}
    rows |= {f"added: {variant}": added(variant) for variant in (CONTROL, AIFLAME)}
    results.show_heading("Empty kernels back to back")
    print(f"  {'us a launch':32}{'wall':>16}{'launching thread':>20}{'process':>16}")
    for name, row in rows.items():
        wall, thread, process = (f"{cell.mean:.2f} +- {cell.high - cell.mean:.2f}" for cell in row)
        print(f"  {name:32}{wall:>16}{thread:>20}{process:>16}")
    collector_seconds = statistics.fmean(turn.cpu.collector_seconds for turn in results.turns[AIFLAME])
    print(f"  {'CPU time of the collector':32}{collector_seconds * 1e6 / EMPTY_LAUNCHES:52.2f}")
    print(results.recorded)
    clocks = ["wall time", "the launching thread's CPU time", "the process's CPU time"]
    for clock, ours, control in zip(clocks, added(AIFLAME), added(CONTROL), strict=True):
        outcome = results.judge(ours.widened(control.distance_from(0)), MAX_EMPTY_ADDED_US)
        print(f"At most {MAX_EMPTY_ADDED_US} us more than its own events, in {clock}: {outcome}")


def main() -> None:
    benchmarks: dict[str, Callable[..., None]] = {"tinygrad": tinygrad, "pyopencl": pyopencl, "empty": empty}
    # A process's first second, with the start of its recording and its sampler.
    benchmarks["pyopencl-fresh"] = partial(pyopencl, is_fresh=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("aiflame", help="the aiflame command")
    parser.add_argument("program", help="an interpreter that has the library, or for `empty` the built empty_worker.c")
    parser.add_argument("--rounds", type=int, help="rounded up to whole sets of processes")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for name in sorted(name for name in os.environ if name.startswith("AIFLAME_")):
        print(f"Not the default settings: {name}={os.environ[name]}")
    rounds = [arguments.rounds] if arguments.rounds else []
    benchmarks[arguments.benchmark](arguments.aiflame, arguments.program, *rounds)


if __name__ == "__main__":
    main()
