"""How many launches a benchmark's runs recorded, and what they lost.

Usage: recorded.py AIFLAME FOLDER [LAUNCHES]

It fails if nothing was recorded. With LAUNCHES, it fails unless so many were recorded and timed.
"""

import json
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

LOSSES = ["dropped_records", "dropped_samples", "untimed_launches", "truncated_stacks", "merged_stacks"]


@dataclass
class Recorded:
    counts: Counter[str] = field(default_factory=Counter)
    # They say, for one, that sampling was denied, which makes a run look cheaper.
    notes: set[str] = field(default_factory=set)
    has_empty_run: bool = False

    def add(self, aiflame: str, folder: Path) -> None:
        command = [aiflame, "report", str(folder), "--view", "launches", "--format", "json"]
        reply = subprocess.run(command, check=False, capture_output=True, text=True)
        if reply.returncode != 0:
            self.notes.add(reply.stderr.strip().replace(str(folder), "a run"))
            self.has_empty_run = True
            return
        report = json.loads(reply.stdout)
        self.counts.update({"launches": report["view"]["total"]} | {name: report["quality"][name] for name in LOSSES})
        self.notes.update(report["quality"]["notes"])

    def doubt(self, launches_made: int | None = None) -> str | None:
        """The verdict, if aiflame did less than the work that was to be measured."""
        if self.has_empty_run:
            return "unresolved, as aiflame recorded nothing"
        if launches_made not in (None, self.counts["launches"]):
            return f"unresolved, as {launches_made:,} launches were made"
        if self.counts["untimed_launches"] or self.counts["dropped_records"]:
            return "unresolved, as aiflame lost records"
        return None

    def __str__(self) -> str:
        counts = ", ".join(f"{name.replace('_', ' ')} {self.counts[name]:,}" for name in ["launches", *LOSSES])
        return "\n".join([f"Recorded: {counts}", *(f"  note: {note}" for note in sorted(self.notes))])


def median_kernel_us(aiflame: str, folder: Path, last_launches: int) -> float:
    """Not the mean: a kernel that is running when its process is stopped lasts until the next slice."""
    trace = json.loads(subprocess.check_output([aiflame, "report", str(folder), "--format", "chrome"]))
    kernels = sorted((event["ts"], event["dur"]) for event in trace["traceEvents"] if event.get("cat") == "kernel")
    return statistics.median(float(duration_us) for _, duration_us in kernels[-last_launches:])


if __name__ == "__main__":
    recorded = Recorded()
    recorded.add(sys.argv[1], Path(sys.argv[2]))
    print(recorded)
    sys.exit(recorded.doubt(int(sys.argv[3])) is not None if sys.argv[3:] else recorded.has_empty_run)
