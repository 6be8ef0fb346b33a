"""Importing, undoing, checking, rebuilding and editing the config: upkeep.py DIRECTORY JOBS."""

import subprocess
import sys
import time
from pathlib import Path

import duckdb
from billing import longest_wait_to_write
from common import (
    HISTORY,
    MAX_MEASURED_JOBS,
    YEAR,
    Command,
    Site,
    once,
    output,
    show,
    timed,
    write_dump,
)

OPEN_MONTH = "chargeback --month 2025-11"
AFTER_AN_EDIT = [
    f"{OPEN_MONTH} -a",
    f"{OPEN_MONTH} -a --by user",
    f"{OPEN_MONTH} -u user5",
    f"{OPEN_MONTH} -a --html -",
    "budget",
    f"report {YEAR} --by project",
    f"underused {YEAR} --by user",
]


def load_into_duckdb(dump: Path) -> float:
    """Seconds to read the dump into a table of a new file, with all cores."""
    path = dump.with_suffix(".duckdb")
    started = time.perf_counter()
    with duckdb.connect(path) as db:
        db.execute(f"CREATE TABLE jobs AS FROM read_csv('{dump}', delim = '|', header = true)")
    seconds = time.perf_counter() - started
    path.unlink()
    return seconds


def beside_a_writer(site: Site, command: Command) -> str:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as busy:
        waited = longest_wait_to_write(site, busy)
    if busy.returncode != 0:
        raise SystemExit(f"{command} failed")
    return f"{time.perf_counter() - started:.1f} s; a writer waits at most {waited * 1e3:.0f} ms"


def check_and_rebuild(site: Site, kind: str) -> None:
    for words in ["db check", "db rebuild"]:
        show(f"{words}, {kind}", once(site.command(words)))


def import_and_undo(site: Site, dump: Path, kind: str) -> None:
    theirs = load_into_duckdb(dump)
    ours = once(site.command(f"import {dump}"))
    show(f"import, {kind}", f"{ours}   DuckDB {theirs:.1f} s, {ours.seconds / theirs:.1f} times")
    check_and_rebuild(site, kind)
    one_job = dump.with_name("one-job")
    with dump.open() as file:
        one_job.write_text(f"{file.readline()}99999999{file.readline().lstrip('0123456789')}")
    output(site.command(f"import {one_job}"))
    one_job.unlink()
    show("import --undo, of one job", beside_a_writer(site, site.command("import --undo 2")))
    show("import --undo, of all", beside_a_writer(site, site.command("import --undo 1")))
    site.remove()


def edits(site: Site) -> None:
    """Ten months are closed. There is a mapping, a yearly allowance, and an award for each account."""
    accounts = [f"account{number}" for number in range(300)]
    mapping = site.config.with_name("mapping.csv")
    rows = "account,project\n" + "".join(f"{name},of {name}\n" for name in accounts)
    mapping.write_text(rows)
    awards = "".join(f"{name},2025-01-01,2199-01-01,9999\n" for name in accounts)
    site.config.with_name("awards.csv").write_text(f"account,from,until,amount\n{awards}")
    files = '[billing]\nmapping = "mapping.csv"\nbudgets = "awards.csv"'
    config = site.config.read_text().replace("[billing]", files)
    config += '[[billing.allowance]]\namount = "100"\nper = "year"\n'
    site.config.write_text(config)
    for month in range(1, 11):
        output(site.command(f"chargeback -a --month 2025-{month:02} --close --force"))
    before = {words: timed(site.command(words)) for words in AFTER_AN_EDIT}
    for what, new_config, new_rows in [
        ("a price", config.replace('"1.20"', '"1.30"'), rows),
        ("the mapping", config, rows.replace("of account1", "other")),
        ("a rule's switch", f'{config}[findings]\ndisabled = ["thermal"]\n', rows),
        ("a rule's threshold", f"{config}[findings]\nlow_utilization_percent = 30\n", rows),
    ]:
        site.config.write_text(new_config)
        mapping.write_text(new_rows)
        print(f"After an edit of {what}:")
        for words, then in before.items():
            now = timed(site.command(words))
            show(words, f"{now}   {now.seconds / then.seconds:.1f} times as long")


def main(directory: Path, jobs: int) -> None:
    dump, plain = directory / "dump", directory / "plain-dump"
    write_dump(dump, jobs)
    with plain.open("w") as file:
        subprocess.run(["cut", "-d|", "-f1-14,16", dump], stdout=file, check=True)
    for rows, kind in [(plain, "without summaries"), (dump, "with summaries")]:
        import_and_undo(Site(directory, "imported"), rows, kind)
        rows.unlink()
    site = Site(directory, "measured")
    output([HISTORY, str(min(jobs, MAX_MEASURED_JOBS)), "measured", site.config, "timelines"])
    check_and_rebuild(site, "measured")
    edits(site)
    site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
