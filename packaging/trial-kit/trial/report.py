"""What the trial found. Each entry goes to a journal at once, so a crash loses none of them."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def say(text: str) -> None:
    """The trial goes on if its terminal or pipe has gone."""
    with suppress(OSError):
        os.write(1, f"{text}\n".encode(errors="replace"))


def without_names(text: str, host: str) -> str:
    """Removes what could identify a site from another program's message."""
    text = re.sub(r"\b(GPU|MIG)-[0-9a-fA-F]{4}[\w/-]*", "<uuid>", text)
    text = re.sub(r"\b[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d\b", "<address>", text)
    text = re.sub(r"(?<![\w>])/(?!dev/nvidia)[^\s:,;'\"`)]+", "<path>", text)
    for name in filter(None, (host, host.partition(".")[0])):
        text = re.sub(rf"(?<![\w<]){re.escape(name)}(?![\w>])", "<host>", text)
    return "".join(character if character.isprintable() else " " for character in text)


def figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2f}".rstrip("0").rstrip(".")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Report:
    def __init__(self, journal: Path) -> None:
        self.journal = journal
        self.step = "start"

    def store(self, section: str, entry: Json) -> None:
        with self.journal.open("a") as journal:
            journal.write(json.dumps([section, entry]) + "\n")

    def add(self, result: str, text: str, **figures: object) -> None:
        text = without_names(text, os.uname().nodename)
        self.store("lines", {"step": self.step, "result": result, "text": text, **figures})
        say(f"{result}  {self.step}: {text}")

    def note(self, text: str, **figures: object) -> None:
        self.add("NOTE", text, **figures)

    def skip(self, why: str) -> None:
        self.add("SKIP", why)

    def fail(self, why: str) -> None:
        self.add("FAIL", why)

    def check(self, holds: bool, text: str, **figures: object) -> None:
        self.add("PASS" if holds else "FAIL", text, **figures)

    def compare(self, what: str, ours: float | None, expected: float | None, slack: float) -> None:
        """What the card has no sensor for is expected to be unknown to gpuacct too."""
        if ours is None or expected is None:
            holds, margin = ours is None and expected is None, ""
        else:
            holds, margin = abs(ours - expected) <= slack, f" ± {figure(slack)}"
        text = f"{what}: gpuacct {figure(ours)}, expected {figure(expected)}{margin}"
        self.check(holds, text, gpuacct=ours, expected=expected, slack=slack)

    def write(self, path: Path, is_simulated: bool) -> int:
        """Turns the journal into the report. Returns how many checks failed."""
        sections: dict[str, list[Json]] = {"lines": [], "cards": [], "calls": [], "fields": []}
        for line in self.journal.read_text().splitlines():
            # The writer may have been killed in the middle of one.
            with suppress(ValueError):
                section, entry = json.loads(line)
                sections[section].append(entry)
        results = Counter(line["result"] for line in sections["lines"])
        totals = {"passed": results["PASS"], "failed": results["FAIL"], "skipped": results["SKIP"]}
        whole = {"schema": 1, "simulated": is_simulated, **totals, **sections}
        path.write_text(json.dumps(whole, indent=1, ensure_ascii=False) + "\n")
        cards = ", on simulated cards" if is_simulated else ""
        say("{passed} passed, {failed} failed and {skipped} skipped".format(**totals) + f"{cards}.")
        return results["FAIL"]
