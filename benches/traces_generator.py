"""Writes a long trace, or a job's ranks, by playing a real trace again and again with later times and new ids."""

import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

IDS = ["correlation", "External id", "Sequence number"]
STEP = "ProfilerStep#"
# Stands for a number in an event's text.
HOLE = "\0"


class Replay:
    def __init__(self, source: Path) -> None:
        self.header: dict[str, Any] = json.loads(gzip.decompress(source.read_bytes()))
        events = [event for event in self.header.pop("traceEvents") if event["ph"] != "M"]
        spans = [event for event in events if event["ph"] == "X"]
        self.period_us = int(max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)) + 1000
        self.steps = len({span["name"] for span in spans if span["name"].startswith(STEP)})
        # Each is a number of the first play, and what a play adds to it.
        self.numbers: list[tuple[float, int]] = []
        text = ",\n".join(json.dumps(self.with_holes(event)) for event in events)
        self.template = text.replace("%", "%%").replace(json.dumps(HOLE), "%s").replace(json.dumps(HOLE)[1:-1], "%s")

    def with_holes(self, fields: dict[str, Any]) -> dict[str, Any]:
        for key, value in fields.items():
            if key == "args":
                self.with_holes(value)
            elif key in ["ts", "id", *IDS]:
                self.numbers.append((value, self.period_us if key == "ts" else 1_000_000))
                fields[key] = HOLE
            elif key == "name" and value.startswith(STEP):
                self.numbers.append((int(value.removeprefix(STEP)), self.steps))
                fields[key] = STEP + HOLE
        return fields

    def text(self, least_bytes: int) -> Iterator[str]:
        yield json.dumps(self.header)[:-1] + ', "traceEvents": [\n'
        play = written_bytes = 0
        while play == 0 or written_bytes < least_bytes:
            events = self.template % tuple(first + play * stride for first, stride in self.numbers)
            yield ",\n" * (play > 0) + events
            play, written_bytes = play + 1, written_bytes + len(events)
        yield "\n]}\n"


def main(kind: str, source: str, output: str, size: str) -> None:
    replay = Replay(Path(source))
    if kind == "bytes":
        with open(output, "w") as file:
            file.writelines(replay.text(int(size)))
        return
    Path(output).mkdir()
    _, *rest = replay.text(0)
    events = gzip.compress("".join(rest).encode())
    for rank in range(int(size)):
        replay.header["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": int(size)}
        Path(output, f"rank{rank}.json.gz").write_bytes(gzip.compress(next(replay.text(0)).encode()) + events)


if __name__ == "__main__":
    main(*sys.argv[1:])
