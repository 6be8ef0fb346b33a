"""Runs known loads as jobs, and compares gpuacct's figures with the load and the witnesses."""

from __future__ import annotations

import json
import shutil
import time

from . import direct, processes, witness
from .cards import MIB
from .check_costs import SamplerMeter
from .job import LOAD_MIB, Load
from .launch import Outcome, Request, Use
from .machine import WAKE_S, host_environment
from .processes import Failed
from .report import Report, figure
from .trial import Trial

# The card idles for this long at each end of a job, where the witnesses' clocks matter.
MARGIN_S = 2.0
# Importing PyTorch from a cold disk can take over a minute.
PYTORCH_START_S = 60


def compare_with_load(report: Report, use: Use) -> None:
    gpu, what = use.gpu, f"{use.gpu.label} against the load,"
    # The driver's samples are 0.2 s long, and making a context is a little work too.
    slack_s = 0.6 + 0.03 * use.measured_s
    if gpu.shares_gpu_instance and use.busy_s is None:
        report.note(f"{what} busy time is unknown, since it shares its GPU instance")
    else:
        has_sensor = gpu.instance is None or gpu.has_gpm
        expected_s = use.load_busy_s if has_sensor else None
        report.compare(f"{what} busy time, s", use.busy_s, expected_s, slack_s)
    report.compare(f"{gpu.label}, coverage, %", use.row["coverage_percent"], 100, 0.5)


def cold_start(trial: Trial) -> None:
    """Before anything holds NVML, so that gpuacct finds the driver as on an idle node."""
    machine, started = trial.machine, time.monotonic()
    words = direct.measured(machine, ["python3", "-ISc", "import time; time.sleep(2)"])
    ran = processes.attempt(words, direct.environment(machine, machine.gpus), WAKE_S + 10)
    if not ran.stdout:
        raise Failed(f"gpuacct run measured nothing: {processes.last_line(ran.stderr)}")
    added_s = time.monotonic() - started - 2
    trial.report.note(f"a cold `gpuacct run` added {added_s:.2f} s", added_seconds=added_s)
    gpus = json.loads(ran.stdout)["rows"][0]["gpus"]
    trial.report.compare("GPUs measured", len(gpus), len(machine.gpus), 0)
    trial.report.compare(
        "least coverage, %", min(gpu["coverage_percent"] for gpu in gpus), 100, 0.5
    )
    known = [gpu["gpu_util_percent"] for gpu in gpus if gpu["gpu_util_percent"] is not None]
    if known:
        trial.report.compare("efficiency of an idle GPU, %", max(known), 0, 1)


def run_witnessed(trial: Trial, request: Request) -> Outcome:
    with witness.watching(trial.machine, trial.smi) as files:
        outcome = trial.run(request.load, request.gpus)
    witness.compare(trial.report, trial.machine, outcome, files)
    return outcome


def steady_load(trial: Trial) -> None:
    report = trial.report
    load = Load(idle_before_s=MARGIN_S, on_s=trial.options.seconds, idle_after_s=MARGIN_S)
    outcome = run_witnessed(trial, Request(load, trial.machine.gpus))
    report.check(outcome.row["state"] == "COMPLETED", f"the job's state is {outcome.row['state']}")
    for use in outcome.uses:
        gpu, row = use.gpu, use.row
        compare_with_load(report, use)
        if not gpu.shares_gpu_instance:
            report.compare(
                f"{gpu.label} against the load, time with every SM active, s",
                use.seconds_at("sm_activity_percent"),
                use.load_busy_s if gpu.has_gpm else None,
                0.6 + 0.05 * use.measured_s,
            )
        report.check(
            (use.peak_mib or 0) >= LOAD_MIB,
            f"{gpu.label}, peak memory of {figure(use.peak_mib)} MiB "
            f"for the load's {LOAD_MIB} and a context",
        )
        unknown = ", ".join(name for name, value in row.items() if value is None)
        report.note(
            f"{gpu.label}, energy by {row['energy_method']} {figure(row['energy_joules'])} J, "
            f"and by sampled power {figure(row['integrated_power_joules'])} J; "
            f"unknown: {unknown or 'nothing'}"
        )


