"""What the full analysis of PyTorch profiler traces costs: beside other tools, at 2 GB, over ranks, and past the limits.

aiflame's figures are those of its whole process, with the JSON report written to a file. The other tools' times leave out
Python's start and imports. Memory is the peak resident set of the largest process.
"""

import argparse
import gzip
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from costs import Cost, median, run

RIVAL, GENERATOR = Path(__file__).with_name("traces_rival.py"), Path(__file__).with_name("traces_generator.py")
JUDGED_RIVAL = "HolisticTraceAnalysis"
RIVALS = ["torch-tb-profiler", JUDGED_RIVAL]
OPERATORS, STACKS, RANK = "a100_async_flows_rank3.json.gz", "mi300_resnet_ddp_stack.json.gz", "two_ranks/rank0.json.gz"

MIN_SPEEDUP, MAX_MEMORY_SHARE = 30, 1 / 3
LARGE_BYTES, MAX_LARGE_SECONDS, MAX_LARGE_MB = 2 << 30, 30, 2000
RANKS, MAX_GROWTH_FOR_A_RANK = [16, 64, 256], 1.25
MAX_REFUSAL_SECONDS = 2


@dataclass
class Bench:
    aiflame: Path
    python: Path
    data: Path
    rounds: int
    scratch: Path
    misses: int = 0

    def judge(self, is_met: bool, target: str) -> None:
        print(f"  {'met' if is_met else 'MISSED'}: {target}")
        self.misses += not is_met

    def analyse(self, path: Path) -> Cost:
        # ext4 makes whoever overwrites a file begin to write it to the disk.
        (report := self.scratch / "report.json").unlink(missing_ok=True)
        return run([self.aiflame, "report", path, "--format", "json", "-o", report])[0]

    def counts(self) -> str:
        """Of the last report, which shows that the input was analysed and not skipped."""
        script = (
            "import json, sys; r = json.load(open(sys.argv[1])); assert not r['quality']['damaged_blocks'];"
            "print(sum(p['timeline']['events'] for p in r['processes']), 'events,', len(r['steps']), 'steps')"
        )
        return run([sys.executable, "-c", script, self.scratch / "report.json"])[1]

    def rival(self, name: str) -> Cost:
        whole, times = run([self.python, RIVAL, name, self.data / OPERATORS])
        seconds, cpu_seconds = map(float, times.split())
        return Cost(seconds, cpu_seconds, whole.peak_mb)

    def beside_rivals(self) -> None:
        print(f"{OPERATORS}, the median of {self.rounds} interleaved rounds")
        rounds = [[self.analyse(self.data / OPERATORS), *map(self.rival, RIVALS)] for _ in range(self.rounds)]
        ours, *theirs = map(median, zip(*rounds, strict=True))
        print(f"  {'aiflame':24}{ours}  {self.counts()}")
        for name, cost in zip(RIVALS, theirs, strict=True):
            print(f"  {name:24}{cost}")
        rival = theirs[RIVALS.index(JUDGED_RIVAL)]
        speedup, cpu_speedup = rival.seconds / ours.seconds, rival.cpu_seconds / ours.cpu_seconds
        share = ours.peak_mb / min(cost.peak_mb for cost in theirs)
        speed = f"{speedup:.1f} times as fast as {JUDGED_RIVAL} ({cpu_speedup:.1f} by CPU time), of {MIN_SPEEDUP}"
        self.judge(speedup >= MIN_SPEEDUP, speed)
        self.judge(share <= MAX_MEMORY_SHARE, f"{share:.2f} of the memory, of a third")

    def large(self) -> None:
        path = self.scratch / "large.json"
        for source in [OPERATORS, STACKS]:
            run([sys.executable, GENERATOR, "bytes", self.data / source, path, str(LARGE_BYTES)])
            cost = self.analyse(path)
            print(f"{source}, played again for {path.stat().st_size / 1e9:.2f} GB\n  {cost}  {self.counts()}")
            self.judge(cost.seconds < MAX_LARGE_SECONDS and cost.peak_mb < MAX_LARGE_MB, "under 30 s and 2 GB")
            path.unlink()

    def ranks(self) -> None:
        print(f"{RANK} as every rank, the median of {self.rounds} rounds")
        each_seconds = []
        for ranks in RANKS:
            folder = self.scratch / f"{ranks} ranks"
            run([sys.executable, GENERATOR, "ranks", self.data / RANK, folder, str(ranks)])
            cost = median([self.analyse(folder) for _ in range(self.rounds)])
            each_seconds.append(cost.seconds / ranks)
            each = f"{each_seconds[-1] * 1e3:.1f} ms and {cost.cpu_seconds / ranks * 1e3:.1f} CPU ms a rank"
            print(f"  {ranks:4} ranks {cost}  {each}, {self.counts()}")
        growth = each_seconds[-1] / min(each_seconds[:-1])
        self.judge(
            growth <= MAX_GROWTH_FOR_A_RANK, f"a rank of 256 takes {growth:.2f} of the time of one of fewer, of 1.25"
        )

    def refusals(self) -> None:
        print("Input past the limits")
        path, slowest_seconds = self.scratch / "refused.json", 0.0

        def packed(start: str, piece: str, copies: int) -> None:
            with path.open("wb") as file:
                file.writelines([gzip.compress(f'{{"traceEvents": [{start}'.encode())])
                file.writelines([gzip.compress(piece.encode())] * copies)

        def sparse() -> None:
            path.write_text("[")
            os.truncate(path, 17 << 30)

        def span(index: int, duration: int) -> str:
            return f'{{"ph": "X", "cat": "user_annotation", "name": "r{index}", "ts": {index}, "dur": {duration}}},'

        cases: dict[str, Callable[[], None]] = {
            "17 GiB of text": sparse,
            "17 GiB of text, gzipped": lambda: packed("", f'{{"args": {{"a": "{"x" * 1000}"}}}},' * 1024, 17 << 10),
            "101 million events, gzipped": lambda: packed("", '{"ph": "i"},' * 100_000, 1010),
            "a value of 1 GiB, gzipped": lambda: packed('{"a": "', "x" * (1 << 20), 1024),
            "brackets 1 GiB deep, gzipped": lambda: packed('{"a": ', "[" * (1 << 20), 1024),
            "events 10,000 deep": lambda: packed("", "".join(span(i, 10**6 - 2 * i) for i in range(10_000)), 1),
            "4,000 ranges overlapping": lambda: packed("", "".join(span(i, 4000) for i in range(20_000)), 1),
        }
        for name, write in cases.items():
            write()
            cost, message = run([self.aiflame, "report", path], status=1)
            assert "the limit of" in message, message
            print(f"  {name:30}{cost}")
            slowest_seconds = max(slowest_seconds, cost.seconds)
        self.judge(slowest_seconds < MAX_REFUSAL_SECONDS, "each refused in under 2 s")


def main() -> None:
    parts = {"rivals": Bench.beside_rivals, "large": Bench.large, "ranks": Bench.ranks, "refusals": Bench.refusals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiflame", type=Path)
    parser.add_argument("python", type=Path, help="one that has the other tools")
    parser.add_argument("data", type=Path, help="the folder of real traces")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    if not (options.data / OPERATORS).exists():
        sys.exit(f"{options.data / OPERATORS} is absent")
    with tempfile.TemporaryDirectory(dir=options.aiflame.parent) as scratch:
        bench = Bench(options.aiflame, options.python, options.data, options.rounds, Path(scratch))
        for part in options.only or parts:
            parts[part](bench)
    sys.exit(bench.misses > 0)


if __name__ == "__main__":
    main()
