"""Where the records of this folder lie, and how they grow."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent
DATA = FOLDER / "data"


def read(kind):
    path = FOLDER / f"{kind}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def add_missing(kind, names, record):
    for name in [name for name in names if name not in read(kind)]:
        line = json.dumps({"name": name, **record(name)}, separators=(",", ":"))
        with (FOLDER / f"{kind}.jsonl").open("a") as file:
            print(line, file=file)
