"""States with the format's rarer keys, and folders of `save`. Never change or remove a pipeline.

Paths are relative to a copy of `DATA`, because a state knows a file by its whole path.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from golden.released import records
from golden.released.records import DATA, FOLDER
from support import RowError, block_rows, fail_on, outcomes, saved, stream, values

import headrace as hr
from headrace import Dataset

SAVED_AFTER = 15
UNFINISHED, SNAPSHOT = FOLDER / "unfinished", FOLDER / "snapshot"
SAVED_ROWS, FAILS_AT = 300, 280


def failing():
    return stream(40).map(fail_on(3, 12, 20, 31))


def chained(between=lambda rows: rows.prefetch(1)):
    a, b, c = stream(7), Dataset.range(10, 16), stream(9).map(lambda n: n + 20)
    return between(a.concatenate(b)).concatenate(c)


def long_chain(count=40):
    rows = stream(60).shuffle(4, seed=1)
    for _ in range(20):
        rows = rows.map(lambda n: n + 1)
    return rows.take(count)


def mixture(*stages):
    sources = {"a": stream(200), "b": Dataset.range(300, 307).repeat()}
    if stages:
        sources["c"] = Dataset.range(400, 500)
    return Dataset.mix(sources, [(0, {"a": 2, "b": 1}), *stages], seed=2).take(60)


def western(name, encoding="cp1252"):
    """The release wrote these states without `encoding`."""
    return hr.CsvDataset(name, [0, "", ""], header=True, encoding=encoding).map(
        lambda n, drink, _: (n, drink)
    )


def late_in_repeat(amend=lambda rows: rows.ignore_errors()):
    return amend(failing()).repeat(2).batch(2)


# Each name begins with what its state holds.
PIPELINES = {
    "late": lambda: failing().ignore_errors().shuffle(3, seed=3),
    "late-in-repeat": late_in_repeat,
    "files": lambda: hr.TextLineDataset("whole-*").map(int).shuffle(20, seed=4),
    "files-by-position": lambda: hr.TextLineDataset("plain-*").map(int).global_shuffle(5),
    "file sizes": lambda: hr.TokenDataset("tokens.bin", 2, dtype="uint16"),
    "flat": chained,
    "last": long_chain,
    "outline": mixture,
    "reached": lambda: mixture().shuffle(8, seed=6),
    "cp1252": lambda: western("western.csv"),
    "cp1252-after-ascii": lambda: western("western-late.csv"),
}
# The pipelines that ran before `ignore_errors` was added, and for how many outcomes.
_UNAMENDED = {
    "late": (lambda: failing().shuffle(3, seed=3), 13),
    "late-in-repeat": (lambda: late_in_repeat(lambda rows: rows), 9),
}


def _write_western(name, ascii_rows, filler):
    drinks = ["tea"] * ascii_rows + ["café à 5 €"] * (30 - ascii_rows)
    rows = [f"{n},{drink},{'x' * filler}\n" for n, drink in enumerate(drinks)]
    Path(name).write_bytes("".join(["id,drink,filler\n", *rows]).encode("cp1252"))


@contextlib.contextmanager
def in_copy_of_data():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DATA, ".", dirs_exist_ok=True)
        np.arange(60, dtype="<u2").tofile("tokens.bin")
        np.arange(70, dtype="<u2").tofile("other.bin")
        _write_western("western.csv", 0, 1)
        _write_western("western-late.csv", 25, 20_000)  # Its start is taken for UTF-8.
        yield


def shown(iterable):
    return list(map(repr, values(iterable)))


def _record(name):
    with in_copy_of_data(), block_rows(2), iter(PIPELINES[name]()) as iterator:
        unamended, count = _UNAMENDED.get(name, (None, 0))
        if unamended:
            with iter(unamended()) as earlier:
                outcomes(earlier, count)
                iterator.load_state_dict(saved(earlier), strict=False)
        outcomes(iterator, SAVED_AFTER - count)
        state = saved(iterator)
        key = name.partition("-")[0]
        assert key == "cp1252" or f'"{key}"' in json.dumps(state).replace("\\", ""), state
        return {"state": state, "rest": shown(iterator)}


def to_save(function):
    return Dataset.from_tensor_slices(np.arange(SAVED_ROWS)).shuffle(9, seed=7).map(function)


def to_snapshot(function):
    return Dataset.from_tensor_slices(np.arange(12)).shuffle(12, seed=8).map(function)


def element(n):
    return {"id": n, "text": "ž" * int(n % 3)}


def store_missing():
    records.add_missing("state_keys", PIPELINES, _record)
    if not UNFINISHED.exists():
        with contextlib.suppress(RowError):
            to_save(lambda n: element(fail_on(FAILS_AT)(n))).save(UNFINISHED, "ZSTD")
    if not SNAPSHOT.exists():
        to_snapshot(element).snapshot(SNAPSHOT)
