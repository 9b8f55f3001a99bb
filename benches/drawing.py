"""What it costs to draw a run whose stacks are always new, and one whose processes are.

The programs are those of tests/programs/growing.py, which know how often they call one operator.
"""

import argparse
import csv
import ctypes
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path(__file__).parent.parent / "tests/programs/growing.py"
CASES = [("trees", 2000), ("epochs", 10), ("epochs", 40)]
PR_SET_CHILD_SUBREAPER = 36

MAX_PEAK_MB, MAX_SECONDS, MAX_GRAPHS_MB, MAX_ADDED_MB = 300, 4, 30, 200
TIMELINE_MB = 64 * 2**20 / 1e6
# The parent and the last two workers have a timeline each, and the earlier workers share half of one.
MAX_EPOCHS_FOLDER_MB = 3.5 * TIMELINE_MB


@dataclass
class Run:
    """`record` leaves the drawing to a process that is no child of the job's, so this one adopts it."""

    said: dict[str, float]
    operator: str
    job: resource.struct_rusage
    drawing: resource.struct_rusage | None
    end_seconds: float

    @staticmethod
    def of(command: list[str | Path], variables: dict[str, str]) -> "Run":
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables) as job:
            assert job.stdout
            said = json.loads(job.stdout.readline())
            _, status, usage = os.wait4(job.pid, 0)
        assert status == 0, f"{command} ended with {status}"
        try:
            drawing = os.wait4(-1, 0)[2]
        except ChildProcessError:
            drawing = None
        return Run(said, said["operator"], usage, drawing, time.monotonic())


def peak_mb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * 1024 / 1e6


def size_mb(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6


def wrong_calls(aiflame: Path, folder: Path, run: Run) -> float:
    command: list[str | Path] = [aiflame, "report", folder, "--table", "operators", "--format", "csv"]
    rows = csv.DictReader(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines())
    return abs(next(int(row["calls"]) for row in rows if row["name"] == run.operator) - run.said["calls"])


def measure(aiflame: Path, program: list[str | Path]) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="drawing-") as scratch:
        by_record, by_preload = Path(scratch, "record"), Path(scratch, "preload")
        plain = Run.of(program, {})
        recorded = Run.of([aiflame, "record", "-o", by_record, "--log", "quiet", "--", *program], {})
        library = str(aiflame.with_name("libaiflame.so").absolute())
        preloaded = Run.of(program, {"LD_PRELOAD": library, "AIFLAME_OUTPUT": str(by_preload), "AIFLAME_LOG": "quiet"})
        assert recorded.drawing
        loops = [run.said["end_seconds"] - run.said["start_seconds"] for run in (plain, recorded)]
        return {
            "the loop, s": loops[0],
            "the loop when recorded, s": loops[1],
            "from the last line to the end, unrecorded, s": plain.end_seconds - plain.said["end_seconds"],
            "from the last line to the graph, s": recorded.end_seconds - recorded.said["end_seconds"],
            "the drawing, CPU s": recorded.drawing.ru_utime + recorded.drawing.ru_stime,
            "the drawing, peak MB": peak_mb(recorded.drawing),
            "the graphs, MB": size_mb(by_record, "flamegraph.*"),
            "the rest of the folder, MB": size_mb(by_record, "*") - size_mb(by_record, "flamegraph.*"),
            "preloaded: added by the exit, peak MB": peak_mb(preloaded.job) - preloaded.said["resident_bytes"] / 1e6,
            "preloaded: graphs missing": not (by_preload / "flamegraph.svg").exists(),
            "calls miscounted": wrong_calls(aiflame, by_record, recorded) + wrong_calls(aiflame, by_preload, preloaded),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", type=Path, help="the aiflame command, with the library beside it")
    parser.add_argument("python", help="one that has PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0

    for case, size in CASES:
        program = [arguments.python, PROGRAM, case, str(size)]
        rounds = [measure(arguments.aiflame, program) for _ in range(arguments.rounds)]
        limits = {
            "from the last line to the graph, s": MAX_SECONDS,
            "the drawing, peak MB": MAX_PEAK_MB,
            "the graphs, MB": MAX_GRAPHS_MB,
            "preloaded: added by the exit, peak MB": MAX_ADDED_MB,
            "preloaded: graphs missing": 0,
            "calls miscounted": 0,
        } | ({"the rest of the folder, MB": MAX_EPOCHS_FOLDER_MB} if case == "epochs" else {})
        print(f"{size} {case}: the median and the worst of {arguments.rounds}")
        for name in rounds[0]:
            figures = [float(figures[name]) for figures in rounds]
            is_met = max(figures) <= limits.get(name, 0)
            verdict = f"  at most {limits[name]:.0f}: {'met' if is_met else 'missed'}" if name in limits else ""
            print(f"  {name:46}{statistics.median(figures):9.2f}{max(figures):9.2f}{verdict}", flush=True)


if __name__ == "__main__":
    main()
