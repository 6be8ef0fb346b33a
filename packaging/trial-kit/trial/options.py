"""The command line."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

MAX_SECONDS = 120


@dataclass(frozen=True)
class Options:
    report: Path
    simulate: str | None
    gpu: list[int]
    seconds: float
    idle_seconds: float
    power_limit: int | None
    python: str | None
    smi: str | None
    without_smi: bool


def seconds(text: str) -> float:
    if not 1 <= float(text) <= MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"give 1 to {MAX_SECONDS} seconds")
    return float(text)


def watts(text: str) -> int:
    if not 10 <= int(text) <= 5000:
        raise argparse.ArgumentTypeError("give 10 to 5000 watts")
    return int(text)


def parse(words: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="run",
        description="Runs real jobs on this machine's idle GPUs, under a private Slurm, and checks "
        "what gpuacct says of them. It installs nothing, and without --power-limit "
        "it changes no setting of a card.",
        epilog="It exits with 1 if a check fails, and with 2 without root or a place to write.",
    )
    add = parser.add_argument
    add("--report", type=Path, default=Path("trial-report.json"), metavar="FILE",
        help="the JSON report to write (default: %(default)s)")  # fmt: skip
    add("--simulate", nargs="?", const="h200,h200", metavar="CARDS",
        help="use simulated cards, such as h100,a100 or h100:0:3+2+1 (default: %(const)s)")  # fmt: skip
    add("--gpu", type=int, action="append", default=[], metavar="INDEX",
        help="use only this card of nvidia-smi's list; it can be repeated")  # fmt: skip
    add("--seconds", type=seconds, help="how long a steady load lasts (default: 40; simulated: 6)")
    add("--idle-seconds", type=seconds, metavar="SECONDS",
        help="how long the cards are left idle (default: 30; simulated: 1)")  # fmt: skip
    add("--power-limit", type=watts, metavar="WATTS",
        help="also cap one card at this for one job, and put its limit back")  # fmt: skip
    add("--python", metavar="PROGRAM", help="a Python that has PyTorch (default: from the PATH)")
    add("--smi", metavar="PROGRAM", help="nvidia-smi (default: from the PATH)")
    add("--without-smi", action="store_true", help="do not compare with nvidia-smi")
    given = parser.parse_args(words)
    if given.simulate == "":
        parser.error("--simulate needs cards, such as h100,h100")
    given.seconds = given.seconds or (6 if given.simulate else 40)
    given.idle_seconds = given.idle_seconds or (1 if given.simulate else 30)
    return Options(**vars(given))
