"""What the two ways to run a measured load have in common: `slurm` and `direct`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from . import job
from .cards import MIB, Gpu
from .job import Load, Orders
from .machine import WAKE_S, Machine
from .processes import Failed, last_line
from .report import Json

# The file in a job's directory that gets what the job prints.
OUTPUT = "output"


@dataclass(frozen=True)
class Request:
    load: Load
    # Slurm takes only their number and their type from this, and picks the GPUs itself.
    gpus: list[Gpu]
    # Further options of sbatch.
    sbatch: tuple[str, ...] = ()

    def patience_s(self) -> float:
        return self.load.seconds() + WAKE_S


@dataclass(frozen=True)
class Use:
    """What a job did with one GPU, beside gpuacct's row for that GPU."""

    gpu: Gpu
    row: Json
    # None if the load does not know.
    load_busy_s: float | None

    @property
    def measured_s(self) -> float:
        """Under Slurm, gpu_seconds is in whole seconds. Mean power is over the exact time."""
        joules, watts = self.row["energy_joules"], self.row["mean_power_watts"]
        return float(joules / watts if joules and watts else self.row["gpu_seconds"])

    @property
    def peak_mib(self) -> float | None:
        peak_bytes = self.row["peak_memory_bytes"]
        return None if peak_bytes is None else peak_bytes / MIB

    def seconds_at(self, percent_field: str) -> float | None:
        percent = self.row[percent_field]
        return None if percent is None else percent / 100 * self.measured_s

    @property
    def busy_s(self) -> float | None:
        return self.seconds_at("gpu_util_percent")


@dataclass(frozen=True)
class Outcome:
    """A job that has ended."""

    row: Json
    uses: list[Use]
    # When the job's own program ran, in seconds since 1970.
    start_s: float
    end_s: float

    def window(self, use: Use) -> tuple[float, float]:
        """When gpuacct measured. That is a moment longer, and the card is idle at both ends."""
        middle_s = (self.start_s + self.end_s) / 2
        return middle_s - use.measured_s / 2, middle_s + use.measured_s / 2

    def waste(self) -> list[str]:
        return [finding["id"] for finding in self.row["findings"] if finding["is_waste"]]


def prepare(machine: Machine, load: Load, gpus: list[Gpu]) -> Path:
    """Makes a job's directory."""
    directory = machine.work.new_directory("job")
    Orders(load, gpus, machine.cuda_library, machine.simulator).write(directory)
    return directory


def command(machine: Machine, directory: Path) -> list[str]:
    return [*machine.work.python("job"), str(directory)]


def why_load_failed(directory: Path) -> Failed:
    output = directory / OUTPUT
    printed = output.read_text(errors="replace") if output.exists() else ""
    return Failed(f"the load failed: {last_line(printed)}")


def times(directory: Path) -> Json:
    """What the job's program wrote at its end."""
    if not (directory / job.TIMES).exists():
        raise why_load_failed(directory)
    found: Json = json.loads((directory / job.TIMES).read_text())
    return found


def outcome(machine: Machine, directory: Path, answer: str) -> Outcome:
    """`answer` is the JSON that gpuacct printed for the job."""
    own = times(directory)
    if not answer.strip() or not json.loads(answer)["rows"]:
        raise Failed("the load ran, but gpuacct did not measure it")
    row = json.loads(answer)["rows"][0]
    rows = {gpu["uuid"]: gpu for gpu in row["gpus"]}
    used = [gpu for gpu in machine.gpus if gpu.uuid in own["busy_s"]]
    if rows.keys() != own["busy_s"].keys():
        measured = [gpu.label for gpu in machine.gpus if gpu.uuid in rows]
        raise Failed(
            f"the load ran on {[gpu.label for gpu in used]}, but gpuacct measured {measured}, "
            f"and notes {row['notes']}"
        )
    uses = [Use(gpu, rows[gpu.uuid], own["busy_s"][gpu.uuid]) for gpu in used]
    return Outcome(row, uses, own["start_s"], own["end_s"])
