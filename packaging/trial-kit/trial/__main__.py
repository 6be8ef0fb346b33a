"""The supervisor. However the steps end, it stops every process and writes the report."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import options, processes, workspace
from .processes import Failed
from .report import Report, say

# Clearing up takes at most 15 s more, which keeps the whole within 8 minutes.
LIMIT_S = 455
ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def supervise(steps: subprocess.Popen[bytes], deadline: float, signals: list[int]) -> str | None:
    """Waits for the steps, and reaps orphans. Returns why the steps ended early, if they did."""
    while not signals:
        if time.monotonic() > deadline:
            return "its time was up"
        status = processes.reap().get(steps.pid)
        if status is not None:
            return f"its own program ended with status {status}" if status else None
        time.sleep(0.1)
    return f"it got {signal.Signals(signals[0]).name}"


def check_can_start(report: Path) -> None:
    if os.geteuid() != 0:
        raise Failed("Slurm needs root; run this with sudo")
    if not Path("/proc/self/exe").exists():
        raise Failed("/proc is not mounted; mount it with `mount -t proc proc /proc`")
    if not Path(os.devnull).exists():
        raise Failed(f"there is no {os.devnull}; mount /dev")
    try:
        is_new = not os.path.lexists(report)
        report.open("a").close()
        if is_new:
            report.unlink()
    except OSError as error:
        raise Failed(f"cannot write {report}: {error.strerror}; give another --report") from error


def main() -> int:
    deadline = time.monotonic() + LIMIT_S
    given = options.parse(sys.argv[1:])
    signals: list[int] = []
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    try:
        check_can_start(given.report)
        work = workspace.create(Path(sys.prefix).resolve())
    except Failed as error:
        print(f"run: {error}", file=sys.stderr)
        return 2

    report = Report(work.journal)
    processes.adopt_orphans()
    try:
        steps = subprocess.Popen(
            [*work.python("steps"), str(deadline), *sys.argv[1:]],
            env={**os.environ, **work.mark},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        why = supervise(steps, deadline, signals)
    except OSError as error:
        why = str(error)
    failures = work.close(report, why, given)
    say(f"The report is in {given.report}.")
    return 128 + signals[0] if signals else int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
