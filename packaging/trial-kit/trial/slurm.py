"""A private Slurm of one node, on loopback, with the plugin and the sampler.

Only root can enter the workspace, so no other user reaches its munged or can submit a job.
"""

from __future__ import annotations

import os
import shlex
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from . import launch, processes, slurm_config
from .cards import Gpu
from .launch import Outcome, Request
from .machine import Machine
from .processes import Failed
from .slurm_config import NODE

START_S = 45


def free_ports(count: int) -> list[int]:
    try:
        with ExitStack() as stack:
            address = ("127.0.0.1", 0)
            servers = [stack.enter_context(socket.create_server(address)) for _ in range(count)]
            with socket.socket() as client:
                client.settimeout(5)
                client.connect(servers[0].getsockname())
            return [server.getsockname()[1] for server in servers]
    except OSError as error:
        raise Failed(f"loopback does not work ({error}); try `ip link set lo up`") from error


class Slurm:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.directory = machine.directory
        self.running = ExitStack()
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}

    def call(self, program: str, *words: str, timeout_s: float = 60) -> str:
        path = self.machine.work.program(program)
        return processes.run([path, *words], self.machine.environment, timeout_s)

    def write_config(self) -> None:
        own, work, gpus = self.directory, self.machine.work.path, self.machine.gpus
        # Slurm only checks that these are devices, and gpuacct goes by their names. So they serve
        # for simulated cards too, and in a container that lacks the files of MIG instances.
        (own / "dev/nvidia-caps").mkdir(parents=True)
        for name in {name for gpu in gpus for name in slurm_config.device_files(gpu)}:
            device = Path("/dev", name)
            is_real = device.exists() and not self.machine.simulator
            (own / "dev" / name).symlink_to(device if is_real else os.devnull)
        files = {
            "slurm.conf": slurm_config.slurm_conf(work, own, gpus, free_ports(2)),
            "gres.conf": slurm_config.gres_conf(gpus, own / "dev"),
            # slurmd must load some cgroup plugin. This one does nothing unless it is used.
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
        }
        (own / "etc").mkdir()
        for name, text in files.items():
            (own / "etc" / name).write_text(text)
        self.write_plugstack(is_timed=False)
        (own / "munge.key").touch(0o600)
        (own / "munge.key").write_bytes(os.urandom(128))

    def write_plugstack(self, is_timed: bool) -> None:
        """Slurm reads it anew for each job."""
        text = slurm_config.plugstack_conf(self.machine.work.path, self.machine.config, is_timed)
        (self.directory / "etc/plugstack.conf").write_text(text)

    def start_daemon(self, program: str, *words: str) -> None:
        command = [str(self.machine.work.program(program)), *words]
        output = self.directory / f"{program}.out"
        daemon = processes.started(command, self.machine.environment, output)
        self.daemons[program] = self.running.enter_context(daemon)

    def check_daemons(self) -> None:
        """The sampler may replace itself, so it does not count."""
        for name, daemon in self.daemons.items():
            if name != "gpuacct-sampler" and daemon.poll() is not None:
                printed = (self.directory / f"{name}.out").read_text(errors="replace")
                raise Failed(f"{name} has ended: {processes.last_line(printed)}")

    def wait_for(self, what: str, is_ready: Callable[[], bool], timeout_s: float = START_S) -> None:
        def look() -> bool:
            self.check_daemons()
            return is_ready()

        processes.wait_for(what, timeout_s, look, pause_s=0.25)

    def start(self) -> None:
        own = self.directory
        self.write_config()
        files = [f"--{name}-file={own}/munge.{name}" for name in ("key", "pid", "seed")]
        # --force lets its socket be where only root can reach it.
        options = ["--foreground", "--force", "--origin=127.0.0.1", "--group-update-time=-1"]
        self.start_daemon("munged", *options, f"--socket={own}/munge.socket", *files)
        self.wait_for("munged", (own / "munge.pid").exists)
        self.start_daemon("slurmctld", "-D")
        self.wait_for("slurmctld", (own / "state/clustername").exists)
        stepd = str(self.machine.work.program("slurmstepd"))
        self.start_daemon("slurmd", "-D", "-N", NODE, "-d", stepd)
        self.wait_for("the node to be idle", self.is_idle)
        # The plugin would start the sampler too, but under systemd as a unit of the host.
        words = ["daemon", "--detach", "--node", NODE]
        self.start_daemon("gpuacct-sampler", *words)
        self.wait_for("the sampler", (own / "sampler/run/socket").exists)
        self.run_first_job()

    def run_first_job(self) -> None:
        """A sandbox can let the daemons run, and still refuse what slurmstepd needs."""
        directory = self.machine.work.new_directory("job")
        script = "import time; time.sleep(1); open('ran', 'w')"
        self.submit(directory, self.machine.gpus, ["python3", "-ISc", script])
        self.await_idle(START_S)
        if not (directory / "ran").exists():
            raise Failed("a first job did not run")

    def stop(self) -> None:
        self.running.close()

    def is_idle(self) -> bool:
        return self.call("sinfo", "--noheader", "--format=%t").strip() == "idle"

    def works(self) -> bool:
        try:
            self.wait_for("the node to be idle", self.is_idle)
        except Failed:
            return False
        return True

    def await_idle(self, timeout_s: float) -> None:
        self.wait_for("the jobs to end", self.has_no_job, timeout_s)

    def has_no_job(self) -> bool:
        return not self.call("squeue", "--noheader", "--format=%i").strip()

    def gres_option(self, gpus: list[Gpu]) -> str:
        return f"--gres={slurm_config.gres_of(gpus, self.machine.gpus)}"

    def submit(self, directory: Path, gpus: list[Gpu], command: list[str], *options: str) -> str:
        return self.submit_script(directory, gpus, f"exec {shlex.join(command)}", *options)

    def submit_script(self, directory: Path, gpus: list[Gpu], lines: str, *options: str) -> str:
        script = directory / "script"
        script.write_text(f"#!/bin/sh\n{lines}\n")
        places = [f"--chdir={directory}", f"--output={directory / launch.OUTPUT}"]
        words = ["--parsable", "--no-requeue", self.gres_option(gpus), *places, *options]
        return self.call("sbatch", *words, str(script)).strip()

    def cancel_jobs(self) -> None:
        self.check_daemons()
        self.call("scancel", f"--partition={NODE}")
        self.await_idle(START_S)

    def run(
        self, requests: Sequence[Request], meanwhile: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """From `sbatch` to `gpuacct job`."""
        machine, jobs = self.machine, {}
        try:
            for request in requests:
                directory = launch.prepare(machine, request.load, machine.gpus)
                command = launch.command(machine, directory)
                jobs[self.submit(directory, request.gpus, command, *request.sbatch)] = directory
            meanwhile()
            self.await_idle(max(request.patience_s() for request in requests))
        finally:
            self.cancel_jobs()
        return [
            launch.outcome(
                machine, directory, self.call("gpuacct", "job", id_, "--wait=45s", "--json")
            )
            for id_, directory in jobs.items()
        ]

    def logged(self, name: str, sign: str) -> list[str]:
        """What follows `sign` in the lines of a log, without repeats."""
        log = self.directory / name
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return list(dict.fromkeys(line.partition(sign)[2] for line in lines if sign in line))

    def errors(self) -> list[str]:
        return self.logged("slurmctld.log", "error: ") + self.logged("slurmd.log", "error: ")

    def complaints(self) -> list[str]:
        """The sampler's warnings, and the plugin's lines in slurmd's log."""
        sampler = [self.logged("sampler/sampler.log", level) for level in (" ERROR ", " WARN ")]
        return list(dict.fromkeys(sampler[0] + sampler[1] + self.logged("slurmd.log", "gpuacct: ")))
