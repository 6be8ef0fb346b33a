"""This build's times beside an earlier one's, on the same jobs: compare.py DIRECTORY EARLIER JOBS.

EARLIER is the earlier build's target/release. It makes the jobs, and this build then gets a copy of
its database, as after an upgrade.
"""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from common import MAX_MEASURED_JOBS, MONTH, YEAR, Command, Site, once, output, show

QUESTIONS = [
    "job 500000",
    *(f"report {MONTH} --by {by}" for by in ["account", "user", "project"]),
    "chargeback -a --month 2025-03",
    "chargeback -a --month 2025-03 --by user",
    *(
        f"report {YEAR} --by {by}"
        for by in ["account", "user", "project", "node", "day", "user,month"]
    ),
    "report -a -S 2025-01-10T12:00 -E 2025-12-20T12:00 --by user",
    f"underused {YEAR}",
    f"report {MONTH} --by user,node",
    f"fleet {MONTH}",
    "dashboard --month 2025-03 --html -",
    f"jobs {MONTH} --csv",
]
MAX_TURNS = 41
TURNS_S = 8


def seconds(command: Command) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def show_turns(what: str, turns: list[list[float]]) -> None:
    """The change is the median of each turn's own, since the machine's speed jumps between turns."""
    earlier_s, now_s = (statistics.median(times) for times in zip(*turns, strict=True))
    change = statistics.median(now / earlier for earlier, now in turns) - 1
    show(what, f"{earlier_s * 1e3:9.1f} ms, now {now_s * 1e3:9.1f} ms  {change:+5.0%}")


def take_turns(sites: list[Site], words: str) -> None:
    """The two alternate, so that a change in the machine's speed affects both."""
    first = [seconds(site.command(words)) for site in sites]
    count = min(MAX_TURNS, int(TURNS_S / sum(first)))
    turns = [[seconds(site.command(words)) for site in sites] for _ in range(count)]
    show_turns(words, turns or [first])


def once_each(sites: list[Site], words: str) -> None:
    show_turns(words.split(" /")[0], [[once(site.command(words)).seconds for site in sites]])


def main(directory: Path, earlier_release: Path, jobs: int) -> None:
    sites = [Site(directory, "earlier", earlier_release), Site(directory, "now")]
    earlier, now = sites
    history, dump = earlier_release / "examples/history", directory / "dump"
    with dump.open("w") as file:
        subprocess.run([history, str(jobs), "sacct"], stdout=file, check=True)
    once_each(sites, f"import {dump}")
    dump.unlink()
    if jobs <= MAX_MEASURED_JOBS:
        for site in sites:
            site.remove()
        output([history, str(jobs), "measured", earlier.config, "timelines"])
        shutil.copy(earlier.database, now.database)
        show("the upgrade, with its rollups", once(now.command("db rebuild")))
    for words in QUESTIONS:
        take_turns(sites, words)
    if jobs <= MAX_MEASURED_JOBS:
        take_turns(sites, f"report {YEAR} --by user,node")
    once_each(sites, "chargeback -a --month 2025-03 --close")
    take_turns(sites, "chargeback -a --month 2025-03 --detail")
    for site in sites:
        site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
