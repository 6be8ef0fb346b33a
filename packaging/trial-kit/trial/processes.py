"""Running programs with a deadline, and finding and ending the trial's processes."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Words = Sequence[str | Path]

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36


class Failed(Exception):
    """A step cannot go on. The message says why."""


def prctl(option: int, value: int) -> None:
    """A sandbox may refuse it, and no caller depends on it."""
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Daemons then stay below this process. A container's first process may never reap them."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["it printed nothing"])[-1]


def status_text(status: int) -> str:
    return f"killed by signal {-status}" if status < 0 else f"exit status {status}"


@contextmanager
def started(
    words: Words, environment: Mapping[str, str], output: Path, errors: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program in the background, and in the end stops it with all that it started."""
    with output.open("ab") as stdout, (errors or output).open("ab") as stderr:
        child = subprocess.Popen(
            words, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        yield child
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if child.poll() is None:
                os.killpg(child.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(3)


def attempt(
    words: Words, environment: Mapping[str, str], timeout_s: float = 30
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, whatever its status."""
    child = subprocess.Popen(
        words,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )
    try:
        stdout, stderr = child.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        # It is not waited for, since a process that is stuck in the driver does not die.
        os.killpg(child.pid, signal.SIGKILL)
        raise Failed(f"{Path(words[0]).name} did not end in {timeout_s:.0f} s") from None
    return subprocess.CompletedProcess(words, child.returncode, stdout, stderr)


def run(words: Words, environment: Mapping[str, str], timeout_s: float = 30) -> str:
    """Returns what a program prints. The program must succeed."""
    ran = attempt(words, environment, timeout_s)
    if ran.returncode:
        name = Path(words[0]).name
        raise Failed(f"{name} failed ({status_text(ran.returncode)}): {last_line(ran.stderr)}")
    return ran.stdout


def wait_for(what: str, timeout_s: float, look: Callable[[], T | None], pause_s: float = 0.1) -> T:
    deadline = time.monotonic() + timeout_s
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Failed(f"waited {timeout_s:.0f} s in vain for {what}")
        time.sleep(pause_s)
    return found


def read(pid: int, name: str) -> str:
    """A file of /proc/PID. It is empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on: the state, the parent and so on."""
    return read(pid, "stat").rpartition(")")[2].split()


def program(pid: int) -> Path:
    try:
        return Path(f"/proc/{pid}/exe").readlink()
    except OSError:
        return Path()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def of_trial(work: Path, mark: str) -> set[int]:
    """The trial's other processes: the kit's programs, and the host's that have `mark` in their
    environment."""

    def is_ours(pid: int) -> bool:
        is_marked = mark in read(pid, "environ").split("\0")
        return is_marked or program(pid).is_relative_to(work)

    return {pid for pid in all_pids() if pid != os.getpid() and is_ours(pid)}


def reap() -> dict[int, int]:
    """The exit status of each child that has ended."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def end_all(find: Callable[[], set[int]]) -> int:
    """Ends the processes that `find` finds, and returns how many would not end."""
    for number, patience_s in ((signal.SIGTERM, 2), (signal.SIGKILL, 10)):
        deadline = time.monotonic() + patience_s
        told: set[int] = set()
        while (found := find()) and time.monotonic() < deadline:
            for pid in found - told:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            told = found
            time.sleep(0.05)
    # A process is no longer found a moment before it can be reaped.
    deadline = time.monotonic() + 2
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.02)
    return len(find())
