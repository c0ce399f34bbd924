"""Record new golden pipelines: `KERAS_BACKEND=jax PYTHONPATH=tests python -m golden.write`.

It never replaces a record, because users' stored files depend on the same formats and orders.
"""

import contextlib
import json
import sys
from pathlib import Path

from golden import additions, restarts, stored_files
from golden.pipelines import PIPELINES, SAVED_AFTER, cached
from support import block_rows, outcomes, saved, values

# Only the last file grows. A released one stays byte for byte, so add a name after each release.
RECORDS = [
    Path(__file__).with_name(name)
    for name in ("records.jsonl", "records-2.jsonl", "records-3.jsonl")
]
CACHE = Path(__file__).with_name("version1.cache")
DIGESTED_CACHE = Path(__file__).with_name("version2.cache")


def read_records():
    records = (json.loads(line) for path in RECORDS for line in path.read_text().splitlines())
    return {record["name"]: record for record in records}


def shown(iterable):
    return [repr(outcome) for outcome in values(iterable)]


def record(name):
    dataset = PIPELINES[name]()
    epochs = [shown(dataset) for _ in range(3)]
    # These files are so small that a bookmark lies inside one only if blocks are tiny.
    blocks = block_rows(2) if name.endswith("-inside") else contextlib.nullcontext()
    with blocks, dataset.iterator(epoch=1) as iterator:
        assert len(outcomes(iterator, SAVED_AFTER)) == SAVED_AFTER
        return {"name": name, "epochs": epochs, "state": saved(iterator)}


if __name__ == "__main__":
    with RECORDS[-1].open("a") as file:
        for name in sorted(PIPELINES.keys() - read_records().keys()):
            print(json.dumps(record(name)), file=file)
    list(cached(CACHE))
    list(cached(DIGESTED_CACHE, version="golden"))
    stored_files.store_missing()
    restarts.store_missing()
    additions.store_missing()

    from golden import signatures, trained  # They import Keras.

    if "--signatures" in sys.argv:  # At a release.
        signatures.store_new_names()
    if not trained.FOLDER.exists():
        trained.store()
