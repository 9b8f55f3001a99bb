"""What each profiler costs while distilgpt2 generates 64 tokens in PyTorch.

Each variant has a long-lived process, and in a round each generates once. A machine's speed drifts from one second to
the next, so they run in turns of a tenth of a second; only py-spy, which makes up for a pause, has its turn whole. One
process can be luckier than another, so every few rounds all are replaced. The first generation in a process is cold,
is run whole, and is reported apart from the rounds.
"""

import argparse
import contextlib
import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

BASELINE, CONTROL, AIFLAME, TORCH, PY_SPY = "no profiler", "control", "aiflame", "torch.profiler", "py-spy"
PROFILERS = [AIFLAME, TORCH, PY_SPY]
OUTPUTS = {AIFLAME: "flamegraph.svg", TORCH: "trace.json", PY_SPY: "flamegraph.svg"}
WORKER = Path(__file__).with_name("generation_worker.py")

MAX_RATIO, MAX_RECORDING_MB, MAX_READY_SECONDS, MIN_SHARE = 1.05, 20, 3, 0.95
MIN_ROUNDS, ROUNDS_IN_A_PROCESS = 20, 4
SLICE_SECONDS = 0.1
EXIT_SECONDS = 120
LOSSES = ["dropped_records", "dropped_samples", "untimed_launches", "truncated_stacks", "merged_stacks"]
# Student's t for a 95% interval, by degrees of freedom. One between two entries takes the wider.
T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 7: 2.365, 11: 2.201, 19: 2.093, 23: 2.069, 29: 2.045}


@dataclass
class Tools:
    aiflame: str
    python: str
    py_spy: str


@dataclass
class Turn:
    seconds: float
    # Until the last token, which leaves out torch.profiler's stop and export.
    generating_seconds: float
    last_token_time: float
    collector_seconds: float


@dataclass
class Results:
    cold: dict[str, list[Turn]]
    steady: dict[str, list[Turn]]
    recorded: Counter[str] = field(default_factory=Counter)


def cpu_seconds(pid: int, thread_name: str | None = None) -> float:
    total_ns = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if thread_name in (None, (thread / "comm").read_text().strip()):
                total_ns += int((thread / "schedstat").read_text().split()[0])
    return total_ns / 1e9


class Worker:
    """The workload under one variant, with its profiler, in a process group of their own."""

    def __init__(self, variant: str, tools: Tools, scratch: Path) -> None:
        self.variant = variant
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.output = self.folder / OUTPUTS.get(variant, "")
        self.log = self.folder.with_suffix(".log")
        reading, writing = os.pipe()
        workload = [tools.python, str(WORKER), str(writing)]
        command = {
            AIFLAME: [tools.aiflame, "record", "-o", str(self.folder), "--", *workload],
            TORCH: [*workload, "--trace", str(self.output)],
            PY_SPY: [tools.py_spy, "record", "--native", "-o", str(self.output), "--", *workload],
        }.get(variant, workload)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[writing], bufsize=0, process_group=0
            )
        os.close(writing)
        assert self.process.stdin
        self.requests, self.answers = self.process.stdin, os.fdopen(reading)
        self.pid = self.process.pid

    def failure(self) -> SystemExit:
        return SystemExit(f"the process for {self.variant} failed:\n{self.log.read_text(errors='replace')[-2000:]}")

    def answer(self) -> dict[str, float]:
        if not (line := self.answers.readline()):
            raise self.failure()
        return dict(json.loads(line))

    def await_imports(self) -> None:
        self.pid = int(self.answer()["pid"])

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(pid) for pid in {self.pid, self.process.pid})

    def begin(self) -> None:
        self.slices: list[tuple[float, float]] = []
        self.collector_seconds = cpu_seconds(self.pid, "aiflame")
        self.requests.write(b"\n")

    def run_slice(self) -> Turn | None:
        """What the collector has left when a generation ends, it does during the next."""
        began = time.time()
        self.signal(signal.SIGCONT)
        has_ended = select.select([self.answers], [], [], SLICE_SECONDS)[0]
        self.signal(signal.SIGSTOP)
        self.slices.append((began, time.time()))
        return self.end() if has_ended else None

    def end(self) -> Turn:
        times = self.answer()
        seconds, generating_seconds = (
            sum(max(0, min(end, times[until]) - max(start, times["began"])) for start, end in self.slices)
            for until in ("ended", "generated")
        )
        collector_seconds = cpu_seconds(self.pid, "aiflame") - self.collector_seconds
        return Turn(seconds, generating_seconds, times["generated"], collector_seconds)

    def generate(self) -> Turn:
        self.begin()
        self.slices.append((0, math.inf))
        return self.end()

    def take_whole_turn(self) -> Turn:
        self.signal(signal.SIGCONT)
        self.await_calm()
        turn = self.generate()
        self.pause()
        return turn

    def signal(self, number: int) -> None:
        # A process that py-spy is tracing is left alone: a stop would race with py-spy's own.
        (os.kill if self.variant == PY_SPY else os.killpg)(self.process.pid, number)

    def pause(self) -> None:
        if self.variant == PY_SPY:
            self.await_calm()
        self.signal(signal.SIGSTOP)

    def await_calm(self) -> None:
        """py-spy makes up at full speed for samples that it missed, which must not count against it."""
        for _ in range(100):
            before = self.cpu_seconds()
            time.sleep(0.1)
            if self.cpu_seconds() - before < 0.04:
                return
        print(f"{self.variant} is still busy after 10 s of rest", file=sys.stderr)

    def finish(self) -> None:
        self.signal(signal.SIGCONT)
        self.requests.close()
        status = self.process.wait(EXIT_SECONDS)
        # py-spy can report an error after it has written its graph, when its child is gone already.
        if status != 0 and not (self.variant == PY_SPY and self.output.exists()):
            raise self.failure()


