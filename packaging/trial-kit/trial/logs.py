"""Logs of one card's readings, as `nvidia-smi --format=csv,nounits` writes them. Pure."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

TIME_FORMAT = "%Y/%m/%d %H:%M:%S.%f"
BUSY, MEMORY, POWER = "utilization.gpu", "memory.used", "power.draw"
SMI_COLUMNS = ("timestamp", BUSY, MEMORY, POWER)
# Only pynvml's log has this further column, in joules.
ENERGY = "energy"

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    """Seconds since 1970, and a value. Between two points the value moves in a straight line."""

    points: list[Point]

    def at(self, time_s: float) -> float:
        for (from_s, before), (to_s, after) in pairwise(self.points):
            if from_s <= time_s < to_s:
                return before + (after - before) * (time_s - from_s) / (to_s - from_s)
        return self.points[0 if time_s < self.points[0][0] else -1][1]

    def between(self, start_s: float, end_s: float) -> Series:
        inner = [point for point in self.points if start_s < point[0] < end_s]
        return Series([(start_s, self.at(start_s)), *inner, (end_s, self.at(end_s))])

    def seconds(self) -> float:
        return self.points[-1][0] - self.points[0][0]

    def integral(self) -> float:
        return sum((b[0] - a[0]) * (a[1] + b[1]) / 2 for a, b in pairwise(self.points))

    def rise(self) -> float:
        return self.points[-1][1] - self.points[0][1]

    def least(self) -> float:
        return min(value for _, value in self.points)

    def peak(self) -> float:
        return max(value for _, value in self.points)

    def longest_gap_s(self) -> float:
        return max(b[0] - a[0] for a, b in pairwise(self.points))


def parse(text: str) -> dict[str, Series]:
    """Each column that has values. Headers, `[N/A]` and an unfinished last line are left out."""
    columns: dict[str, list[Point]] = {}
    for line in text.split("\n")[:-1]:
        stamp, *cells = line.split(",")
        try:
            time_s = datetime.strptime(stamp, TIME_FORMAT).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
        for name, cell in zip((BUSY, MEMORY, POWER, ENERGY), cells):
            with suppress(ValueError):
                if math.isfinite(float(cell)):
                    columns.setdefault(name, []).append((time_s, float(cell)))
    return {name: Series(sorted(points)) for name, points in columns.items()}


def line(time_s: float, values: list[float | None]) -> str:
    stamp = datetime.fromtimestamp(time_s, UTC).strftime(TIME_FORMAT)
    cells = ["[N/A]" if value is None else str(value) for value in values]
    return ", ".join([stamp, *cells]) + "\n"
