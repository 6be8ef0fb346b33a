"""A site's jobs in a DuckDB file, laid out as favourably for DuckDB as we know how.

`usage` has the ledger's rows, cut at midnight, with every name and period as a column, so a sum needs
no join. `runs` has a row for each run, with its totals.
"""

import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import duckdb
from common import ZONE, Site

SUMS = ["allocated_ms", "util_ms", "busy_ms", "idle_ms", "measured_ms", "energy_mj"]
LABELS = ["user", "account", "partition", "qos", "cluster", "node_list"]
EXPORTS = {
    "run": f"""SELECT id, job_id, name, start_ms, end_ms, start_ms / 1000 - submit_s AS wait_s,
        time_limit_s, exit_code, findings,
        (SELECT program FROM stay WHERE stay.run = run.id ORDER BY program_ms DESC) AS program,
        coalesce((SELECT text FROM label WHERE id = state), 'RUNNING') AS state,
        {", ".join(f"(SELECT text FROM label WHERE id = {it}) AS {it}" for it in LABELS)} FROM run""",
    "ledger": f"""SELECT run, start_ms AS a, start_ms + length_ms AS b, peak_memory_bytes,
        (SELECT text FROM label WHERE id = node) AS node,
        (SELECT text FROM label WHERE id = gpu_type) AS gpu_type, {", ".join(SUMS)} FROM ledger""",
    "held": """SELECT DISTINCT run, (SELECT text FROM label WHERE id = node) || ':' || number AS card
        FROM stay JOIN gpu_segment ON gpu_segment.stay = stay.id""",
}
TEXT = {"name", "program", "node", "gpu_type", "card", "state", *LABELS}
LAYOUT = f"""
SET TimeZone = '{ZONE}';
CREATE TEMP TABLE day AS SELECT row_number() OVER (ORDER BY t) AS number,
    epoch_ms(t) AS first_ms, epoch_ms(t + INTERVAL 1 DAY) AS after_ms, strftime(t, '%Y-%m-%d') AS day,
    strftime(t, '%G-W%V') AS week, strftime(t, '%Y-%m') AS month
    FROM range(TIMESTAMPTZ '2025-01-01', TIMESTAMPTZ '2026-03-01', INTERVAL 1 DAY) AS days(t);
CREATE TABLE usage AS SELECT run.* EXCLUDE (start_ms, end_ms, node_list), node, gpu_type, day, week,
    month, greatest(a, first_ms) AS a, least(b, after_ms) AS b, peak_memory_bytes,
    {", ".join(f"({it} * (least(b, after_ms) - greatest(a, first_ms))::DOUBLE / (b - a))::BIGINT AS {it}" for it in SUMS)}
    FROM ledger JOIN run ON run.id = ledger.run JOIN day ON a < after_ms AND b > first_ms AND b > a
    ORDER BY a;
CREATE TABLE runs AS SELECT run.*, total.* EXCLUDE (run) FROM run JOIN (
    SELECT run, max(peak_memory_bytes) AS peak_memory_bytes,
    {", ".join(f"sum({it})::BIGINT AS {it}" for it in SUMS)} FROM ledger GROUP BY run
    ) AS total ON total.run = run.id ORDER BY start_ms;
CREATE TABLE cards AS FROM held;
"""


class Duck:
    def __init__(self, site: Site) -> None:
        self.path = site.database.with_suffix(".duckdb")
        # DuckDB deletes a file that it has failed to write, so it gets only a link to /dev/null.
        self.sink = self.path.with_suffix(".null")
        self.sink.unlink(missing_ok=True)
        self.sink.symlink_to(os.devnull)
        if self.path.exists():
            return
        text = self.path.with_suffix(".csv")
        # By default DuckDB would take four fifths of the machine's memory for ten million jobs.
        with duckdb.connect(self.path, config={"memory_limit": "8GB"}) as db:
            db.execute("SET enable_progress_bar = false")
            for table, query in EXPORTS.items():
                self.export(site, query, text)
                with text.open() as file:
                    names = file.readline().strip().split(",")
                if names == [""]:
                    db.execute(f"CREATE TEMP TABLE {table} (run BIGINT, card TEXT)")
                    continue
                types = {name: "TEXT" if name in TEXT else "BIGINT" for name in names}
                source = f"read_csv('{text}', header = true, columns = {types})"
                db.execute(f"CREATE TEMP TABLE {table} AS FROM {source}")
            db.execute(LAYOUT)
        text.unlink()

    @staticmethod
    def export(site: Site, query: str, path: Path) -> None:
        with path.open("w") as file:
            words = ["sqlite3", "-readonly", "-csv", "-header", str(site.database), query]
            subprocess.run(words, stdout=file, check=True)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with duckdb.connect(self.path, read_only=True, config={"threads": 1}) as db:
            return list(db.execute(query).fetchall())

    def seconds(self, query: str, form: str) -> float:
        """The median time to open the file and write the answer, on one thread."""
        kind = "JSON" if form == "--json" else "CSV"
        times: list[float] = []
        while len(times) < 5 and sum(times) < 3:
            started = time.perf_counter()
            self.rows(f"COPY ({query}) TO '{self.sink}' (FORMAT {kind}, USE_TMP_FILE false)")
            times.append(time.perf_counter() - started)
        return statistics.median(times)
