"""What the checks share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import direct
from .cards import Gpu
from .job import Load
from .launch import Outcome, Request
from .machine import Machine
from .options import Options
from .report import Report
from .slurm import Slurm


@dataclass
class Trial:
    options: Options
    report: Report
    machine: Machine
    smi: str | None
    # None until it has started, and if it cannot.
    slurm: Slurm | None = None

    def run_at_once(
        self, requests: Sequence[Request], meanwhile: Callable[[], None]
    ) -> list[Outcome]:
        if self.slurm:
            return self.slurm.run(requests, meanwhile)
        return direct.run(self.machine, requests, meanwhile)

    def run(self, load: Load, gpus: list[Gpu]) -> Outcome:
        return self.run_at_once([Request(load, gpus)], lambda: None)[0]

    def some_gpu(self) -> Gpu:
        """A whole card if there is one, since those have every sensor."""
        return min(self.machine.gpus, key=lambda gpu: gpu.instance is not None)
