"""The private directory that holds a working copy of the kit, and everything that the trial writes.

The kernel finds a program's loader only by an absolute path. So the kit's programs name a
placeholder, and the copies get the workspace's path in its place. They then run in any environment.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .options import Options
from .processes import Failed
from .report import Report

# As in scripts/trial-kit.
PLACEHOLDER = b"/@TRIAL@" + b"_" * 56
PREFIX = "gpuacct-trial-"
# The rest of the placeholder is for the prefix and its random part. Sockets need short paths too.
USABLE_PARENT = re.compile(r"[\w/.-]{1,40}", re.ASCII)
MARK = "GPUACCT_TRIAL"
# The sampler gives up after 40 s.
RESTORE_S = 50


@dataclass(frozen=True)
class Workspace:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    @property
    def mark(self) -> dict[str, str]:
        """Tells the trial's processes from all others."""
        return {MARK: str(self.path)}

    @property
    def environment(self) -> dict[str, str]:
        """For the kit's programs. Nothing of the caller's reaches them, such as SLURM_CONF."""
        return {**self.mark, "PATH": f"{self.path}/bin", "HOME": str(self.path), "TZ": "UTC0"}

    def program(self, name: str) -> Path:
        return self.path / "bin" / name

    def python(self, module: str) -> list[str]:
        return [str(self.program("python3")), "-I", "-S", "-X", "utf8", "-m", f"trial.{module}"]

    def new_directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=name, dir=self.path))

    def restore_power(self, report: Report) -> None:
        """Puts back a limit that a killed sampler has left, before its note goes with the workspace."""
        for notes in self.path.glob("machine*/sampler/power-limits"):
            config = f"--config={notes.parent.with_name('gpuacct.toml')}"
            words = [str(self.program("gpuacct-sampler")), "restore-power", "--node=trial", config]
            try:
                processes.run(words, self.environment, RESTORE_S)
                report.note("the capped card has its old limit back")
            except (Failed, OSError) as error:
                report.fail(f"a card is left capped; see `nvidia-smi -q -d POWER`: {error}")

    def close(self, report: Report, why_cut_short: str | None, options: Options) -> int:
        """Ends every process, writes the report and removes the workspace. Returns how many checks
        failed."""
        survivors = processes.end_all(lambda: processes.of_trial(self.path, f"{MARK}={self.path}"))
        try:
            report.step = "end"
            if why_cut_short:
                report.fail(f"the trial was cut short, because {why_cut_short}")
            self.restore_power(report)
            if survivors:
                report.fail(
                    f"{survivors} processes cannot be killed; they may be stuck in the driver"
                )
            return report.write(options.report, is_simulated=bool(options.simulate))
        finally:
            shutil.rmtree(self.path, ignore_errors=True)


def fill(work: Workspace, kit: Path) -> None:
    shutil.copytree(kit / "bin", work.path / "bin")
    shutil.copytree(kit / "lib", work.path / "lib")
    shutil.copytree(kit / "traces", work.path / "traces")
    shutil.copy(kit / "train.py", work.path)
    # Further slashes do not change what a path means.
    own = bytes(work.path).ljust(len(PLACEHOLDER), b"/")
    for file in [*work.path.glob("bin/*"), *work.path.glob("lib/stopwatch-*")]:
        file.write_bytes(file.read_bytes().replace(PLACEHOLDER, own))


def check(work: Workspace) -> None:
    """Fails on a file system that forbids programs, or on which gpuacct keeps no database."""
    config = work.path / "check.toml"
    config.write_text('database = "check.db"\n')
    words = ["-c", 'exec gpuacct --config "$0" store-records </dev/null', str(config)]
    processes.run(["/bin/sh", *words], work.environment)


def create(kit: Path) -> Workspace:
    """In the first of the usual temporary directories that will do."""
    os.umask(0o022)
    places = [
        os.environ.get("TMPDIR", "/tmp"),
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        "/run",
        str(kit.parent),
    ]
    problems = []
    for parent in dict.fromkeys(map(os.path.realpath, places)):
        if not USABLE_PARENT.fullmatch(parent):
            problems.append(f"{parent}: its path is too long, or has unusual characters")
            continue
        work = None
        try:
            work = Workspace(Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)))
            fill(work, kit)
            check(work)
            return work
        except (OSError, Failed) as error:
            problems.append(f"{parent}: {str(error)[:200]}")
            if work:
                shutil.rmtree(work.path, ignore_errors=True)
    advice = "there is no place to work in; set TMPDIR to a local directory with 200 MB free"
    raise Failed("\n  ".join([advice, *problems]))
