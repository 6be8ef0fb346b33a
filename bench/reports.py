"""Import, size and reports over a made-up year, beside DuckDB: reports.py DIRECTORY JOBS."""

import random
import subprocess
import sys
from pathlib import Path

from common import (
    HISTORY,
    MAX_MEASURED_JOBS,
    MONTH,
    YEAR,
    Site,
    once,
    output,
    show,
    timed,
    write_dump,
)
from questions import race

MID_MARCH_MS = 1_742_121_000_000
QUESTIONS = 100


def price_lists(site: Site) -> None:
    """A thousand rates by account and type, and an award for each account."""
    plain = site.config.read_text()
    rates = "".join(
        f'[[billing.rate]]\naccount = "account{number % 300}"\n'
        f'gpu_type = "{["h100", "a100", "l40s", "t4"][number // 300]}"\n'
        f'per_gpu_hour = "{1 + number / 1000:.3f}"\n'
        for number in range(1000)
    )
    awards = "".join(
        f"account{number},2025-{1 + number % 12:02}-01,2199-01-01,{['9999,', ',9999'][number % 2]}\n"
        for number in range(300)
    )
    site.config.with_name("awards.csv").write_text(f"account,from,until,gpu hours,amount\n{awards}")
    priced = plain.replace("[billing]", '[billing]\nbudgets = "awards.csv"') + rates
    factor = '[[billing.factor]]\nqos = "normal"\nfactor = "0.5"\n'
    allowance = '[[billing.allowance]]\namount = "1000"\nper = "year"\n'
    for name, config in [
        ("1,000 rates", priced),
        ("and a factor for a QOS", priced + factor),
        ("and a yearly allowance", priced + allowance),
    ]:
        site.config.write_text(config)
        for words in ["chargeback -a --month 2025-06", "budget"]:
            show(f"{words}, {name}", timed(site.command(words)))
    tres = 'per_tres_hour = { cpu = "0.01", mem = "0.001" }\n'
    for name, config in [
        ("the plain rates", plain),
        ("with per_tres_hour", plain.replace("per_gpu_hour", f"{tres}per_gpu_hour")),
    ]:
        site.config.write_text(config)
        show(f"chargeback, {name}", timed(site.command("chargeback -a --month 2025-06")))
    site.config.write_text(plain)


def web_pages(site: Site, jobs: int) -> None:
    """Root has no jobs. user1 has the most, user30 some in most blocks of runs, and user900 a few."""
    of_march = [
        "/",
        f"/job/{jobs // 2}",
        "/projects",
        "/dashboard",
        "/dashboard?account=account1",
        *(f"/dashboard?user=user{number}" for number in [1, 30, 900]),
        "/jobs",
        f"/jobs?before={MID_MARCH_MS}.0",
        "/jobs?user=user900",
        f"/jobs?user=user900&before={MID_MARCH_MS}.0",
        "/jobs?project=account250&state=TIMEOUT",
        "/jobs?node=t4-003",
        "/jobs?card=t4-003:1",
        "/jobs?program=train.py",
        "/jobs?finding=hardware-fault",
        "/jobs?finding=thermal",
    ]
    of_any_time = [
        "/?days=all",
        "/cards",
        "/jobs?q=n-123",
        "/jobs?q=no-such-name",
        "/jobs?q=zz",
        f"/jobs?q=train&before={MID_MARCH_MS}.0",
    ]
    pages = [(it, "month=2025-03") for it in of_march] + [(it, "") for it in of_any_time]
    for address, period in pages:
        path, _, query = address.partition("?")
        cgi = ["env", f"PATH_INFO={path}", f"QUERY_STRING={query}&{period}"]
        command = [*cgi, *site.command("web")]
        if not output(command).startswith("Status: 200"):
            sys.exit(f"gpuacct web gave no page for {address}")
        show(f"web {address}", timed(command))


def others(site: Site, jobs: int) -> None:
    for words in [
        f"job {jobs // 2}",
        *(
            f"report {window} --by {by}"
            for by in ["account", "user", "project"]
            for window in [MONTH, YEAR]
        ),
        "report -a -S 2025-01-10T12:00 -E 2025-12-20T12:00 --by user",
        *(
            f"report {window} --by {by}"
            for by in ["node", "day", "user,month", "user,node"]
            for window in [MONTH, YEAR]
        ),
        f"underused {YEAR}",
        f"underused {YEAR} --rank money",
        f"underused {YEAR} --by user",
        "chargeback -a --month 2025-03",
        "chargeback -a --month 2025-03 --by user",
        f"jobs {MONTH} --csv",
        f"fleet {MONTH}",
        "dashboard --month 2025-03 --html -",
    ]:
        try:
            show(words, timed(site.command(words)))
        except subprocess.CalledProcessError as error:
            show(words, error.stderr.splitlines()[0])
    close = site.command("chargeback -a --month 2025-03 --close --force")
    show("chargeback --close", once(close))
    for words in ["", " --by user", " --detail"]:
        show(
            f"chargeback, closed{words}",
            timed(site.command(f"chargeback -a --month 2025-03{words}")),
        )


def main(directory: Path, jobs: int) -> None:
    dump = directory / "dump"
    write_dump(dump, jobs)
    for name, summaries in [("plain", False), ("imported", True)][jobs > MAX_MEASURED_JOBS :]:
        site, rows = Site(directory, name), dump
        if not summaries:
            rows = directory / "plain-dump"
            with rows.open("w") as file:
                subprocess.run(["cut", "-d|", "-f1-14,16", dump], stdout=file, check=True)
        timing = once(site.command(f"import {rows}"))
        size = site.database.stat().st_size // jobs
        show(
            f"import, {'with' if summaries else 'without'} jobstats' summaries",
            f"{timing}   {jobs / timing.seconds:.0f} jobs/s, {size} bytes a job",
        )
        rows.unlink()
        if jobs <= MAX_MEASURED_JOBS:
            site.remove()
    if jobs <= MAX_MEASURED_JOBS:
        site = Site(directory, "measured")
        output([HISTORY, str(jobs), "measured", site.config, "timelines"])
        size = site.database.stat().st_size
        query = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE '%timeline%'"
        timelines = int(output(["sqlite3", "-readonly", site.database, query]))
        show(
            "measured jobs",
            f"{(size - timelines) // jobs} bytes a job, {size // jobs} with timelines",
        )
    race(site, random.randrange(10**6), QUESTIONS)
    price_lists(site)
    web_pages(site, jobs)
    others(site, jobs)
    site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
