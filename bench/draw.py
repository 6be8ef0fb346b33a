"""Draws questions at random, each as gpuacct's words and as DuckDB's SQL."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from common import ZONE
from duck import SUMS, Duck

KEYS = [
    *["user", "account", "partition", "qos", "state", "node", "gpu_type", "name", "program"],
    *["day", "week", "month"],
]
FILTERS = {
    "user": "-u",
    "account": "-A",
    "partition": "-r",
    "qos": "-q",
    "state": "-s",
    "name": "--name",
    "program": "--program",
    "node": "-N",
    "card": "--card",
}
# The bits of some findings.
FINDINGS = {"idle-start": 3, "unused-gpus": 1, "low-utilization": 5, "thermal": 14}
SORTS = {
    "gpu_seconds": "allocated_ms / 1e3",
    "idle_gpu_seconds": "CASE WHEN util_ms > 0 THEN idle_ms / 1e3 END",
    "energy_joules": "energy_mj / 1e3",
    "peak_memory_bytes": "peak_memory_bytes",
    "queue_wait_seconds": "wait_s",
}
# `underused` lists no more.
MAX_ROWS = 100_000


@dataclass
class Question:
    kind: str
    words: str
    form: str
    # What DuckDB is timed on. It counts no jobs and prices nothing, and lists runs without cutting them.
    sql: str
    # gpuacct's fields, and the query for what they must be: rows of names, and a number.
    fields: list[str]
    check: str


@dataclass
class Choice:
    """A window and some filters."""

    words: str
    start_ms: int
    end_ms: int
    condition: str
    is_of_whole_days: bool

    def usage(self) -> str:
        """A table of what lies in the window."""
        start, end = self.start_ms, self.end_ms
        rows = f"FROM usage WHERE b > {start} AND a < {end} AND {self.condition}"
        if self.is_of_whole_days:
            return f"({rows})"
        part = f"((least(b, {end}) - greatest(a, {start})) / (b - a))"
        return f"(SELECT * REPLACE ({', '.join(f'{it} * {part} AS {it}' for it in SUMS)}) {rows})"

    def runs(self) -> str:
        overlaps = f"end_ms > {self.start_ms} AND start_ms < {self.end_ms}"
        return f"(FROM runs WHERE {overlaps} AND {self.condition})"


class Dealer:
    def __init__(self, duck: Duck, seed: int) -> None:
        self.duck, self.random = duck, random.Random(seed)
        self.values: dict[str, list[str]] = {}
        for name in FILTERS:
            table = "cards" if name == "card" else "usage"
            rows = duck.rows(f'SELECT DISTINCT "{name}" FROM {table} ORDER BY 1')
            self.values[name] = [value for (value,) in rows if value and value != "RUNNING"]
        self.has_findings = bool(duck.rows("SELECT 1 FROM runs WHERE findings > 0 LIMIT 1"))

    def choice(self, lengths_days: list[int]) -> Choice:
        draw = self.random
        days = draw.choice(lengths_days)
        start = datetime(2025, 1, 1, tzinfo=ZoneInfo(ZONE)) + timedelta(draw.randint(0, 365 - days))
        hours = draw.choice([0, 0, 0, 7]) if days < 365 else 0
        edges = [start + timedelta(hours=hours), start + timedelta(days, hours=hours)]
        words = [f"-a -M bench -S {edges[0]:%Y-%m-%dT%H:%M} -E {edges[1]:%Y-%m-%dT%H:%M}"]
        tests = ["true"]
        for name in draw.sample(
            [it for it in FILTERS if self.values[it]], draw.choice([0, 1, 1, 2])
        ):
            value = draw.choice(self.values[name])
            words.append(f"{FILTERS[name]} {value}")
            tests.append(
                {
                    "node": f"id IN (SELECT id FROM usage WHERE node = '{value}')",
                    "card": f"id IN (SELECT run FROM cards WHERE card = '{value}')",
                }.get(name, f"\"{name}\" = '{value}'")
            )
        start_ms, end_ms = (int(edge.timestamp()) * 1000 for edge in edges)
        return Choice(" ".join(words), start_ms, end_ms, " AND ".join(tests), hours == 0)

    def sum(self, form: str) -> Question:
        choice = self.choice([1, 7, 30, 91, 365])
        keys = self.random.sample(KEYS, self.random.choice([1, 1, 2, 2, 3]))
        command = "report"
        if self.has_findings and self.random.random() < 0.25:
            finding, bit = self.random.choice(list(FINDINGS.items()))
            command = f"underused --cause {finding} --limit 100000"
            choice.condition += f" AND findings & {1 << bit} != 0"
            # DuckDB has no findings of the jobs that still run.
            if " -s " not in choice.words:
                choice.words += f" -s {','.join(self.values['state'])}"
        columns = ", ".join(f'"{key}"' for key in keys)
        grouped = f"FROM {choice.usage()} GROUP BY ALL"
        if self.duck.rows(f"SELECT count(*) FROM (SELECT {columns} {grouped})")[0][0] > MAX_ROWS:
            return self.sum(form)
        sums = ", ".join(f"sum({name})" for name in SUMS)
        return Question(
            "sum",
            f"{command} {choice.words} --by {','.join(keys)}",
            form,
            f"SELECT {columns}, {sums}, max(peak_memory_bytes) {grouped} ORDER BY {len(keys) + 1} DESC",
            [*keys, "gpu_seconds"],
            f"SELECT {columns}, sum(allocated_ms) / 1e3 {grouped}",
        )

    def top(self, form: str) -> Question:
        choice = self.choice([7, 30, 91, 365])
        field, figure = self.random.choice(list(SORTS.items()))
        order = f"ORDER BY {figure} DESC NULLS LAST LIMIT {self.random.choice([10, 100])}"
        sums = ", ".join(f"sum({name}) AS {name}" for name in SUMS)
        cut = f"""SELECT id, any_value(wait_s) AS wait_s, max(peak_memory_bytes) AS peak_memory_bytes,
            {sums} FROM {choice.usage()} GROUP BY id"""
        return Question(
            "top",
            f"jobs {choice.words} --sort {field} --limit {order.split()[-1]}",
            form,
            f"FROM {choice.runs()} {order}",
            [field],
            f"SELECT {figure} FROM ({cut}) {order}",
        )

    def listing(self, form: str) -> Question:
        choice = self.choice([1, 7, 30])
        times = "* REPLACE (epoch_ms(start_ms) AS start_ms, epoch_ms(end_ms) AS end_ms)"
        return Question(
            "list",
            f"jobs {choice.words}",
            form,
            f"SELECT {times} FROM {choice.runs()}",
            ["job_id_raw", "gpu_seconds"],
            f"SELECT job_id, sum(allocated_ms) / 1e3 FROM {choice.usage()} GROUP BY ALL",
        )

    def question(self) -> Question:
        kind = self.random.choice([self.sum, self.sum, self.sum, self.top, self.listing])
        return kind(self.random.choice(["--csv", "--csv", "--json", ""]))
