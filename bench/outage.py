"""How soon records arrive after the collector was away for 5 s: outage.py DIRECTORY."""

import sys
import time
from pathlib import Path

from common import CLUSTER, output, show

OUTAGE_S = 5
ROUNDS = 6
# Each job's start and end brings a try that fails. No job runs afterwards, so nothing prompts a node.
JOBS = "for _ in 1 2 3; do sbatch -Q -N2 --gres=gpu:1 --wrap 'sleep 0.3'; sleep 0.3; done"


def main(directory: Path) -> None:
    def sh(script: str) -> str:
        return output([CLUSTER, "exec", directory, "sh", "-c", script])

    output([CLUSTER, "up", directory, "--collector"])
    waits_s = []
    for _ in range(ROUNDS):
        sh("kill $(cat ../run/collector.pid)")
        stopped = time.monotonic()
        sh(JOBS)
        time.sleep(max(0, stopped + OUTAGE_S - time.monotonic()))
        if not any(directory.glob("**/spool/*.rec")):
            sys.exit("no record had to wait")
        output([CLUSTER, "start-collector", directory])
        back = time.monotonic()
        while any(directory.glob("**/spool/*.rec")):
            time.sleep(0.05)
        waits_s.append(time.monotonic() - back)
    show("both spools are empty after", ", ".join(f"{wait_s:.1f} s" for wait_s in waits_s))
    output([CLUSTER, "down", directory])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
