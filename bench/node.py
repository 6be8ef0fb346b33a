"""What gpuacct costs a job and a node, under real Slurm on simulated GPUs: node.py DIRECTORY BIN.

BIN has the programs to measure. The simulator spends the CPU time that each call took on a real H200.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from common import CLUSTER, RELEASE, output, show

HERE = Path(__file__).resolve().parent
JOBS = 7
# After this the sampler has settled into sending each job every half minute.
WARM_UP_S = 130
WATCH_S = 300
IDLE_WARM_UP_S = 30
# Seven looks, of which one is thorough.
IDLE_WATCH_S = 770
# Of most calls only an upper limit was measured, so both ends of that range are tried.
QUICK_CALL_US = [200, 0]


class Cluster:
    def __init__(self, directory: Path, programs: Path) -> None:
        self.directory = directory
        cards = [
            "--cards",
            ",".join(["h100"] * 8),
            "--gres",
            "gpu:8",
            "--gres-conf",
            "Name=gpu File=@DEV@/nvidia[0-7]",
        ]
        output([CLUSTER, "up", directory, "--bin", programs, "--nodes", "1", "--collector", *cards])

    def slow_down(self, quick_call_us: int) -> None:
        self.sh(f"gpusim --dir ../sim/n1 quirks --slow --quick-call-us {quick_call_us}")

    def sh(self, script: str) -> str:
        return output([CLUSTER, "exec", self.directory, "sh", "-c", script])

    def wait(self, script: str) -> None:
        self.sh(f"until {script}; do sleep 0.2; done")

    def sampler(self) -> int:
        """Its process id as this process sees it."""
        return int(output(["pgrep", "-f", f"^{self.directory}/bin/gpuacct-sampler daemon"]))


def hook_times(cluster: Cluster) -> None:
    log, stack = cluster.directory / "work/hooks", cluster.directory / "etc/plugstack.conf"
    ours = stack.read_text()
    for name in ["before", "after"]:
        library = cluster.directory / f"bin/{name}.so"
        output(
            [
                "cc",
                "-shared",
                "-fPIC",
                "-O2",
                f"-DNAME={name}",
                f'-DLOG="{log}"',
                "-o",
                library,
                HERE / "stopwatch.c",
            ]
        )

    def between_stopwatches(line: str) -> None:
        stack.write_text(
            f"optional {cluster.directory}/bin/before.so\n{line}optional {cluster.directory}/bin/after.so\n"
        )

    def one_job(flags: str, prepare: Callable[[], object]) -> tuple[float, float]:
        """Milliseconds in all the processes that start the job, and in those that end it."""
        prepare()
        job = cluster.sh(f"sbatch --parsable --hold {flags} --wrap 'sleep 0.5'").strip()
        log.write_text("")
        cluster.sh(f"scontrol release {job}; sleep 1.5")
        cluster.wait(f'[ -z "$(squeue -h -j {job})" ]')
        notes = {
            tuple(words[:3]): words[3:] for words in map(str.split, log.read_text().splitlines())
        }
        spans = {
            (pid, hook): (int(times[0]) - int(notes[pid, hook, "before"][1])) / 1e6
            for (pid, hook, name), times in notes.items()
            if name == "after"
        }
        ends = [
            ms
            for (pid, hook), ms in spans.items()
            if hook == "task_exit" or (pid, "epilog") in spans
        ]
        return sum(spans.values()) - sum(ends), sum(ends)

    def measure(what: str, flags: str, prepare: Callable[[], object] = lambda: None) -> None:
        starts, ends = zip(*(one_job(flags, prepare) for _ in range(JOBS)), strict=True)
        show(
            what,
            f"start {statistics.median(starts):.2f} ms (most {max(starts):.1f}), end {statistics.median(ends):.2f} ms",
        )

    between_stopwatches("")
    measure("the stopwatch alone, which is part of each line below", "")
    between_stopwatches(ours)
    measure("hooks, a job without GPUs", "")
    stop = "pkill -f '[s]ampler daemon'; while pgrep -f '[s]ampler daemon'; do sleep 0.1; done"
    measure("hooks, a GPU job from cold", "--gres=gpu:1", lambda: cluster.sh(stop))
    measure("hooks, a GPU job on an idle node", "--gres=gpu:1")
    measure("hooks, a job of 8 GPUs on an idle node", "--gres=gpu:8")
    cluster.sh("sbatch --gres=gpu:1 --wrap 'sleep 900'")
    cluster.wait("gpuacct job $(squeue -h -t R -o %i) | grep -q 'Efficiency.*%'")
    measure("hooks, a GPU job beside another", "--gres=gpu:1")
    cluster.sh("scancel --me")
    stack.write_text(ours)


def cpu_ns(pid: int) -> Counter[str]:
    """By kind of thread."""
    times: Counter[str] = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        name = (task / "comm").read_text().strip()
        kind = "main" if task.name == str(pid) else "NVML" if name in ["card", "xids"] else "other"
        times[kind] += int((task / "schedstat").read_text().split()[0])
    return times


def memory_mb(pid: int, kind: str) -> float:
    return (
        int(re.findall(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
        * 1024
        / 1e6
    )


def sampler_cost(cluster: Cluster) -> None:
    # Real jobs do not start in step.
    job = "sbatch --gres=gpu:1 --wrap 'gpusim load 900 --busy 80 --memory-mib 9000'"
    cluster.sh(f"for _ in $(seq 8); do {job}; sleep 4; done")
    cluster.wait('[ "$(squeue -h -t R | wc -l)" = 8 ]')
    simulator = cluster.directory / "sim"
    environment = os.environ | {"LD_LIBRARY_PATH": str(simulator)}
    loop = subprocess.Popen(
        [
            "unshare",
            "-u",
            "sh",
            "-c",
            'hostname n1; exec "$@"',
            "sh",
            sys.executable,
            HERE / "pynvml_loop.py",
        ],
        env=environment,
    )
    pids = {"the sampler": cluster.sampler(), "a pynvml loop": loop.pid}
    time.sleep(WARM_UP_S)
    before = {name: cpu_ns(pid) for name, pid in pids.items()}
    time.sleep(WATCH_S)
    for name, pid in pids.items():
        spent = cpu_ns(pid) - before[name]
        share = 100 * spent.total() / 1e9 / WATCH_S
        memory = (
            f"{memory_mb(pid, 'VmRSS'):.1f} MB resident, {memory_mb(pid, 'RssAnon'):.1f} MB its own"
        )
        show(f"{name}, 8 GPUs, the simulator included", f"{share:.3f}% of a core, {memory}")
        show(
            "  by thread",
            ", ".join(f"{kind} {ns / spent.total():.0%}" for kind, ns in spent.items()),
        )
    loop.kill()
    cluster.sh("scancel --me")
    cluster.wait('[ -z "$(squeue -h)" ]')


def idle_cost(cluster: Cluster) -> None:
    """Counts the sampler's threads that have ended, and its children, which look at the cards."""
    cluster.sh("srun --gres=gpu:1 true")
    pid = cluster.sampler()

    def cpu_s() -> float:
        children = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[13:15]
        # The clock of a whole process, as clock_getcpuclockid(3) gives it.
        own = time.clock_gettime((~pid << 3) | 2)
        return own + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")

    time.sleep(IDLE_WARM_UP_S)
    before = cpu_s()
    time.sleep(IDLE_WATCH_S)
    share = 100 * (cpu_s() - before) / IDLE_WATCH_S
    show("the sampler and its looks, 8 idle GPUs", f"{share:.3f}% of a core")


def main(directory: Path, programs: Path) -> None:
    plugin = programs / "libgpuacct_spank.so"
    symbols = output(["nm", "-D", "--defined-only", "--format=just-symbols", plugin]).split()
    show("the plugin", f"{plugin.stat().st_size // 1000} KB, exports {' '.join(symbols)}")
    print(output([RELEASE / "examples/month"]), end="")
    cluster = Cluster(directory / "cluster", programs)
    for quick_call_us in QUICK_CALL_US:
        print(f"With {quick_call_us} µs for each quick call:")
        cluster.slow_down(quick_call_us)
        hook_times(cluster)
        sampler_cost(cluster)
        idle_cost(cluster)
    output([CLUSTER, "down", cluster.directory])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
