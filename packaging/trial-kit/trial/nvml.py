"""NVML through NVIDIA's own client, with a record of each call that reaches the library."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

from .report import Json

FUNCTION_NOT_FOUND = 13


@dataclass(frozen=True)
class Call:
    status: int
    wall_ns: int
    cpu_ns: int


class Recorder:
    """Stands in for the library inside pynvml."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.about = ""
        self.turns: Counter[str] = Counter()
        self.calls: dict[tuple[str, str, int], list[Call]] = {}

    def begin(self, about: str = "") -> None:
        """Starts a question. `about` is for a function whose cost depends on its arguments.

        pynvml can call a function twice for one question, first for the size of the answer. The two
        turns are kept apart, since the first is often much quicker.
        """
        self.about = about
        self.turns.clear()

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self.library, name, lambda *_: FUNCTION_NOT_FOUND)

        def recorded(*arguments: object) -> int:
            cpu_ns, wall_ns = time.thread_time_ns(), time.perf_counter_ns()
            status: int = function(*arguments)
            call = Call(status, time.perf_counter_ns() - wall_ns, time.thread_time_ns() - cpu_ns)
            self.turns[name] += 1
            self.calls.setdefault((name, self.about, self.turns[name]), []).append(call)
            return status

        return function if name == "nvmlErrorString" else recorded

    def summary(self) -> list[Json]:
        return [
            {
                "function": function,
                "about": about,
                "turn": turn,
                "calls": len(calls),
                "return_codes": sorted({call.status for call in calls}),
                "first_us": calls[0].wall_ns // 1000,
                "median_us": statistics.median_low(call.wall_ns for call in calls) // 1000,
                "most_us": max(call.wall_ns for call in calls) // 1000,
                "mean_cpu_us": sum(call.cpu_ns for call in calls) // len(calls) // 1000,
            }
            for (function, about, turn), calls in self.calls.items()
        ]


def attach(library: str) -> None:
    """Starts NVML from this very file, and not from whichever pynvml would find."""
    pynvml.nvmlLib = ctypes.CDLL(library)
    pynvml.nvmlInit()


def attach_recording(library: str) -> Recorder:
    pynvml.nvmlLib = recorder = Recorder(library)
    pynvml.nvmlInit()
    return recorder


def call(name: str, *arguments: object) -> Any:
    """None where the card, the driver or pynvml lacks the function."""
    try:
        return getattr(pynvml, name, lambda *_: None)(*arguments)
    except pynvml.NVMLError:
        return None


class Device:
    """A card or a MIG instance."""

    def __init__(self, handle: object) -> None:
        self.handle = handle

    @staticmethod
    def card(index: int) -> Device:
        return Device(pynvml.nvmlDeviceGetHandleByIndex(index))

    def get(self, name: str, *arguments: object) -> Any:
        return call(f"nvmlDeviceGet{name}", self.handle, *arguments)

    def is_mig(self) -> bool:
        return bool((self.get("MigMode") or [0])[0])

    def instances(self) -> list[Device]:
        count = self.get("MaxMigDeviceCount") if self.is_mig() else 0
        handles = [self.get("MigDeviceHandleByIndex", index) for index in range(count or 0)]
        return [Device(handle) for handle in handles if handle is not None]

    def has_gpm(self) -> bool:
        support = call("nvmlGpmQueryDeviceSupport", self.handle)
        return support is not None and bool(support.isSupportedDevice)

    def busy_percent(self) -> float | None:
        rates = self.get("UtilizationRates")
        return None if rates is None else float(rates.gpu)

    def used_bytes(self) -> int | None:
        """Drivers before 510 have only the first version of the call."""
        memory = self.get("MemoryInfo", pynvml.nvmlMemory_v2) or self.get("MemoryInfo")
        return None if memory is None else int(memory.used)