@contextlib.contextmanager
def running(variants: list[str], tools: Tools) -> Iterator[list[Worker]]:
    workers: list[Worker] = []
    with tempfile.TemporaryDirectory(prefix="generation-") as scratch:
        try:
            workers.extend(Worker(variant, tools, Path(scratch)) for variant in variants)
            for worker in workers:
                worker.await_imports()
            yield workers
        finally:
            for worker in workers:
                worker.answers.close()
                if worker.process.poll() is None:
                    os.killpg(worker.process.pid, signal.SIGKILL)
                    worker.process.wait()


def count_recorded(tools: Tools, folder: Path) -> Counter[str]:
    command = [tools.aiflame, "report", str(folder), "--view", "launches", "--format", "json"]
    reply = subprocess.run(command, check=False, capture_output=True, text=True)
    if reply.returncode != 0:
        print(reply.stderr.strip(), file=sys.stderr)
        return Counter(empty_runs=1)
    report = json.loads(reply.stdout)
    return Counter({"launches": report["view"]["total"]} | {name: report["quality"][name] for name in LOSSES})


def measure(variants: list[str], tools: Tools, rounds: int) -> Results:
    results = Results({variant: [] for variant in variants}, {variant: [] for variant in variants})

    def play_round(workers: list[Worker], turns: dict[str, list[Turn]]) -> None:
        first = len(turns[BASELINE]) % len(workers)
        workers = workers[first:] + workers[:first]
        # Pauses would shorten the time for which aiflame samples new code at its full rate.
        whole = [worker for worker in workers if worker.variant == PY_SPY or turns is results.cold]
        waiting = deque(worker for worker in workers if worker not in whole)
        for worker in waiting:
            worker.begin()
        while waiting:
            worker = waiting.popleft()
            if turn := worker.run_slice():
                turns[worker.variant].append(turn)
            else:
                waiting.append(worker)
        for worker in whole:
            turns[worker.variant].append(worker.take_whole_turn())
        label = "cold" if turns is results.cold else f"round {len(turns[BASELINE])} of {rounds}"
        print(f"{label}:", ", ".join(f"{name} {turns[name][-1].seconds:.2f} s" for name in turns), file=sys.stderr)

    for done in range(0, rounds, ROUNDS_IN_A_PROCESS):
        with running(variants, tools) as workers:
            for worker in workers:
                worker.pause()
            play_round(workers, results.cold)
            for _ in range(min(ROUNDS_IN_A_PROCESS, rounds - done)):
                play_round(workers, results.steady)
            for worker in workers:
                if worker.variant == AIFLAME:
                    worker.finish()
                    results.recorded.update(count_recorded(tools, worker.folder))
    return results