def pulsed_load(trial: Trial) -> None:
    """Pulses that are shorter than a second are counted right only through the driver's ring."""
    load = Load(pulses=5 if trial.machine.simulator else 10, on_s=0.3, off_s=0.7)
    for use in trial.run(load, trial.machine.gpus).uses:
        compare_with_load(trial.report, use)
        if use.gpu.instance is None:
            missed_s = use.row["spot_sampled_seconds"]
            trial.report.compare(f"{use.gpu.label}, time not in the ring, s", missed_s, 0, 1)


def idle_start(trial: Trial) -> None:
    idle_s = 6 if trial.machine.simulator else 15
    load = Load(idle_before_s=idle_s, on_s=4, idle_after_s=0.5)
    outcome = trial.run(load, [trial.some_gpu()])
    use = outcome.uses[0]
    compare_with_load(trial.report, use)
    if use.busy_s is not None:
        found = "idle-start" in outcome.waste()
        leading = figure(use.row["leading_idle_seconds"])
        text = f"after {idle_s} s of sleep, gpuacct saw {leading} s of idling"
        trial.report.check(found, f"{text}, and finds {outcome.waste()}")


def jobs_at_once(trial: Trial) -> None:
    """A job on each GPU, each with another amount of work. Nothing else reads the cards meanwhile,
    so this is also where the sampler's cost is measured."""
    gpus, seconds = trial.machine.gpus, trial.options.seconds
    if len(gpus) == 1:
        trial.report.skip("there is only one GPU, so one job runs alone")
    requests = []
    for at, gpu in enumerate(gpus):
        on_s = seconds * (1 - 0.6 * at / max(len(gpus) - 1, 1))
        requests.append(Request(Load(on_s=on_s, idle_after_s=seconds - on_s + 0.5), [gpu]))
    meter = SamplerMeter(trial, len(gpus))
    outcomes = trial.run_at_once(requests, lambda: meter.watch(seconds))
    if len(gpus) > 1:
        together_s = min(it.end_s for it in outcomes) - max(it.start_s for it in outcomes)
        text = f"{len(outcomes)} jobs ran side by side for {together_s:.1f} s"
        trial.report.check(together_s > 0, text)
    for outcome in outcomes:
        compare_with_load(trial.report, outcome.uses[0])
    meter.report()


def python_with_pytorch(trial: Trial) -> str | None:
    """Links are not followed, since a virtual environment is found by the path that is run."""
    given, look = trial.options.python, "import importlib.util as u; exit(not u.find_spec('torch'))"
    for python in filter(None, map(shutil.which, [given] if given else ["python3", "python"])):
        environment = host_environment(trial.machine.work)
        if processes.attempt([python, "-c", look], environment).returncode == 0:
            return python
    if given:
        raise Failed("--python does not name a Python that has PyTorch")
    return None


def pytorch_training(trial: Trial) -> None:
    report, work = trial.report, trial.machine.work
    if trial.machine.simulator:
        return report.skip("simulated cards cannot run it; the replay has real training")
    python = python_with_pytorch(trial)
    if not python:
        return report.skip("no Python on the PATH has PyTorch; give --python")
    seconds, result = trial.options.seconds / 2, work.path / "pytorch.json"
    load = Load(
        idle_before_s=MARGIN_S,
        idle_after_s=MARGIN_S,
        command=[python, "-B", str(work.path / "train.py"), str(seconds), str(result)],
        environment={**host_environment(work), "CUDA_CACHE_PATH": str(work.path / "cuda-cache")},
        further_s=PYTORCH_START_S + seconds,
    )
    use = run_witnessed(trial, Request(load, [trial.some_gpu()])).uses[0]
    facts = json.loads(result.read_text())
    if not facts["has_cuda"]:
        return report.skip(f"PyTorch {facts['version']} cannot use the cards, so its job was idle")
    trained_s, reserved_mib = facts["trained_seconds"], facts["reserved_bytes"] / MIB
    report.note(f"PyTorch {facts['version']} trained for {trained_s:.1f} s")
    if use.busy_s is not None:
        report.compare(
            "busy time against the training, s", use.busy_s, trained_s, 2 + trained_s / 10
        )
    text = (
        f"peak memory of {figure(use.peak_mib)} MiB for PyTorch's {reserved_mib:.0f} and a context"
    )
    report.check((use.peak_mib or 0) >= reserved_mib, text)
