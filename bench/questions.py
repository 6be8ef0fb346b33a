"""Races DuckDB on random questions, and checks each answer: questions.py CONFIG [SEED [COUNT]].

CONFIG is that of a site which reports.py has made. Without a seed it draws one, and prints it.
"""

import csv
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from common import CLUSTER, CONFIG, ZONE, Command, Site, assert_equal, output, show
from draw import Dealer, Question
from duck import Duck

# The least that DuckDB's time divided by ours should be, for each kind of question.
TARGETS = {"sum": 2, "top": 2, "list": 1}
# Runs a command until a second has passed, at most nine times, and prints each turn's microseconds.
TURNS = """start=${EPOCHREALTIME/./}; for _ in {1..9}; do
    before=${EPOCHREALTIME/./}; "$@" >/dev/null 2>&1 || exit; now=${EPOCHREALTIME/./}
    echo $((now - before)); ((now - start < 1000000)) || break
done"""


def check(site: Site, duck: Duck, question: Question) -> None:
    """Each number is added to the others that have the same names."""
    words = f"{question.words} --csv -n -o {','.join(question.fields)}"
    answers = []
    ours = [tuple(row) for row in csv.reader(output(site.command(words)).splitlines())]
    for rows in [ours, duck.rows(question.check)]:
        sums: Counter[str] = Counter()
        for *names, number in rows:
            sums["|".join(str(name or "") for name in names)] += round(float(number or 0) * 1e3)
        answers.append({names: thousandths / 1e3 for names, thousandths in sums.items()})
    # Each cut at midnight or at the window's edge can round a millisecond away.
    assert_equal(answers[0], answers[1], 5, words)


def through_file(site: Site) -> Callable[[str], float]:
    return lambda words: median_s(["bash", "-c", TURNS, "-", *site.command(words)])


def through_collector(site: Site, directory: Path) -> Callable[[str], float]:
    """Starts a cluster whose collector has a copy of the site's database."""
    rates = CONFIG[CONFIG.index("[billing]") :].splitlines()
    options = ["--nodes", "1", "--collector", "--timezone", ZONE]
    options += [word for line in rates for word in ["--toml", line]]
    output([CLUSTER, "up", directory, "--bin", site.program.parent, *options])
    stop = "pid=$(<../run/collector.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.05; done"
    output([CLUSTER, "exec", directory, "bash", "-c", stop])
    database = directory / "data/gpuacct.db"
    for suffix in ["-wal", "-shm"]:
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    shutil.copyfile(site.database, database)
    output([CLUSTER, "start-collector", directory])
    start: Command = [CLUSTER, "exec", directory, "bash", "-c", TURNS, "-", "gpuacct"]
    return lambda words: median_s([*start, *words.split()])


def median_s(command: Command) -> float:
    """Infinite if it fails, as when an answer is past a limit."""
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    return math.inf if ran.returncode else statistics.median(map(int, ran.stdout.split())) / 1e6


def race(site: Site, seed: int, count: int, with_collector: bool = True) -> None:
    duck = Duck(site)
    dealer = Dealer(duck, seed)
    cluster = site.database.with_name("cluster")
    ways = {"file": through_file(site)}
    results = []
    try:
        if with_collector:
            ways["collector"] = through_collector(site, cluster)
        for question in (dealer.question() for _ in range(count)):
            theirs_s = duck.seconds(question.sql, question.form)
            ours_s = {way: ask(f"{question.words} {question.form}") for way, ask in ways.items()}
            if ours_s["file"] < math.inf:
                check(site, duck, question)
            results.append((question, theirs_s, ours_s))
    finally:
        if with_collector:
            subprocess.run([CLUSTER, "down", cluster], check=False)

    print(f"{count} questions from seed {seed}, with equal answers. DuckDB's time ÷ ours:")
    for way in ways:
        show(f"refused, {way}", sum(ours[way] == math.inf for _, _, ours in results))
        for kind, target in TARGETS.items():
            ratios = [theirs / ours[way] for it, theirs, ours in results if it.kind == kind]
            if ratios:
                met = f"{sum(ratio >= target for ratio in ratios)} of {len(ratios)} reach {target}"
                spread = f"{min(ratios):.2f} to {max(ratios):.1f}"
                show(f"{kind}, {way}", f"median {statistics.median(ratios):.1f}, {spread}; {met}")
    results.sort(key=lambda it: it[1] / it[2]["file"] / TARGETS[it[0].kind])
    for question, theirs_s, ours_s in results[:10]:
        ours = ", ".join(f"{way} {seconds * 1e3:.0f} ms" for way, seconds in ours_s.items())
        print(f"{theirs_s / ours_s['file']:5.2f}  DuckDB {theirs_s * 1e3:.0f} ms, {ours}:", end=" ")
        print(question.words.replace("-a -M bench ", "").replace("T00:00", ""), question.form)


if __name__ == "__main__":
    config, *numbers = sys.argv[1:]
    seed = int(numbers[0]) if numbers else random.randrange(10**6)
    count = int(numbers[1]) if numbers[1:] else 100
    race(Site(Path(config).parent, Path(config).stem), seed, count, os.geteuid() == 0)
