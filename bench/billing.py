"""One large month, exported in detail and closed: billing.py DIRECTORY JOBS."""

import sqlite3
import subprocess
import sys
import time
from pathlib import Path

from common import Site, once, show

MARCH_S = 1_740_783_600
MONTH = "chargeback -a --month 2025-03"


def write_month(path: Path, jobs: int) -> None:
    with path.open("w") as file:
        file.write("JobID|Cluster|User|Account|State|Start|End|AllocTRES|JobName\n")
        for job in range(1, jobs + 1):
            user, start = job * 7919 % 2000, MARCH_S + job * 29 * 86_400 // jobs
            gpus = f"gres/gpu:{['a100', 'h100'][job % 2]}={1 + job % 4}"
            times = f"{start}|{start + 60 + job % 7000}"
            file.write(f"{job}|lab|user{user}|account{user % 300}|COMPLETED|{times}|{gpus}|train\n")


def longest_wait_to_write(site: Site, busy: subprocess.Popen[bytes]) -> float:
    """Takes the write lock again and again, as ingest does, until `busy` ends."""
    database = sqlite3.connect(site.database, timeout=0, isolation_level=None)
    longest, since = 0.0, time.perf_counter()
    while busy.poll() is None:
        try:
            database.execute("BEGIN IMMEDIATE")
            database.execute("ROLLBACK")
            longest, since = max(longest, time.perf_counter() - since), time.perf_counter()
        except sqlite3.OperationalError:
            pass
        time.sleep(0.005)
    return max(longest, time.perf_counter() - since)


def main(directory: Path, jobs: int) -> None:
    site, dump = Site(directory, "month"), directory / "month-dump"
    write_month(dump, jobs)
    show(f"import of {jobs} jobs", once(site.command(f"import {dump}")))
    dump.unlink()
    show("chargeback --detail", once(site.command(f"{MONTH} --detail")))
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    command = site.command(f"{MONTH} --close --force")
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as close:
        waited = longest_wait_to_write(site, close)
    if close.returncode != 0:
        raise SystemExit("the month could not be closed")
    seconds = time.perf_counter() - started
    show("chargeback --close", f"{seconds:.1f} s; a writer waits at most {waited * 1e3:.0f} ms")
    show("chargeback --detail, closed", once(site.command(f"{MONTH} --detail")))
    with site.config.open("a") as config:
        config.write('[[billing.rate]]\nfrom = 2025-04-01\nper_gpu_hour = "2"\n')
    show("the next month, with a new rate", once(site.command("chargeback -a --month 2025-04")))
    site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
