"""Notes how this driver behaves where NVML's documents are silent, to correct the simulator by."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import direct, job, launch, processes
from .cards import Card, Gpu
from .check_costs import NVML_LOADS
from .job import Load
from .launch import Request
from .machine import WAKE_S, Machine
from .report import Json, figure
from .trial import Trial


def card_of(trial: Trial, gpu: Gpu) -> Card:
    return next(card for card in trial.machine.cards if gpu in card.gpus)


def kinds_of_card(trial: Trial) -> list[Card]:
    """One card of each model in MIG mode, and one of each that is not."""
    return list(
        {(card.model, card.is_mig): card for card in reversed(trial.machine.cards)}.values()
    )


def latency_text(call: Json) -> str:
    about = f" ({call['about']})" if "fields" in call["about"] else ""
    return f"{call['function']}{about} {call['median_us']} µs"


def record_calls(trial: Trial, card: Card, state: str) -> None:
    for instance in [None, 0] if card.is_mig else [None]:
        found = trial.machine.probe("time_calls", index=card.index, instance=instance)
        label = card.label if instance is None else card.gpus[instance].label
        for section in ("calls", "fields"):
            for entry in found[section]:
                trial.report.store(section, {"device": label, "state": state, **entry})
        repeated = [call for call in found["calls"] if call["calls"] > 1]
        slowest = sorted(repeated, key=lambda call: -call["median_us"])[:3]
        listed = ", ".join(map(latency_text, slowest))
        trial.report.note(
            f"{label}, {state}: {len(found['calls'])} calls timed; the slowest: {listed}"
        )


def calls_when_idle(trial: Trial) -> None:
    for card in kinds_of_card(trial):
        record_calls(trial, card, "idle")


@contextmanager
def kept_busy(machine: Machine, gpu: Gpu) -> Iterator[None]:
    directory = launch.prepare(machine, Load(on_s=2 * WAKE_S), [gpu])
    words, busy = launch.command(machine, directory), directory / job.BUSY
    with processes.started(words, machine.environment, directory / launch.OUTPUT) as load:
        processes.wait_for("the load", WAKE_S, lambda: busy.exists() or load.poll() is not None)
        # Utilisation is a mean over the recent past.
        time.sleep(1)
        if load.poll() is not None:
            raise launch.why_load_failed(directory)
        yield


def calls_under_load(trial: Trial) -> None:
    for card in kinds_of_card(trial):
        with kept_busy(trial.machine, card.gpus[0]):
            record_calls(trial, card, "busy")


def two_readers(trial: Trial) -> None:
    machine, gpus = trial.machine, [trial.some_gpu()]
    directory = launch.prepare(machine, Load(on_s=2 if machine.simulator else 4), gpus)
    inner = [str(machine.work.program("gpuacct")), "run", "--", *launch.command(machine, directory)]
    answer = processes.run(
        direct.measured(machine, inner), direct.environment(machine, gpus), WAKE_S
    )
    use = launch.outcome(machine, directory, answer).uses[0]
    trial.report.note(
        f"while a second gpuacct read the card too, {figure(use.load_busy_s)} s of load showed as "
        f"{figure(use.seconds_at('sm_activity_percent'))} s of SM activity"
    )


def deadlock(trial: Trial) -> None:
    """A collective that waits for a dead rank spins on a few SMs."""
    load = Load(on_s=2 if trial.machine.simulator else 11, blocks=2)
    row = direct.run(trial.machine, [Request(load, [trial.some_gpu()])])[0].uses[0].row
    trial.report.note(
        f"a kernel that spun on 2 SMs for {load.on_s} s drew at most "
        f"{figure(row['peak_power_watts'])} W of {figure(row['power_limit_watts'])}; "
        f"SM activity in %: {figure(row['sm_activity_percent'])}; "
        f"seconds stalled: {figure(row['stalled_seconds'])}"
    )


def context_blip(trial: Trial) -> None:
    request = Request(Load(pulses=0, idle_after_s=1), [trial.some_gpu()])
    busy_s = direct.run(trial.machine, [request])[0].uses[0].busy_s
    if busy_s is None:
        return trial.report.skip("this GPU has no utilisation")
    # More would end an idle stretch.
    trial.report.compare("busy time of making and dropping a context, s", busy_s, 0, 2)


def idle_ring(trial: Trial) -> None:
    seconds, index = trial.options.idle_seconds, card_of(trial, trial.some_gpu()).index
    ring = trial.machine.probe("idle_ring", seconds, index=index, seconds=seconds)
    text = "the ring is empty"
    if ring:
        text = (
            f"the ring holds {ring['samples']} samples over {ring['span_seconds']:.2f} s, "
            f"the newest {ring['newest_age_seconds']:.2f} s old"
        )
    trial.report.note(f"after {seconds:.0f} s of idling, {text}", **(ring or {}))


def reattach(trial: Trial) -> None:
    found = trial.machine.probe("reattach", WAKE_S, index=trial.machine.cards[0].index)
    trial.report.note(
        f"letting go of NVML took {found['detach_ms']:.0f} ms, "
        f"and attaching {found['attach_ms']:.0f} ms; "
        f"across a detach of 2 s, the energy counter gained {figure(found['gain_joules'])} J",
        **found,
    )


def library_descriptors(trial: Trial) -> None:
    index = trial.machine.cards[0].index
    found = trial.machine.probe("reload", index=index, rounds=NVML_LOADS, limit_s=20)
    trial.report.note(
        f"a process had {found['descriptors_first']} descriptors open after one dlopen and dlclose "
        f"of NVML, and {found['descriptors_last']} after {found['loads']}",
        **found,
    )


def device_files(trial: Trial) -> None:
    """If NVML opens only the cards that are asked for, a sampler need not hold the others."""
    card = trial.machine.cards[-1]
    ways = {"index": None} | ({"PCI address": card.pci_address} if card.pci_address else {})
    for way, address in ways.items():
        found = trial.machine.probe("opened_files", index=card.index, pci_address=address)
        trial.report.note(
            f"with /dev/nvidia{card.minor} asked for by {way}, the open minors were "
            f"{found['after_init']} after nvmlInit, {found['after_handle']} with its handle, and "
            f"{found['after_reading']} after a reading",
            **found,
        )


def overlapping_gpm(trial: Trial) -> None:
    machine = trial.machine
    indices = [card.index for card in machine.cards if card.gpus[0].has_gpm and not card.is_mig]
    if not indices:
        return trial.report.skip("no whole card has GPM")
    if machine.simulator:
        # With a slow call, the threads are sure to meet.
        quirk = ["--dir", machine.simulator, "quirks", "--unsafe-call-ms=1"]
        processes.run([machine.work.program("gpusim"), *quirk], machine.environment)
    words = machine.probe_words("overlap_gpm", indices=indices)
    status = processes.attempt(words, machine.environment, WAKE_S).returncode
    trial.report.note(f"GPM from several threads at once: {processes.status_text(status)}")
