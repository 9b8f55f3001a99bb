"""What each profiler costs while a model generates text in PyTorch: distilgpt2, or a small one with brief operators.

Each variant has a long-lived process, and in a round each generates for half a second or more. A machine's speed drifts from one second to
the next, so they run in turns of a fifth of a second; only py-spy, which makes up for a pause, has its turn whole. One
process can be luckier than another, so every few rounds all are replaced. The first turn in a process is cold,
is run whole, and is reported apart from the rounds. The other profilers cost enough to be measured in the first rounds
alone.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import time
import zlib
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from recorded import Recorded
from turns import AIFLAME, BASELINE, CONTROL, Turn, Worker, cpu_times, in_slices, rotated, running
from verdicts import Interval, verdict

TORCH, PY_SPY = "torch.profiler", "py-spy"
OBSERVER, FLOOR = "an observer that does nothing", "that, with a clock and a thread"
THREAD, BUDGETED = "only a sleeping thread", "aiflame --overhead 1"
# The small model is measured under these too.
SMALL_VARIANTS = [THREAD, BUDGETED]
PROFILERS = [AIFLAME, TORCH, PY_SPY]
OUTPUTS = {AIFLAME: "flamegraph.svg", TORCH: "trace.json", PY_SPY: "flamegraph.svg"}
WORKER = Path(__file__).with_name("generation_worker.py")

MAX_RATIOS = {"distilgpt2": 1.025, "small": 1.08}
MAX_BUDGETED_RATIO, MAX_RECORDING_MB, MAX_READY_SECONDS, MIN_SHARE = 1.02, 20, 3, 0.97
ROUNDS_IN_A_PROCESS, ROUNDS_FOR_OTHERS, FRESH_RUNS = 3, 24, 9
# The collector's pause in a steady loop of operators. It wakes at the start of every slice.
SLICE_SECONDS = 0.2


@dataclass
class Tools:
    aiflame: str
    python: str
    py_spy: str
    observer: str
    model: str


@dataclass
class Results:
    cold: dict[str, list[Turn]]
    steady: dict[str, list[Turn]]
    recorded: Recorded = field(default_factory=Recorded)


class Generator(Worker):
    def __init__(self, variant: str, tools: Tools, scratch: Path, sampling: str = "low") -> None:
        super().__init__(variant, scratch)
        self.output = self.folder / OUTPUTS.get(variant, "")
        workload = [tools.python, str(WORKER), str(self.answers_descriptor), tools.model]
        commands = {
            AIFLAME: [tools.aiflame, "record", "--sampling", sampling, "-o", str(self.folder), "--", *workload],
            # A budget goes by the clock, and the process runs for only a seventh of the time, or less.
            BUDGETED: [tools.aiflame, "record", "--overhead", "0.143", "-o", str(self.folder), "--", *workload],
            THREAD: [*workload, "--thread"],
            OBSERVER: [*workload, "--observer", tools.observer],
            FLOOR: [*workload, "--observer", tools.observer, "--clock", "--thread"],
            TORCH: [*workload, "--trace", str(self.output)],
            PY_SPY: [tools.py_spy, "record", "--native", "-o", str(self.output), "--", *workload],
        }
        # One seed for a set gives its interpreters the same luck with their dictionaries.
        self.start(commands.get(variant, workload), {"PYTHONHASHSEED": str(zlib.crc32(bytes(scratch)))})

    def take_whole_turn(self) -> Turn:
        self.signal(signal.SIGCONT)
        self.await_calm()
        turn = self.run_whole()
        self.pause()
        return turn

    def signal(self, number: int) -> None:
        # A process that py-spy is tracing is left alone: a stop would race with py-spy's own.
        if self.variant == PY_SPY:
            os.kill(self.process.pid, number)
        else:
            super().signal(number)

    def pause(self) -> None:
        if self.variant == PY_SPY:
            self.await_calm()
        super().pause()

    def cpu_seconds(self) -> float:
        return sum(cpu_times(pid).process_seconds for pid in {self.pid, self.process.pid})

    def await_calm(self) -> None:
        """py-spy makes up at full speed for samples that it missed, which must not count against it."""
        for _ in range(100):
            before = self.cpu_seconds()
            time.sleep(0.1)
            if self.cpu_seconds() - before < 0.04:
                return
        print(f"{self.variant} is still busy after 10 s of rest", file=sys.stderr)

    def has_succeeded(self) -> bool:
        # py-spy can report an error after it has written its graph, when its child is gone already.
        return super().has_succeeded() or (self.variant == PY_SPY and self.output.exists())


def generating(variants: list[str], tools: Tools) -> AbstractContextManager[list[Generator]]:
    return running(variants, lambda variant, scratch: Generator(variant, tools, scratch))


def measure(variants: list[str], tools: Tools, rounds: int) -> Results:
    results = Results({variant: [] for variant in variants}, {variant: [] for variant in variants})

    def play_round(workers: list[Generator], turns: dict[str, list[Turn]]) -> None:
        workers = rotated(workers, len(turns[BASELINE]))
        # Pauses would shorten the time for which aiflame samples new code at its full rate.
        whole = [worker for worker in workers if worker.variant == PY_SPY or turns is results.cold]
        for variant, turn in in_slices([worker for worker in workers if worker not in whole], SLICE_SECONDS).items():
            turns[variant].append(turn)
        for worker in whole:
            turns[worker.variant].append(worker.take_whole_turn())
        label = "cold" if turns is results.cold else f"round {len(turns[BASELINE])} of {rounds}"
        print(f"{label}:", ", ".join(f"{name} {turns[name][-1].seconds:.2f} s" for name in playing), file=sys.stderr)

    for done in range(0, rounds, ROUNDS_IN_A_PROCESS):
        playing = [name for name in variants if done < ROUNDS_FOR_OTHERS or name not in (TORCH, PY_SPY)]
        with generating(playing, tools) as workers:
            for worker in workers:
                worker.pause()
            play_round(workers, results.cold)
            for _ in range(min(ROUNDS_IN_A_PROCESS, rounds - done)):
                play_round(workers, results.steady)
            for worker in workers:
                if worker.variant in (AIFLAME, BUDGETED):
                    worker.finish()
                if worker.variant == AIFLAME:
                    results.recorded.add(tools.aiflame, worker.folder)
    return results


def show_ratios(title: str, turns: dict[str, list[Turn]], rounds_in_a_process: int) -> dict[str, Interval]:
    baseline = [turn.seconds for turn in turns[BASELINE]]
    rows = {name: [turn.seconds for turn in turns[name]] for name in turns if name != BASELINE}
    if TORCH in turns:
        # The last token comes before torch.profiler's stop and export.
        rows[f"{TORCH}, before its export"] = [turn.seconds_until("generated") for turn in turns[TORCH]]
    ratios = {name: Interval.of_ratios(row, baseline[: len(row)], rounds_in_a_process) for name, row in rows.items()}
    print(f"\n{title}: interleaved rounds, geometric means with 95% intervals over the sets of processes")
    print(f"  {BASELINE:36}{statistics.mean(baseline):.3f} s")
    for name, ratio in ratios.items():
        print(f"  {name:36}{ratio.mean:.3f}x  ({ratio.low:.3f} to {ratio.high:.3f}) in {len(rows[name])} rounds")
    if AIFLAME in turns:
        collector = statistics.mean(turn.cpu.collector_seconds for turn in turns[AIFLAME])
        print(f"  {'CPU time of the collector':36}{collector * 1e3:.1f} ms a turn")
    return ratios


def show_rounds(results: Results, max_ratio: float) -> None:
    show_ratios("The first turn in a process", results.cold, 1)
    ratios = show_ratios("Later turns", results.steady, ROUNDS_IN_A_PROCESS)
    if AIFLAME in ratios:
        print(results.recorded)
        measured = ratios[AIFLAME].widened(ratios[CONTROL].distance_from(1))
        outcome = results.recorded.doubt() or verdict(measured, max_ratio, len(results.steady[BASELINE]))
        print(f"At most {max_ratio}x: {outcome}")
    if BUDGETED in ratios:
        measured = ratios[BUDGETED].widened(ratios[CONTROL].distance_from(1))
        outcome = verdict(measured, MAX_BUDGETED_RATIO, len(results.steady[BASELINE]))
        print(f"At most {MAX_BUDGETED_RATIO}x with a budget: {outcome}")


def megabytes(folder: Path, pattern: str) -> float:
    return sum(file.stat().st_size for file in folder.rglob(pattern) if file.is_file()) / 1e6


def shares_of_operator_time(tools: Tools, folder: Path, under: str) -> dict[str, float]:
    folded = subprocess.check_output([tools.aiflame, "report", str(folder), "--format", "folded"], text=True)
    shown: Counter[str] = Counter()
    total_ns = 0
    for line in filter(lambda line: under in line, folded.splitlines()):
        stack, weight = line.rsplit(" ", 1)
        host, device = stack.split(";-;")
        # After the file and the operator. Without a name, the library stands for the function.
        functions = [name for name in device.split(";")[2:3] if ".so" not in name]
        # An operator outside any module lacks nothing.
        has_module = "nn.Module: " in host or "Module._call_impl" not in host
        has = {"a line": WORKER.name in host, "a module": has_module, "a function": bool(functions)}
        shown.update({what: int(weight) * has_it for what, has_it in (has | {"all three": all(has.values())}).items()})
        total_ns += int(weight)
    return {what: ns / total_ns for what, ns in shown.items()}


def show_whole_runs(variants: list[str], tools: Tools) -> None:
    print("\nOne fresh run each, with seconds counted from the last token")
    print(f"  {'':20}{'output, MB':>12}{'ready, s':>12}{'exited, s':>12}")
    verdicts = []
    for variant in variants:
        with generating([variant], tools) as (worker,):
            last_token_time = worker.run_whole().answer["generated"]
            worker.finish()
            exited = time.time() - last_token_time
            if not worker.output.is_file():
                print(f"  {variant:20}{'none':>12}{'':12}{exited:12.2f}")
                continue
            ready = worker.output.stat().st_mtime - last_token_time
            print(f"  {variant:20}{megabytes(worker.folder, '*'):12.2f}{ready:12.2f}{exited:12.2f}")
            if variant == AIFLAME:
                size = megabytes(worker.folder, "*.aiflame")
                print(f"  {'  its recording':20}{size:12.2f}")
                verdicts.append((f"A recording under {MAX_RECORDING_MB} MB", size < MAX_RECORDING_MB))
                verdicts.append((f"The graph within {MAX_READY_SECONDS} s", ready <= MAX_READY_SECONDS))
    for target, is_met in verdicts:
        print(f"{target}: {'met' if is_met else 'missed'}")


def show_shares(tools: Tools, sampling: str) -> None:
    parts = {"generating": "py::Workload.generate ", "the whole run": ""}
    runs: dict[str, list[dict[str, float]]] = {part: [] for part in parts}
    for _ in range(FRESH_RUNS):
        with running([AIFLAME], lambda variant, scratch: Generator(variant, tools, scratch, sampling)) as (worker,):
            worker.run_whole()
            worker.finish()
            for part, frame in parts.items():
                runs[part].append(shares_of_operator_time(tools, worker.folder, frame))
    print(f"\nOperator time with --sampling {sampling}, as medians of {FRESH_RUNS} fresh runs")
    for part, shares in runs.items():
        medians = {what: statistics.median(run[what] for run in shares) for what in shares[0]}
        lowest, *_, highest = sorted(run["all three"] for run in shares)
        outcome = "met" if lowest >= MIN_SHARE else "missed" if highest < MIN_SHARE else "met in some runs"
        print(f"  {part}:", ", ".join(f"{what} {share:.1%}" for what, share in medians.items()))
        print(f"    All three for {MIN_SHARE:.0%}: {outcome} ({lowest:.1%} to {highest:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", help="the aiflame command")
    parser.add_argument("python", help="an interpreter that has PyTorch and transformers")
    parser.add_argument("py_spy", help="the py-spy command")
    parser.add_argument("observer", help="the built idle_observer.cpp")
    parser.add_argument("--model", choices=MAX_RATIOS, default="distilgpt2")
    parser.add_argument("--rounds", type=int, default=96, help="0 for only the fresh runs (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=PROFILERS, default=PROFILERS, help="the profilers to measure")
    arguments = parser.parse_args()
    tools = Tools(arguments.aiflame, arguments.python, arguments.py_spy, arguments.observer, arguments.model)
    profilers = [name for name in PROFILERS if name in arguments.only]
    if arguments.rounds > 0:
        variants = [BASELINE, CONTROL, OBSERVER, FLOOR, *profilers, *SMALL_VARIANTS * (tools.model == "small")]
        show_rounds(measure(variants, tools, arguments.rounds), MAX_RATIOS[tools.model])
    if tools.model != "distilgpt2":
        return
    show_whole_runs([BASELINE, *profilers], tools)
    if AIFLAME in profilers:
        show_shares(tools, "low")
        show_shares(tools, "high")


if __name__ == "__main__":
    main()
