"""The same answers from other tools, over 100,000 jobs: peers.py DIRECTORY.

Their sacct is a stand-in that copies prepared output, so they pay nothing for slurmdbd.
"""

import os
import re
import sys
from pathlib import Path

from common import Command, Site, Timing, assert_equal, output, show, timed, write_dump

JOBS = 100_000
YEAR = "-a -S 2025-01-01"
TOOLS = Path(sys.executable).parent
FIELDS = "JobID JobIDRaw User State Elapsed AdminComment AllocTRES AllocCPUS NNodes NTasks ReqMem TotalCPU MaxRSS Timelimit Partition"
SACCT = """\
#!/bin/sh
case $1 in
--version) exec echo slurm 24.11.5 ;;
--helpformat) exec echo {fields} ;;
esac
kept={directory}/replay-$(echo "$*" | cksum | cut -d' ' -f1)
[ -e "$kept" ] || {python} -B {replay} {directory}/dump "$@" >"$kept"
exec cat "$kept"
"""
SHIELD = """\
jobstats-module-path: {directory}
jobstats-config-path: {directory}
violation-logs-path: {directory}/violations
email-files-path: {directory}
email-domain-name: "@example.org"
sender: hpc@example.org
reply-to: hpc@example.org
report-emails: [hpc@example.org]
greeting-method: basic
workday-method: always
"""


def install(path: Path, script: str) -> None:
    path.write_text(script)
    path.chmod(0o755)


def compare(what: str, ours: Timing, command: Command) -> None:
    theirs = timed(command)
    show(
        what,
        f"{theirs}   {theirs.seconds / ours.seconds:.0f}x the time, {theirs.peak_mb / ours.peak_mb:.0f}x the memory",
    )


def add(sums: dict[str, float], key: str, value: float) -> None:
    sums[key] = sums.get(key, 0) + value


def reportseff(site: Site, report: Timing) -> None:
    one: Command = [TOOLS / "reportseff", "-p", "--format", "JobID,GPUEff", str(JOBS // 2)]
    theirs = {str(JOBS // 2): float(output(one).split("|")[-1].strip().rstrip("%"))}
    assert_equal(site.column(f"job {JOBS // 2}", "job_id", "gpu_util_percent"), theirs, 0.1)
    ours = timed(site.command(f"job {JOBS // 2}"))
    show("gpuacct job", ours)
    compare("reportseff, one job", ours, one)

    # It adds nothing up, so this times only its list of the jobs.
    every: Command = [
        TOOLS / "reportseff",
        "-p",
        "--since",
        "2025-01-01",
        "--format",
        "JobID,User,Elapsed,AllocTRES,GPUEff",
    ]
    seconds: dict[str, float] = {}
    for line in output(every).splitlines()[1:]:
        _, user, elapsed, tres, _ = line.split("|")
        parts = zip(reversed(re.split("[-:]", elapsed)), [1, 60, 3600, 86400], strict=False)
        add(
            seconds,
            user,
            sum(int(part) * size for part, size in parts)
            * int(re.findall(r"gres/gpu=(\d+)", tres)[0]),
        )
    assert_equal(site.column(f"report {YEAR}", "user", "gpu_seconds"), seconds, 0.5)
    compare("reportseff, the year", report, every)


def shield(site: Site, report: Timing, directory: Path) -> None:
    (directory / "violations").mkdir(exist_ok=True)
    (directory / "shield.yaml").write_text(SHIELD.format(directory=directory))
    command: Command = [
        TOOLS / "job_defense_shield",
        "--config-file",
        directory / "shield.yaml",
        "--usage-overview",
    ]
    command += ["-S", "2024-12-31T00:00:00", "-E", "2026-01-02T00:00:00"]
    rows = re.findall(
        r"^ *bench +([a-z]\w+) .* (\d+) +\( *[\d.]+%\) *$", output(command), re.MULTILINE
    )
    ours = site.column(f"report {YEAR} --by partition", "partition", "gpu_hours")
    assert_equal(ours, {partition: float(hours) for partition, hours in rows}, 1)
    compare("Job Defense Shield, usage overview", report, command)


def slurm2sql(site: Site, report: Timing, directory: Path) -> None:
    database = directory / "slurm2sql.db"
    load: Command = [
        "sh",
        "-c",
        f"rm -f {database}; exec {TOOLS}/slurm2sql --quiet {database} -- -a -S 2025-01-01",
    ]
    output(load)
    rows = output(
        ["sqlite3", database, "SELECT User, sum(NGpus * Elapsed) FROM slurm GROUP BY User"]
    )
    theirs = {
        user: float(seconds) for user, seconds in (row.split("|") for row in rows.splitlines())
    }
    assert_equal(site.column(f"report {YEAR}", "user", "gpu_seconds"), theirs, 0.5)
    compare("slurm2sql, loading", report, load)
    compare(
        "slurm2sql-seff by user, once loaded",
        report,
        [TOOLS / "slurm2sql-seff", "--db", database, "--aggregate-user"],
    )


def main(directory: Path) -> None:
    replay = Path(__file__).resolve().with_name("replay.py")
    install(
        directory / "sacct",
        SACCT.format(fields=FIELDS, directory=directory, python=sys.executable, replay=replay),
    )
    install(directory / "scontrol", "#!/bin/sh\n")
    os.environ["PATH"] = f"{directory}:{os.environ['PATH']}"
    write_dump(directory / "dump", JOBS)
    site = Site(directory, "peers")
    output(site.command(f"import {directory / 'dump'}"))
    report = timed(site.command(f"report {YEAR} --by user"))
    show("gpuacct report --by user", report)
    reportseff(site, report)
    shield(site, report, directory)
    slurm2sql(site, report, directory)
    site.remove()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
