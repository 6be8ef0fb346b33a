"""Finds the cards, starts Slurm, and in the end asks what gpuacct itself complains of."""

from __future__ import annotations

import json
import os
import shutil

from . import machine, processes
from .cards import Card
from .machine import Machine
from .options import Options
from .processes import Failed
from .report import Report
from .slurm import Slurm
from .trial import Trial
from .workspace import Workspace

MAX_COMPLAINTS = 20


def describe(report: Report, card: Card) -> None:
    profiles = [gpu.profile for gpu in card.gpus if gpu.profile]
    facts = {
        "device": card.label,
        "model": card.model,
        "minor": card.minor,
        "persistence_mode": card.is_persistent,
        "is_numa_node": card.is_numa_node,
        "mig_instances": profiles,
        "used_mib": card.used_mib,
    }
    report.store("cards", facts)
    persistence = {True: "on", False: "off", None: "unknown"}[card.is_persistent]
    mig = f", MIG instances {', '.join(profiles)}" if profiles else ""
    report.note(
        f"{card.label} is {card.model}, minor {card.minor}, persistence mode {persistence}{mig}"
    )


def choose_cards(report: Report, options: Options, own: Machine) -> None:
    cards, found = own.survey()
    system = os.uname()
    kind = "simulated driver" if own.simulator else "driver"
    report.note(f"{kind} {found['driver']}, on Linux {system.release.partition('-')[0]}")
    for problem in found["problems"]:
        report.fail(problem)
    indices = [card.index for card in cards]
    if unknown := sorted(set(options.gpu) - set(indices)):
        raise Failed(f"--gpu names {unknown}, but the cards are {indices}")
    visible = None if own.simulator or options.gpu else os.environ.get("CUDA_VISIBLE_DEVICES")
    for card in cards:
        if card.index in (options.gpu or indices):
            describe(report, card)
            if why := card.why_left_out(visible):
                report.skip(f"{card.label} is refused, because {why}")
            else:
                own.cards.append(card)
    if not own.cards:
        raise Failed("there is no free card to try; check nvidia-smi")


def find_smi(report: Report, options: Options) -> str | None:
    if options.without_smi or options.simulate:
        why = "--without-smi was given" if options.without_smi else "it cannot read simulated cards"
        report.skip(f"nothing is compared with nvidia-smi, because {why}")
        return None
    names = [options.smi] if options.smi else ["nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi"]
    smi = next(filter(None, map(shutil.which, names)), None)
    if not smi:
        report.fail("nvidia-smi is missing; give --smi, or --without-smi")
    return smi


def begin(report: Report, options: Options, work: Workspace) -> Trial:
    report.note(processes.run([work.program("gpuacct"), "--version"], work.environment).strip())
    own = machine.simulated(work, options.simulate) if options.simulate else machine.real(work)
    choose_cards(report, options, own)
    return Trial(options, report, own, find_smi(report, options))


def slurm(trial: Trial) -> None:
    private = Slurm(trial.machine)
    try:
        private.start()
        version = private.call("sinfo", "--version").strip()
    except (Failed, OSError) as error:
        private.stop()
        for line in private.errors()[-3:]:
            trial.report.note(line)
        raise Failed(
            f"Slurm cannot start, so the loads run under `gpuacct run`: {error}"
        ) from error
    trial.slurm = private
    trial.report.check(True, f"a private {version} runs jobs, on loopback")


def complaints(trial: Trial) -> None:
    if not trial.slurm:
        return trial.report.skip("it needs Slurm")
    work = trial.machine.work
    lines = trial.slurm.complaints()
    slurmds = [pid for pid in processes.all_pids() if processes.read(pid, "comm") == "slurmd\n"]
    if all(processes.program(pid).is_relative_to(work.path) for pid in slurmds):
        words = [str(work.program("gpuacct")), "doctor", "--local", "--json"]
        answer = processes.attempt(words, trial.machine.environment, machine.WAKE_S).stdout
        checks = [check for check in json.loads(answer)["rows"] if check["grade"] != "ok"]
        lines += [f"doctor's {it['grade']} about {it['topic']}: {it['message']}" for it in checks]
    else:
        trial.report.skip("`gpuacct doctor` is not run, since it would examine the host's slurmd")
    for line in lines[:MAX_COMPLAINTS] or ["there are none"]:
        trial.report.note(line)
