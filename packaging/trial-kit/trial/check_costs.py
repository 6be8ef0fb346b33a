"""What gpuacct costs: the sampler's CPU time, memory and descriptors, and a job's delay."""

from __future__ import annotations

import os
import re
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass

from . import processes
from .processes import Failed
from .report import count
from .trial import Trial

TIMED_JOBS = 5
NVML_LOADS = 100
NVML_LOADS_LIMIT_S = 60
# A sampler that is just then storing records has a few more open.
SPARE_DESCRIPTORS = 10


def samplers(trial: Trial) -> list[int]:
    """The daemon, or without Slurm the sampler of each `gpuacct run`."""
    program = trial.machine.work.program("gpuacct-sampler")
    role = "daemon" if trial.slurm else "measure"
    own = [pid for pid in processes.all_pids() if processes.program(pid) == program]
    return [pid for pid in own if role in processes.read(pid, "cmdline").split("\0")]


@dataclass(frozen=True)
class Spent:
    at_s: float
    cpu_s: float
    # That of the programs that the sampler ran, such as squeue and `gpuacct store-records`.
    helpers_cpu_s: float
    resident_mb: float

    @staticmethod
    def by(pids: list[int]) -> Spent:
        cpu_s = helpers_cpu_s = resident_mb = 0.0
        for pid in pids:
            # The clock of clock_getcpuclockid(3). It is finer than the ticks in /proc.
            cpu_s += time.clock_gettime(~pid << 3 | 2)
            helpers_cpu_s += sum(map(int, processes.stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
            resident_kib = re.findall(r"VmRSS:\s*(\d+)", processes.read(pid, "status"))
            resident_mb += int(resident_kib[0]) * 1024 / 1e6
        return Spent(time.monotonic(), cpu_s, helpers_cpu_s, resident_mb)


class SamplerMeter:
    """Measures the sampler while jobs run."""

    def __init__(self, trial: Trial, jobs: int) -> None:
        self.trial, self.jobs = trial, jobs
        self.ends: tuple[Spent, Spent] | None = None

    def watch(self, seconds: float) -> None:
        """Leaves out the jobs' start, when the sampler reads more often, and their end."""
        time.sleep(min(5, 0.4 * seconds))
        pids = samplers(self.trial)
        try:
            first = Spent.by(pids)
            time.sleep(max(seconds - 5, 0.5 * seconds))
            self.ends = (first, Spent.by(pids)) if pids else None
        except (OSError, IndexError):
            # A sampler has ended. The jobs' own results matter more, and may say why.
            self.ends = None

    def report(self) -> None:
        if not self.ends:
            return self.trial.report.fail(
                "the sampler did not run throughout, so its cost is unknown"
            )
        first, last = self.ends
        seconds = last.at_s - first.at_s
        percent = 100 * (last.cpu_s - first.cpu_s) / seconds
        helpers_percent = 100 * (last.helpers_cpu_s - first.helpers_cpu_s) / seconds
        who = "the sampler" if self.trial.slurm else "the samplers of `gpuacct run`"
        self.trial.report.note(
            f"over {seconds:.0f} s, with {count(self.jobs, 'job')}, {who} used "
            f"{percent:.2f}% of a core and {last.resident_mb:.1f} MB of memory, "
            f"and its helpers {helpers_percent:.2f}% of a core",
            sampler_cpu_percent=percent,
            sampler_resident_mb=last.resident_mb,
            helpers_cpu_percent=helpers_percent,
        )


def start_ms(stopwatch_log: str) -> float:
    """The time between the two stopwatches, in the processes that start one job."""
    notes = {tuple(words[:3]): words[3:] for words in map(str.split, stopwatch_log.splitlines())}
    starters = {pid for pid, hook, _ in notes if hook in ("prolog", "post_fork")}
    if not starters:
        raise Failed("Slurm did not run the plugins")
    return sum(
        (int(arrived_ns) - int(notes[pid, hook, "before"][1])) / 1e6
        for (pid, hook, name), (arrived_ns, _) in notes.items()
        if name == "after" and pid in starters and hook != "task_exit"
    )


def start_delay(trial: Trial) -> None:
    slurm, work, gpus = trial.slurm, trial.machine.work, trial.machine.gpus
    if not slurm:
        return trial.report.skip("it needs Slurm")
    log, delays_ms = work.path / "stopwatch.log", []
    slurm.write_plugstack(is_timed=True)
    try:
        for _ in range(TIMED_JOBS):
            log.write_text("")
            slurm.submit(work.new_directory("job"), gpus, ["/bin/sh", "-c", "exit"])
            slurm.await_idle(60)
            delays_ms.append(start_ms(log.read_text()))
    finally:
        slurm.write_plugstack(is_timed=False)
    median_ms = statistics.median(delays_ms)
    trial.report.note(
        f"gpuacct added {median_ms:.1f} ms to the start of a job with {count(len(gpus), 'GPU')} "
        f"on an idle node (the median of {TIMED_JOBS}; at most {max(delays_ms):.1f} ms)",
        start_delays_ms=delays_ms,
    )


def sampler_descriptors(trial: Trial) -> None:
    """The sampler lets go of NVML on an idle node, so each of these jobs starts it anew."""
    slurm = trial.slurm
    if not slurm:
        return trial.report.skip("it needs Slurm")
    job = [
        slurm.gres_option([trial.some_gpu()]),
        f"--chdir={slurm.directory}",
        "/bin/sh",
        "-c",
        "exit",
    ]
    deadline = time.monotonic() + NVML_LOADS_LIMIT_S
    counts: list[int] = []
    pids: set[int] = set()
    while len(counts) < NVML_LOADS and time.monotonic() < deadline:
        slurm.call("srun", *job)
        processes.wait_for("the job to end", 60, slurm.has_no_job, pause_s=0.02)
        pid = processes.wait_for("a sampler", 10, lambda: samplers(trial))[0]
        pids.add(pid)
        # It may be replacing itself just now.
        with suppress(FileNotFoundError):
            counts.append(len(os.listdir(f"/proc/{pid}/fd")))
    first, last = counts[0], min(counts[-3:])
    restarts = f"; it replaced itself {len(pids) - 1} times" if len(pids) > 1 else ""
    trial.report.check(
        last <= first + SPARE_DESCRIPTORS or len(pids) > 1,
        f"the sampler had {first} descriptors open after one load of NVML, and {last} after "
        f"{len(counts)}{restarts}",
        descriptors=counts,
    )
