"""Caps one card for one job. It is the only step that changes a card, and needs --power-limit."""

from __future__ import annotations

import time

from .job import Load
from .launch import Request
from .processes import Failed
from .report import figure
from .trial import Trial

# A card's power follows a new load over about a second, and can pass its limit meanwhile.
SLACK_PERCENT = 5


def power_limit(trial: Trial) -> None:
    watts, machine, report = trial.options.power_limit, trial.machine, trial.report
    # Slurm chooses among the GPUs of one type, so any whole card may be the one.
    cards = [gpu for gpu in machine.gpus if gpu.instance is None]
    if not trial.slurm or not cards or not watts:
        return report.skip("it needs Slurm, and a card without MIG")

    def limits() -> dict[str, float | None]:
        found = machine.probe("power_limits")
        return {gpu.uuid: found[gpu.uuid] for gpu in cards}

    before = limits()
    for gpu in cards:
        report.note(f"{gpu.label} has a limit of {figure(before[gpu.uuid])} W")
    load = Load(on_s=min(trial.options.seconds, 15))
    request = Request(load, cards[:1], sbatch=(f"--gpu-power={watts}",))
    during = dict(before)

    def watch() -> None:
        while during == before and trial.slurm and not trial.slurm.has_no_job():
            during.update(limits())
            time.sleep(0.2)

    config = machine.config.read_text()
    machine.config.write_text(f"{config}[power]\nusers_may_set = true\n")
    try:
        outcome = trial.run_at_once([request], watch)[0]
    finally:
        machine.config.write_text(config)
        report.check(limits() == before, "every card has its old limit after the job")
    use = outcome.uses[0]
    if during[use.gpu.uuid] != watts:
        raise Failed(f"{use.gpu.label} was not capped; gpuacct notes {outcome.row['notes']}")
    changed = [uuid for uuid in before if during[uuid] != before[uuid]]
    report.check(changed == [use.gpu.uuid], f"only {use.gpu.label} was capped, at {watts} W")
    report.compare("the limit in the job's record, W", use.row["power_limit_watts"], watts, 0)
    mean_watts = use.row["mean_power_watts"]
    holds = mean_watts is not None and mean_watts <= watts * (1 + SLACK_PERCENT / 100)
    report.check(holds, f"the job drew {figure(mean_watts)} W on average")
