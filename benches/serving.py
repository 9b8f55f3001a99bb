"""A workload's side of turns.py."""

import json
import os
import sys
import time
from collections.abc import Callable


def serve(descriptor: int, take_turn: Callable[[], dict[str, float]]) -> None:
    """Takes a turn for each line on stdin. The answers have a descriptor of their own, as profilers write to stdout."""
    with open(descriptor, "w") as answers:
        print(json.dumps({"pid": os.getpid()}), file=answers, flush=True)
        for _ in sys.stdin:
            began = time.time()
            answer = take_turn()
            print(json.dumps(answer | {"began": began, "ended": time.time()}), file=answers, flush=True)
