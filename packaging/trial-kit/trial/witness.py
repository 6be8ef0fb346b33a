"""Logs the cards with pynvml and nvidia-smi during a job, and compares gpuacct with the logs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import logs, processes
from .cards import Card
from .launch import Outcome, Use
from .logs import BUSY, ENERGY, MEMORY, POWER, Series
from .machine import WAKE_S, Machine, host_environment
from .report import Report, figure

# For each witness, the log of each card's UUID.
Logs = dict[str, dict[str, Path]]


@contextmanager
def watching(machine: Machine, smi: str | None) -> Iterator[Logs]:
    directory = machine.work.new_directory("witness")
    files = {
        name: {card.uuid: directory / f"{name}-{card.index}" for card in machine.cards}
        for name in (["pynvml", "nvidia-smi"] if smi else ["pynvml"])
    }
    with ExitStack() as stack:
        own = [(card.index, str(files["pynvml"][card.uuid])) for card in machine.cards]
        words = machine.probe_words("watch", files=own)
        errors = directory / "errors"
        watcher = stack.enter_context(processes.started(words, machine.environment, errors))
        if smi:
            query = [f"--query-gpu={','.join(logs.SMI_COLUMNS)}", "--format=csv,noheader,nounits"]
            environment = {**host_environment(machine.work), "TZ": "UTC0", "LC_ALL": "C"}
            for uuid, file in files["nvidia-smi"].items():
                words = [smi, "-i", uuid, *query, "-lms", "200"]
                stack.enter_context(processes.started(words, environment, file))
        last = Path(own[-1][1])
        processes.wait_for(
            "pynvml's first reading",
            WAKE_S,
            lambda: watcher.poll() is not None or (last.exists() and last.stat().st_size > 0),
        )
        yield files
        # Their last readings must come after the job's end.
        time.sleep(0.5)


def compare_card(report: Report, what: str, use: Use, seen: dict[str, Series], card: Card) -> None:
    """A witness cannot place a change of load between two readings, so gaps add slack."""
    row = use.row
    if energy := seen.get(ENERGY):
        idle_watts = seen[POWER].least() if POWER in seen else 100
        slack = energy.rise() / 200 + 0.5 * idle_watts
        report.compare(f"{what} energy, J", row["energy_joules"], energy.rise(), slack)
    if power := seen.get(POWER):
        watts = power.integral() / power.seconds()
        slack = watts / 10 + power.peak() * power.longest_gap_s() / power.seconds()
        report.compare(f"{what} mean power, W", row["mean_power_watts"], watts, slack)
    if busy := seen.get(BUSY):
        percent = busy.integral() / busy.seconds()
        slack = 4 + 100 * busy.longest_gap_s() / busy.seconds()
        report.compare(f"{what} efficiency, %", row["gpu_util_percent"], percent, slack)
    if (memory := seen.get(MEMORY)) and not card.is_numa_node:
        report.compare(f"{what} peak memory, MiB", use.peak_mib, memory.peak(), 64)
    if lacking := [name for name in (BUSY, MEMORY, POWER) if name not in seen]:
        report.skip(f"{what} there is no {' and no '.join(lacking)} to compare")


def compare_instances(report: Report, what: str, uses: list[Use], seen: dict[str, Series]) -> None:
    """Only the whole card has sensors. Its instances must not be given more energy than it used."""
    parts = [use.row["energy_joules"] for use in uses]
    if energy := seen.get(ENERGY):
        total = None if None in parts else sum(parts)
        text = f"{what} the instances got {figure(total)} of the card's {figure(energy.rise())} J"
        report.check(total is not None and total <= 1.05 * energy.rise(), text)


def compare(report: Report, machine: Machine, outcome: Outcome, files: Logs) -> None:
    for card in machine.cards:
        uses = [use for use in outcome.uses if use.gpu in card.gpus]
        for name, of_card in files.items() if uses else ():
            what, file = f"{card.label} against {name},", of_card[card.uuid]
            text = file.read_text(errors="replace") if file.exists() else ""
            window = outcome.window(uses[0])
            seen = {column: series.between(*window) for column, series in logs.parse(text).items()}
            if not seen:
                report.fail(f"{what} it gave no readings: {processes.last_line(text)}")
            elif card.is_mig:
                compare_instances(report, what, uses, seen)
            else:
                compare_card(report, what, uses[0], seen, card)
