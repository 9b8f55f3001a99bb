"""95% intervals, and what they say about a target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

MIN_ROUNDS = 20
# Student's t, by degrees of freedom. One between two entries takes the wider.
T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 7: 2.365, 11: 2.201, 19: 2.093, 23: 2.069, 29: 2.045}


@dataclass
class Interval:
    mean: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float], group: int = 1) -> "Interval":
        """Each `group` values in a row count as one: those from one process share its luck."""
        means = [statistics.fmean(values[first : first + group]) for first in range(0, len(values), group)]
        mean, margin = statistics.fmean(means), math.inf
        if len(means) > 1:
            t = T_95[max(freedom for freedom in T_95 if freedom < len(means))]
            margin = t * statistics.stdev(means) / math.sqrt(len(means))
        return Interval(mean, mean - margin, mean + margin)

    @staticmethod
    def of_ratios(values: Sequence[float], baseline: Sequence[float], group: int = 1) -> "Interval":
        # Noise in the divisor would push an arithmetic mean upwards.
        logs = Interval.of([math.log(ours / base) for ours, base in zip(values, baseline, strict=True)], group)
        return Interval(math.exp(logs.mean), math.exp(logs.low), math.exp(logs.high))

    def distance_from(self, value: float) -> float:
        return max(0, self.low - value, value - self.high)

    def widened(self, bias: float) -> "Interval":
        """If two processes without a profiler differ by more than their noise, so may any two."""
        return Interval(self.mean, self.low - bias, self.high + bias)


def verdict(measured: Interval, at_most: float, rounds: int, min_rounds: int = MIN_ROUNDS) -> str:
    if rounds < min_rounds:
        return f"unresolved, with fewer than {min_rounds} rounds"
    return "met" if measured.high <= at_most else "missed" if measured.low > at_most else "unresolved"
