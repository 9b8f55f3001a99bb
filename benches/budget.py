"""Whether `--overhead 1` keeps its budget on the small model of generation.py, and how close its figures are.

Each run is followed by an exact one of the same work. The cost between the windows is measured by generation.py.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from verdicts import Interval

WORKER = Path(__file__).with_name("budget_worker.py")
MAX_POINTS = 2.0


def record(aiflame: str, flags: list[str], workload: list[str]) -> tuple[float, Any]:
    """Returns the share of the time that the windows cost, and the report."""
    with tempfile.TemporaryDirectory(prefix="budget-") as folder:
        commands = [["record", "-o", folder, *flags, "--", *workload], ["report", folder, "--format", "json"]]
        cost, report = (subprocess.check_output([aiflame, *command], stderr=subprocess.DEVNULL) for command in commands)
    return float(cost), json.loads(report)


def worst_points(operators: dict[str, Any], exact: dict[str, Any]) -> float:
    return max(
        100 * abs(float(operators.get(name, {"share": 0})["share"] - row["share"])) for name, row in exact.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", help="the aiflame command")
    parser.add_argument("python", help="an interpreter that has PyTorch and transformers")
    parser.add_argument("observer", help="the built idle_observer.cpp")
    parser.add_argument("--rounds", type=int, default=4, help="pairs of runs (default: %(default)s)")
    parser.add_argument("--turns", default="90", help="of half a second, in each run (default: %(default)s)")
    arguments = parser.parse_args()
    workload = [arguments.python, str(WORKER), arguments.observer, arguments.turns]
    headings = ["windows", "of the time", "their cost", "stated error", "calls", "time", "worst share"]
    print("".join(f"{heading:>14}" for heading in headings))
    costs, worst, exact_runs = [], [], []
    for _ in range(arguments.rounds):
        cost, report = record(arguments.aiflame, ["--overhead", "1"], workload)
        reports = (report, record(arguments.aiflame, [], workload)[1])
        scaled, exact = ({row["name"]: row for row in one["kernels"]} for one in reports)
        calls, time = (
            sum(row[field] for row in scaled.values()) / sum(row[field] for row in exact.values()) - 1
            for field in ("calls", "total_ns")
        )
        costs.append(cost)
        worst.append(worst_points(scaled, exact))
        exact_runs.append(exact)
        scaling = report["quality"]["scaling"]
        shares = f"{scaling['recorded_ns'] / scaling['covered_ns']:14.1%}{cost:14.2%}{scaling['error']:14.1%}"
        print(f"{scaling['windows']:14}{shares}{calls:+14.1%}{time:+14.1%}{worst[-1]:14.2f}", flush=True)
    spent = Interval.of(costs)
    print(f"The windows cost {spent.mean:.2%} of the time ({spent.low:.2%} to {spent.high:.2%})")
    control = [worst_points(*pair) for pair in itertools.pairwise(exact_runs)]
    print("Control: each exact run against the next differs by", ", ".join(f"{points:.2f}" for points in control))
    if max(worst) <= MAX_POINTS:
        outcome = "met"
    else:
        outcome = "missed" if min(worst) - max(control, default=0) > MAX_POINTS else "unresolved"
    print(
        f"Each operator's share within {MAX_POINTS} points: {outcome}, with a median of {statistics.median(worst):.2f}"
    )


if __name__ == "__main__":
    main()
