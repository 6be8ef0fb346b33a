"""The program of every job: job.py DIRECTORY.

It reads its orders from DIRECTORY, starts a process for each GPU, and writes there what they did.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from . import cuda
from .cards import Gpu
from .processes import status_text

LOAD_MIB = 1024
# Files in the job's directory.
ORDERS, TIMES, BUSY = "orders.json", "times.json", "busy"


@dataclass(frozen=True)
class Load:
    """What a job does with each of its GPUs: pulses of work, or else a log or a command."""

    idle_before_s: float = 0
    pulses: int = 1
    on_s: float = 0
    off_s: float = 0
    idle_after_s: float = 0
    # How many SMs spin, if not all.
    blocks: int | None = None
    trace: str | None = None
    command: list[str] | None = None
    environment: dict[str, str] | None = None
    # How long the log or the command may take.
    further_s: float = 0

    def seconds(self) -> float:
        pulses_s = self.pulses * (self.on_s + self.off_s)
        return self.idle_before_s + pulses_s + self.idle_after_s + self.further_s


@dataclass(frozen=True)
class Orders:
    load: Load
    # Under Slurm these are all the node's, in Slurm's order, and the job is given some.
    gpus: list[Gpu]
    cuda_library: str
    # The directory of the simulated cards, if they are simulated.
    simulator: str | None

    def write(self, directory: Path) -> None:
        (directory / ORDERS).write_text(json.dumps(asdict(self)))

    @staticmethod
    def read(directory: Path) -> Orders:
        found = json.loads((directory / ORDERS).read_text())
        found.update(load=Load(**found["load"]), gpus=[Gpu(**gpu) for gpu in found["gpus"]])
        return Orders(**found)


def gpusim(simulator: str, gpu: Gpu, *words: str) -> None:
    instance = [] if gpu.instance is None else [f"--instance={gpu.instance}"]
    program = Path(sys.executable).with_name("gpusim")
    subprocess.run(
        [program, "--dir", simulator, *words, f"--on={gpu.minor}", *instance], check=True
    )


def simulate_spin(simulator: str, gpu: Gpu, blocks: int | None, seconds: float) -> float:
    work = ["--busy=100", f"--sm={blocks or 100}", f"--memory-mib={LOAD_MIB}"]
    gpusim(simulator, gpu, "load", str(seconds), *work)
    return seconds


def work(orders: Orders, gpu: Gpu, directory: Path) -> float | None:
    """Returns for how many seconds the GPU was kept busy, if that is known."""
    load = orders.load
    # Slurm's numbers are not CUDA's, where the trial has only some of the cards.
    visible = {"CUDA_VISIBLE_DEVICES": gpu.uuid}
    if load.command:
        environment = {**(load.environment or {}), **visible}
        if status := subprocess.run(load.command, env=environment, check=False).returncode:
            sys.exit(status if status > 0 else status_text(status))
        return None
    if orders.simulator and load.trace:
        gpusim(orders.simulator, gpu, "trace", load.trace)
        return None
    spin: Callable[[float], float]
    if orders.simulator:
        spin = partial(simulate_spin, orders.simulator, gpu, load.blocks)
    else:
        os.environ.update(visible)
        spin = cuda.Spinner(orders.cuda_library, LOAD_MIB, load.blocks).spin
    (directory / BUSY).touch()
    busy_s = 0.0
    for _ in range(load.pulses):
        busy_s += spin(load.on_s)
        time.sleep(load.off_s)
    return busy_s


def main() -> None:
    start_s, directory = time.time(), Path(sys.argv[1])
    orders = Orders.read(directory)
    given = os.environ.get("SLURM_JOB_GPUS")
    gpus = [orders.gpus[int(number)] for number in given.split(",")] if given else orders.gpus
    time.sleep(orders.load.idle_before_s)
    # CUDA gives a process only one MIG instance.
    for gpu in gpus:
        if os.fork() == 0:
            (directory / gpu.uuid).write_text(json.dumps(work(orders, gpu, directory)))
            return
    for status in [os.waitstatus_to_exitcode(os.wait()[1]) for _ in gpus]:
        if status:
            # A process that has exited by itself has said why.
            sys.exit(status if status > 0 else status_text(status))
    time.sleep(orders.load.idle_after_s)
    busy_s = {gpu.uuid: json.loads((directory / gpu.uuid).read_text()) for gpu in gpus}
    times = {"start_s": start_s, "end_s": time.time(), "busy_s": busy_s}
    (directory / TIMES).write_text(json.dumps(times))


if __name__ == "__main__":
    main()
