"""Benchmark rows as a Markdown table: `python -m benchmarks.tables FILE.json`."""

import json
import sys
from pathlib import Path

FIXED = ("work", "seconds", "peers", "target")


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.{seconds < 100:d}f} s"


def ratio(times):
    return f"{times:,.{times < 10:d}f}x"


def markdown(rows):
    notes = list(dict.fromkeys(name for row in rows for name in row if name not in FIXED))
    lines = [["work", "gpudep", "beside", *(name.replace("_", " ") for name in notes), "target"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        peers = (
            f"{name} {duration(seconds)} ({ratio(seconds / row['seconds'])})"
            for name, seconds in row["peers"].items()
        )
        values = (row.get(name, "") for name in notes)
        cells = (f"{value:,.0f}" if isinstance(value, float) else str(value) for value in values)
        lines.append(
            [row["work"], duration(row["seconds"]), "; ".join(peers), *cells, row["target"]]
        )
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def stored_rows(path):
    return [entry["extra_info"] for entry in json.loads(Path(path).read_text())["benchmarks"]]


if __name__ == "__main__":
    print(markdown(stored_rows(sys.argv[1])))
