"""States from after a change at a restart, and those of torch's loaders."""

import json
from pathlib import Path

import numpy as np
from support import saved, values

import headrace as hr

RESTARTS = Path(__file__).with_name("restarts-3.jsonl")
FILES = [Path(__file__).parent / "released" / "data" / f"whole-{n}.txt.gz" for n in range(4)]
FOLLOWING = 12


def tokens(files):
    return hr.TextLineDataset(files).map(lambda line: np.frombuffer(line.encode(), np.uint8))


def packed(length, size, files, **ranks):
    rows = tokens(files).shuffle(3, seed=0).repeat().pack(length).shuffle(3, seed=0)
    return rows.batch(size).shard_batches(1, 0, **ranks).map(lambda batch: batch["input_ids"])


def truncated(length):
    rows = tokens(FILES).pack(length, method="best_fit", buffer_size=4, too_long="truncate")
    return rows.map(lambda row: row["input_ids"])


# The pipeline before the restart, and after it.
CHANGES = {
    "batch": lambda later: hr.Dataset.range(99).shuffle(9, seed=0).batch(3 + later),
    "truncated": lambda later: truncated(2 + later),
    "files": lambda later: hr.TextLineDataset(FILES[: 1 + later]).shuffle(5, seed=0).batch(2),
    "all": lambda later: packed(4 + later, 2 + 2 * later, FILES[: 3 + later]),
    "partitions": lambda later: packed(4 + later, 2 + 2 * later, FILES[: 3 + later], partitions=2),
}


class Drawing:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return 1000 * index + np.random.randint(1000)


def data_loader():
    import torch

    return hr.torch.DataLoader(Drawing(), 2, True, generator=torch.Generator().manual_seed(0))


def subset_loader():
    import torch

    return hr.torch.DataLoader(torch.utils.data.Subset(Drawing(), [*range(0, 40, 2)]), 2, True)


AFTER_A_LOOK = {
    "DataLoader after a look": subset_loader,
    "to_torch after a look": lambda: hr.Dataset.range(20).shuffle(9, seed=0).batch(2).to_torch(),
}


def following(loader):
    return [batch.tolist() for batch, _ in zip(loader, range(FOLLOWING), strict=False)]


def _record(name):
    if name == "DataLoader":
        batches = iter(loader := data_loader())
        next(batches)
        return {"name": name, "state": saved(loader), "following": following(batches)}
    if name in AFTER_A_LOOK:
        next(iter(loader := AFTER_A_LOOK[name]()))
        next(batches := iter(loader))
        return {"name": name, "state": saved(loader), "following": following(batches)}
    with iter(CHANGES[name](0)) as before, iter(CHANGES[name](1)) as after:
        values(before, 2)
        after.load_state_dict(saved(before), strict=False)
        values(after, 1)
        return {"name": name, "state": saved(after), "following": values(after, FOLLOWING)}


def read_restarts():
    lines = RESTARTS.read_text().splitlines() if RESTARTS.exists() else ()
    return {record["name"]: record for record in map(json.loads, lines)}


def store_missing():
    missing = sorted({*CHANGES, *AFTER_A_LOOK, "DataLoader"} - read_restarts().keys())
    with RESTARTS.open("a") as file:
        file.writelines(json.dumps(_record(name)) + "\n" for name in missing)
