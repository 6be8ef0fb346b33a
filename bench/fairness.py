"""A large array through the collector, and another user's wait meanwhile.

fairness.py DIRECTORY [PROGRAMS [TASKS..]]
"""

import subprocess
import sys
import time
from pathlib import Path

from common import CLUSTER, RELEASE, Command, Timing, output, show

START_S = 1_772_400_000
ARRAY = 100_000
HEAVY_QUERIES = 8
# Times `job 77` in milliseconds, again and again, until the file `done` appears.
PROBE = """until [ -e done ]; do
    started=$(date +%s%N); gpuacct job 77 >/dev/null || exit
    echo $((($(date +%s%N) - started) / 1000000)); sleep 0.05
done"""


class Cluster:
    def __init__(self, directory: Path, programs: Path) -> None:
        self.directory = directory
        output([CLUSTER, "up", directory, "--nodes", "1", "--collector", "--bin", programs])

    def command(self, user: str, script: str) -> Command:
        return [CLUSTER, "exec", self.directory, "-u", user, "bash", "-c", script]

    def run(self, user: str, script: str) -> str:
        return output(self.command(user, script))

    def timed(self, user: str, words: str) -> Timing:
        figures = self.run(user, f"command time -f '%e %M' gpuacct {words} 2>&1 >/dev/null")
        seconds, kib = figures.split()[-2:]
        return Timing(float(seconds), int(kib) * 1024 / 1e6)

    def restart_collector(self) -> None:
        """So that its peak memory starts afresh."""
        wait = "while [ -e /proc/$pid ]; do sleep 0.05; done"
        self.run("root", f"pid=$(<../run/collector.pid); kill $pid; {wait}")
        output([CLUSTER, "start-collector", self.directory])

    def collector_peak(self) -> str:
        kib = self.run("root", "grep VmHWM /proc/$(<../run/collector.pid)/status").split()[1]
        return f"collector {int(kib) * 1024 / 1e6:.0f} MB"


def load(cluster: Cluster, tasks: int) -> None:
    """alice has the array, and bob has job 77."""
    with (cluster.directory / "work/dump").open("w") as dump:
        dump.write("JobID|JobIDRaw|Cluster|User|Account|State|Start|End|NodeList|AllocTRES\n")
        dump.write(f"77|77|lab|bob|b|COMPLETED|{START_S}|{START_S + 60}|n1|gres/gpu=1\n")
        for task in range(tasks):
            start_s = START_S + task * 10
            dump.write(
                f"{ARRAY}_{task}|{ARRAY + 1 + task}|lab|alice|a|COMPLETED|{start_s}|"
                f"{start_s + 600 + task % 77}|n{task % 64}|gres/gpu=1\n"
            )
    cluster.run("root", "gpuacct import dump")


def during(cluster: Cluster, words: str) -> str:
    """bob's waits while alice runs a command many times at once."""
    cluster.restart_collector()
    done = cluster.directory / "work/done"
    done.unlink(missing_ok=True)
    with subprocess.Popen(cluster.command("bob", PROBE), stdout=subprocess.PIPE) as probe:
        started = time.perf_counter()
        try:
            copies = f"seq {HEAVY_QUERIES} | xargs -P 0 -I % gpuacct {words} >/dev/null"
            cluster.run("alice", copies)
        finally:
            done.touch()
        seconds = time.perf_counter() - started
        waits_ms = sorted(map(int, probe.communicate()[0].split()))
    if probe.returncode != 0:
        raise SystemExit("bob's query failed")
    return (
        f"median {waits_ms[len(waits_ms) // 2]} ms, at most {waits_ms[-1]} ms; "
        f"{cluster.collector_peak()}; alice took {seconds:.1f} s"
    )


def main(directory: Path, programs: Path, sizes: list[int]) -> None:
    for tasks in sizes:
        cluster = Cluster(directory, programs)
        try:
            load(cluster, tasks)
            for flags in ["", " --csv"]:
                cluster.restart_collector()
                timing = cluster.timed("alice", f"job {ARRAY}{flags}")
                show(f"job{flags}, {tasks} tasks", f"{timing}   {cluster.collector_peak()}")
            show("another user's job, alone", cluster.timed("bob", "job 77"))
            for words in [f"job {ARRAY}", "report -S 2026-03-01 --by node,day"]:
                show(f"  during {HEAVY_QUERIES} x {words}", during(cluster, words))
        finally:
            output([CLUSTER, "down", directory])


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        Path(sys.argv[2]) if len(sys.argv) > 2 else RELEASE,
        [int(tasks) for tasks in sys.argv[3:]] or [100_000, 1_000_000],
    )
