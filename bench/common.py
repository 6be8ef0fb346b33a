"""Timing whole processes, and the site that the benchmarks share."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("GPUACCT_BIN", REPO / "target/release"))
CLUSTER = REPO / "scripts/cluster"
HISTORY = RELEASE / "examples/history"
MONTH = "-a -S 2025-03-01 -E 2025-04-01"
YEAR = "-a -S 2025-01-01 -E 2026-01-01"
# Making up measurements takes ten times as long as importing.
MAX_MEASURED_JOBS = 1_000_000
ZONE = "Europe/Berlin"
CONFIG = f"""\
database = "{{name}}.db"
timezone = "{ZONE}"
[billing]
currency = "EUR"
[[billing.rate]]
per_gpu_hour = "1.20"
per_kwh = "0.25"
[[billing.rate]]
gpu_type = "h100"
per_gpu_hour = "4.00"
per_kwh = "0.25"
"""

Command = list[str | Path]


@dataclass
class Timing:
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds * 1e3:10.1f} ms {self.peak_mb:6.0f} MB"


def output(command: Command) -> str:
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        raise SystemExit(f"{command} failed:\n{ran.stdout[-2000:]}{ran.stderr[-2000:]}")
    return ran.stdout


def once(command: Command) -> Timing:
    """Through time(1), since a child of Python would inherit Python's peak memory."""
    started = time.perf_counter()
    ran = subprocess.run(
        ["time", "-f", "%M", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    return Timing(time.perf_counter() - started, int(ran.stderr.split()[-1]) * 1024 / 1e6)


def timed(command: Command) -> Timing:
    """The median of up to 21 runs with a warm cache. One that takes over ten seconds runs once."""
    first = once(command)
    seconds = []
    for _ in range(min(21, int(10 / first.seconds))):
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - started)
    return Timing(statistics.median(seconds or [first.seconds]), first.peak_mb)


def show(what: str, figure: object) -> None:
    print(f"{what:58} {figure}", flush=True)


def assert_equal(
    ours: dict[str, float], theirs: dict[str, float], tolerance: float, question: str = ""
) -> None:
    for key in ours.keys() | theirs.keys():
        if abs(ours.get(key, 0) - theirs.get(key, 0)) > tolerance:
            both = f"{ours.get(key)} and {theirs.get(key)}"
            raise SystemExit(f"the answers differ for {key}: {both}\n{question}")


class Site:
    def __init__(self, directory: Path, name: str) -> None:
        self.program = RELEASE / "gpuacct"
        self.config = directory / f"{name}.toml"
        self.database = directory / f"{name}.db"
        self.config.write_text(CONFIG.format(name=name))

    def command(self, words: str) -> Command:
        return [self.program, "--config", self.config, *words.split()]

    def column(self, words: str, key: str, field: str) -> dict[str, float]:
        """The sum of a field for each value of a key."""
        sums: dict[str, float] = {}
        for line in output(self.command(f"{words} -P -n -o {key},{field}")).splitlines():
            name, value = line.split("|")
            sums[name] = sums.get(name, 0) + float(value)
        return sums

    def remove(self) -> None:
        for file in self.database.parent.glob(f"{self.database.name}*"):
            file.unlink()


def write_dump(path: Path, jobs: int) -> None:
    with path.open("w") as file:
        subprocess.run([HISTORY, str(jobs), "sacct"], stdout=file, check=True)
