"""Takes the trial's steps in turn: steps.py DEADLINE OPTIONS.

A step that fails does not stop the others.
"""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import (
    check_costs,
    check_driver,
    check_loads,
    check_power,
    check_replay,
    check_setup,
    check_steps,
    options,
    processes,
)
from .processes import Failed
from .report import Report
from .trial import Trial
from .workspace import Workspace

# The most telling come first, in case a slow driver uses the time up.
STEPS: list[Callable[[Trial], None]] = [
    check_loads.cold_start,
    check_driver.calls_when_idle,
    check_setup.slurm,
    check_loads.steady_load,
    check_driver.calls_under_load,
    check_loads.pulsed_load,
    check_loads.idle_start,
    check_steps.job_with_steps,
    check_loads.jobs_at_once,
    check_power.power_limit,
    check_costs.start_delay,
    check_loads.pytorch_training,
    check_driver.library_descriptors,
    check_driver.device_files,
    check_driver.reattach,
    check_costs.sampler_descriptors,
    check_setup.complaints,
    check_driver.two_readers,
    check_driver.deadlock,
    check_driver.context_blip,
    check_driver.idle_ring,
    check_driver.overlapping_gpm,
]
# No step begins with less time left than this.
LEAST_S = 15
# Some containers allow a billion, and Slurm has loops that go through all that are allowed.
MAX_DESCRIPTORS = 8192


def cause(error: Exception) -> str:
    return str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"


def take_steps(trial: Trial, deadline: float) -> None:
    for step in STEPS + ([check_replay.replay] if trial.machine.simulator else []):
        if step is check_power.power_limit and not trial.options.power_limit:
            continue
        trial.report.step = step.__name__.replace("_", " ")
        try:
            if time.monotonic() > deadline - LEAST_S:
                raise Failed("no time was left for it")
            step(trial)
        except Exception as error:  # noqa: BLE001
            trial.report.fail(cause(error))
            if trial.slurm and not trial.slurm.works():
                trial.report.fail("Slurm takes no more jobs, so the rest run under `gpuacct run`")
                trial.slurm.stop()
                trial.slurm = None


def main() -> None:
    deadline, given = float(sys.argv[1]), options.parse(sys.argv[2:])
    work = Workspace(Path(sys.prefix))
    report = Report(work.journal)

    def clear_up_alone(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        work.close(report, "it was killed", given)
        os._exit(1)

    signal.signal(signal.SIGHUP, clear_up_alone)
    processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGHUP)
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        trial = check_setup.begin(report, given, work)
    except Exception as error:  # noqa: BLE001
        return report.fail(cause(error))
    take_steps(trial, deadline)


if __name__ == "__main__":
    main()
