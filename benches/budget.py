"""What `--overhead 1` costs the small model of generation.py, and how close its figures are to an exact run's.

A budget goes by the clock, so a process that is stopped or idle between turns would save up. Here two fresh processes
therefore run side by side, each on a core of its own, and swap cores from round to round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from turns import BASELINE, CONTROL, Worker, running
from verdicts import Interval, verdict

BUDGETED, THREADED, EXACT = "--overhead 1", "no profiler, and a sleeping thread", "exact"
WORKER = Path(__file__).with_name("generation_worker.py")
MAX_RATIO, MAX_POINTS = 1.02, 2.0
# The first second is recorded whole. A turn takes about as long.
WARM_UP_TURNS, TIMED_TURNS, COMPARED_TURNS = 2, 6, 40


def start(aiflame: str, python: str, core: int, variant: str, scratch: Path) -> Worker:
    worker = Worker(variant, scratch)
    record = [aiflame, "record", "-o", str(worker.folder)]
    before = {BUDGETED: [*record, "--overhead", "1", "--"], EXACT: [*record, "--"]}.get(variant, [])
    workload = [python, str(WORKER), str(worker.answers_descriptor), "small", *["--thread"] * (variant == THREADED)]
    worker.start(["taskset", "-c", str(core), *before, *workload], {"PYTHONHASHSEED": "1"})
    return worker


def side_by_side(aiflame: str, python: str, variants: list[str], turns: int) -> dict[str, tuple[float, Any]]:
    """Returns each variant's time for the turns, and its report if it has one."""
    cores = dict(zip(variants, sorted(os.sched_getaffinity(0)), strict=False))

    def play(worker: Worker) -> float:
        return sum([worker.run_whole().seconds for _ in range(WARM_UP_TURNS + turns)][WARM_UP_TURNS:])

    def play_to_end(worker: Worker) -> tuple[float, Any]:
        seconds = play(worker)
        worker.finish()
        command = [aiflame, "report", str(worker.folder), "--format", "json"]
        return seconds, json.loads(
            subprocess.check_output(command, stderr=subprocess.DEVNULL)
        ) if EXACT in variants else None

    with (
        running(variants, lambda variant, scratch: start(aiflame, python, cores[variant], variant, scratch)) as workers,
        ThreadPoolExecutor() as threads,
    ):
        return dict(zip(variants, threads.map(play_to_end, workers), strict=True))


def show_cost(aiflame: str, python: str, rounds: int) -> None:
    pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for number in range(rounds):
        for variant in (CONTROL, THREADED, BUDGETED):
            results = side_by_side(aiflame, python, [variant, BASELINE][:: (-1) ** number], TIMED_TURNS)
            pairs[variant].append((results[variant][0], results[BASELINE][0]))
        print(f"round {number + 1}:", ", ".join(f"{a / b:.3f}" for *_, (a, b) in pairs.values()), file=sys.stderr)
    ratios = {name: Interval.of_ratios([a for a, _ in row], [b for _, b in row], 2) for name, row in pairs.items()}
    print(f"The small model after its first seconds: {rounds} pairs of fresh processes, 95% intervals")
    for name, ratio in ratios.items():
        print(f"  {name:40}{ratio.mean:.3f}x  ({ratio.low:.3f} to {ratio.high:.3f})")
    measured = ratios[BUDGETED].widened(ratios[CONTROL].distance_from(1))
    print(f"At most {MAX_RATIO}x: {verdict(measured, MAX_RATIO, rounds)}")


def show_accuracy(aiflame: str, python: str, runs: int) -> None:
    print(f"\nAgainst an exact run beside it, of {WARM_UP_TURNS + COMPARED_TURNS} turns")
    print(
        f"  {'windows':>10}{'of the time':>14}{'stated error':>14}{'calls':>10}{'time':>10}{'worst share, points':>22}"
    )
    worst = []
    for number in range(runs):
        results = side_by_side(aiflame, python, [BUDGETED, EXACT][:: (-1) ** number], COMPARED_TURNS)
        scaled, exact = ({row["name"]: row for row in results[name][1]["kernels"]} for name in (BUDGETED, EXACT))
        calls, time = (
            sum(row[field] for row in scaled.values()) / sum(row[field] for row in exact.values()) - 1
            for field in ("calls", "total_ns")
        )
        worst.append(
            max(100 * abs(scaled.get(name, {"share": 0})["share"] - row["share"]) for name, row in exact.items())
        )
        scaling = results[BUDGETED][1]["quality"]["scaling"]
        share = scaling["recorded_ns"] / scaling["covered_ns"]
        print(
            f"  {scaling['windows']:10}{share:14.1%}{scaling['error']:14.1%}{calls:+10.1%}{time:+10.1%}{worst[-1]:22.2f}"
        )
    outcome = "met" if max(worst) <= MAX_POINTS else "missed" if min(worst) > MAX_POINTS else "met in some runs"
    print(
        f"Each operator's share within {MAX_POINTS} points: {outcome}, with a median of {statistics.median(worst):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", help="the aiflame command")
    parser.add_argument("python", help="an interpreter that has PyTorch and transformers")
    parser.add_argument("--rounds", type=int, default=20, help="of the cost, or 0 (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=4, help="of the comparison, or 0 (default: %(default)s)")
    arguments = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores")
    if arguments.rounds > 0:
        show_cost(arguments.aiflame, arguments.python, arguments.rounds)
    if arguments.runs > 0:
        show_accuracy(arguments.aiflame, arguments.python, arguments.runs)


if __name__ == "__main__":
    main()
