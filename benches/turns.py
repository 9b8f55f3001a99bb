"""Runs one workload under several variants, each in a process of its own, in short slices of time.

A machine's speed drifts from one second to the next, and slices give every variant the same share of that. A process
is stopped outside its slices, collector and host sampler too, so no work of a profiler's falls in another variant's time. What the
collector has left when a turn ends, it does during the next. serving.py is the workload's side.
"""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

BASELINE, CONTROL, AIFLAME = "no profiler", "control", "aiflame"
EXIT_SECONDS = 120


class CpuTimes(NamedTuple):
    main_thread_seconds: float
    collector_seconds: float
    process_seconds: float


def cpu_times(pid: int) -> CpuTimes:
    main_thread = collector = process = 0.0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            seconds = int((thread / "schedstat").read_text().split()[0]) / 1e9
            main_thread += seconds * (thread.name == str(pid))
            collector += seconds * ((thread / "comm").read_text().strip() == "aiflame")
            process += seconds
    return CpuTimes(main_thread, collector, process)


def pids_naming(folder: Path) -> Iterator[int]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if bytes(folder) in (process / "cmdline").read_bytes().split(b"\0"):
                yield int(process.name)


@dataclass
class Turn:
    answer: dict[str, float]
    slices: list[tuple[float, float]]
    cpu: CpuTimes

    def seconds_until(self, moment: str) -> float:
        began, until = self.answer["began"], self.answer[moment]
        return sum(max(0, min(end, until) - max(start, began)) for start, end in self.slices)

    @property
    def seconds(self) -> float:
        return self.seconds_until("ended")


class Worker:
    """The workload under one variant, in a process group of its own."""

    def __init__(self, variant: str, scratch: Path) -> None:
        self.variant = variant
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.log = self.folder.with_suffix(".log")
        reading, self.answers_descriptor = os.pipe()
        self.answers = os.fdopen(reading)
        self.bystanders: list[int] = []

    def start(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self.answers_descriptor],
                bufsize=0,
                process_group=0,
            )
        os.close(self.answers_descriptor)
        assert self.process.stdin
        self.requests = self.process.stdin

    def failure(self) -> SystemExit:
        return SystemExit(f"the process for {self.variant} failed:\n{self.log.read_text(errors='replace')[-2000:]}")

    def answer(self) -> dict[str, float]:
        if not (line := self.answers.readline()):
            raise self.failure()
        return dict(json.loads(line))

    def await_set_up(self) -> None:
        self.pid = int(self.answer()["pid"])
        # `aiflame record` keeps its watcher and its sampler outside the job's group.
        self.bystanders = [pid for pid in pids_naming(self.folder) if pid not in (self.pid, self.process.pid)]

    def cpu_times(self) -> CpuTimes:
        return cpu_times(self.pid)

    def begin(self) -> None:
        self.slices: list[tuple[float, float]] = []
        self.cpu_before = self.cpu_times()
        self.requests.write(b"\n")

    def run_slice(self, seconds: float) -> Turn | None:
        began = time.time()
        self.signal(signal.SIGCONT)
        has_ended = select.select([self.answers], [], [], seconds)[0]
        self.signal(signal.SIGSTOP)
        self.slices.append((began, time.time()))
        return self.end() if has_ended else None

    def end(self) -> Turn:
        answer = self.answer()
        spent = (after - before for after, before in zip(self.cpu_times(), self.cpu_before, strict=True))
        return Turn(answer, self.slices or [(0, math.inf)], CpuTimes(*spent))

    def run_whole(self) -> Turn:
        self.begin()
        return self.end()

    def signal(self, number: int) -> None:
        os.killpg(self.process.pid, number)
        for pid in self.bystanders:
            os.kill(pid, number)

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def has_succeeded(self) -> bool:
        return self.process.returncode == 0

    def finish(self) -> None:
        self.signal(signal.SIGCONT)
        self.requests.close()
        self.process.wait(EXIT_SECONDS)
        if not self.has_succeeded():
            raise self.failure()


AnyWorker = TypeVar("AnyWorker", bound=Worker)


@contextlib.contextmanager
def running(variants: Sequence[str], start: Callable[[str, Path], AnyWorker]) -> Iterator[list[AnyWorker]]:
    # Unwinding kills the workers, which would otherwise stay stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers: list[AnyWorker] = []
    with tempfile.TemporaryDirectory(prefix="turns-") as scratch:
        try:
            workers.extend(start(variant, Path(scratch)) for variant in variants)
            for worker in workers:
                worker.await_set_up()
            yield workers
        finally:
            for worker in workers:
                worker.answers.close()
                if worker.process.poll() is None:
                    Worker.signal(worker, signal.SIGKILL)
                    worker.process.wait()


def rotated(workers: list[AnyWorker], count: int) -> list[AnyWorker]:
    first = count % len(workers)
    return workers[first:] + workers[:first]


def in_slices(workers: Sequence[Worker], slice_seconds: float) -> dict[str, Turn]:
    """One turn of each of these workers, which are paused before and after."""
    turns, waiting = {}, deque(workers)
    for worker in waiting:
        worker.begin()
    while waiting:
        worker = waiting.popleft()
        if turn := worker.run_slice(slice_seconds):
            turns[worker.variant] = turn
        else:
            waiting.append(worker)
    return turns
