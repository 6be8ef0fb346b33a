"""How long `gpuacct import` takes on ordinary and on absurd dumps, at two sizes of each."""

import csv
import gzip
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from common import Site, Timing, show, write_dump

HEADER = "JobID|Cluster|User|Account|State|Start|End|NodeList|AllocTRES|AdminComment|JobName"
DAY_S = 86_400
END_S = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
JSON_JOB = (
    '"job_id":1,"cluster":"lab","account":"a","state":{"current":"FAILED"},'
    f'"time":{{"start":{END_S - 60},"end":{END_S},"elapsed":60}}'
)
JSON_GPU = '{"type":"gres","name":"gpu","count":1}'


@dataclass
class Case:
    title: str
    size: int
    write: Callable[[Path, int], None]


def write_row(path: Path, start_s: int, nodes: int, rest: str = "") -> None:
    start = datetime.fromtimestamp(start_s, UTC).isoformat()
    row = f"1|lab|u|a|FAILED|{start}|{END_S}|n[1-{nodes}]|gres/gpu={4 * nodes}||{rest}"
    path.write_text(f"{HEADER}\n{row}\n")


def write_huge_job(path: Path, mebibytes: int, before: str, after: str) -> None:
    """A gzip of one JSON job, with a list of empty objects between `before` and `after`."""
    with gzip.open(path, "wt") as file:
        file.write(f'{{"jobs":[{{{JSON_JOB},{before}')
        for _ in range(mebibytes):
            file.write("{}," * (2**20 // 3))
        file.write(f"{after}}}]}}")


def write_huge_tres(path: Path, mebibytes: int) -> None:
    write_huge_job(path, mebibytes, '"tres":{"allocated":[', f"{JSON_GPU}]}}")


def write_huge_steps(path: Path, mebibytes: int) -> None:
    write_huge_job(path, mebibytes, f'"tres":{{"allocated":[{JSON_GPU}]}},"steps":[', "{}]")


def write_csv(path: Path, jobs: int) -> None:
    write_dump(path, jobs)
    rows = [line.split("|") for line in path.read_text().splitlines()]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


CASES = [
    Case("{:,} ordinary jobs", 20_000, write_dump),
    Case("{:,} ordinary jobs as CSV", 20_000, write_csv),
    Case("a row of {:,} delimiters", 40_000, lambda path, n: write_row(path, END_S, 1, "|" * n)),
    Case("a gzip of one JSON job with {} MiB of TRES", 60, write_huge_tres),
    Case("a gzip of one JSON job with {} MiB of steps", 60, write_huge_steps),
    Case("a start in 1970 on {:,} nodes", 512, lambda path, n: write_row(path, 1, n)),
    Case("a run of {:,} days", 365, lambda path, n: write_row(path, END_S - n * DAY_S, 1)),
    Case(
        "a run of 48 days on {:,} nodes",
        512,
        lambda path, n: write_row(path, END_S - 48 * DAY_S, n),
    ),
]


def import_once(site: Site, dump: Path) -> str:
    """Imports into an empty database. Says what that took, and whether the dump was read."""
    site.remove()
    started = time.perf_counter()
    ran = subprocess.run(
        ["time", "-f", "%M", *site.command(f"import {dump}")],
        capture_output=True,
        text=True,
        check=False,
    )
    timing = Timing(time.perf_counter() - started, int(ran.stderr.split()[-1]) * 1024 / 1e6)
    if ran.returncode not in (0, 1):
        raise SystemExit(f"the import failed:\n{ran.stderr[-2000:]}")
    return f"{timing}  {'refused' if ran.returncode else 'read'}"


def main(directory: Path) -> None:
    site = Site(directory, "dumps")
    dump = directory / "dump"
    for case in CASES:
        for size in (case.size, 10 * case.size):
            case.write(dump, size)
            show(case.title.format(size), import_once(site, dump))
    dump.unlink()
    site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
