"""Runs loads under `gpuacct run`, which needs no Slurm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from . import launch, processes
from .cards import Gpu
from .launch import Outcome, Request
from .machine import Machine

ANSWER = "answer.json"


def environment(machine: Machine, gpus: list[Gpu]) -> dict[str, str]:
    return {**machine.environment, "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}


def measured(machine: Machine, command: list[str]) -> list[str]:
    return [str(machine.work.program("gpuacct")), "run", "--json", "--", *command]


def run(
    machine: Machine, requests: Sequence[Request], meanwhile: Callable[[], None] = lambda: None
) -> list[Outcome]:
    directories: list[Path] = []
    with ExitStack() as stack:
        children = []
        for request in requests:
            directory = launch.prepare(machine, request.load, request.gpus)
            words = measured(machine, launch.command(machine, directory))
            files = directory / ANSWER, directory / launch.OUTPUT
            child = processes.started(words, environment(machine, request.gpus), *files)
            children.append(stack.enter_context(child))
            directories.append(directory)
        meanwhile()
        processes.wait_for(
            "the load to end",
            max(request.patience_s() for request in requests),
            lambda: all(child.poll() is not None for child in children),
        )
    return [launch.outcome(machine, it, (it / ANSWER).read_text()) for it in directories]
