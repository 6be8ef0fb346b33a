"""Writes the output that a call of sacct would have, from a dump: replay.py DUMP ARGUMENT..

The peers' stand-in for sacct runs this once, and from then on only copies the result.
"""

import csv
import os
import sys
import time


def clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return (f"{days}-" if days else "") + time.strftime("%H:%M:%S", time.gmtime(rest))


def values(row: dict[str, str]) -> dict[str, str]:
    """By lower-case field name."""
    tres = dict(pair.split("=") for pair in row["AllocTRES"].split(","))
    elapsed_s, cpus = int(row["ElapsedRaw"]), int(tres["cpu"])
    known = {name.lower(): value for name, value in row.items()}
    known["eligible"] = known["submit"]
    if os.environ.get("SLURM_TIME_FORMAT") != "%s":
        for name in ["submit", "eligible", "start", "end"]:
            known[name] = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(known[name])))
    return known | {
        "jobidraw": row["JobID"],
        "elapsed": clock(elapsed_s),
        "timelimit": clock(60 * int(row["TimelimitRaw"])),
        "totalcpu": clock(3 * elapsed_s),
        "cputime": clock(cpus * elapsed_s),
        "cputimeraw": str(cpus * elapsed_s),
        "reqmem": tres["mem"],
        "reqtres": row["AllocTRES"],
        "exitcode": "0:0",
        **dict.fromkeys(["ncpus", "alloccpus", "reqcpus"], tres["cpu"]),
        **dict.fromkeys(["nnodes", "allocnodes", "reqnodes"], tres["node"]),
    }


def main(dump: str, words: list[str]) -> None:
    flags = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
    fields = (words[words.index("-o") + 1] if "-o" in words else flags["--format"]).split(",")
    delimiter = flags.get("--delimiter", "|")
    end = delimiter if "--parsable" in words else ""
    if "-n" not in words:
        print(delimiter.join(fields) + end)
    with open(dump) as file:
        for row in csv.DictReader(file, delimiter="|"):
            if flags.get("--jobs", row["JobID"]) == row["JobID"]:
                known = values(row)
                print(delimiter.join(known.get(field.lower(), "") for field in fields) + end)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
