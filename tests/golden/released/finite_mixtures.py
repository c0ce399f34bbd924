"""Finite mixtures, whose epochs all began at the first rows. Never change or remove one."""

from golden.released import records
from support import saved, stream, values

from headrace import Dataset

EPOCH, SAVED_AFTER = 2, 5


def uneven(source):
    return Dataset.mix({"a": source(10), "b": source(100)}, {"a": 1, "b": 1})


CASES = {
    "by-position": lambda: uneven(Dataset.range),
    "shuffled": lambda: uneven(Dataset.range).shuffle(6, seed=0),
    "streamed": lambda: uneven(lambda count: Dataset.range(count).map(int).prefetch(1)),
    "ranks": lambda: uneven(Dataset.range).map(int).batch(2).shard_batches(2, 1, "pad"),
    "without-lengths": lambda: uneven(stream),
}


def _record(name):
    with CASES[name]().iterator(epoch=EPOCH) as iterator:
        values(iterator, SAVED_AFTER)
        return {"state": saved(iterator), "rest": repr(values(iterator))}


def store_missing():
    records.add_missing("finite_mixtures", CASES, _record)
