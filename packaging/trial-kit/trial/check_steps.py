"""Runs a job of two steps, and checks that gpuacct gives each its own work."""

from __future__ import annotations

import shlex

from . import launch
from .cards import MIB
from .job import LOAD_MIB, Load
from .launch import Request
from .trial import Trial

IDLE_S, BUSY_S = 4, 5


def job_with_steps(trial: Trial) -> None:
    report, machine, slurm = trial.report, trial.machine, trial.slurm
    if not slurm:
        return report.skip("steps need Slurm")
    request = Request(Load(on_s=BUSY_S), [trial.some_gpu()])
    directory = launch.prepare(machine, request.load, machine.gpus)
    commands = {
        "prepare": ["python3", "-ISc", f"import time; time.sleep({IDLE_S})"],
        "work": launch.command(machine, directory),
    }
    lines = [shlex.join(["srun", f"--job-name={name}", *words]) for name, words in commands.items()]
    try:
        job_id = slurm.submit_script(directory, request.gpus, " && ".join(lines))
        slurm.await_idle(IDLE_S + request.patience_s())
    finally:
        slurm.cancel_jobs()
    answer = slurm.call("gpuacct", "job", job_id, "--wait=45s", "--json")
    outcome = launch.outcome(machine, directory, answer)
    steps = {step["name"]: step for step in outcome.row["steps"] if step["name"] in commands}
    report.check(list(steps) == list(commands), f"the job's steps are {list(steps)}")
    if steps.keys() != commands.keys():
        return
    use, work = outcome.uses[0], steps["work"]
    report.note(f"the working step's program is {work['program']}")
    if use.busy_s is not None:
        idle_busy_s = steps["prepare"]["busy_gpu_seconds"]
        report.compare("busy time of the step that slept, s", idle_busy_s, 0, 0.3)
        report.compare(
            "busy time of the working step against the job's, s",
            work["busy_gpu_seconds"],
            sum(step["busy_gpu_seconds"] or 0 for step in outcome.row["steps"]),
            0.5,
        )
    peak_mib = (work["peak_memory_bytes"] or 0) / MIB
    report.check(peak_mib >= LOAD_MIB, f"the working step's peak memory is {peak_mib:.0f} MiB")
