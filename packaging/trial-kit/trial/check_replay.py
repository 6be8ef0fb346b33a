"""Plays logs of PyTorch on a real H200 through simulated H200s, from `sbatch` to `gpuacct job`."""

from __future__ import annotations

from dataclasses import replace

from . import logs, machine
from .job import Load
from .launch import Outcome, Request
from .logs import BUSY, MEMORY, POWER, Series
from .report import Report
from .slurm import Slurm
from .trial import Trial

# Each log, and the waste that it shows.
WASTE = {
    "training": [],
    "idle-start": ["idle-start"],
    "starved": ["input-bound", "low-utilization"],
}
# The simulated H200 draws this in the moments before and after a log.
IDLE_WATTS = 77


def compare(report: Report, name: str, log: dict[str, Series], outcome: Outcome) -> None:
    use, what = outcome.uses[0], f"{name} against its log,"
    joules = log[POWER].integral() + IDLE_WATTS * (use.measured_s - log[POWER].seconds())
    report.compare(f"{what} energy, J", use.row["energy_joules"], joules, joules / 100)
    report.compare(f"{what} busy time, s", use.busy_s, log[BUSY].integral() / 100, 0.3)
    report.compare(f"{what} peak memory, MiB", use.peak_mib, log[MEMORY].peak(), 64)
    found = sorted(outcome.waste())
    report.check(found == WASTE[name], f"{name}, gpuacct finds {found}, expected {WASTE[name]}")


def replay(trial: Trial) -> None:
    """On a machine of its own, so that the logs play at once, whatever cards were asked for."""
    work = trial.machine.work
    h200s = machine.simulated(work, ",".join(["h200"] * len(WASTE)))
    h200s.cards = h200s.survey()[0]
    paths = [work.path / f"traces/h200-{name}.csv" for name in WASTE]
    requests = [
        Request(Load(trace=str(path), further_s=30, idle_after_s=0.3), [gpu])
        for path, gpu in zip(paths, h200s.gpus)
    ]
    slurm = Slurm(h200s) if trial.slurm else None
    try:
        if slurm:
            slurm.start()
        outcomes = replace(trial, machine=h200s, slurm=slurm).run_at_once(requests, lambda: None)
    finally:
        if slurm:
            slurm.stop()
    for name, path, outcome in zip(WASTE, paths, outcomes):
        compare(trial.report, name, logs.parse(path.read_text()), outcome)