@dataclass
class Ratio:
    mean: float
    low: float
    high: float

    @staticmethod
    def of(seconds: list[float], baseline: list[Turn]) -> "Ratio":
        # Noise in the divisor would push an arithmetic mean upwards.
        logs = [math.log(ours / base.seconds) for ours, base in zip(seconds, baseline, strict=True)]
        mean, margin = statistics.mean(logs), math.inf
        if len(logs) > 1:
            t = T_95[max(freedom for freedom in T_95 if freedom < len(logs))]
            margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
        return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def show_ratios(title: str, turns: dict[str, list[Turn]]) -> dict[str, Ratio]:
    baseline = turns[BASELINE]
    rows = {name: [turn.seconds for turn in turns[name]] for name in turns if name != BASELINE}
    if TORCH in turns:
        rows[f"{TORCH}, before its export"] = [turn.generating_seconds for turn in turns[TORCH]]
    ratios = {name: Ratio.of(seconds, baseline) for name, seconds in rows.items()}
    print(f"\n{title}: {len(baseline)} interleaved rounds, geometric means with 95% intervals")
    print(f"  {BASELINE:36}{statistics.mean(turn.seconds for turn in baseline):.3f} s")
    for name, ratio in ratios.items():
        print(f"  {name:36}{ratio.mean:.3f}x  ({ratio.low:.3f} to {ratio.high:.3f})")
    if AIFLAME in turns:
        collector = statistics.mean(turn.collector_seconds for turn in turns[AIFLAME])
        print(f"  {'CPU time of the collector':36}{collector * 1e3:.1f} ms a generation")
    return ratios


def judge(results: Results, ratios: dict[str, Ratio]) -> str:
    if results.recorded["empty_runs"]:
        return "unresolved, as aiflame recorded nothing"
    if len(results.steady[BASELINE]) < MIN_ROUNDS:
        return f"unresolved, with fewer than {MIN_ROUNDS} rounds"
    # If two processes without a profiler differ by more than the noise of rounds, so may any two.
    luck = max(1, ratios[CONTROL].low, 1 / ratios[CONTROL].high)
    if ratios[AIFLAME].high * luck <= MAX_RATIO:
        return "met"
    return "missed" if ratios[AIFLAME].low / luck > MAX_RATIO else "unresolved"


def show_rounds(results: Results) -> None:
    show_ratios("The first generation in a process", results.cold)
    ratios = show_ratios("Later generations", results.steady)
    if AIFLAME in ratios:
        counts = (f"{name.replace('_', ' ')} {results.recorded[name]:,}" for name in ["launches", *LOSSES])
        print("Recorded:", ", ".join(counts))
        print(f"At most {MAX_RATIO}x: {judge(results, ratios)}")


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
        has = {"a line": WORKER.name in host, "a module": "nn.Module: " in host, "a function": bool(functions)}
        shown.update({what: int(weight) * has_it for what, has_it in (has | {"all three": all(has.values())}).items()})
        total_ns += int(weight)
    return {what: ns / total_ns for what, ns in shown.items()}


def show_whole_runs(variants: list[str], tools: Tools) -> None:
    print("\nOne fresh run each, with seconds counted from the last token")
    print(f"  {'':20}{'output, MB':>12}{'ready, s':>12}{'exited, s':>12}")
    verdicts = []
    for variant in variants:
        with running([variant], tools) as (worker,):
            last_token_time = worker.generate().last_token_time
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
                for part, frame in [("the whole run", ""), ("generating", "py::Workload.generate ")]:
                    shares = shares_of_operator_time(tools, worker.folder, frame)
                    print(f"    {part}:", ", ".join(f"{what} {share:.1%}" for what, share in shares.items()))
                    target = f"All three for {MIN_SHARE:.0%} of operator time, {part}"
                    verdicts.append((target, shares["all three"] >= MIN_SHARE))
    for target, is_met in verdicts:
        print(f"{target}: {'met' if is_met else 'missed'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", help="the aiflame command")
    parser.add_argument("python", help="an interpreter that has PyTorch and transformers")
    parser.add_argument("py_spy", help="the py-spy command")
    parser.add_argument("--rounds", type=int, default=24, help="0 for only the fresh runs (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=PROFILERS, default=PROFILERS, help="the profilers to measure")
    arguments = parser.parse_args()
    tools = Tools(arguments.aiflame, arguments.python, arguments.py_spy)
    profilers = [name for name in PROFILERS if name in arguments.only]
    # Unwinding kills the workers, which would otherwise stay stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments.rounds > 0:
        show_rounds(measure([BASELINE, CONTROL, *profilers], tools, arguments.rounds))
    show_whole_runs([BASELINE, *profilers], tools)


if __name__ == "__main__":
    main()
